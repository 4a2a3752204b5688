//! Marking the elements that differ, and those of each class.

use super::super::format::code::{Code, ExponentField};
use super::super::format::model::{CLASSES, Classes};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{BYTES, ByteOps, Narrow, Simd};

/// Groups of 64 elements that go through one stage before the next, and stay in L1 meanwhile. One long loop
/// would run out of registers.
pub(super) const GROUPS: usize = 64;
pub(super) const BATCH: usize = GROUPS * BYTES;

/// For each class, the elements of each group that are in it or a later one. The last row stays empty, so two
/// rows in turn differ by a class's members.
pub(super) type Bounds = [[u64; GROUPS]; CLASSES + 1];

/// The steps that have a vector form, so that the loops around them are written once.
pub(super) trait Marker: Copy {
    fn differences<T: Code>(self, old: &[T; BYTES], new: &[T; BYTES]) -> u64;
    fn bounds<T: Code>(self, group: &[T; BYTES], by: (ExponentField, Classes)) -> [u64; CLASSES];
    /// Asks for a part of the batch after `batch`, of whose groups each has so many `parts`. Memory is busy all the
    /// time only if every stage asks for some.
    fn fetch_in_next_batch<T>(self, batch: &[T], part: usize, parts: usize);
}

#[derive(Clone, Copy)]
pub(super) struct Scalar;

impl Marker for Scalar {
    fn differences<T: Code>(self, old: &[T; BYTES], new: &[T; BYTES]) -> u64 {
        differences_scalar(old, new)
    }

    fn bounds<T: Code>(self, group: &[T; BYTES], by: (ExponentField, Classes)) -> [u64; CLASSES] {
        bounds_scalar(group, by)
    }

    fn fetch_in_next_batch<T>(self, _: &[T], _: usize, _: usize) {}
}

impl<S: Narrow> Marker for S {
    #[inline(always)]
    fn differences<T: Code>(self, old: &[T; BYTES], new: &[T; BYTES]) -> u64 {
        differences_vector(self, old, new)
    }

    #[inline(always)]
    fn bounds<T: Code>(self, group: &[T; BYTES], by: (ExponentField, Classes)) -> [u64; CLASSES] {
        bounds_vector(self, group, by)
    }

    #[inline(always)]
    fn fetch_in_next_batch<T>(self, batch: &[T], part: usize, parts: usize) {
        let start = batch.as_ptr().wrapping_add(BATCH + part * (BYTES / parts)).cast::<u8>();
        for line in 0..size_of::<T>().div_ceil(parts) {
            self.prefetch(start.wrapping_add(line * BYTES));
        }
    }
}

#[inline(always)]
pub(super) fn set_group(bounds: &mut Bounds, group: usize, of_group: [u64; CLASSES]) {
    for class in 0..CLASSES {
        bounds[class][group] = of_group[class];
    }
}

#[inline(always)]
pub(super) fn differences_scalar<T: Code>(old: &[T], new: &[T]) -> u64 {
    old.iter().zip(new).rev().fold(0, |word, (old, new)| word << 1 | u64::from(old != new))
}

#[inline(always)]
fn differences_vector<S: ByteOps, T: Code>(s: S, old: &[T; BYTES], new: &[T; BYTES]) -> u64 {
    let mut same = [0u8; BYTES];
    for index in 0..BYTES {
        same[index] = if old[index] == new[index] { u8::MAX } else { 0 };
    }
    !s.top_bits_u8(s.load(&same))
}

#[inline(never)]
pub(super) fn bounds_scalar<T: Code>(
    group: &[T],
    (field, classes): (ExponentField, Classes),
) -> [u64; CLASSES] {
    let mut bounds = [0; CLASSES];
    for (place, code) in group.iter().enumerate() {
        bounds[..=classes.of(code.exponent(field))].iter_mut().for_each(|bound| *bound |= 1 << place);
    }
    bounds
}

#[inline(always)]
fn bounds_vector<S: Narrow, T: Code>(
    s: S,
    group: &[T; BYTES],
    (field, classes): (ExponentField, Classes),
) -> [u64; CLASSES] {
    /// Makes signed comparisons order unsigned bytes.
    const TOP_BIT: u8 = 0x80;
    let mut exponents = [0u8; BYTES];
    for place in 0..BYTES {
        exponents[place] = group[place].exponent(field);
    }
    let (exponents, mut bounds) = (s.xor(s.load(&exponents), s.splat_u8(TOP_BIT)), [u64::MAX; CLASSES]);
    for class in 0..CLASSES - 1 {
        bounds[class + 1] = s.byte_mask_bits(s.greater_i8(exponents, s.splat_u8(classes.0[class] ^ TOP_BIT)));
    }
    bounds
}

#[inline(always)]
fn prefetch_group<S: Simd, T>(s: S, group: &[T; BYTES], distance: usize) {
    for line in 0..size_of::<T>() {
        s.prefetch_beyond(group, distance + line * BYTES);
    }
}

/// Marks the elements that differ, and fetches those that lie `ahead` elements on.
pub(crate) fn compare<T: Code>(isa: Isa, [old, new]: [&[T]; 2], ahead: usize, changed: &mut [u64]) {
    let (olds, news, words) = (old.as_chunks().0, new.as_chunks().0, &mut *changed);
    let done = dispatch!(isa, 0, |s| {
        for (word, (old, new)) in words.iter_mut().zip(olds.iter().zip(news)) {
            prefetch_group(s, old, ahead * size_of::<T>());
            prefetch_group(s, new, ahead * size_of::<T>());
            *word = differences_vector(s, old, new);
        }
        olds.len()
    });
    for (word, (old, new)) in changed.iter_mut().zip(old.chunks(BYTES).zip(new.chunks(BYTES))).skip(done) {
        *word = differences_scalar(old, new);
    }
}
