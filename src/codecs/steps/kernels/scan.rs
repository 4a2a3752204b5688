//! From two versions of some elements to their changes, by class.

use std::ops::Range;

use super::super::format::code::{Code, ExponentField};
use super::super::format::model::{CLASSES, Classes};
use super::marks::{BATCH, Bounds, GROUPS, Marker, Scalar, bounds_scalar, differences_scalar, set_group};
use super::places::BatchList;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::BYTES;

/// A table of this many rows takes a class through a mask, with no check.
const ROWS: usize = CLASSES.next_power_of_two();

/// A chunk's changes so far.
pub(crate) struct Scan<'a, T> {
    by: (ExponentField, Classes),
    class_of: [u8; 256],
    /// Whether a group without a change has no members.
    skips_idle: bool,
    pub(crate) room: ScanRoom<'a, T>,
    /// Where each class's ranks end.
    ends: [usize; ROWS],
    /// The elements in each class or a later one.
    totals: [u32; CLASSES + 1],
    pub(crate) count: usize,
    pub(crate) idle_count: usize,
    groups: usize,
    marks: Marks,
    list: BatchList,
}

/// Where a [`Scan`] writes. Each has room for all of the chunk.
pub(crate) struct ScanRoom<'a, T> {
    /// The changed elements' places among the members of their class: an equal part for each class.
    pub(crate) ranks: &'a mut [u32],
    pub(crate) steps: &'a mut [T],
    pub(crate) exponents: &'a mut [u8],
    /// The groups that have no members.
    pub(crate) idle: &'a mut [u32],
}

/// What is known of a batch's groups.
struct Marks {
    changed: [u64; GROUPS],
    bounds: Bounds,
    /// The bits of each row of `bounds` in all earlier groups.
    before: [[u32; GROUPS]; CLASSES + 1],
}

impl<'a, T: Code> Scan<'a, T> {
    pub(crate) fn new(by: (ExponentField, Classes), skips_idle: bool, room: ScanRoom<'a, T>) -> Self {
        Self {
            by,
            class_of: std::array::from_fn(|exponent| by.1.of(exponent as u8) as u8),
            skips_idle,
            ends: std::array::from_fn(|class| class * (room.ranks.len() / CLASSES)),
            room,
            totals: [0; _],
            count: 0,
            idle_count: 0,
            groups: 0,
            marks: Marks { changed: [0; _], bounds: [[0; _]; _], before: [[0; _]; _] },
            list: BatchList::new(),
        }
    }

    /// Each class's part of the ranks, and how many members it has.
    pub(crate) fn classes(&self) -> [(Range<usize>, u32); CLASSES] {
        let part = |class: usize| class * (self.room.ranks.len() / CLASSES)..self.ends[class];
        std::array::from_fn(|class| (part(class), self.totals[class] - self.totals[class + 1]))
    }

    /// Adds the next elements, which are whole groups unless they are the last.
    pub(crate) fn add(&mut self, isa: Isa, pair: [&[T]; 2]) {
        dispatch!(isa, self.add_with(Scalar, pair), |s| self.add_with(s, pair));
    }

    #[inline(always)]
    fn add_with(&mut self, marker: impl Marker, [old, new]: [&[T]; 2]) {
        for (old, new) in old.chunks(BATCH).zip(new.chunks(BATCH)) {
            let groups = old.len().div_ceil(BYTES);
            mark(marker, [old, new], self.by, &mut self.marks);
            if self.skips_idle {
                self.skip_idle(groups);
            }
            let Marks { bounds, before, .. } = &mut self.marks;
            for class in 0..CLASSES {
                // Rows are summed whole, which unrolls well. Only the last batch is short.
                bounds[class][groups..].fill(0);
                let mut total = self.totals[class];
                for (before, bound) in before[class].iter_mut().zip(&bounds[class]) {
                    (*before, total) = (total, total + bound.count_ones());
                }
                self.totals[class] = total;
            }
            self.groups += groups;
            let changed = &self.marks.changed[..groups];
            self.list.fill(
                groups,
                #[inline(always)]
                |group| {
                    marker.fetch_in_next_batch(new, group, 2);
                    changed[group]
                },
            );
            self.add_changes(marker, [old, new]);
        }
    }

    #[inline(always)]
    fn skip_idle(&mut self, groups: usize) {
        for group in 0..groups {
            if self.marks.changed[group] == 0 {
                set_group(&mut self.marks.bounds, group, [0; _]);
                self.room.idle[self.idle_count] = (self.groups + group) as u32;
                self.idle_count += 1;
            }
        }
    }

    /// Takes the listed changes of a batch.
    #[inline(always)]
    fn add_changes(&mut self, marker: impl Marker, [old, new]: [&[T]; 2]) {
        let (ScanRoom { ranks, steps, exponents, .. }, count) = (&mut self.room, self.list.iter().len());
        let (steps, exponents) = (&mut steps[self.count..][..count], &mut exponents[self.count..][..count]);
        let (ranks, new, field) = (&mut **ranks, &new[..old.len()], self.by.0);
        for ((step, exponent), (group, bit)) in steps.iter_mut().zip(&mut *exponents).zip(self.list.iter()) {
            let (old, new) = (old[BYTES * group + bit], new[BYTES * group + bit]);
            (*step, *exponent) = (T::truncate(new.widen().wrapping_sub(old.widen())), old.exponent(field));
        }
        let (bounds, before) = (self.marks.bounds.as_flattened(), self.marks.before.as_flattened());
        for (index, (&exponent, (group, bit))) in exponents.iter().zip(self.list.iter()).enumerate() {
            marker.fetch_in_next_batch(new, GROUPS + index, 2);
            let class = usize::from(self.class_of[usize::from(exponent)]);
            let at = GROUPS * class + group;
            let earlier = (bounds[at + GROUPS] ^ bounds[at]) & ((1 << (bit % BYTES)) - 1);
            let end = &mut self.ends[class % ROWS];
            let place = std::mem::replace(end, *end + 1);
            ranks[place] = before[at] - before[at + GROUPS] + earlier.count_ones();
        }
        self.count += count;
    }
}

/// Compares and classifies a batch, and fetches the next meanwhile.
#[inline(always)]
fn mark<T: Code>(
    marker: impl Marker,
    [old, new]: [&[T]; 2],
    by: (ExponentField, Classes),
    marks: &mut Marks,
) {
    let ((olds, old_tail), (news, new_tail)) = (old.as_chunks(), new.as_chunks());
    for group in 0..olds.len().min(news.len()).min(GROUPS) {
        marker.fetch_in_next_batch(old, group, 1);
        let (old, new) = (&olds[group], &news[group]);
        marks.changed[group] = marker.differences(old, new);
        set_group(&mut marks.bounds, group, marker.bounds(old, by));
    }
    if !old_tail.is_empty() {
        marks.changed[olds.len()] = differences_scalar(old_tail, new_tail);
        set_group(&mut marks.bounds, olds.len(), bounds_scalar(old_tail, by));
    }
}
