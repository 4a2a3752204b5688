//! From a bitmap of each class's members to the places of the changed elements.

use bytemuck::pod_read_unaligned;

use super::super::format::code::{Code, ExponentField};
use super::super::format::model::{CLASSES, Classes};
use super::marks::{BATCH, Bounds, GROUPS, Marker, Scalar, bounds_scalar, set_group};
use super::places::BatchList;
use crate::entropy::bitmap::set_bits;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{BYTES, BitMoves, CompressExpand};

/// Where a chunk's changes are read from.
pub(crate) struct Bitmaps<'a> {
    /// A bit for each member of each class, and a word to spare.
    pub(crate) bits: &'a [u8],
    /// The next bit of each class.
    pub(crate) cursors: [usize; CLASSES],
    /// For each class, whether its bits are set if a member stays.
    pub(crate) inverted: [bool; CLASSES],
    /// A bit for each group that has no members.
    pub(crate) idle: &'a [u64],
}

/// The changed elements of a chunk that were found so far.
pub(crate) struct Locate<'a, T> {
    pub(crate) bitmaps: Bitmaps<'a>,
    places: &'a mut [u32],
    /// Their old codes.
    codes: &'a mut [T],
    pub(crate) count: usize,
    bounds: Bounds,
    list: BatchList,
}

impl<'a, T: Code> Locate<'a, T> {
    pub(crate) fn new(bitmaps: Bitmaps<'a>, places: &'a mut [u32], codes: &'a mut [T]) -> Self {
        Self { bitmaps, places, codes, count: 0, bounds: [[0; _]; _], list: BatchList::new() }
    }

    /// Lists the changed elements of a piece, whose groups count from `first`, which starts a batch.
    pub(crate) fn add(&mut self, isa: Isa, piece: (&[T], usize), by: (ExponentField, Classes)) {
        let deposit = |bits: u64, mask| {
            set_bits(mask).enumerate().fold(0, |spread, (nth, place)| spread | (bits >> nth & 1) << place)
        };
        dispatch_compress_expand!(isa, self.add_with(Scalar, piece, by, deposit), |bytes| {
            let moves = BitMoves::new(bytes);
            self.add_with(
                bytes.simd(),
                piece,
                by,
                #[inline(always)]
                |bits, mask| moves.deposit(bits, mask),
            )
        });
    }

    #[inline(always)]
    fn add_with(
        &mut self,
        marker: impl Marker,
        (old, first): (&[T], usize),
        by: (ExponentField, Classes),
        deposit: impl Fn(u64, u64) -> u64,
    ) {
        for (first, old) in (first..).step_by(GROUPS).zip(old.chunks(BATCH)) {
            let ((whole, tail), groups) = (old.as_chunks(), old.len().div_ceil(BYTES).min(GROUPS));
            for (group, elements) in whole[..whole.len().min(GROUPS)].iter().enumerate() {
                marker.fetch_in_next_batch(old, group, 2);
                set_group(&mut self.bounds, group, marker.bounds(elements, by));
            }
            if !tail.is_empty() {
                set_group(&mut self.bounds, whole.len(), bounds_scalar(tail, by));
            }
            for group in set_bits(self.bitmaps.idle[first / GROUPS]) {
                set_group(&mut self.bounds, group, [0; _]);
            }
            let mut changed = [0; GROUPS];
            for (class, bounds) in self.bounds.windows(2).enumerate() {
                let Bitmaps { bits, cursors, inverted, .. } = &mut self.bitmaps;
                let (bits, mut at, flip) = (*bits, cursors[class], u64::from(inverted[class]).wrapping_neg());
                for (group, changed) in changed[..groups].iter_mut().enumerate() {
                    let members = bounds[0][group] ^ bounds[1][group];
                    let count = members.count_ones() as usize;
                    *changed |= deposit(bits_at(bits, at, count) ^ flip, members);
                    at += count;
                }
                cursors[class] = at;
            }
            self.list.fill(
                groups,
                #[inline(always)]
                |group| {
                    marker.fetch_in_next_batch(old, GROUPS + group, 2);
                    changed[group]
                },
            );
            let found = self.count..self.count + self.list.iter().len();
            self.count = found.end;
            for (place, (group, bit)) in self.places[found.clone()].iter_mut().zip(self.list.iter()) {
                *place = (BYTES * (first + group) + bit) as u32;
            }
            for (code, &place) in self.codes[found.clone()].iter_mut().zip(&self.places[found]) {
                *code = old[place as usize % BATCH];
            }
        }
    }
}

/// At least `count` bits, from bit `at` on.
#[inline(always)]
fn bits_at(bits: &[u8], at: usize, count: usize) -> u64 {
    let window = &bits[at / 8..at / 8 + 9];
    let low = pod_read_unaligned::<u64>(&window[..8]) >> (at % 8);
    // One load has 57 bits or more, which is enough unless nearly all are of one class.
    if count <= 57 {
        return low;
    }
    // Keeps this a branch.
    std::hint::black_box(());
    low | pod_read_unaligned::<u64>(&window[1..]) << (8 - at % 8)
}
