//! Finding the commoner sign of each column. The rows of an embedding share a mean, so its columns lean either way.

use super::columns;
use super::sample::Sampler;
use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::tile::TILE_LEN;
use crate::codecs::sampling::stratified;

/// One row in so many is looked at, or in a hasty search the second, and none if that gives too few.
const ROWS_PER_SAMPLED: [usize; 2] = [8, 128];
const SAMPLED_ROWS: std::ops::RangeInclusive<usize> = 32..=255;
/// The bits that a sign saves, over the square of its mean.
const BITS_PER_SQUARE: f32 = 0.72;
/// A joint code that takes the sign gives up a bit of mantissa, which saves about half of this.
const MIN_GAIN_BITS: f32 = 0.03;

/// `rows` in whole octaves, with an odd scale for each column that is mostly negative, if that pays.
/// They are those of the whole tensor, which has `total` elements.
pub(super) fn flipped(sampler: &mut Sampler, rows: &Rows, total: usize, hasty: bool) -> Option<Rows> {
    let (len, row_count) = (rows.len(), total / rows.len());
    let taken = (row_count / ROWS_PER_SAMPLED[usize::from(hasty)]).min(*SAMPLED_ROWS.end());
    if taken < *SAMPLED_ROWS.start() || len > TILE_LEN {
        return None;
    }
    let (mut negatives, starts) =
        (vec![0u8; len], stratified(0..taken, taken, row_count).map(|row| row * len));
    for start in sampler.fetching(starts.collect(), len) {
        negatives
            .iter_mut()
            .zip(sampler.signs(start, len))
            .for_each(|(count, sign)| *count += u8::from(sign));
    }
    let means = negatives.iter().map(|&count| 1.0 - 2.0 * f32::from(count) / taken as f32);
    let [as_they_are, flipped] =
        [means.clone().sum::<f32>(), means.map(f32::abs).sum()].map(|sum| (sum / len as f32).powi(2));
    let by_chance = std::f32::consts::FRAC_2_PI / taken as f32;
    (BITS_PER_SQUARE * (flipped - by_chance - as_they_are) > MIN_GAIN_BITS).then(|| {
        let rows = columns::in_octaves(rows, total);
        let mut offsets = rows.column_offsets().map_or_else(|| vec![0; len], Vec::from_iter);
        for (offset, &count) in offsets.iter_mut().zip(&negatives) {
            *offset -= i8::from(2 * usize::from(count) > taken);
        }
        Rows::with_columns(&offsets)
    })
}
