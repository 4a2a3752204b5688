//! Copying a range of a strided tensor into row-major order.

use super::walk::{Axis, Offsets, position_count};
use crate::simd::Isa;
use crate::simd::transpose::{Columns, transpose};

/// How many column offsets go to the kernel at a time.
const BATCH: usize = 512;
/// Below this many elements, setting up a transposition costs more than it saves.
const SMALLEST_SLAB: usize = 64;

/// Elements that are known to lie within `bytes`. `axes` are merged, and there is at least one.
pub(super) struct Strided<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) width: usize,
    pub(super) offset: usize,
    pub(super) axes: &'a [Axis],
}

/// The axis that memory runs along, if it is not the last. Copying is then a transposition.
pub(super) fn memory_axis(axes: &[Axis]) -> Option<usize> {
    let (last, outer) = axes.split_last()?;
    let distance = |index: &usize| axes[*index].stride.unsigned_abs();
    let nearest = (0..outer.len()).filter(|index| distance(index) != 0).min_by_key(distance)?;
    let pays =
        distance(&nearest) < last.stride.unsigned_abs() && position_count(&axes[nearest..]) >= SMALLEST_SLAB;
    pays.then_some(nearest)
}

impl Strided<'_> {
    /// Fills `out` with the elements from `start` on.
    pub(super) fn gather(&self, isa: Isa, start: usize, out: &mut [u8]) {
        assert!(
            out.len().is_multiple_of(self.width)
                && start + out.len() / self.width <= position_count(self.axes)
        );
        match self.width {
            1 => self.gather_elements::<1>(isa, start, out.as_chunks_mut().0),
            2 => self.gather_elements::<2>(isa, start, out.as_chunks_mut().0),
            4 => self.gather_elements::<4>(isa, start, out.as_chunks_mut().0),
            _ => self.gather_elements::<8>(isa, start, out.as_chunks_mut().0),
        }
    }

    fn gather_elements<const WIDTH: usize>(&self, isa: Isa, start: usize, out: &mut [[u8; WIDTH]]) {
        match memory_axis(self.axes) {
            Some(axis) => {
                let mut starts = [0; BATCH];
                self.for_each_tad(axis, start, out, |offset, first, part| {
                    self.transpose_slab(isa, offset, &self.axes[axis..], first, part, &mut starts);
                });
            }
            None => {
                let (elements, last) = (self.bytes.as_chunks().0, self.axes.len() - 1);
                let stride = self.axes[last].stride;
                self.for_each_tad(last, start, out, |offset, first, part| {
                    copy_run(elements, offset.wrapping_add_signed(first as isize * stride), stride, part);
                });
            }
        }
    }

    /// Splits `out` among the sub-tensors that keep the axes from `axis` on.
    ///
    /// `copy` gets a sub-tensor's offset, the first of its positions that is wanted, and their place in `out`.
    #[inline(always)]
    fn for_each_tad<T>(
        &self,
        axis: usize,
        start: usize,
        mut out: &mut [T],
        mut copy: impl FnMut(usize, usize, &mut [T]),
    ) {
        let len = position_count(&self.axes[axis..]);
        let mut first = start % len;
        for offset in Offsets::new(&self.axes[..axis], start / len) {
            if out.is_empty() {
                break;
            }
            let (part, rest) = out.split_at_mut(out.len().min(len - first));
            copy(self.offset.wrapping_add_signed(offset), first, part);
            (first, out) = (0, rest);
        }
    }

    /// Copies positions `first..` of a slab, whose first axis gives its rows and whose others its columns.
    fn transpose_slab<const WIDTH: usize>(
        &self,
        isa: Isa,
        offset: usize,
        slab: &[Axis],
        first: usize,
        out: &mut [[u8; WIDTH]],
        starts: &mut [usize; BATCH],
    ) {
        let (row_stride, column_axes) = (slab[0].stride, &slab[1..]);
        let (columns, end) = (position_count(column_axes), first + out.len());
        // The range may start and end inside a row. Cut by columns, it is still just three rectangles,
        // and no column is visited twice.
        let (head, tail) = (first % columns, end % columns);
        for band in [0..head.min(tail), head.min(tail)..head.max(tail), head.max(tail)..columns] {
            let rows = first / columns + usize::from(band.start < head)
                ..end / columns + usize::from(band.start < tail);
            if band.is_empty() || rows.is_empty() {
                continue;
            }
            let top = offset.wrapping_add_signed(rows.start as isize * row_stride);
            let mut offsets = Offsets::new(column_axes, band.start);
            for column in band.clone().step_by(BATCH) {
                let starts = &mut starts[..BATCH.min(band.end - column)];
                starts
                    .iter_mut()
                    .zip(&mut offsets)
                    .for_each(|(start, step)| *start = top.wrapping_add_signed(step) * WIDTH);
                let source = Columns {
                    bytes: self.bytes,
                    starts,
                    step: row_stride * WIDTH as isize,
                    rows: rows.len(),
                };
                let corner = out[rows.start * columns + column - first..].as_flattened_mut();
                transpose::<WIDTH>(isa, source, corner, columns * WIDTH);
            }
        }
    }
}

#[inline(always)]
fn copy_run<T: Copy>(elements: &[T], first: usize, stride: isize, out: &mut [T]) {
    match stride {
        0 => out.fill(elements[first]),
        1 => out.copy_from_slice(&elements[first..][..out.len()]),
        -1 => out.iter_mut().zip(elements[..=first].iter().rev()).for_each(|(to, from)| *to = *from),
        _ => {
            for (index, to) in out.iter_mut().enumerate() {
                *to = elements[first.wrapping_add_signed(index as isize * stride)];
            }
        }
    }
}
