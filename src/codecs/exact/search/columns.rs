//! Estimating the scales of a matrix's columns from some of its rows.

use std::ops::Range;
use std::sync::Mutex;

use super::sample::Sampler;
use crate::codec::PlanCx;
use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::tile::{TILE_LEN, ThreadMemory};
use crate::codecs::exact::kernels::exponents::{self, RowSum, Run};
use crate::codecs::sampling::stratified;
use crate::error::Result;
use crate::exec::lock;
use crate::simd::dispatch::dispatch;
use crate::tensor::TensorView;

/// So many rows leave noise that costs an element about 0.02 bit, and twice as many half of that.
pub(super) const FEW_ROWS: usize = 64;
/// With fewer, columns are not looked at.
const MIN_ROWS: usize = 16;
/// Threads share the sampled rows in parts of about this many elements.
const PART_LEN: usize = 1 << 16;
/// The variance of the exponent of a normal deviate, in quarters of an octave, squared.
const EXPONENT_VARIANCE: f32 = 42.0;

/// What an element saves for each squared quarter of an octave that the column scales explain.
const BITS_PER_VARIANCE: f32 = 0.03;
/// About what a stored column scale takes.
const BITS_PER_COLUMN: f32 = 3.0;
/// Explaining less variance than this is not worth the time that columns add to every tile.
const MIN_EXPLAINED: f32 = 0.1;
/// One of so many sampled rows is looked at first. Columns that vary less than this there save too little.
const FIRST_LOOK_STEP: usize = 8;
const NO_VARIANCE: f32 = 0.9;
/// That bound rises by this over the count of rows, up to the second, since with few rows the scales take a larger
/// share of the bytes and the time.
const SHORT_VARIANCE: (f32, f32) = (300.0, 2.0);
/// Columns that vary less than this are likely to end in a joint code, which rounds them to whole octaves.
const LOW_VARIANCE: f32 = 6.0;
const LEAST_COUNTED: f32 = 0.9;
/// Adding it leaves a number below 2^22 rounded in the low bits.
const ROUNDER: f32 = 12_582_912.0;
/// One row in so many is sampled, but no more than a column's 16-bit sum can hold.
const ROWS_PER_SAMPLED: usize = 32;
const MAX_SAMPLED_ROWS: usize = 256;

/// Elements of a tensor that are taken to be rows.
pub(super) struct Matrix {
    pub(super) range: Range<usize>,
    pub(super) row_len: usize,
}

impl Matrix {
    fn row_count(&self) -> usize {
        self.range.len() / self.row_len
    }

    fn least_variance(&self) -> f32 {
        (NO_VARIANCE + SHORT_VARIANCE.0 / self.row_count() as f32).min(SHORT_VARIANCE.1)
    }

    fn sampled_rows(&self, least: usize) -> usize {
        let count = self.row_count();
        if count < MIN_ROWS {
            0
        } else {
            (count / ROWS_PER_SAMPLED).clamp(least, MAX_SAMPLED_ROWS).min(count)
        }
    }
}

/// For each column, the sum of its exponents' distances from their rows' means, and how many there were.
struct ColumnTotals {
    sums: Vec<i16>,
    counts: Vec<i16>,
}

impl ColumnTotals {
    fn new(len: usize) -> Self {
        Self { sums: vec![0; len], counts: vec![0; len] }
    }

    fn add_row(&mut self, sampler: &mut Sampler, start: usize) {
        let (isa, len) = (sampler.isa(), self.sums.len());
        for first in (0..len).step_by(TILE_LEN) {
            let run = Run { len: TILE_LEN.min(len - first), first_column: 0, row_len: len, columns: None };
            let (exponents, mut total) = (sampler.exponents(start + first, run.len), [RowSum::default()]);
            exponents::sum_rows(isa, run, exponents, &mut total);
            if let [RowSum { count: count @ 1.., sum }] = total {
                let (mean, exponents) = (((sum as u32 + count / 2) / count) as i16, &exponents[..run.len]);
                exponents::add_to_columns(
                    isa,
                    exponents,
                    mean,
                    &mut self.sums[first..],
                    &mut self.counts[first..],
                );
            }
        }
    }

    #[inline(always)]
    fn columns(&self) -> impl ExactSizeIterator<Item = (f32, f32)> {
        self.sums.iter().zip(&self.counts).map(|(&sum, &count)| (f32::from(sum), f32::from(count)))
    }

    #[inline(always)]
    fn count(&self) -> f32 {
        self.counts.iter().map(|&count| i32::from(count)).sum::<i32>() as f32
    }

    /// Of the columns' scales, without the sample's noise.
    #[inline(always)]
    fn variance(&self) -> f32 {
        // Whole numbers may be summed in any order, which lets the compiler take vectors.
        let mut total = 0;
        for (sum, count) in self.columns() {
            let excess = sum * sum / count.max(1.0) - EXPONENT_VARIANCE * count.min(1.0);
            total += i64::from((excess + ROUNDER).to_bits() as i32 - ROUNDER.to_bits() as i32);
        }
        (total as f32 / self.count().max(1.0)).max(0.0)
    }

    fn add(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, other)| *sum += other);
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, other)| *count += other);
    }
}

/// The rows of each matrix, with scales for its columns if they differ by enough to pay for storing them.
/// A `hasty` search gives up on columns that a first few rows show to be much alike.
pub(super) fn fit(
    input: &TensorView,
    matrices: &[Matrix],
    (least_rows, hasty): (usize, bool),
    cx: &mut PlanCx,
) -> Result<Vec<Rows>> {
    let (isa, mut steps) = (cx.isa(), vec![Some(FIRST_LOOK_STEP); matrices.len()]);
    let totals: Vec<_> =
        matrices.iter().map(|matrix| Mutex::new(ColumnTotals::new(matrix.row_len))).collect();
    for is_first in [true, false] {
        let mut parts = Vec::new();
        for (index, (matrix, step)) in matrices.iter().zip(&mut steps).enumerate() {
            let taken = matrix.sampled_rows(least_rows);
            if !is_first {
                let (totals, seen) = (&*lock(&totals[index]), taken / FIRST_LOOK_STEP * matrix.row_len);
                *step = match dispatch!(isa, totals.variance()) {
                    // Small values that count as zeros hide how much columns differ.
                    _ if !hasty || taken < FEW_ROWS || totals.count() < LEAST_COUNTED * seen as f32 => {
                        Some(1)
                    }
                    variance if variance < matrix.least_variance() => None,
                    ..LOW_VARIANCE if taken == least_rows && taken >= 2 * FEW_ROWS => Some(2),
                    _ => Some(1),
                };
            }
            let Some(len) = step.map(|step| step * (PART_LEN / matrix.row_len).max(MIN_ROWS)) else {
                continue;
            };
            parts.extend((0..taken).step_by(len).map(|first| (index, first..taken.min(first + len))));
        }
        cx.context.for_each(
            parts.into_iter(),
            || Ok(()),
            |(index, part), (), scratch| {
                let (matrix, mut memory) = (&matrices[index], scratch.take::<ThreadMemory>());
                let (mut sampler, mut own) =
                    (Sampler::new(input, isa, &mut memory)?, ColumnTotals::new(matrix.row_len));
                let step = steps[index].unwrap_or(1);
                let rows =
                    part.clone().zip(stratified(part, matrix.sampled_rows(least_rows), matrix.row_count()));
                let starts = rows
                    .filter(|(nth, _)| {
                        nth.is_multiple_of(step) && (is_first || !nth.is_multiple_of(FIRST_LOOK_STEP))
                    })
                    .map(|(_, row)| matrix.range.start + row * matrix.row_len);
                sampler
                    .fetching(starts.collect(), matrix.row_len)
                    .for_each(|start| own.add_row(&mut sampler, start));
                lock(&totals[index]).add(&own);
                scratch.put(memory);
                Ok(())
            },
        )?;
    }
    let fitted = matrices.iter().zip(&totals).zip(steps).map(|((matrix, totals), step)| {
        let taken = step.map_or(0, |step| matrix.sampled_rows(least_rows).div_ceil(step));
        let plain = Rows::plain(if matrix.row_len <= TILE_LEN { matrix.row_len } else { Rows::FLAT_LEN });
        let totals = &*lock(totals);
        (taken > 0)
            .then(|| dispatch!(isa, scales(totals, taken, matrix.row_count())))
            .flatten()
            .unwrap_or(plain)
    });
    Ok(fitted.collect())
}

/// `taken` of `row_count` rows went into the totals.
#[inline(always)]
fn scales(totals: &ColumnTotals, taken: usize, row_count: usize) -> Option<Rows> {
    // Part of the spread of the columns' means is the sample's noise, so each shrinks toward 0 by that part.
    let (variance, per_column) = (totals.variance(), totals.count() / totals.sums.len() as f32);
    let explained = variance * variance / (variance + EXPONENT_VARIANCE / per_column.max(1.0));
    let saved_bits = BITS_PER_VARIANCE * explained * per_column * row_count as f32 / taken as f32;
    if saved_bits <= BITS_PER_COLUMN || explained <= MIN_EXPLAINED {
        return None;
    }
    let (mut offsets, noise) = (vec![0; totals.sums.len()], EXPONENT_VARIANCE / variance);
    for (offset, (sum, count)) in offsets.iter_mut().zip(totals.columns()) {
        *offset = (sum / (count + noise) + ROUNDER).to_bits() as i8;
    }
    Some(Rows::with_columns(&offsets))
}

/// `rows`, of a tensor of `len`, with its columns' scales rounded to whole octaves, as a joint code takes
/// them. They are left out if they then no longer pay.
pub(super) fn in_octaves(rows: &Rows, len: usize) -> Rows {
    // Halves go toward 0.
    let rounded = |offset: i8| offset.wrapping_add(1 + i8::from(offset < 0)) & !3;
    let worthwhile = rows.column_offsets().filter(|offsets| {
        let left = squares(offsets.clone().map(|offset| offset - rounded(offset)));
        let explained = (squares(offsets.clone()) - left) / rows.len() as f32 - MIN_EXPLAINED;
        BITS_PER_VARIANCE * explained * (len / rows.len()) as f32 > BITS_PER_COLUMN
    });
    worthwhile
        .map_or(Rows::plain(rows.len()), |offsets| Rows::with_columns(&Vec::from_iter(offsets.map(rounded))))
}

/// Whether the columns alone explain more than a joint code could gain.
pub(super) fn differ_widely(rows: &Rows) -> bool {
    rows.column_offsets().is_some_and(|offsets| squares(offsets) > LOW_VARIANCE * rows.len() as f32)
}

/// Of a row's offsets, which are too few and too small for the sum to wrap.
fn squares(offsets: impl Iterator<Item = i8>) -> f32 {
    offsets.map(|offset| u32::from(u16::from(offset.unsigned_abs()).pow(2))).sum::<u32>() as f32
}
