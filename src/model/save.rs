//! Named tensors to an archive.

use std::io::Write;

use super::item::{Duplicates, Elements, Item, ItemSource, Items, Kind};
use super::plan::Plan;
use super::workers::Workers;
use super::{Base, OpaqueType, Options, Outcome, Report, Rules};
use crate::archive::ArchiveWriter;
use crate::archive::index::{Entry, check_tensors};
use crate::compressor::Compressor;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Context, Seed};
use crate::frame::CompressionDescriptor;
use crate::tensor::TensorView;

/// Borrowed tensors under their names, and what else an archive keeps of them.
#[derive(Clone, Debug, Default)]
pub struct Model<'a> {
    source_format: &'a str,
    metadata: &'a [u8],
    tensors: Vec<(String, TensorView<'a>, Option<OpaqueType>)>,
}

impl<'a> Model<'a> {
    /// No tensors yet. `source_format` says how `metadata` is to be read, and both may be empty.
    pub fn new(source_format: &'a str, metadata: &'a [u8]) -> Self {
        Self { source_format, metadata, tensors: Vec::new() }
    }

    /// Adds a tensor with any strides.
    pub fn add(&mut self, name: impl Into<String>, tensor: TensorView<'a>) {
        self.tensors.push((name.into(), tensor, None));
    }

    /// Adds the packed bytes of a tensor of another type, which every codec leaves exact.
    pub fn add_opaque(&mut self, name: impl Into<String>, opaque: OpaqueType, bytes: &'a [u8]) {
        self.tensors.push((name.into(), TensorView::from_slice(bytes), Some(opaque)));
    }

    /// These tensors as what another version is coded against, and decoded against.
    pub fn as_base(&self) -> Base<'_> {
        Base::new(self.tensors.iter().map(|(name, view, _)| (name.as_str(), view.layout())), self)
    }

    /// Writes the archive without seeking. Equal tensors are stored once.
    ///
    /// Bad names and patterns are refused before any frame is written. For a file that is whole or absent,
    /// write to an [`OutputFile`](super::OutputFile).
    pub fn save(&self, out: impl Write, rules: &Rules, options: &Options) -> Result<Report> {
        check_tensors(self.tensors.iter().map(|(name, _, opaque)| (name.as_str(), opaque.as_ref())))?;
        let mut archive = ArchiveWriter::new(out, self.source_format, self.metadata)?;
        let tensors = write_frames(&self.items(), rules, options, &mut archive)?;
        let entries = self.tensors.iter().zip(&tensors).map(|((name, _, opaque), outcome)| Entry {
            name: name.clone(),
            frame: outcome.frame,
            opaque: opaque.clone(),
        });
        let (_, archive_bytes) = archive.finish_with(entries.collect(), Vec::new())?;
        Ok(Report { archive_bytes, tensors })
    }

    /// The codec that [`save`](Self::save) would give each tensor.
    pub fn compressors(&self, rules: &Rules, options: &Options) -> Result<Vec<Compressor>> {
        let (items, mut archive) = (self.items(), ArchiveWriter::new(std::io::sink(), "", &[])?);
        let mut saver = Saver::new(&items, rules, options, &mut archive)?;
        if rules.all().iter().any(|rule| rule.compressor.bit_budget().is_some()) {
            saver.write_lossless()?;
        }
        let outcomes = &saver.plan.outcomes;
        let stored = outcomes.iter().map(|own| own.same_as.map_or(own, |first| &outcomes[first]));
        Ok(stored.map(|outcome| outcome.compressor.clone()).collect())
    }

    fn items(&self) -> Items<'_> {
        let list = self.tensors.iter().map(|(name, view, opaque)| Item {
            name: Some(name),
            kind: if opaque.is_some() { Kind::Opaque } else { Kind::Tensor },
            layout: view.layout().clone(),
        });
        Items { list: list.collect(), source: self }
    }
}

impl ItemSource for Model<'_> {
    fn read(&self, position: usize, _: &mut Context) -> Result<Elements<'_>> {
        let view = &self.tensors[position].1;
        Ok(match view.as_bytes() {
            Some(bytes) => Elements::Borrowed(bytes),
            None => Elements::Owned(view.to_tensor()?),
        })
    }
}

/// Gives every item a frame. The lossless ones go first, since the lossy ones get the bits that they leave.
pub(crate) fn write_frames<W: Write>(
    items: &Items,
    rules: &Rules,
    options: &Options,
    archive: &mut ArchiveWriter<W>,
) -> Result<Vec<Outcome>> {
    let mut saver = Saver::new(items, rules, options, archive)?;
    saver.write_lossless()?;
    saver.write_lossy()?;
    let mut outcomes = saver.plan.outcomes;
    for position in 0..outcomes.len() {
        let Some(first) = outcomes[position].same_as else { continue };
        let Outcome { frame, compressor, .. } = outcomes[first].clone();
        (outcomes[position].frame, outcomes[position].compressor) = (frame, compressor);
        (options.progress)(items.list[position].layout.byte_len() as u64)?;
    }
    Ok(outcomes)
}

struct Saver<'a, W> {
    items: &'a Items<'a>,
    rules: &'a Rules<'a>,
    options: &'a Options<'a>,
    archive: &'a mut ArchiveWriter<W>,
    workers: Workers,
    plan: Plan,
}

impl<'a, W: Write> Saver<'a, W> {
    fn new(
        items: &'a Items<'a>,
        rules: &'a Rules<'a>,
        options: &'a Options<'a>,
        archive: &'a mut ArchiveWriter<W>,
    ) -> Result<Self> {
        // The only frames to decode are our own.
        let mut workers = Workers::new(&Options { max_bytes: u64::MAX, ..*options })?;
        let plan = Plan::new(items, rules, &mut workers, options)?;
        Ok(Self { items, rules, options, archive, workers, plan })
    }

    /// Each item with its compressor, so that its outcome can be filled in while the next are coded.
    fn jobs(&self, lossy: bool) -> Vec<((usize, Compressor), usize)> {
        let job = |(at, bytes): (usize, _)| ((at, self.plan.outcomes[at].compressor.clone()), bytes);
        self.plan.positions(lossy, self.items).into_iter().map(job).collect()
    }

    fn write_lossless(&mut self) -> Result<()> {
        let (items, rules, base, jobs) = (self.items, self.rules, self.options.base, self.jobs(false));
        let encode = |(position, compressor): (usize, Compressor), cx: &mut Context| {
            let (item, elements) = (&items.list[position], items.source.read(position, cx)?);
            let frame = match item.kind {
                Kind::Tensor | Kind::Opaque => {
                    compress(&compressor, (item, &elements), base, cx).map(|it| it.0)
                }
                _ if base.map_or(Ok(false), |base| base.has_run(item, elements.bytes(), cx))? => {
                    let view = elements.view(&item.layout)?;
                    rules.exact.compress_against(&view, &view, cx)
                }
                Kind::Framing | Kind::Other => compress_bytes(elements.bytes(), rules, cx),
            };
            let frame = frame.map_err(|error| item.blame(error))?;
            // A frame against a base has hashed both already.
            let header = CompressionDescriptor::read(&frame)?;
            let both =
                header.base_hash().zip(header.result_hash()).map(|(old, new)| old.rotate_left(1) ^ new);
            Ok((position, both.unwrap_or_else(|| elements.hash()), frame))
        };
        let mut duplicates = Duplicates::new(items, base)?;
        self.workers.for_each(jobs, encode, |(position, hash, frame)| {
            let outcome = &mut self.plan.outcomes[position];
            // Lossless frames stand in for each other, whatever their rule.
            outcome.same_as = duplicates.earlier(position, 0, hash)?;
            if outcome.same_as.is_none() {
                (outcome.frame, outcome.frame_bytes) = (self.archive.add_frame(&frame)?, frame.len());
                (self.options.progress)(items.list[position].layout.byte_len() as u64)?;
            }
            Ok(())
        })?;
        self.plan.share_bits(items, rules, base.is_some());
        Ok(())
    }

    fn write_lossy(&mut self) -> Result<()> {
        let (items, registry, jobs) = (self.items, self.rules.registry, self.jobs(true));
        let Options { seed, base, measure_error, .. } = *self.options;
        let encode = |(position, compressor): (usize, Compressor), cx: &mut Context| {
            let (item, elements) = (&items.list[position], items.source.read(position, cx)?);
            cx.set_seed(seed.map(|seed| Seed::new(seed).tensor(position as u64)));
            let (frame, old) =
                compress(&compressor, (item, &elements), base, cx).map_err(|it| item.blame(it))?;
            let decode = || match &old {
                Some(old) => registry.decompress_against(&frame, &old.view(&item.layout)?, cx),
                None => registry.decompress(&frame, cx),
            };
            let decoded = measure_error.then(decode).transpose()?;
            Ok((position, frame, decoded.map(|decoded| elements.error_of(&decoded, cx))))
        };
        self.workers.for_each(jobs, encode, |(position, frame, error)| {
            let outcome = &mut self.plan.outcomes[position];
            outcome.frame = self.archive.add_frame(&frame)?;
            (outcome.frame_bytes, outcome.error) = (frame.len(), error);
            (self.options.progress)(items.list[position].layout.byte_len() as u64)
        })
    }
}

/// A tensor's frame, and the elements that it is against, if `base` has any for it.
fn compress<'a>(
    compressor: &Compressor,
    (item, elements): (&Item, &Elements),
    base: Option<&'a Base>,
    cx: &mut Context,
) -> Result<(Vec<u8>, Option<Elements<'a>>)> {
    let (view, old) = (elements.view(&item.layout)?, base.map_or(Ok(None), |base| base.of(item, cx))?);
    let frame = match &old {
        Some(old) => compressor.compress_against(&view, &old.view(&item.layout)?, cx),
        None => compressor.compress(&view, cx),
    };
    Ok((frame?, old))
}

/// Bytes that shrink less than text does are often weights in a format that is not read, such as a pickle.
fn compress_bytes(bytes: &[u8], rules: &Rules, cx: &mut Context) -> Result<Vec<u8>> {
    let general = rules.general.compress(&TensorView::from_slice(bytes), cx)?;
    let words = TensorView::from_bytes(bytes, TypeEx::Float, &[bytes.len() / size_of::<f32>()]);
    let Some(words) = words.ok().filter(|_| general.len() > bytes.len() / 2) else { return Ok(general) };
    Ok(std::cmp::min_by_key(general, rules.exact.compress(&words, cx)?, Vec::len))
}
