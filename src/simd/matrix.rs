//! Matrix products: a fast one for encoders, and one in a fixed order for decoders.

use super::Level;
use super::isa::{LANES, Simd};
use super::level::dispatch;

/// A borrowed matrix of any strides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub(crate) fn row_major(values: &'a [f32], columns: usize) -> Self {
        Self { values, shape: [values.len() / columns, columns], strides: [columns, 1] }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    pub(crate) fn row_count(self) -> usize {
        self.shape[0]
    }

    pub(crate) fn rows(self, first: usize, count: usize) -> Self {
        Self { values: &self.values[first * self.strides[0]..], shape: [count, self.shape[1]], ..self }
    }

    fn is_within_its_values(self) -> bool {
        let reach = |axis: usize| self.shape[axis].checked_sub(1)?.checked_mul(self.strides[axis]);
        reach(0)
            .zip(reach(1))
            .and_then(|(a, b)| a.checked_add(b))
            .is_some_and(|last| last < self.values.len())
    }
}

/// Writes `a * b` in row-major order.
///
/// `matrixmultiply` picks its own instructions and allocates its own packing buffers. So the result is the
/// same at every [`Level`] but differs between CPUs, and no decoder may use it.
pub(crate) fn multiply(a: Matrix, b: Matrix, out: &mut [f32]) {
    let ([rows, depth], columns) = (a.shape, b.shape[1]);
    assert!(a.is_within_its_values() && b.is_within_its_values());
    assert!(depth == b.shape[0] && Some(out.len()) == rows.checked_mul(columns));
    let ([a_row, a_column], [b_row, b_column]) =
        (a.strides.map(|s| s as isize), b.strides.map(|s| s as isize));
    let (a, b, out, width) = (a.values.as_ptr(), b.values.as_ptr(), out.as_mut_ptr(), columns as isize);
    // SAFETY: the assertions keep every element of all three matrices within its slice, and `out` is unique.
    unsafe {
        matrixmultiply::sgemm(
            rows, depth, columns, 1.0, a, a_row, a_column, b, b_row, b_column, 0.0, out, width, 1,
        );
    }
}

/// Columns taken together, so that their part of the right factor stays in L1 from row to row.
const STRIP: usize = 256;

/// Adds the elements of `sign * left * right` from row-major position `start` on to `sum`.
///
/// Both factors are row-major, and `sign` is 1 or -1. Each element's products are rounded and summed in
/// order, from zero.
pub(crate) fn add_product(
    level: Level,
    (left, right): (&[f32], &[f32]),
    columns: usize,
    sign: f32,
    start: usize,
    sum: &mut [f32],
) {
    let (rank, end) = (right.len() / columns, start + sum.len());
    // Less than a row shares no columns, and must not cost a walk over all the strips.
    let width = if sum.len() <= columns { columns } else { STRIP };
    for strip in (0..columns).step_by(width) {
        for row in start / columns..end.div_ceil(columns) {
            let origin = row * columns;
            let (from, to) = (start.max(origin + strip), end.min(origin + columns.min(strip + width)));
            if from < to {
                let terms = Terms { weights: &left[row * rank..][..rank], right, columns, sign };
                let (first, sum) = (from - origin, &mut sum[from - start..to - start]);
                dispatch!(level, terms.add_scalar(first, sum), |s| terms.add_vector(s, first, sum));
            }
        }
    }
}

/// What one row of a product is made of.
#[derive(Clone, Copy)]
struct Terms<'a> {
    weights: &'a [f32],
    right: &'a [f32],
    columns: usize,
    sign: f32,
}

impl Terms<'_> {
    #[inline(always)]
    fn add_scalar(self, first: usize, sum: &mut [f32]) {
        for (column, sum) in (first..).zip(sum) {
            let terms = self.weights.iter().zip(self.right[column..].iter().step_by(self.columns));
            *sum += self.sign * terms.fold(0.0, |total, (weight, value)| total + weight * value);
        }
    }

    #[inline(always)]
    fn add_vector<S: Simd>(self, s: S, first: usize, sum: &mut [f32]) {
        let (vectors, tail) = sum.as_chunks_mut::<LANES>();
        let tail_first = first + vectors.len() * LANES;
        let (groups, singles) = vectors.as_chunks_mut::<4>();
        let mut column = first;
        for group in groups {
            self.add_group(s, column, group);
            column += 4 * LANES;
        }
        for single in singles {
            self.add_group(s, column, std::array::from_mut(single));
            column += LANES;
        }
        self.add_scalar(tail_first, tail);
    }

    #[inline(always)]
    fn add_group<S: Simd, const N: usize>(self, s: S, column: usize, sums: &mut [[f32; LANES]; N]) {
        let mut totals = [s.splat(0); N];
        for (term, &weight) in self.weights.iter().enumerate() {
            let values = self.right[term * self.columns + column..][..N * LANES].as_chunks::<LANES>().0;
            for (total, values) in totals.iter_mut().zip(values) {
                *total = s.add_f32(*total, s.mul_f32(s.splat_f32(weight), s.load(values)));
            }
        }
        for (sum, total) in sums.iter_mut().zip(totals) {
            s.store(sum, s.add_f32(s.load(sum), s.mul_f32(s.splat_f32(self.sign), total)));
        }
    }
}

/// The dot product of two slices of one length.
pub(crate) fn dot(level: Level, a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let lanes = dispatch!(level, dot_scalar(a, b), |s| dot_vector(s, a, b));
    lanes.into_iter().chain(a_tail.iter().zip(b_tail).map(|(a, b)| a * b)).sum()
}

fn dot_scalar(a: &[[f32; LANES]], b: &[[f32; LANES]]) -> [f32; LANES] {
    a.iter().zip(b).fold([0.0; LANES], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]))
}

#[inline(always)]
fn dot_vector<S: Simd>(s: S, a: &[[f32; LANES]], b: &[[f32; LANES]]) -> [f32; LANES] {
    let mut sums = s.splat(0);
    for (a, b) in a.iter().zip(b) {
        sums = s.add_f32(sums, s.mul_f32(s.load(a), s.load(b)));
    }
    bytemuck::cast(sums)
}

#[cfg(test)]
pub(super) fn probes(probes: &mut super::catalogue::Probes) {
    probes.add_memory_bound("dot product", |level, input, out| {
        let (a, b) = input.finite.split_at(input.finite.len() / 2);
        out.word = dot(level, a, &b[..a.len()]).to_bits().into();
    });
    probes.add("add a product of rank 4", |level, input, out| {
        let (values, columns) = (input.finite, (input.finite.len() / 4).min(768));
        if columns >= 4 {
            let sum = &mut out.floats[3..values.len() - columns];
            add_product(level, (values, &values[..4 * columns]), columns, -1.0, 3, sum);
        }
    });
}
