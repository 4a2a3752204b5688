//! The matrix product of decoders, which sums in a fixed order.

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};

/// Columns taken together, so that their part of the right factor stays in L1 from row to row.
const STRIP: usize = 256;

/// Adds the elements of `sign * left * right` from row-major position `start` on to `sum`.
///
/// Both factors are row-major, and `sign` is 1 or -1. Each element's products are rounded and summed in
/// order, from zero.
pub(crate) fn add_product(
    isa: Isa,
    (left, right): (&[f32], &[f32]),
    columns: usize,
    sign: f32,
    start: usize,
    sum: &mut [f32],
) {
    let (count, end) = (right.len() / columns, start + sum.len());
    // Less than a row shares no columns, and must not cost a walk over all the strips.
    let width = if sum.len() <= columns { columns } else { STRIP };
    for strip in (0..columns).step_by(width) {
        for row in start / columns..end.div_ceil(columns) {
            let origin = row * columns;
            let (from, to) = (start.max(origin + strip), end.min(origin + columns.min(strip + width)));
            if from < to {
                let terms = Terms { weights: &left[row * count..][..count], right, columns, sign };
                let (first, sum) = (from - origin, &mut sum[from - start..to - start]);
                dispatch!(isa, terms.add_scalar(first, sum), |s| terms.add_vector(s, first, sum));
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
pub(crate) fn dot(isa: Isa, a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let lanes = dispatch!(isa, dot_scalar(a, b), |s| dot_vector(s, a, b));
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
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add_memory_bound("dot product", |isa, input, out| {
        let (a, b) = input.finite.split_at(input.finite.len() / 2);
        out.word = dot(isa, a, &b[..a.len()]).to_bits().into();
    });
    cases.add("add a product of rank 4", |isa, input, out| {
        let (values, columns) = (input.finite, (input.finite.len() / 4).min(768));
        if columns >= 4 {
            let sum = &mut out.floats[3..values.len() - columns];
            add_product(isa, (values, &values[..4 * columns]), columns, -1.0, 3, sum);
        }
    });
}
