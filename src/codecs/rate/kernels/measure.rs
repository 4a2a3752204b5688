//! Sums over blocks: their magnitudes, and how far a quantiser misses them.

use super::block::{BLOCK, Columns};
use super::quantise::Quantiser;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, PREFETCH_DISTANCE, Simd};
use crate::simd::{Isa, MAGNITUDE, Prefetcher};

/// Measuring takes bytes faster than other kernels do, so it fetches further ahead.
const FETCH_DISTANCE: usize = 4 * PREFETCH_DISTANCE;

/// Writes, for each block, the sum of its weighted magnitudes and its largest magnitude. The sum is
/// not finite where the largest is not.
pub(crate) fn measure(
    isa: Isa,
    blocks: &[[f32; BLOCK]],
    weights: Columns<f32>,
    sums: &mut [f32],
    peaks: &mut [f32],
) {
    assert!(blocks.len() == sums.len() && blocks.len() == peaks.len());
    dispatch!(isa, measure_scalar(blocks, weights, sums, peaks), |s| measure_vector(
        s, blocks, weights, sums, peaks
    ));
}

fn measure_scalar(blocks: &[[f32; BLOCK]], mut weights: Columns<f32>, sums: &mut [f32], peaks: &mut [f32]) {
    let fold = |[a, b, c, d]: [f32; 4]| (a + c) + (b + d);
    for ((block, sum), peak) in blocks.iter().zip(sums).zip(peaks) {
        let mut lanes = [0.0; LANES];
        for (i, (x, weight)) in block.iter().zip(weights.next_block()).enumerate() {
            lanes[i % LANES] += x.abs() * weight;
        }
        *sum = fold(bytemuck::cast::<_, [[f32; 4]; 4]>(lanes).map(fold));
        *peak = f32::from_bits(block.iter().fold(0, |peak, x| peak.max(x.to_bits() & MAGNITUDE)));
    }
}

#[inline(always)]
fn measure_vector<S: Simd>(
    s: S,
    blocks: &[[f32; BLOCK]],
    mut weights: Columns<f32>,
    sums: &mut [f32],
    peaks: &mut [f32],
) {
    let ((fours, rest), done) = (blocks.as_chunks::<4>(), blocks.len() / 4 * 4);
    for ((four, sums), peaks) in
        fours.iter().zip(sums.as_chunks_mut::<4>().0).zip(peaks.as_chunks_mut::<4>().0)
    {
        let (a, b) = (measure_lanes(s, &four[0], &mut weights), measure_lanes(s, &four[1], &mut weights));
        let (c, d) = (measure_lanes(s, &four[2], &mut weights), measure_lanes(s, &four[3], &mut weights));
        // Transposing while adding leaves each quarter with one partial sum for each block.
        let (ab, cd) = (s.interleave::<4>(a[0], b[0]), s.interleave::<4>(c[0], d[0]));
        let all = s.interleave::<8>(s.add_f32(ab[0], ab[1]), s.add_f32(cd[0], cd[1]));
        let quarters: [[f32; 4]; 4] = bytemuck::cast(s.add_f32(all[0], all[1]));
        for (block, sum) in sums.iter_mut().enumerate() {
            *sum = (quarters[0][block] + quarters[2][block]) + (quarters[1][block] + quarters[3][block]);
        }
        *peaks = bytemuck::cast(s.max_of_each([a[1], b[1], c[1], d[1]]));
    }
    measure_scalar(rest, weights, &mut sums[done..], &mut peaks[done..]);
}

/// A block's sum and its peak, still spread over lanes.
#[inline(always)]
fn measure_lanes<S: Simd>(s: S, block: &[f32; BLOCK], weights: &mut Columns<f32>) -> [S::Vector; 2] {
    let (vectors, weights) = (block.as_chunks::<LANES>().0, weights.next_block().as_chunks::<LANES>().0);
    for vector in vectors {
        s.prefetch_beyond(vector, FETCH_DISTANCE);
    }
    let mut peaks = s.magnitude(s.load(&vectors[0]));
    let mut sums = s.mul_f32(peaks, s.load(&weights[0]));
    for part in 1..BLOCK / LANES {
        let magnitudes = s.magnitude(s.load(&vectors[part]));
        sums = s.add_f32(sums, s.mul_f32(magnitudes, s.load(&weights[part])));
        peaks = s.max(peaks, magnitudes);
    }
    [sums, peaks]
}

/// Adds to `shares` each magnitude over the sum of its group's, and returns how many values that was done for:
/// a sum of zero, or one that is not finite, says nothing. The groups are `blocks` blocks, and then all the rest.
pub(crate) fn add_shares(
    isa: Isa,
    values: &[f32],
    blocks: usize,
    shares: &mut [f32],
    mut upcoming: Prefetcher,
) -> usize {
    dispatch!(isa, add_shares_plain(values, blocks, shares, || ()), |s| add_shares_plain(
        values,
        blocks,
        shares,
        #[inline(always)]
        || {
            upcoming.step(s);
            upcoming.step(s);
        }
    ))
}

/// The compiler vectorises this.
#[inline(always)]
fn add_shares_plain(
    values: &[f32],
    blocks: usize,
    shares: &mut [f32],
    mut fetch_block: impl FnMut(),
) -> usize {
    let ((values, last), (shares, last_shares)) =
        (values.split_at(blocks * BLOCK), shares.split_at_mut(blocks * BLOCK));
    fetch_block();
    let mut added = add_group_shares(last, last_shares);
    for (values, shares) in values.as_chunks::<BLOCK>().0.iter().zip(shares.as_chunks_mut::<BLOCK>().0) {
        fetch_block();
        added += add_group_shares(values, shares);
    }
    added
}

#[inline(always)]
fn add_group_shares(values: &[f32], shares: &mut [f32]) -> usize {
    let ((vectors, tail), mut lanes) = (values.as_chunks::<8>(), [0.0; 8]);
    for vector in vectors {
        for (lane, value) in lanes.iter_mut().zip(vector) {
            *lane += value.abs();
        }
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    let weight =
        1.0 / tail.iter().fold(((a + e) + (c + g)) + ((b + f) + (d + h)), |sum, value| sum + value.abs());
    if weight.is_normal() {
        for (share, value) in shares.iter_mut().zip(values) {
            *share += value.abs() * weight;
        }
    }
    usize::from(weight.is_normal()) * values.len()
}

/// Whether any value is zero, of either sign.
pub(crate) fn has_zero(isa: Isa, values: &[f32]) -> bool {
    dispatch!(isa, has_zero_plain(values))
}

/// The compiler vectorises this.
#[inline(always)]
fn has_zero_plain(values: &[f32]) -> bool {
    let mut least = MAGNITUDE;
    for value in values {
        least = least.min(value.to_bits() & MAGNITUDE);
    }
    least == 0
}

/// Weighted sums over values and the `integers` that they became, in steps: of the squared errors, of how far
/// values lie outside integers other than zero, and of the count of those. An overflow has no error.
pub(crate) fn misses(
    isa: Isa,
    quantiser: &Quantiser,
    values: &[[f32; BLOCK]],
    integers: &[[f32; BLOCK]],
    weights: &[f32],
) -> [f64; 3] {
    let lanes = dispatch!(quantiser.isa(isa), misses_scalar(quantiser, values, integers, weights), |s| {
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
