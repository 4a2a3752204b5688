//! A run of values as high parts and bit planes, whatever its length.

use std::ops::Range;

use super::levels::{LEVELS, RoundingMode};
use super::runs::Run;
use crate::codecs::rate::kernels::{self, BLOCK, BlockClass, Columns, Dequantiser, Plane};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::dispatch::dispatch;
use crate::simd::{Isa, Store};

/// Steps up to this cannot carry an integer past the largest `f32`.
const SAFE_STEP: f32 = 1e30;
/// The blocks that an encoder takes at a time: 32 KiB of values, whose codes stay in L1.
pub(crate) const PIECE: usize = 128;
/// Writing this many classes, past the end of a short run, is quicker than a loop of its length.
const STRIDE: usize = 32;

/// Room for high parts, and the context of each.
type Undecoded<'a> = (&'a mut [[i8; BLOCK]], &'a [[u8; BLOCK]]);

/// The classified blocks of one run. Its buffers are reused from one run to the next.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(crate) classes: Vec<BlockClass>,
    /// The values in the run.
    len: usize,
    /// Where the blocks that are not empty lie in the buffers, and where their planes do.
    pub(crate) coded: Range<usize>,
    pub(crate) coded_planes: Range<usize>,
    pub(crate) contexts: Buffer<u8>,
    pub(crate) high_parts: Buffer<i8>,
    pub(crate) planes: Buffer<u8>,
}

impl Blocks {
    /// Classifies `len` values as `runs` say, and makes room for their planes.
    pub(crate) fn classify(
        &mut self,
        isa: Isa,
        (runs, len): (&[Run], usize),
        mode: RoundingMode,
    ) -> Result<()> {
        let count = len.div_ceil(BLOCK);
        self.classes.resize(count + STRIDE, BlockClass::EMPTY);
        (self.len, self.coded, self.coded_planes) =
            (len, 0..0, 0..expand(isa, runs, mode, &mut self.classes));
        self.classes.truncate(count);
        grown(&mut self.planes, self.coded_planes.end * size_of::<Plane>()).map(drop)
    }

    /// For a decoder of classified values: room for their high parts, and the context of each.
    pub(super) fn prepare(
        &mut self,
        isa: Isa,
        mode: RoundingMode,
        offsets: Columns<i8>,
    ) -> Result<Undecoded<'_>> {
        grown(&mut self.contexts, self.classes.len() * BLOCK)?;
        self.coded = 0..self.find_contexts(isa, 0..self.classes.len(), mode, offsets).0;
        let high_parts = grown(&mut self.high_parts, self.coded.end * BLOCK)?;
        Ok((high_parts.as_chunks_mut().0, &self.contexts.as_chunks().0[self.coded.clone()]))
    }

    /// For an encoder: room for `len` values with up to so many `planes`, which it fills a piece at a time from the last.
    pub(crate) fn reserve(&mut self, len: usize, planes: usize) -> Result<()> {
        let count = len.div_ceil(BLOCK);
        self.classes.resize(count, BlockClass::EMPTY);
        (self.len, self.coded, self.coded_planes) = (len, count..count, planes..planes);
        grown(&mut self.contexts, count.min(PIECE) * BLOCK)?;
        grown(&mut self.high_parts, count * BLOCK)?;
        grown(&mut self.planes, planes * size_of::<Plane>()).map(drop)
    }

    /// Classifies at most [`PIECE`] `blocks`.
    pub(crate) fn classify_piece(
        &mut self,
        isa: Isa,
        (runs, blocks): (&[Run], Range<usize>),
        mode: RoundingMode,
    ) {
        let mut classes = [BlockClass::EMPTY; PIECE + STRIDE];
        expand(isa, runs, mode, &mut classes);
        self.classes[blocks.clone()].copy_from_slice(&classes[..blocks.len()]);
    }

    /// Puts the contexts of those `blocks` that are coded at the front of their buffer, and counts them and their
    /// planes. Padding is in context 0.
    pub(crate) fn find_contexts(
        &mut self,
        isa: Isa,
        blocks: Range<usize>,
        mode: RoundingMode,
        offsets: Columns<i8>,
    ) -> (usize, usize) {
        let padding = if blocks.end == self.classes.len() { self.padding() } else { 0 };
        let (classes, contexts) = (&self.classes[blocks], self.contexts.as_chunks_mut().0);
        let (coded, planes) = kernels::contexts(isa, classes, offsets, mode.is_coarse(), contexts);
        self.contexts[..coded * BLOCK][coded * BLOCK - padding..].fill(0);
        (coded, planes)
    }

    /// The values that a coded last block lacks.
    fn padding(&self) -> usize {
        if self.classes.last() == Some(&BlockClass::EMPTY) {
            0
        } else {
            self.classes.len() * BLOCK - self.len
        }
    }

    /// The high parts of the coded blocks. Padding is zeros.
    pub(crate) fn high_parts(&self) -> &[[i8; BLOCK]] {
        &self.high_parts.as_chunks().0[self.coded.clone()]
    }

    /// The bytes of the planes as they are stored: those of a short last block are cut to its length.
    pub(crate) fn stored_planes(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let (last_shift, kept) = (self.last_shift(), (BLOCK - self.padding()).div_ceil(8));
        let planes: &mut [Plane] = &mut self.planes.as_chunks_mut().0[self.coded_planes.clone()];
        let (whole, last) = planes.split_at_mut(planes.len() - last_shift);
        std::iter::once(whole.as_flattened_mut()).chain(last.iter_mut().map(move |plane| &mut plane[..kept]))
    }

    fn last_shift(&self) -> usize {
        self.classes.last().map_or(0, |class| class.shift.into())
    }

    /// A cursor at the first block.
    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor {
            classes: &self.classes,
            high_parts: self.high_parts(),
            planes: &self.planes.as_chunks().0[self.coded_planes.start..],
        }
    }
}

/// Writes the class of each block of `runs`, and up to [`STRIDE`] more. Returns the number of their planes.
fn expand(isa: Isa, runs: &[Run], mode: RoundingMode, classes: &mut [BlockClass]) -> usize {
    dispatch!(isa, expand_plain(runs, mode, classes))
}

#[inline(always)]
fn expand_plain(runs: &[Run], mode: RoundingMode, classes: &mut [BlockClass]) -> usize {
    let by_level = mode.classes();
    // As words, which the compiler writes a vector at a time.
    let (mut at, mut planes, words) = (0, 0, bytemuck::cast_slice_mut::<_, u16>(classes));
    for run in runs {
        let (class, blocks) = (by_level[usize::from(run.level) % LEVELS], run.blocks as usize);
        words[at..][..STRIDE].fill(bytemuck::cast(class));
        if blocks > STRIDE {
            words[at..][..blocks].fill(bytemuck::cast(class));
        }
        planes += blocks * usize::from(class.shift);
        at += blocks;
    }
    planes
}

/// The blocks of a run that are still to be read.
pub(crate) struct Cursor<'a> {
    classes: &'a [BlockClass],
    pub(super) high_parts: &'a [[i8; BLOCK]],
    planes: &'a [Plane],
}

impl Cursor<'_> {
    /// Whether most of the blocks are coded.
    pub(super) fn is_dense(&self) -> bool {
        2 * self.high_parts.len() > self.classes.len()
    }

    /// Writes the next values, which end on a block or with the run.
    pub(crate) fn dequantise(&mut self, isa: Isa, dequantiser: Dequantiser, out: &mut [f32], store: Store) {
        let mut write = |blocks: &mut [[f32; BLOCK]], store| {
            let classes = self.classes.split_off(..blocks.len()).expect("the run has these blocks");
            let codes = (self.high_parts, self.planes);
            (self.high_parts, self.planes) =
                kernels::dequantise(isa, dequantiser, classes, codes, blocks, store);
        };
        let ((whole, tail), mut padded) = (out.as_chunks_mut::<BLOCK>(), [[0.0; BLOCK]]);
        write(whole, store);
        if !tail.is_empty() {
            write(&mut padded, Store::Cached);
            tail.copy_from_slice(&padded[0][..tail.len()]);
        }
        if dequantiser.step > SAFE_STEP {
            out.iter_mut().for_each(|value| *value = value.clamp(f32::MIN, f32::MAX));
        }
    }
}
