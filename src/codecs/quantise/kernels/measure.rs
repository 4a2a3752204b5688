//! What a block's scale is chosen from.

use bytemuck::{Pod, Zeroable};

use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, PREFETCH_DISTANCE, Simd};
use crate::simd::streams::{self, STREAMS};
use crate::simd::{INFINITY, Isa, MAGNITUDE};

/// The bits of the largest magnitude of each sign, with NaN above infinity. Negative if no value has that sign.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Extremes {
    pub(crate) positive: i32,
    pub(crate) negative: i32,
}

impl Extremes {
    const EMPTY: Self = Self { positive: i32::MIN, negative: i32::MIN };

    /// Those of both blocks together.
    #[inline(always)]
    pub(crate) fn merge(self, other: Self) -> Self {
        Self { positive: self.positive.max(other.positive), negative: self.negative.max(other.negative) }
    }

    /// The bits of the largest magnitude of either sign.
    #[inline(always)]
    pub(crate) fn magnitude(self) -> u32 {
        self.positive.max(self.negative) as u32
    }

    #[inline(always)]
    pub(crate) fn is_finite(self) -> bool {
        self.magnitude() < INFINITY
    }
}

/// The extremes of each `block` values; the last block may be short.
pub(crate) fn extremes(isa: Isa, values: &[f32], block: usize, out: &mut [Extremes]) {
    assert_eq!(out.len(), values.len().div_ceil(block));
    dispatch!(isa, extremes_scalar(values, block, out), |s| match block {
        ..LANES => extremes_scalar(values, block, out),
        // A known length unrolls the loop over a block.
        32 => extremes_vector::<_, false>(s, values, 32, out),
        _ if block <= super::TILE => extremes_vector::<_, false>(s, values, block, out),
        _ => extremes_vector::<_, true>(s, values, block, out),
    });
}

#[inline(always)]
fn extremes_scalar(values: &[f32], block: usize, out: &mut [Extremes]) {
    for (block, out) in values.chunks(block).zip(out) {
        *out = Extremes::EMPTY;
        for bits in block.iter().map(|value| value.to_bits()) {
            *out = out.merge(Extremes { positive: bits as i32, negative: (bits ^ !MAGNITUDE) as i32 });
        }
    }
}

/// Lanes whose maxima are the extremes of a block of at least 16 values. A `LONG` one comes from memory.
#[inline(always)]
pub(super) fn extreme_lanes<S: Simd, const LONG: bool>(s: S, block: &[f32]) -> [S::Vector; 2] {
    // The last 16 values overlap the others unless the length is a multiple of 16, which does no harm.
    let last = s.load(&block[block.len() - LANES..].as_chunks::<LANES>().0[0]);
    let (mut signed, mut unsigned) = (last, last);
    let mut vectors = block[..block.len() - 1].as_chunks::<LANES>().0;
    if LONG {
        let parts = streams::parts(vectors);
        for index in 0..parts[0].len() {
            for part in parts {
                s.prefetch_if_helpful(&part[index], streams::DISTANCE);
                let values = s.load(&part[index]);
                (signed, unsigned) = (s.max(signed, values), s.max_unsigned(unsigned, values));
            }
        }
        vectors = &vectors[STREAMS * parts[0].len()..];
    }
    for vector in vectors {
        (signed, unsigned) = (s.max(signed, s.load(vector)), s.max_unsigned(unsigned, s.load(vector)));
    }
    [signed, s.xor(unsigned, s.splat(!MAGNITUDE))]
}

#[inline(always)]
fn extremes_vector<S: Simd, const LONG: bool>(s: S, values: &[f32], block: usize, out: &mut [Extremes]) {
    let block = block.min(usize::MAX / 2);
    let pairs = values.chunks_exact(2 * block);
    let (rest, (pairs_out, rest_out)) = (pairs.remainder(), out.split_at_mut(2 * pairs.len()));
    for (pair, out) in pairs.zip(pairs_out.as_chunks_mut::<2>().0) {
        let [a, b] = extreme_lanes::<_, LONG>(s, &pair[..block]);
        let [c, d] = extreme_lanes::<_, LONG>(s, &pair[block..]);
        *out = bytemuck::cast(s.max_of_each([a, b, c, d]));
    }
    for (block, out) in rest.chunks(block).zip(rest_out) {
        if block.len() < LANES {
            extremes_scalar(block, LANES, std::slice::from_mut(out));
        } else {
            let [a, b] = extreme_lanes::<_, LONG>(s, block);
            let [positive, negative, ..] = s.max_of_each([a, b, a, b]);
            *out = Extremes { positive, negative };
        }
    }
}

/// The mean magnitude of each `block` values, which is finite exactly when they all are.
pub(crate) fn mean_magnitudes(isa: Isa, values: &[f32], block: usize, out: &mut [f32]) {
    assert_eq!(out.len(), values.len().div_ceil(block));
    dispatch!(
        isa,
        for (block, out) in values.chunks(block).zip(out) {
            *out = finish_mean(magnitudes_scalar(block), block);
        },
        |s| for (block, out) in values.chunks(block).zip(out) {
            *out = mean_vector(s, block);
        }
    );
}

/// The sum of the magnitudes in whole vectors: even and odd ones apart, which halves the chain of additions.
fn magnitudes_scalar(block: &[f32]) -> f32 {
    let mut sums = [[0.0; LANES]; 2];
    for (index, vector) in block.as_chunks::<LANES>().0.iter().enumerate() {
        for (sum, value) in sums[index % 2].iter_mut().zip(vector) {
            *sum += value.abs();
        }
    }
    let sums = sums.as_flattened_mut();
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }
    sums[0]
}

#[inline(always)]
pub(super) fn mean_vector<S: Simd>(s: S, block: &[f32]) -> f32 {
    let (pairs, last) = block.as_chunks::<LANES>().0.as_chunks::<2>();
    let (mut even, mut odd) = (s.splat(0), s.splat(0));
    for [first, second] in pairs {
        s.prefetch_if_helpful(first, PREFETCH_DISTANCE);
        s.prefetch_if_helpful(second, PREFETCH_DISTANCE);
        even = s.add_f32(even, s.magnitude(s.load(first)));
        odd = s.add_f32(odd, s.magnitude(s.load(second)));
    }
    if let [last] = last {
        even = s.add_f32(even, s.magnitude(s.load(last)));
    }
    finish_mean(s.sum_f32(s.add_f32(even, odd)), block)
}

#[inline(always)]
fn finish_mean(of_vectors: f32, block: &[f32]) -> f32 {
    let sum = block.as_chunks::<LANES>().1.iter().fold(of_vectors, |sum, value| sum + value.abs());
    if sum.is_finite() { sum / block.len() as f32 } else { wide_mean(block) }
}

/// Tells a sum that overflowed from a value that is not finite.
#[cold]
fn wide_mean(block: &[f32]) -> f32 {
    let mean = block.iter().map(|value| f64::from(value.abs())).sum::<f64>() / block.len() as f64;
    if mean.is_finite() { (mean as f32).min(f32::MAX) } else { f32::NAN }
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for block in [32, 50, 256, 2000] {
        cases.add(format!("extremes of blocks of {block}"), move |isa, input, out| {
            let count = input.floats.len().div_ceil(block);
            let Some(words) = out.floats.get_mut(..2 * count) else { return };
            extremes(isa, input.floats, block, bytemuck::cast_slice_mut(words));
        });
        cases.add(format!("mean magnitudes of blocks of {block}"), move |isa, input, out| {
            mean_magnitudes(isa, input.floats, block, &mut out.floats[..input.floats.len().div_ceil(block)]);
        });
    }
}
