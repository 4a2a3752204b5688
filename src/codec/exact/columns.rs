//! Estimating the scales of a matrix's columns from some of its rows.

use std::ops::Range;

use super::block::BLOCK_LEN;
use super::rows::Rows;
use super::sample::{Sampler, spread};
use crate::simd::exponents::{self, RowSum, Run};

/// So many rows leave noise that costs an element about 0.02 bit, and twice as many half of that.
pub(super) const FEW_ROWS: usize = 64;
/// The variance of the exponent of a normal deviate, in quarters of an octave, squared.
const EXPONENT_VARIANCE: f32 = 42.0;

/// Scales for the columns of the rows of `len` in `range`, if they differ by enough to pay for storing them.
pub(super) fn fit(sampler: &mut Sampler, range: Range<usize>, len: usize, least_rows: usize) -> Option<Rows> {
    let (row_count, level) = (range.len() / len, sampler.level());
    if row_count < 16 {
        return None;
    }
    let taken = (row_count / 32).clamp(least_rows, 256).min(row_count);
    let (mut sums, mut counts) = (vec![0; len], vec![0; len]);
    for row in spread(taken, row_count) {
        for first in (0..len).step_by(BLOCK_LEN) {
            let run = Run { len: BLOCK_LEN.min(len - first), first_column: 0, row_len: len, columns: None };
            let exponents = sampler.exponents(range.start + row * len + first, run.len);
            let mut total = [RowSum::default()];
            exponents::sum_rows(level, run, exponents, &mut total);
            if let [RowSum { count: count @ 1.., sum }] = total {
                let (mean, exponents) = (((sum as u32 + count / 2) / count) as i16, &exponents[..run.len]);
                exponents::add_to_columns(level, exponents, mean, &mut sums[first..], &mut counts[first..]);
            }
        }
    }
    // Part of the spread of the columns' means is the sample's noise, so each shrinks toward 0 by that part.
    let columns = sums.iter().zip(&counts).map(|(&sum, &count)| (f32::from(sum), f32::from(count)));
    let (mut excess, mut counted) = (0.0, 0.0);
    for (sum, count) in columns.clone().filter(|&(_, count)| count > 0.0) {
        (excess, counted) = (excess + sum * sum / count - EXPONENT_VARIANCE, counted + count);
    }
    let (variance, per_column) = ((excess / counted.max(1.0)).max(0.0), counted / len as f32);
    let explained = variance * variance / (variance + EXPONENT_VARIANCE / per_column.max(1.0));
    // An element saves about 0.03 bit for each squared quarter explained, and a column costs three bits.
    let saved_bits = 0.03 * explained * per_column * row_count as f32 / taken as f32;
    let shrunk =
        |(sum, count): (f32, f32)| (sum / (count + EXPONENT_VARIANCE / variance) + 128.5) as i32 - 128;
    (saved_bits > 3.0 && explained > 0.1).then(|| Rows::with_columns(columns.map(shrunk)))
}
