//! Dot products and transposing.

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};

/// Sums that are kept apart, so that an addition need not wait for the one before.
const WAYS: usize = 2;
type Run = [f32; WAYS * LANES];

/// The dot product of two slices of one length.
pub(super) fn dot(isa: Isa, a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks(), b.as_chunks());
    let sum = dispatch!(isa, dot_scalar(a, b), |s| dot_vector(s, a, b));
    a_tail.iter().zip(b_tail).fold(sum, |sum, (a, b)| sum + a * b)
}

fn dot_scalar(a: &[Run], b: &[Run]) -> f32 {
    let mut sums: Run =
        a.iter().zip(b).fold([0.0; _], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    for half in [16, 8, 4, 2, 1] {
        (0..half).for_each(|i| sums[i] += sums[half + i]);
    }
    sums[0]
}

#[inline(always)]
fn dot_vector<S: Simd>(s: S, a: &[Run], b: &[Run]) -> f32 {
    let mut sums = [s.splat(0); WAYS];
    for (a, b) in a.iter().zip(b) {
        let (a, b) = (a.as_chunks::<LANES>().0, b.as_chunks::<LANES>().0);
        for way in 0..WAYS {
            sums[way] = s.add_f32(sums[way], s.mul_f32(s.load_ahead(&a[way]), s.load(&b[way])));
        }
    }
    s.sum_f32(s.add_f32(sums[0], sums[1]))
}

/// Writes the columns of a thin row-major matrix one after another, as many as `out` holds.
pub(super) fn transpose(values: &[f32], columns: usize, out: &mut [f32]) {
    for (column, out) in out.chunks_mut(values.len() / columns).enumerate() {
        out.iter_mut().zip(values.chunks_exact(columns)).for_each(|(out, row)| *out = row[column]);
    }
}

/// Cuts `vectors` of `len` values into runs of `N`, and lays out each run of all `stride` of them side by side.
/// What the vectors lack of that is left as it is in `out`.
pub(super) fn interleave<const N: usize>(vectors: &[f32], len: usize, stride: usize, out: &mut [[f32; N]]) {
    for (index, vector) in vectors.chunks(len).enumerate() {
        let (runs, tail) = vector.as_chunks::<N>();
        out[index..].iter_mut().step_by(stride).zip(runs).for_each(|(out, run)| *out = *run);
        if !tail.is_empty() {
            out[runs.len() * stride + index][..tail.len()].copy_from_slice(tail);
        }
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add_memory_bound("dot product", |isa, input, out| {
        let (a, b) = input.finite.split_at(input.finite.len() / 2);
        out.word = dot(isa, a, &b[..a.len()]).to_bits().into();
    });
}
