//! What `snr=` and `max_error=` need: a step to start from, and a check of each chunk as it will decode.

use crate::codec::{Domain, PlanCx};
use crate::codecs::rate::format::RoundingMode;
use crate::element::TypeEx;
use crate::error::Result;
use crate::simd::convert::Conversion;
use crate::simd::{Isa, reduce};
use crate::tensor::TensorView;

/// The sum of the squares of the finite values, or less where `f32` cannot hold them.
pub(super) fn energy(input: &TensorView, cx: &mut PlanCx) -> Result<f64> {
    if input.layout().type_ex() == TypeEx::Double {
        // Rounding to `f32` can nearly double a tiny value, which would allow too much noise.
        let sums = cx.map_chunks(input, Domain::Elements, |values, _| {
            let magnitudes =
                values.bytes().as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes).abs());
            let finite = magnitudes.filter(|magnitude| magnitude.is_finite());
            Ok(finite.map(|x| x.min((x as f32).min(f32::MAX).into()).powi(2)).sum::<f64>())
        })?;
        return Ok(sums.iter().sum());
    }
    let sums = cx.map_chunks(input, Domain::Floats, |values, cx| {
        let sum = reduce::sum_of_squares(cx.isa, values.floats());
        let finite = values.floats().iter().filter(|value| value.is_finite());
        Ok(if sum.is_finite() { sum } else { finite.map(|&value| f64::from(value).powi(2)).sum() })
    })?;
    Ok(sums.iter().sum())
}

/// The largest step that keeps nearly all values like `sample` within `bound`, once they are rounded to
/// `type_ex`. Patches mend the rest.
pub(super) fn step_within(bound: f64, mode: RoundingMode, type_ex: TypeEx, sample: &[f32]) -> f32 {
    /// Values looked at, and one in how many of them may be too large for the step.
    const SAMPLED: usize = 4096;
    const RARITY: usize = 500;
    let some = sample.iter().step_by((sample.len() / SAMPLED) | 1).filter(|value| value.is_finite());
    let mut magnitudes: Vec<f32> = some.map(|value| value.abs()).chain([0.0]).collect();
    let place = magnitudes.len() - 1 - magnitudes.len() / RARITY;
    let large = f64::from(*magnitudes.select_nth_unstable_by(place, f32::total_cmp).1);

    // Where elements are `spacing` apart, an error is rounded to a multiple of that, possibly upward.
    let mantissa_bits = match type_ex {
        TypeEx::Float16 => 10,
        TypeEx::Bfloat16 => 7,
        _ => type_ex.minifloat().map_or(23, |format| format.mantissa_bits),
    };
    let widest = (large.log2().floor() - f64::from(mantissa_bits)).min(bound.log2().floor() + 1.0).exp2();
    let spacings = (0..24).map(|halvings| widest / f64::from(1 << halvings));
    let reach = spacings.map(|spacing| ((bound / spacing).floor() + 0.5) * spacing).fold(bound, f64::min);
    // The quantiser's own arithmetic is good to a few parts in 2^24.
    let reach = (reach - (reach + large) / f64::from(1 << 22)).max(reach / 2.0);
    let step = if mode == RoundingMode::Stochastic { reach } else { 2.0 * reach };
    (step as f32).clamp(f32::from_bits(1), f32::MAX)
}

/// Adds to `patches` each position where `decoded` is further than `bound` from `elements`, and returns
/// the sum of the squared errors that no patch mends.
pub(super) fn compare(
    isa: Isa,
    type_ex: TypeEx,
    (elements, decoded): (&[u8], &[u8]),
    bound: f64,
    patches: &mut Vec<u32>,
) -> f64 {
    const RUN: usize = 512;
    let (widen, run_len) = (Conversion::keeping_finite(isa, type_ex, TypeEx::Double), RUN * type_ex.width());
    patches.sort_unstable();
    let (patched, mut passed, mut noise) = (patches.len(), 0, 0.0);
    let mut wide = [[0.0f64; RUN]; 2];
    for (first, (elements, decoded)) in
        (0..).step_by(RUN).zip(elements.chunks(run_len).zip(decoded.chunks(run_len)))
    {
        let [truth, errors] = wide.each_mut().map(|wide| &mut wide[..elements.len() / type_ex.width()]);
        widen.run(elements, bytemuck::cast_slice_mut(truth));
        widen.run(decoded, bytemuck::cast_slice_mut(errors));
        errors.iter_mut().zip(&*truth).for_each(|(error, truth)| *error = (*error - truth).abs());
        while let Some(error) =
            patches[passed..patched].first().and_then(|&at| errors.get_mut(at as usize - first))
        {
            (*error, passed) = (0.0, passed + 1);
        }
        if errors.iter().fold(false, |any, &error| any | (error > bound)) {
            for (position, error) in
                (first as u32..).zip(errors.iter_mut()).filter(|(_, error)| **error > bound)
            {
                patches.push(position);
                *error = 0.0;
            }
        }
        let (fours, tail) = errors.as_chunks::<4>();
        let lanes =
            fours.iter().fold([0.0; 4], |sums, four| std::array::from_fn(|i| sums[i] + four[i] * four[i]));
        noise += lanes.iter().sum::<f64>() + tail.iter().map(|error| error * error).sum::<f64>();
        // The square of a tiny `f64` underflows, yet it is an error.
        if noise == 0.0 && errors.iter().any(|&error| error > 0.0) {
            noise = f64::MIN_POSITIVE;
        }
    }
    noise
}
