//! Visiting strided elements in row-major order: the engine behind TAD offsets and gathering.

use std::ops::Deref;

use super::layout::MAX_RANK;

/// One axis: how many steps it has, and how many elements each step moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Axis {
    pub(super) extent: usize,
    pub(super) stride: isize,
}

/// The fewest axes that visit the same offsets in the same order as some others.
#[derive(Clone, Debug)]
pub(super) struct Merged {
    axes: [Axis; MAX_RANK],
    rank: usize,
}

impl Deref for Merged {
    type Target = [Axis];

    fn deref(&self) -> &[Axis] {
        &self.axes[..self.rank]
    }
}

pub(super) fn merged<'a>(
    shape: impl Iterator<Item = &'a usize>,
    strides: impl Iterator<Item = &'a isize>,
) -> Merged {
    let mut axes = [Axis::default(); MAX_RANK];
    let mut rank = 0;
    for (&extent, &stride) in shape.zip(strides).filter(|(extent, _)| **extent != 1) {
        match axes[..rank].last_mut() {
            Some(outer) if stride.checked_mul(extent as isize) == Some(outer.stride) => {
                *outer = Axis { extent: outer.extent * extent, stride };
            }
            _ => {
                axes[rank] = Axis { extent, stride };
                rank += 1;
            }
        }
    }
    Merged { axes, rank }
}

/// How many positions `axes` have together.
pub(super) fn position_count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// The offset of each position of some axes, last axis fastest.
#[derive(Clone, Debug)]
pub(super) struct Offsets<'a> {
    outer: &'a [Axis],
    outer_index: [usize; MAX_RANK],
    /// Kept apart from the others so that most steps touch registers only.
    last: Axis,
    last_index: usize,
    offset: isize,
    remaining: usize,
}

impl<'a> Offsets<'a> {
    /// The offsets from position `start` on.
    pub(super) fn new(axes: &'a [Axis], start: usize) -> Self {
        let (&last, outer) = axes.split_last().unwrap_or((&Axis { extent: 1, stride: 0 }, &[]));
        let remaining = position_count(axes).saturating_sub(start);
        let mut walk = Self { outer, outer_index: [0; MAX_RANK], last, last_index: 0, offset: 0, remaining };
        if start > 0 && remaining > 0 {
            walk.last_index = start % last.extent;
            walk.offset = walk.last_index as isize * last.stride;
            let mut rest = start / last.extent;
            for (index, axis) in walk.outer_index.iter_mut().zip(outer).rev() {
                (*index, rest) = (rest % axis.extent, rest / axis.extent);
                walk.offset += *index as isize * axis.stride;
            }
        }
        walk
    }

    #[inline]
    fn carry(&mut self) {
        self.offset -= self.last_index as isize * self.last.stride;
        self.last_index = 0;
        for (index, axis) in self.outer_index.iter_mut().zip(self.outer).rev() {
            if *index + 1 < axis.extent {
                *index += 1;
                self.offset += axis.stride;
                return;
            }
            self.offset -= *index as isize * axis.stride;
            *index = 0;
        }
    }
}

impl Iterator for Offsets<'_> {
    type Item = isize;

    #[inline]
    fn next(&mut self) -> Option<isize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let offset = self.offset;
        if self.last_index + 1 < self.last.extent {
            self.last_index += 1;
            self.offset += self.last.stride;
        } else {
            self.carry();
        }
        Some(offset)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets<'_> {}
