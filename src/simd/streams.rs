//! Walking four parts of a run side by side.
//!
//! A CPU fetches only so far ahead of one sequence of addresses. A kernel that waits for memory reads about
//! a fifth faster from four.

use super::isa::PREFETCH_DISTANCE;

pub(crate) const STREAMS: usize = 4;
/// How far to prefetch in each part, so that as many bytes are under way as for one.
pub(crate) const DISTANCE: usize = PREFETCH_DISTANCE / STREAMS;

/// Four equal parts, which leave out the last `items.len() % 4`.
#[inline(always)]
pub(crate) fn parts<T>(items: &[T]) -> [&[T]; STREAMS] {
    let len = items.len() / STREAMS;
    [&items[..len], &items[len..][..len], &items[2 * len..][..len], &items[3 * len..][..len]]
}

#[inline(always)]
pub(crate) fn parts_mut<T>(items: &mut [T]) -> [&mut [T]; STREAMS] {
    let len = items.len() / STREAMS;
    let (front, back) = items.split_at_mut(2 * len);
    let ((a, b), (c, d)) = (front.split_at_mut(len), back.split_at_mut(len));
    [a, b, c, &mut d[..len]]
}
