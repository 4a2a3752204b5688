//! A run of values as high parts and bit planes, whatever its length.

use std::ops::Range;

use super::levels::RoundingMode;
use super::runs::Run;
use crate::codecs::rate::kernels::{self, BLOCK, BlockClass, Columns, Dequantiser, MAX_SHIFT, Plane};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Store};

/// Steps up to this cannot carry an integer past the largest `f32`.
const SAFE_STEP: f32 = 1e30;
/// The blocks that an encoder takes at a time: 32 KiB of values, whose codes stay in L1.
pub(crate) const PIECE: usize = 128;
/// Writing this many classes, past the end of a short run, is quicker than a loop of its length.
const STRIDE: usize = 16;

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
    /// Classifies `len` values as `runs` say, works out their contexts and makes room for the rest.
    pub(crate) fn prepare(
        &mut self,
        isa: Isa,
        (runs, len): (&[Run], usize),
        mode: RoundingMode,
        offsets: Columns<i8>,
    ) -> Result<()> {
        self.classify((runs, len), mode)?;
        let contexts = grown(&mut self.contexts, self.classes.len() * BLOCK)?.as_chunks_mut().0;
        self.coded = 0..kernels::contexts(isa, &self.classes, offsets, mode.is_coarse(), contexts);
        self.clear_padding();
        grown(&mut self.high_parts, self.coded.end * BLOCK).map(drop)
    }

    /// As much of [`prepare`](Self::prepare) as the planes need.
    pub(super) fn classify(&mut self, (runs, len): (&[Run], usize), mode: RoundingMode) -> Result<()> {
        let count = len.div_ceil(BLOCK);
        self.classes.resize(count + STRIDE, BlockClass::EMPTY);
        (self.len, self.coded, self.coded_planes) = (len, 0..0, 0..expand(runs, mode, &mut self.classes));
        self.classes.truncate(count);
        grown(&mut self.planes, self.coded_planes.end * size_of::<Plane>()).map(drop)
    }

    /// Makes room for `len` values, which are then [prepared](Self::prepare_piece) from last to first.
    pub(crate) fn reserve(&mut self, len: usize) -> Result<()> {
        let count = len.div_ceil(BLOCK);
        let planes = count * usize::from(MAX_SHIFT);
        self.classes.resize(count, BlockClass::EMPTY);
        (self.len, self.coded, self.coded_planes) = (len, count..count, planes..planes);
        grown(&mut self.contexts, count * BLOCK)?;
        grown(&mut self.high_parts, count * BLOCK)?;
        grown(&mut self.planes, planes * size_of::<Plane>()).map(drop)
    }

    /// As [`prepare`](Self::prepare), for at most [`PIECE`] `blocks` that come before those so far.
    pub(crate) fn prepare_piece(
        &mut self,
        isa: Isa,
        (runs, blocks): (&[Run], Range<usize>),
        mode: RoundingMode,
        offsets: Columns<i8>,
    ) {
        let mut classes = [BlockClass::EMPTY; PIECE + STRIDE];
        self.coded_planes.start -= expand(runs, mode, &mut classes);
        self.coded.start -=
            runs.iter().filter(|run| run.level > 0).map(|run| run.blocks as usize).sum::<usize>();
        let (classes, contexts) = (&classes[..blocks.len()], self.contexts.as_chunks_mut().0);
        kernels::contexts(isa, classes, offsets, mode.is_coarse(), &mut contexts[self.coded.start..]);
        self.classes[blocks.clone()].copy_from_slice(classes);
        if blocks.end == self.classes.len() {
            self.clear_padding();
        }
    }

    fn clear_padding(&mut self) {
        let (end, padding) = (self.coded.end * BLOCK, self.padding());
        self.contexts[end - padding..end].fill(0);
    }

    /// The values that a coded last block lacks.
    fn padding(&self) -> usize {
        if self.classes.last() == Some(&BlockClass::EMPTY) {
            0
        } else {
            self.classes.len() * BLOCK - self.len
        }
    }

    /// The high parts of the coded blocks, and the context of each. Padding is zeros in context 0.
    pub(crate) fn high_parts(&self) -> (&[[i8; BLOCK]], &[[u8; BLOCK]]) {
        (&self.high_parts.as_chunks().0[self.coded.clone()], &self.contexts.as_chunks().0[self.coded.clone()])
    }

    pub(crate) fn high_parts_mut(&mut self) -> (&mut [[i8; BLOCK]], &[[u8; BLOCK]]) {
        (
            &mut self.high_parts.as_chunks_mut().0[self.coded.clone()],
            &self.contexts.as_chunks().0[self.coded.clone()],
        )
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
            high_parts: self.high_parts().0,
            planes: &self.planes.as_chunks().0[self.coded_planes.start..],
        }
    }
}

/// Writes the class of each block of `runs`, and up to [`STRIDE`] more. Returns the number of their planes.
fn expand(runs: &[Run], mode: RoundingMode, classes: &mut [BlockClass]) -> usize {
    // As words, which the compiler writes a vector at a time.
    let (mut at, mut planes, words) = (0, 0, bytemuck::cast_slice_mut::<_, u16>(classes));
    for run in runs {
        let (class, blocks) = (mode.class(run.level), run.blocks as usize);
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
