//! A run of values as tops and bit planes, whatever its length.

use super::scale::Family;
use crate::error::Result;
use crate::exec::grown;
use crate::simd::graded::{self, BLOCK, Codes, Columns, Dequantiser, Grade, Plane, Quantiser};
use crate::simd::{Level, Store};
use crate::tensor::Storage;

/// The graded blocks of one run. Its buffers are reused from one run to the next.
#[derive(Default)]
pub(super) struct Blocks {
    pub(super) grades: Vec<Grade>,
    /// The values in the run.
    len: usize,
    /// The blocks that are not empty, and their planes.
    coded: usize,
    plane_count: usize,
    contexts: Storage<u8>,
    tops: Storage<i8>,
    planes: Storage<u8>,
}

/// How to round a run of values.
#[derive(Clone, Copy)]
pub(super) struct Rounder {
    pub(super) family: Family,
    pub(super) step: f32,
    pub(super) key: u64,
}

impl Rounder {
    /// The quantiser of the values from element `start` on.
    pub(super) fn at(self, start: usize) -> Quantiser {
        Quantiser::new(self.step, self.family.rounding(self.key, start))
    }
}

pub(super) fn shift_of(grade: Grade) -> usize {
    if let Grade::Coded { shift, .. } = grade { shift.into() } else { 0 }
}

impl Blocks {
    /// Once [`Self::grades`] covers `len` values, works out their contexts and makes room for the rest.
    pub(super) fn prepare(
        &mut self,
        level: Level,
        len: usize,
        family: Family,
        offsets: Columns<i8>,
    ) -> Result<()> {
        let contexts = grown(&mut self.contexts, self.grades.len() * BLOCK)?.as_chunks_mut().0;
        self.len = len;
        self.coded = graded::contexts(level, &self.grades, offsets, family.is_coarse(), contexts);
        let (end, padding) = (self.coded * BLOCK, self.padding());
        self.contexts[end - padding..end].fill(0);
        self.plane_count = self.grades.iter().map(|&grade| shift_of(grade)).sum();
        grown(&mut self.tops, self.coded * BLOCK)?;
        grown(&mut self.planes, self.plane_count * size_of::<Plane>())?;
        Ok(())
    }

    /// The values that a coded last block lacks.
    fn padding(&self) -> usize {
        if self.grades.last() == Some(&Grade::Empty) { 0 } else { self.grades.len() * BLOCK - self.len }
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
        self.grades.last().map_or(0, |&grade| shift_of(grade))
    }

    /// The grades of the whole blocks; and if a short one is coded, its grade and the index of its first plane.
    fn split_short(&self) -> (&[Grade], Option<([Grade; 1], usize)>) {
        let (whole, short) = self.grades.split_at(self.len / BLOCK);
        (whole, (self.padding() > 0).then(|| ([short[0]], self.plane_count - self.last_shift())))
    }

    /// Quantises `values`, the first of which is element `start` of its tensor.
    pub(super) fn quantise(&mut self, level: Level, rounder: Rounder, start: usize, values: &[f32]) {
        let ((whole, tail), short) = (values.as_chunks::<BLOCK>(), self.split_short().1);
        let contexts = self.contexts.as_chunks().0;
        let (tops, planes) = (self.tops.as_chunks_mut().0, self.planes.as_chunks_mut().0);
        let codes = Codes { tops, planes };
        graded::quantise(level, &rounder.at(start), whole, &self.grades[..whole.len()], contexts, codes);
        if let Some((grade, first_plane)) = short {
            let (mut padded, last) = ([0.0; BLOCK], self.coded - 1);
            padded[..tail.len()].copy_from_slice(tail);
            let codes = Codes { tops: &mut tops[last..], planes: &mut planes[first_plane..] };
            let quantiser = rounder.at(start + whole.len() * BLOCK);
            graded::quantise(level, &quantiser, &[padded], &grade, &contexts[last..], codes);
        }
    }

    pub(super) fn dequantise(&self, level: Level, dequantiser: Dequantiser, out: &mut [f32], store: Store) {
        let (tops, planes) = (self.tops.as_chunks().0, self.planes.as_chunks().0);
        let ((grades, short), (whole, tail)) = (self.split_short(), out.as_chunks_mut::<BLOCK>());
        graded::dequantise(level, dequantiser, grades, (tops, planes), whole, store);
        let mut padded = [[0.0; BLOCK]];
        if let Some((grade, first_plane)) = short {
            let codes = (&tops[self.coded - 1..], &planes[first_plane..]);
            graded::dequantise(level, dequantiser, &grade, codes, &mut padded, Store::Cached);
        }
        tail.copy_from_slice(&padded[0][..tail.len()]);
    }

    /// Finds the values that overflowed their blocks, of those whose `peak` says that some may have.
    /// Their tops become zero, and their positions are added to `positions`.
    pub(super) fn take_overflows(
        &mut self,
        quantiser: &Quantiser,
        values: &[f32],
        peaks: impl Iterator<Item = f32>,
        positions: &mut Vec<u32>,
    ) {
        let coded =
            self.grades.iter().zip(peaks).enumerate().filter(|(_, (grade, _))| **grade != Grade::Empty);
        for ((index, (&grade, peak)), tops) in coded.zip(self.tops.chunks_mut(BLOCK)) {
            let capacity = graded::capacity(shift_of(grade) as u8).to_bits();
            let overflows = |value: f32| quantiser.steps(value).to_bits() > capacity;
            if overflows(peak) {
                for (position, (top, &value)) in
                    (index * BLOCK..).zip(tops.iter_mut().zip(&values[index * BLOCK..]))
                {
                    if overflows(value) {
                        *top = 0;
                        positions.push(position as u32);
                    }
                }
            }
        }
    }
}
