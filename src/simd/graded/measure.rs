//! Sums over blocks: how loud they are, and how far a quantiser misses them.

use super::{BLOCK, Columns, Quantiser};
use crate::simd::isa::{LANES, Simd};
use crate::simd::level::dispatch;
use crate::simd::{Level, MAGNITUDE};

/// Writes, for each block, the sum of its weighted magnitudes and its largest magnitude. The sum is
/// unspecified where the largest is not finite.
pub(crate) fn measure(level: Level, blocks: &[[f32; BLOCK]], weights: Columns<f32>, out: &mut [[f32; 2]]) {
    assert_eq!(blocks.len(), out.len());
    dispatch!(level, measure_scalar(blocks, weights, out), |s| measure_vector(s, blocks, weights, out));
}

fn measure_scalar(blocks: &[[f32; BLOCK]], mut weights: Columns<f32>, out: &mut [[f32; 2]]) {
    for (block, out) in blocks.iter().zip(out) {
        let (mut sums, mut peaks) = ([0.0; LANES], [0; LANES]);
        for (i, (x, weight)) in block.iter().zip(weights.next_block()).enumerate() {
            sums[i % LANES] += x.abs() * weight;
            peaks[i % LANES] = peaks[i % LANES].max(x.to_bits() & MAGNITUDE);
        }
        *out = fold_lanes(sums, peaks);
    }
}

#[inline(always)]
fn measure_vector<S: Simd>(s: S, blocks: &[[f32; BLOCK]], mut weights: Columns<f32>, out: &mut [[f32; 2]]) {
    for (block, out) in blocks.iter().zip(out) {
        let (mut sums, mut peaks) = (s.splat(0), s.splat(0));
        let weights = weights.next_block().as_chunks::<LANES>().0;
        for (vector, weights) in block.as_chunks::<LANES>().0.iter().zip(weights) {
            let magnitudes = s.magnitude(s.load_ahead(vector));
            sums = s.add_f32(sums, s.mul_f32(magnitudes, s.load(weights)));
            peaks = s.max(peaks, magnitudes);
        }
        *out = fold_lanes(bytemuck::cast(sums), s.lanes(peaks));
    }
}

#[inline(always)]
fn fold_lanes(mut sums: [f32; LANES], peaks: [u32; LANES]) -> [f32; 2] {
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            sums[i] += sums[i + half];
        }
    }
    [sums[0], f32::from_bits(peaks.into_iter().fold(0, u32::max))]
}

/// Weighted sums over values and the `integers` that they became, in steps: of the squared errors, of how far
/// values lie outside integers other than zero, and of the count of those. An overflow has no error.
pub(crate) fn misses(
    level: Level,
    quantiser: &Quantiser,
    values: &[[f32; BLOCK]],
    integers: &[[f32; BLOCK]],
    weights: &[f32],
) -> [f64; 3] {
    let lanes = dispatch!(level, misses_scalar(quantiser, values, integers, weights), |s| {
        misses_vector(s, quantiser, values, integers, weights)
    });
    lanes.map(|lanes| lanes.into_iter().map(f64::from).sum())
}

fn misses_scalar(
    quantiser: &Quantiser,
    values: &[[f32; BLOCK]],
    integers: &[[f32; BLOCK]],
    weights: &[f32],
) -> [[f32; LANES]; 3] {
    let mut totals = [[0.0; LANES]; 3];
    for ((values, integers), weight) in values.iter().zip(integers).zip(weights) {
        let mut sums = [[0.0; LANES]; 3];
        for (i, (&value, &integer)) in values.iter().zip(integers).enumerate() {
            let miss = quantiser.steps(value) - integer.abs();
            let (miss, sent) = (if miss.abs() <= 1.0 { miss } else { 0.0 }, integer != 0.0);
            sums[0][i % LANES] += miss * miss;
            sums[1][i % LANES] += if sent { miss } else { 0.0 };
            sums[2][i % LANES] += f32::from(sent);
        }
        let pairs = totals.as_flattened_mut().iter_mut().zip(sums.as_flattened());
        pairs.for_each(|(total, sum)| *total += weight * sum);
    }
    totals
}

#[inline(always)]
fn misses_vector<S: Simd>(
    s: S,
    quantiser: &Quantiser,
    values: &[[f32; BLOCK]],
    integers: &[[f32; BLOCK]],
    weights: &[f32],
) -> [[f32; LANES]; 3] {
    let (zero, one) = (s.splat(0), s.splat_f32(1.0));
    let mut totals = [zero; 3];
    for ((values, integers), &weight) in values.iter().zip(integers).zip(weights) {
        let mut sums = [zero; 3];
        for (values, integers) in values.as_chunks::<LANES>().0.iter().zip(integers.as_chunks::<LANES>().0) {
            let integers = s.magnitude(s.load(integers));
            let miss = s.add_f32(quantiser.steps_of(s, s.load(values)), s.or(integers, s.splat(!MAGNITUDE)));
            let (miss, sent) =
                (s.select(s.greater(s.magnitude(miss), one), zero, miss), s.greater(integers, zero));
            sums[0] = s.add_f32(sums[0], s.mul_f32(miss, miss));
            sums[1] = s.add_f32(sums[1], s.select(sent, miss, zero));
            sums[2] = s.add_f32(sums[2], s.select(sent, one, zero));
        }
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = s.add_f32(*total, s.mul_f32(s.splat_f32(weight), sum));
        }
    }
    bytemuck::cast(totals)
}
