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

    fn add(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, other)| *sum += other);
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, other)| *count += other);
    }
}

/// The rows of each matrix, with scales for its columns if they differ by enough to pay for storing them.
pub(super) fn fit(
    input: &TensorView,
    matrices: &[Matrix],
    least_rows: usize,
    cx: &mut PlanCx,
) -> Result<Vec<Rows>> {
    let (isa, mut parts) = (cx.isa(), Vec::new());
    for (index, matrix) in matrices.iter().enumerate() {
        let (taken, step) = (matrix.sampled_rows(least_rows), (PART_LEN / matrix.row_len).max(MIN_ROWS));
        parts.extend((0..taken).step_by(step).map(|first| (index, first..taken.min(first + step))));
    }
    let totals: Vec<_> =
        matrices.iter().map(|matrix| Mutex::new(ColumnTotals::new(matrix.row_len))).collect();
    cx.context.for_each(
        parts.into_iter(),
        || Ok(()),
        |(index, part), (), scratch| {
            let (matrix, mut memory) = (&matrices[index], scratch.take::<ThreadMemory>());
            let (mut sampler, mut own) =
                (Sampler::new(input, isa, &mut memory)?, ColumnTotals::new(matrix.row_len));
            for row in stratified(part, matrix.sampled_rows(least_rows), matrix.row_count()) {
                own.add_row(&mut sampler, matrix.range.start + row * matrix.row_len);
            }
            lock(&totals[index]).add(&own);
            scratch.put(memory);
            Ok(())
        },
    )?;
    let fitted = matrices.iter().zip(&totals).map(|(matrix, totals)| {
        let plain = Rows::plain(if matrix.row_len <= TILE_LEN { matrix.row_len } else { Rows::FLAT_LEN });
        let taken = matrix.sampled_rows(least_rows);
        (taken > 0).then(|| scales(&lock(totals), taken, matrix.row_count())).flatten().unwrap_or(plain)
    });
    Ok(fitted.collect())
}

/// `taken` of `row_count` rows went into the totals.
fn scales(ColumnTotals { sums, counts }: &ColumnTotals, taken: usize, row_count: usize) -> Option<Rows> {
    // Part of the spread of the columns' means is the sample's noise, so each shrinks toward 0 by that part.
    let columns = sums.iter().zip(counts).map(|(&sum, &count)| (f32::from(sum), f32::from(count)));
    let (mut excess, mut counted) = (0.0, 0.0);
    for (sum, count) in columns.clone().filter(|&(_, count)| count > 0.0) {
        (excess, counted) = (excess + sum * sum / count - EXPONENT_VARIANCE, counted + count);
    }
    let (variance, per_column) = ((excess / counted.max(1.0)).max(0.0), counted / sums.len() as f32);
    let explained = variance * variance / (variance + EXPONENT_VARIANCE / per_column.max(1.0));
    let saved_bits = BITS_PER_VARIANCE * explained * per_column * row_count as f32 / taken as f32;
    let shrunk =
        |(sum, count): (f32, f32)| (sum / (count + EXPONENT_VARIANCE / variance) + 128.5) as i32 - 128;
    (saved_bits > BITS_PER_COLUMN && explained > MIN_EXPLAINED)
        .then(|| Rows::with_columns(columns.map(shrunk)))
}

/// `rows`, of a tensor of `len`, with its columns' scales rounded to whole octaves, as a joint code takes
/// them. They are left out if they then no longer pay.
pub(super) fn in_octaves(rows: &Rows, len: usize) -> Rows {
    let rounded = |offset: i32| (offset.abs() + 1) / 4 * 4 * offset.signum();
    let worthwhile = rows.column_offsets().filter(|offsets| {
        let explained = offsets
            .clone()
            .map(|offset| offset.pow(2) - (offset - rounded(offset)).pow(2))
            .map(i64::from)
            .sum::<i64>();
        let explained = explained as f32 / rows.len() as f32 - MIN_EXPLAINED;
        BITS_PER_VARIANCE * explained * (len / rows.len()) as f32 > BITS_PER_COLUMN
    });
    worthwhile.map_or(Rows::plain(rows.len()), |offsets| Rows::with_columns(offsets.map(rounded)))
}
