//! One level for the lower values and one for the higher, as a palette.
//!
//! A uniform quantiser has a level in the middle. At a little over a bit a value that is wasted on values
//! that are spread evenly, or lie in two clusters.

use std::ops::Range;

use crate::codec::{Domain, PlanCx};
use crate::error::Result;
use crate::tensor::TensorView;

/// Two levels take a bit a value, and from 2 bits on a uniform quantiser can afford levels in both clusters.
pub(super) const BITS: Range<f64> = 1.0..2.0;
/// Two levels must leave less than this share of a probe's variance. They leave 0.36 of a normal's, and more
/// of heavier tails, where a uniform quantiser does better.
const MOST_LEFT: f64 = 0.31;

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

/// The palette of zero and the two levels, if it leaves less than `most` noise.
pub(super) fn find(
    input: &TensorView,
    probe: &[f32],
    most: f64,
    cx: &mut PlanCx,
) -> Result<Option<Vec<f32>>> {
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
    Ok((noise(total) < most && low != 0.0 && high != 0.0).then(|| vec![0.0, low, high]))
}
