//! One level for the lower values and one for the higher, as a palette.
//!
//! A uniform quantiser has a level in the middle. At a little over a bit a value that is wasted on values
//! that are spread evenly, or lie in two clusters.

use std::ops::Range;

use super::candidate::Candidate;
use super::rest::Rest;
use super::target::SearchConfig;
use crate::codec::{Domain, PlanCx};
use crate::codecs::rate::format::Transform;
use crate::codecs::rate::kernels::BLOCK;
use crate::error::Result;
use crate::tensor::TensorView;

/// Two levels take a bit a value, and from 2 bits on a uniform quantiser can afford levels in both clusters.
pub(super) const BITS: Range<f64> = 1.0..2.0;
/// Two levels must leave less than this share of a probe's variance. They leave 0.36 of a normal's, and more
/// of heavier tails, where a uniform quantiser does better.
const MOST_LEFT: f64 = 0.31;
/// If the two levels do not fit, a run of blocks in every so many stays zero.
const MAX_PERIOD: usize = 256;
const MAX_ATTEMPTS: usize = 5;

/// For the values below a threshold and the others: their count, and the sums of their distances from it and
/// of those squared. Zeros stay zero, and are left out.
type Sums = [[f64; 3]; 2];

fn sums(values: &[f32], threshold: f64) -> Sums {
    let mut sums = Sums::default();
    for distance in values.iter().filter(|&&value| value != 0.0).map(|&value| f64::from(value) - threshold) {
        let [count, sum, squares] = &mut sums[usize::from(distance >= 0.0)];
        (*count, *sum, *squares) = (*count + 1.0, *sum + distance, *squares + distance * distance);
    }
    sums
}

/// NaN if a value is not finite, or a side has none.
fn noise(sums: Sums) -> f64 {
    sums.iter().map(|[count, sum, squares]| squares - sum * sum / count).sum()
}

/// The tensor as zero and two levels, if that leaves less than `most` noise. Zero's symbol and the header take it a little
/// over a bit a value, and zeros among the values further, so as many blocks as the `budget` lacks room for are left out.
pub(super) fn plan(
    input: &TensorView,
    probe: &[f32],
    (budget, most): (f64, f64),
    config: SearchConfig,
    cx: &mut PlanCx,
) -> Result<Option<Candidate>> {
    let Some(Levels { entries, noise, energy }) = find(input, probe, most, cx)? else { return Ok(None) };
    let mut rest = Rest::new(input, Transform::palette(entries), cx)?;
    let blocks = input.layout().len().div_ceil(BLOCK);
    let period = blocks / blocks.div_ceil(MAX_PERIOD);
    // The values pick where the runs start, so that no place is left out step after step.
    let hash = twox_hash::XxHash3_64::oneshot(bytemuck::cast_slice(probe));
    let (first, mut left_out) = ((hash % period as u64) as usize, 0);
    for _ in 0..MAX_ATTEMPTS {
        let blocks = rest.values_mut().chunks_mut(BLOCK).zip(first..);
        blocks.filter(|(_, place)| place % period < left_out).for_each(|(block, _)| block.fill(0.0));
        let candidate = Candidate::indexed(input, rest, config, cx)?;
        let excess = 1.0 - (budget - candidate.search.size_margin(budget)) / candidate.bytes();
        if excess <= 0.0 {
            return Ok(Some(candidate));
        }
        rest = candidate.into_rest(cx).expect("it was given one");
        left_out += (excess * (period - left_out) as f64).ceil() as usize;
        if left_out >= period || noise + energy * left_out as f64 / period as f64 >= most {
            break;
        }
    }
    rest.recycle(cx);
    Ok(None)
}

struct Levels {
    /// Zero and the two levels.
    entries: Vec<f32>,
    noise: f64,
    /// Of the values as they decode.
    energy: f64,
}

fn find(input: &TensorView, probe: &[f32], most: f64, cx: &mut PlanCx) -> Result<Option<Levels>> {
    let threshold = probe.iter().copied().map(f64::from).sum::<f64>() / probe.len() as f64;
    let probed = sums(probe, threshold);
    let scaled = noise(probed) * input.layout().len() as f64 / probe.len() as f64;
    if !(noise(probed) < MOST_LEFT * (probed[0][2] + probed[1][2]) && scaled < most) {
        return Ok(None);
    }
    let mut total = Sums::default();
    for part in cx.map_chunks(input, Domain::Floats, |values, _| Ok(sums(values.floats(), threshold)))? {
        total.as_flattened_mut().iter_mut().zip(part.as_flattened()).for_each(|(total, part)| *total += part);
    }
    let [low, high] = total.map(|[count, sum, _]| (threshold + sum / count) as f32);
    let energy = total[0][0] * f64::from(low).powi(2) + total[1][0] * f64::from(high).powi(2);
    let levels = Levels { entries: vec![0.0, low, high], noise: noise(total), energy };
    Ok((levels.noise < most && low != 0.0 && high != 0.0).then_some(levels))
}
