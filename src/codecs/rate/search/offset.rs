//! Finding a constant to take out of values that lie mostly on one side of zero, where a sign says nothing.

/// The least share by which one sign must outnumber the other. A normal's mean is then a third of its spread,
/// and taking it out gains about 0.4 dB.
const LEAST_IMBALANCE: f32 = 0.25;
/// The same in standard deviations of even signs, which is more in a short tensor.
const LEAST_DEVIATIONS: f32 = 3.0;
/// Each zero needs a patch, so with one in this many they cost more than all the signs.
const ZERO_RARITY: usize = 12;
/// One value in this many at either end is left out of the mean, as a possible outlier.
const TRIMMED: usize = 64;
/// Adding or subtracting less cannot make a finite `f32` infinite.
const MAX_OFFSET: f32 = 1e30;

/// About the mean of the tensor that `values` are from, if that is worth a try.
pub(super) fn find(values: &[f32]) -> Option<f32> {
    let count =
        |test: fn(f32) -> bool| values.iter().map(|&value| u32::from(test(value))).sum::<u32>() as usize;
    let (positive, negative, total) = (count(|value| value > 0.0), count(|value| value < 0.0), values.len());
    let least = (LEAST_IMBALANCE * total as f32).max(LEAST_DEVIATIONS * (total as f32).sqrt());
    if (positive.abs_diff(negative) as f32) < least || (total - positive - negative) * ZERO_RARITY > total {
        return None;
    }
    let mut values = values.to_vec();
    values.sort_unstable_by(f32::total_cmp);
    let kept = &values[total.div_ceil(TRIMMED)..total - total.div_ceil(TRIMMED)];
    let mean = (kept.iter().copied().map(f64::from).sum::<f64>() / kept.len() as f64) as f32;
    Some(mean).filter(|mean| mean.abs() < MAX_OFFSET)
}
