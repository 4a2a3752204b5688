//! An archive to tensors.

use std::collections::HashMap;
use std::sync::Arc;

use super::workers::Workers;
use super::{Base, OpaqueType, Options, Source};
use crate::archive::index::Index;
use crate::error::{Error, Result, ensure, error};
use crate::exec::{Buffer, Context, grown};
use crate::frame::CompressionDescriptor;
use crate::frame::update::{Checked, Update};
use crate::registry::Registry;
use crate::tensor::{Layout, Tensor, TensorView};

/// An open archive of any version, or a bare frame, whose tensors are decoded in parallel.
///
/// It holds the index. While it decodes from a file, it also holds a frame for each thread.
/// Calls take positions in the list of [`names`](Self::names), and their errors name the tensor.
#[derive(Debug)]
pub struct Loader<'a> {
    source: Source<'a>,
    registry: &'a Registry,
    pub(crate) index: Arc<Index>,
    base: Option<&'a Base<'a>>,
    /// For each frame, a tensor of it that the base has.
    based: HashMap<usize, usize>,
}

impl<'a> Loader<'a> {
    /// Reads and checks the index.
    pub fn new(mut source: Source<'a>, registry: &'a Registry) -> Result<Self> {
        let index = Arc::new(Index::read(&mut source)?);
        Ok(Self { index, source, registry, base: None, based: HashMap::new() })
    }

    /// This archive, with the base that it was saved against. The result will do for any tensor too.
    pub fn against<'b>(&'b self, base: &'b Base<'b>) -> Loader<'b> {
        let based = self.index.tensors.iter().enumerate().rev().filter(|(_, entry)| base.has(&entry.name));
        Loader {
            source: self.source.clone(),
            registry: self.registry,
            index: Arc::clone(&self.index),
            base: Some(base),
            based: based.map(|(position, entry)| (entry.frame, position)).collect(),
        }
    }

    /// What the tensors came from, such as `safetensors`; empty if nothing was recorded.
    pub fn source_format(&self) -> &str {
        &self.index.source_format
    }

    /// What the writer stored beside the tensors.
    pub fn metadata(&self) -> &[u8] {
        &self.index.metadata
    }

    /// The tensors' names, in order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.index.tensors.iter().map(|entry| entry.name.as_str())
    }

    /// The true type of a tensor that is stored as bytes.
    pub fn opaque_type(&self, position: usize) -> Option<&OpaqueType> {
        self.index.tensors.get(position)?.opaque.as_ref()
    }

    /// Reads the header of a tensor's frame.
    pub fn header(&self, position: usize) -> Result<CompressionDescriptor> {
        self.frame_header(self.index.entry(position)?.frame).map_err(|error| self.blame(position, error))
    }

    /// The layouts of tensors that are to be in memory together. Their total is held to the size limit.
    pub fn layouts(&self, positions: &[usize], options: &Options) -> Result<Vec<Layout>> {
        let layouts = positions.iter().map(|&position| Ok(self.header(position)?.layout().clone()));
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let total = layouts.iter().map(|layout| layout.byte_len() as u64).fold(0, u64::saturating_add);
        let limit = options.max_bytes;
        ensure!(
            total <= limit,
            Limit,
            "the tensors decode to {total} bytes in all, past the limit of {limit}"
        );
        Ok(layouts)
    }

    /// Decodes tensors into new memory, within the size limit.
    pub fn load(&self, positions: &[usize], options: &Options) -> Result<Vec<Tensor>> {
        let tensors = self.layouts(positions, options)?.into_iter().map(Tensor::zeros);
        let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
        self.load_into(positions.iter().copied().zip(tensors.iter_mut().map(Tensor::as_bytes_mut)), options)?;
        Ok(tensors)
    }

    /// Decodes each tensor into its buffer, which has exactly its bytes and may have any alignment.
    ///
    /// An error leaves some buffers filled. If their old content matters, call [`verify`](Self::verify) first.
    pub fn load_into<'b>(
        &self,
        targets: impl IntoIterator<Item = (usize, &'b mut [u8])>,
        options: &Options,
    ) -> Result<()> {
        let jobs = targets.into_iter().map(|(position, out)| (position, out.len(), out));
        let jobs = jobs.map(|(position, len, out)| ((position, out), len)).collect();
        let decode = |(position, out): (usize, &mut [u8]), cx: &mut Context| {
            let frame = self.index.entry(position)?.frame;
            let decoded = self.with_base(frame, Some(position), cx, |frame, base, cx| match base {
                Some(base) => self.registry.decompress_against_into(frame, base, out, cx),
                None => self.registry.decompress_into(frame, out, cx),
            });
            decoded.map(|()| out.len() as u64).map_err(|error| self.blame(position, error))
        };
        Workers::new(options)?.for_each(jobs, decode, options.progress)
    }

    /// Turns each buffer from its tensor's base into the tensor, in place. One that is the tensor already stays.
    ///
    /// All are checked before the first is changed. Until then, what is kept of the changes takes at most
    /// an eighth of the buffers' bytes.
    pub fn apply<'b>(
        &self,
        targets: impl IntoIterator<Item = (usize, &'b mut [u8])>,
        options: &Options,
    ) -> Result<()> {
        let with_update =
            |position, cx: &mut Context, work: &mut dyn FnMut(Update, &mut Context) -> Result<()>| {
                let done = self.with_frame(self.index.entry(position)?.frame, cx, |frame, cx| {
                    work(self.registry.update(&CompressionDescriptor::read(frame)?, frame, cx)?, cx)
                });
                done.map_err(|error| self.blame(position, error))
            };
        let mut targets =
            Vec::from_iter(targets.into_iter().map(|(position, out)| (position, out, Checked::default())));
        let mut workers = Workers::new(options)?;
        let jobs =
            targets.iter_mut().map(|(position, out, checked)| ((*position, &**out, checked), out.len()));
        let check = |(position, out, checked): (usize, &[u8], &mut Checked), cx: &mut _| {
            with_update(position, cx, &mut |update, cx| update.check(out, cx).map(|it| *checked = it))?;
            Ok(out.len() as u64)
        };
        workers.for_each(jobs.collect(), check, options.progress)?;
        // The caller is no longer asked, since stopping now would leave a model of two versions.
        let jobs =
            targets.into_iter().map(|target| (target.1.len(), target)).map(|(len, target)| (target, len));
        let change = |(position, out, checked): (usize, &mut [u8], Checked), cx: &mut _| {
            with_update(position, cx, &mut |update, cx| update.apply(&checked, out, cx))
        };
        workers.for_each(jobs.collect(), change, Ok)
    }

    /// Checks every checksum of some tensors, their bases, and that their codecs are known, without decoding them.
    pub fn verify(&self, positions: &[usize], options: &Options) -> Result<()> {
        let job = |&position: &usize| {
            let frame = self.index.entry(position)?.frame;
            Ok(((position, frame), self.frame_len(frame)))
        };
        let verify = |(position, frame), cx: &mut Context| {
            let verified = self.with_base(frame, Some(position), cx, |frame, base, cx| {
                let header = CompressionDescriptor::read(frame)?;
                match base {
                    Some(base) => self.registry.update(&header, frame, cx)?.check_base(base, cx).map(drop),
                    None => self.registry.body(&header, frame, cx)?.verify(cx),
                }
            });
            verified.map_err(|error| self.blame(position, error))
        };
        let jobs = positions.iter().map(job).collect::<Result<_>>()?;
        Workers::new(options)?.for_each(jobs, verify, |()| (options.progress)(0))
    }

    pub(crate) fn frame_header(&self, frame: usize) -> Result<CompressionDescriptor> {
        Index::read_header(&mut self.source.clone(), &self.index.frames[frame])
    }

    #[cfg(feature = "formats")]
    pub(crate) fn decode_frame(&self, frame: usize, cx: &mut Context) -> Result<Tensor> {
        self.with_base(frame, None, cx, |frame, base, cx| match base {
            Some(base) => self.registry.decompress_against(frame, base, cx),
            None => self.registry.decompress(frame, cx),
        })
    }

    /// Shows `work` a frame, and its base if it needs one and one was given: that of the tensor at `position`,
    /// or else of any tensor that shares the frame.
    fn with_base<T>(
        &self,
        number: usize,
        position: Option<usize>,
        cx: &mut Context,
        work: impl FnOnce(&[u8], Option<&TensorView>, &mut Context) -> Result<T>,
    ) -> Result<T> {
        self.with_frame(number, cx, |frame, cx| {
            let Some((base, hash)) = self.base.zip(CompressionDescriptor::read(frame)?.base_hash()) else {
                return work(frame, None, cx);
            };
            for position in position.into_iter().chain(self.based.get(&number).copied()) {
                if let Some((elements, layout)) = base.tensor(&self.index.tensors[position].name, cx)? {
                    return work(frame, Some(&elements.view(layout)?), cx);
                }
            }
            let run =
                base.run(hash, cx)?.ok_or_else(|| error!(InvalidInput, "wrong base: this is not in it"))?;
            work(frame, Some(&run.view()), cx)
        })
    }

    fn frame_len(&self, frame: usize) -> usize {
        let place = &self.index.frames[frame];
        usize::try_from(place.end - place.start).unwrap_or(usize::MAX)
    }

    fn with_frame<T>(
        &self,
        frame: usize,
        cx: &mut Context,
        work: impl FnOnce(&[u8], &mut Context) -> Result<T>,
    ) -> Result<T> {
        #[derive(Default)]
        struct Stored(Buffer<u8>);

        let (place, len) = (&self.index.frames[frame], self.frame_len(frame));
        cx.with_scratch(|Stored(buffer), cx| {
            let bytes = match self.source.as_slice() {
                Some(archive) => &archive[place.start as usize..][..len],
                None => {
                    let room = grown(buffer, len)
                        .map_err(|_| error!(Limit, "out of memory for a frame of {len} bytes"))?;
                    self.source.read_exact_at(place.start, room, cx)?;
                    room
                }
            };
            Index::check_header(bytes, place)?;
            work(bytes, cx)
        })
    }

    fn blame(&self, position: usize, error: Error) -> Error {
        error.about(format_args!("tensor {:?}", self.index.tensors[position].name))
    }
}
