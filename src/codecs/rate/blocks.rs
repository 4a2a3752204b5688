//! A run of values as tops and bit planes, whatever its length.

use super::kernels::{self, BLOCK, Codes, Columns, Dequantiser, Grade, Plane, Quantiser};
use super::runs::Run;
use super::scale::Family;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Store};

/// The graded blocks of one run. Its buffers are reused from one run to the next.
#[derive(Default)]
pub(super) struct Blocks {
    pub(super) grades: Vec<Grade>,
    /// The values in the run.
    len: usize,
    /// The blocks that are not empty, and their planes.
    coded: usize,
    plane_count: usize,
    contexts: Buffer<u8>,
    tops: Buffer<i8>,
    planes: Buffer<u8>,
}

/// How to round a run of values.
#[derive(Clone, Copy)]
pub(super) struct Rounder {
    pub(super) family: Family,
    pub(super) step: f32,
    /// Of the step that blocks get their levels from, which is this one or close to it.
    pub(super) log_step: i32,
    pub(super) key: u64,
}

impl Rounder {
    /// The quantiser of the values from element `start` on.
    pub(super) fn at(self, start: usize) -> Quantiser {
        Quantiser::new(self.step, self.family.rounding(self.key, start))
    }
}

impl Blocks {
    /// Grades `len` values as `runs` say, works out their contexts and makes room for the rest.
    pub(super) fn prepare(
        &mut self,
        isa: Isa,
        (runs, len): (&[Run], usize),
        family: Family,
        offsets: Columns<i8>,
    ) -> Result<()> {
        // Writing past the end of a short run is quicker than a loop of its length.
        const STRIDE: usize = 16;
        let (count, mut at) = (len.div_ceil(BLOCK), 0);
        self.grades.resize(count + STRIDE, Grade::EMPTY);
        (self.len, self.plane_count) = (len, 0);
        for run in runs {
            let (grade, blocks) = (family.grade(run.level), run.blocks as usize);
            self.grades[at..][..STRIDE].fill(grade);
            if blocks > STRIDE {
                self.grades[at..][..blocks].fill(grade);
            }
            self.plane_count += blocks * usize::from(grade.shift);
            at += blocks;
        }
        self.grades.truncate(count);
        let contexts = grown(&mut self.contexts, count * BLOCK)?.as_chunks_mut().0;
        self.coded = kernels::contexts(isa, &self.grades, offsets, family.is_coarse(), contexts);
        let (end, padding) = (self.coded * BLOCK, self.padding());
        self.contexts[end - padding..end].fill(0);
        grown(&mut self.tops, self.coded * BLOCK)?;
        grown(&mut self.planes, self.plane_count * size_of::<Plane>())?;
        Ok(())
    }

    /// The values that a coded last block lacks.
    fn padding(&self) -> usize {
        if self.grades.last() == Some(&Grade::EMPTY) { 0 } else { self.grades.len() * BLOCK - self.len }
    }

    /// The tops of the coded blocks, and the context of each. Padding is zeros in context 0.
    pub(super) fn tops(&self) -> (&[[i8; BLOCK]], &[[u8; BLOCK]]) {
        (&self.tops.as_chunks().0[..self.coded], &self.contexts.as_chunks().0[..self.coded])
    }

    pub(super) fn tops_mut(&mut self) -> (&mut [[i8; BLOCK]], &[[u8; BLOCK]]) {
        (&mut self.tops.as_chunks_mut().0[..self.coded], &self.contexts.as_chunks().0[..self.coded])
    }

    /// The bytes of the planes as they are stored: those of a short last block are cut to its length.
    pub(super) fn stored_planes(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let (last_shift, kept) = (self.last_shift(), (BLOCK - self.padding()).div_ceil(8));
        let planes = &mut self.planes[..self.plane_count * size_of::<Plane>()];
        let (whole, last) = planes.split_at_mut((self.plane_count - last_shift) * size_of::<Plane>());
        std::iter::once(whole).chain(last.chunks_mut(size_of::<Plane>()).map(move |plane| &mut plane[..kept]))
    }

    fn last_shift(&self) -> usize {
        self.grades.last().map_or(0, |grade| grade.shift.into())
    }

    /// Quantises `values`, the first of which is element `start` of its tensor, in pieces from last to first.
    ///
    /// `visit` gets each piece's tops and contexts while they are in cache, and the values of the next piece.
    pub(super) fn quantise(
        &mut self,
        isa: Isa,
        rounder: Rounder,
        (start, values): (usize, &[f32]),
        mut overflows: Overflows,
        mut visit: impl FnMut((&[[i8; BLOCK]], &[[u8; BLOCK]]), &[f32]),
    ) {
        const PIECE: usize = 128;
        let ((whole, tail), mut padded) = (values.as_chunks::<BLOCK>(), [[0.0; BLOCK]]);
        padded[0][..tail.len()].copy_from_slice(tail);
        let short = (!tail.is_empty()).then_some((whole.len(), &padded[..]));
        let pieces =
            whole.chunks(PIECE).enumerate().map(|(index, blocks)| (index * PIECE, blocks)).chain(short);
        let (mut coded, mut plane) = (self.coded, self.plane_count);
        for (first, blocks) in pieces.rev() {
            let grades = &self.grades[first..][..blocks.len()];
            let count: u32 = grades.iter().map(|grade| u32::from(!grade.is_empty())).sum();
            plane -= grades.iter().map(|grade| u32::from(grade.shift)).sum::<u32>() as usize;
            coded -= count as usize;
            let contexts = &self.contexts.as_chunks().0[coded..][..count as usize];
            let tops = &mut self.tops.as_chunks_mut().0[coded..][..count as usize];
            let (quantiser, planes) =
                (rounder.at(start + first * BLOCK), &mut self.planes.as_chunks_mut().0[plane..]);
            kernels::quantise(isa, &quantiser, blocks, grades, contexts, Codes { tops, planes });
            overflows.take(&quantiser, (first, blocks), grades, tops);
            visit((tops, contexts), whole[first.saturating_sub(PIECE)..first].as_flattened());
        }
    }

    pub(super) fn dequantise(&self, isa: Isa, dequantiser: Dequantiser, out: &mut [f32], store: Store) {
        let (tops, planes) = (self.tops.as_chunks().0, self.planes.as_chunks().0);
        let ((grades, short), (whole, tail)) =
            (self.grades.split_at(self.len / BLOCK), out.as_chunks_mut::<BLOCK>());
        kernels::dequantise(isa, dequantiser, grades, (tops, planes), whole, store);
        let mut padded = [[0.0; BLOCK]];
        if self.padding() > 0 {
            let codes = (&tops[self.coded - 1..], &planes[self.plane_count - self.last_shift()..]);
            kernels::dequantise(isa, dequantiser, short, codes, &mut padded, Store::Cached);
        }
        tail.copy_from_slice(&padded[0][..tail.len()]);
    }
}

/// Collects the values that are too large for their blocks.
pub(super) struct Overflows<'a> {
    /// Of each block, unless it is known that none overflows.
    pub(super) peaks: Option<&'a [f32]>,
    pub(super) positions: &'a mut Vec<u32>,
}

impl Overflows<'_> {
    /// Looks through blocks from the `first` on, and makes the top of each overflow zero.
    fn take(
        &mut self,
        quantiser: &Quantiser,
        (first, blocks): (usize, &[[f32; BLOCK]]),
        grades: &[Grade],
        tops: &mut [[i8; BLOCK]],
    ) {
        let Some(peaks) = self.peaks else { return };
        let coded = (first..).zip(blocks).zip(grades).filter(|(_, grade)| !grade.is_empty());
        for (((index, values), grade), tops) in coded.zip(tops) {
            let overflows =
                |value: f32| quantiser.steps(value).to_bits() > kernels::capacity(grade.shift).to_bits();
            if overflows(peaks[index]) {
                for i in (0..BLOCK).filter(|&i| overflows(values[i])) {
                    tops[i] = 0;
                    self.positions.push((index * BLOCK + i) as u32);
                }
            }
        }
    }
}
