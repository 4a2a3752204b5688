//! A run of values as high parts and bit planes, whatever its length.

use super::levels::RoundingMode;
use super::runs::Run;
use crate::codecs::rate::kernels::{self, BLOCK, BlockClass, Columns, Dequantiser, Plane};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Store};

/// Steps up to this cannot carry an integer past the largest `f32`.
const SAFE_STEP: f32 = 1e30;

/// The classified blocks of one run. Its buffers are reused from one run to the next.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(crate) classes: Vec<BlockClass>,
    /// The values in the run.
    len: usize,
    /// The blocks that are not empty, and their planes.
    pub(crate) coded: usize,
    pub(crate) plane_count: usize,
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
        self.coded = kernels::contexts(isa, &self.classes, offsets, mode.is_coarse(), contexts);
        let (end, padding) = (self.coded * BLOCK, self.padding());
        self.contexts[end - padding..end].fill(0);
        grown(&mut self.high_parts, self.coded * BLOCK).map(drop)
    }

    /// As much of [`prepare`](Self::prepare) as the planes need.
    pub(super) fn classify(&mut self, (runs, len): (&[Run], usize), mode: RoundingMode) -> Result<()> {
        // Writing past the end of a short run is quicker than a loop of its length.
        const STRIDE: usize = 16;
        let (count, mut at) = (len.div_ceil(BLOCK), 0);
        self.classes.resize(count + STRIDE, BlockClass::EMPTY);
        (self.len, self.plane_count) = (len, 0);
        for run in runs {
            let (class, blocks) = (mode.class(run.level), run.blocks as usize);
            self.classes[at..][..STRIDE].fill(class);
            if blocks > STRIDE {
                self.classes[at..][..blocks].fill(class);
            }
            self.plane_count += blocks * usize::from(class.shift);
            at += blocks;
        }
        self.classes.truncate(count);
        grown(&mut self.planes, self.plane_count * size_of::<Plane>()).map(drop)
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
        (&self.high_parts.as_chunks().0[..self.coded], &self.contexts.as_chunks().0[..self.coded])
    }

    pub(crate) fn high_parts_mut(&mut self) -> (&mut [[i8; BLOCK]], &[[u8; BLOCK]]) {
        (&mut self.high_parts.as_chunks_mut().0[..self.coded], &self.contexts.as_chunks().0[..self.coded])
    }

    /// The bytes of the planes as they are stored: those of a short last block are cut to its length.
    pub(crate) fn stored_planes(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let (last_shift, kept) = (self.last_shift(), (BLOCK - self.padding()).div_ceil(8));
        let planes = &mut self.planes[..self.plane_count * size_of::<Plane>()];
        let (whole, last) = planes.split_at_mut((self.plane_count - last_shift) * size_of::<Plane>());
        std::iter::once(whole).chain(last.chunks_mut(size_of::<Plane>()).map(move |plane| &mut plane[..kept]))
    }

    fn last_shift(&self) -> usize {
        self.classes.last().map_or(0, |class| class.shift.into())
    }

    /// A cursor at the first block.
    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor {
            classes: &self.classes,
            high_parts: self.high_parts.as_chunks().0,
            planes: self.planes.as_chunks().0,
        }
    }
}

/// The blocks of a run that are still to be read.
pub(crate) struct Cursor<'a> {
    classes: &'a [BlockClass],
    pub(super) high_parts: &'a [[i8; BLOCK]],
    planes: &'a [Plane],
}

impl Cursor<'_> {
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
