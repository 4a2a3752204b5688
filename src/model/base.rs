//! The last version of a model, which the next is coded against.

use std::collections::HashMap;
use std::fmt;

use super::Source;
use super::item::{Elements, Item, ItemSource, Kind};
use crate::archive::first_frames;
use crate::element::TypeEx;
use crate::error::{Error, Result};
use crate::exec::Context;
use crate::frame::update::tensor_hash;
use crate::tensor::{Layout, Tensor, TensorView};

/// A base's other files are matched in runs of this length, which is how an archive cuts them.
#[cfg(feature = "cli")]
const RUN_LEN: u64 = 1 << 20;
/// Shorter runs are stored anyway, so that an edited configuration file does not make a base wrong.
#[cfg(feature = "cli")]
const SHORTEST_RUN: u64 = 4096;

/// Tensors by name, from [`Model::as_base`](super::Model::as_base). Each is read only while it is needed.
///
/// ```
/// use gradpack::model::{Loader, Model, Options, Rules, Source};
/// use gradpack::{Registry, TensorView};
///
/// let mut old: Vec<u8> = (0..4096u32).map(|i| (i * i / 7) as u8).collect();
/// let mut new = old.clone();
/// new[9] += 1;
/// let (mut before, mut after) = (Model::default(), Model::default());
/// before.add("table", TensorView::from_slice(&old));
/// after.add("table", TensorView::from_slice(&new));
///
/// let (registry, base, mut update) = (Registry::new(), before.as_base(), Vec::new());
/// let mut options = Options::default();
/// options.base = Some(&base);
/// after.save(&mut update, &Rules::new(&registry, [("*", registry.compressor("EXACT")?)])?, &options)?;
///
/// Loader::new(Source::from(&update[..]), &registry)?.apply([(0, &mut old[..])], &Options::default())?;
/// assert_eq!(old, new);
/// # Ok::<(), gradpack::Error>(())
/// ```
pub struct Base<'a> {
    tensors: HashMap<String, (usize, Layout)>,
    source: &'a dyn ItemSource,
    /// Runs of the files that hold no tensors, by their hashes: the file, the start and the length.
    runs: HashMap<u64, (Source<'static>, u64, usize)>,
}

impl<'a> Base<'a> {
    /// `tensors` are the first items of `source`.
    pub(crate) fn new<'n>(
        tensors: impl Iterator<Item = (&'n str, &'n Layout)>,
        source: &'a dyn ItemSource,
    ) -> Self {
        let tensors = tensors.enumerate().map(|(at, (name, layout))| (name.to_owned(), (at, layout.clone())));
        Self { tensors: tensors.collect(), source, runs: HashMap::new() }
    }

    /// Adds a file that holds no tensors, so that what is left of it unchanged costs nothing.
    #[cfg(feature = "cli")]
    pub(crate) fn add_file(&mut self, file: &Source<'static>, cx: &mut Context) -> Result<()> {
        for start in (0..(file.size() + 1).saturating_sub(SHORTEST_RUN)).step_by(RUN_LEN as usize) {
            let run = (file.clone(), start, RUN_LEN.min(file.size() - start) as usize);
            self.runs.insert(tensor_hash(&read_run(&run, cx)?.view(), cx)?, run);
        }
        Ok(())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The tensor of this name, whatever its layout.
    pub(super) fn tensor(&self, name: &str, cx: &mut Context) -> Result<Option<(Elements<'_>, &Layout)>> {
        let Some((position, layout)) = self.tensors.get(name) else { return Ok(None) };
        Ok(Some((self.source.read(*position, cx).map_err(|error| error.about("the base"))?, layout)))
    }

    /// What `item` is coded against: the tensor of its name and layout.
    pub(super) fn of(&self, item: &Item, cx: &mut Context) -> Result<Option<Elements<'_>>> {
        let name = item.name.filter(|&name| self.tensors.get(name).is_some_and(|it| it.1 == item.layout));
        Ok(name.map(|name| self.tensor(name, cx)).transpose()?.flatten().map(|(elements, _)| elements))
    }

    /// The run of other bytes that has this hash.
    pub(super) fn run(&self, hash: u64, cx: &mut Context) -> Result<Option<Tensor>> {
        self.runs.get(&hash).map(|run| read_run(run, cx)).transpose()
    }

    /// Whether `bytes`, which are those of `item`, are a run of another file.
    pub(super) fn has_run(&self, item: &Item, bytes: &[u8], cx: &mut Context) -> Result<bool> {
        if item.kind != Kind::Other || self.runs.is_empty() {
            return Ok(false);
        }
        let run = self.run(tensor_hash(&TensorView::from_slice(bytes), cx)?, cx)?;
        Ok(run.is_some_and(|run| run.as_bytes() == bytes))
    }

    /// Adds to the `error` of opening an update the tensor at which it is cut, if it is.
    ///
    /// An archive keeps its names at its end, but each frame tells by a hash which tensor it is for.
    pub fn locate_cut(&self, update: Source, error: Error) -> Error {
        let locate = || {
            let (header, is_whole) = first_frames(update).filter(|it| it.0.base_hash().is_some()).last()?;
            let (hashes, cx) = ([header.base_hash(), header.result_hash()], &mut Context::new().ok()?);
            let mut alike = Vec::from_iter(self.tensors.iter().filter(|it| it.1.1 == *header.layout()));
            alike.sort_by_key(|(_, (position, _))| *position);
            let (name, _) = alike.into_iter().find(|(_, (position, layout))| {
                let elements = self.source.read(*position, cx);
                hashes.contains(&elements.and_then(|it| tensor_hash(&it.view(layout)?, cx)).ok())
            })?;
            Some(format!("{} tensor {name:?}", if is_whole { "after" } else { "in" }))
        };
        match locate() {
            Some(place) => Error::new(error.kind(), format!("{error}, {place}")),
            None => error,
        }
    }
}

fn read_run((file, start, len): &(Source, u64, usize), cx: &mut Context) -> Result<Tensor> {
    let mut run = Tensor::zeros(Layout::new(TypeEx::Uint8, &[*len])?)?;
    file.read_exact_at(*start, run.as_bytes_mut(), cx).map_err(|error| error.about("the base"))?;
    Ok(run)
}

impl fmt::Debug for Base<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Base({} tensors)", self.tensors.len())
    }
}
