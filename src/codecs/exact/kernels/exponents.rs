//! Predicting exponents as the sum of a row's scale and a column's, both in quarters of an octave.
//!
//! Every slice of exponents or columns has 64 bytes to spare after its last, since rows end anywhere.

use std::ops::Range;

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{BYTES, ByteOps, Narrow};

/// A run of `len` exponents in a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub(crate) len: usize,
    pub(crate) first_column: usize,
    pub(crate) row_len: usize,
    /// The scale of each column, at most 252. Without them every column has scale 0.
    pub(crate) columns: Option<&'a [u8]>,
}

impl<'a> Run<'a> {
    /// How many rows the run touches.
    pub(crate) fn row_count(self) -> usize {
        (self.first_column + self.len).div_ceil(self.row_len)
    }

    /// The part of the run that lies in each row, and the scales of its columns.
    #[inline(always)]
    fn rows(self) -> impl Iterator<Item = (Range<usize>, Option<&'a [u8]>)> {
        let (mut start, mut first_column) = (0, self.first_column);
        std::iter::repeat_with(move || {
            let end = self.len.min(start + self.row_len - first_column);
            let row = (start..end, self.columns.map(|columns| &columns[first_column..]));
            (start, first_column) = (end, 0);
            row
        })
    }
}

#[inline(always)]
fn groups(bytes: &[u8], len: usize) -> &[[u8; BYTES]] {
    bytes[..(len + BYTES - 1) & !(BYTES - 1)].as_chunks().0
}

/// The exponents of a row that are not 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RowSum {
    pub(crate) count: u32,
    /// Of four times each exponent, less its column's scale.
    pub(crate) sum: i32,
}

/// Fills `sums`, which has an entry for each row of the run. A run has at most 2^13 exponents.
pub(crate) fn sum_rows(isa: Isa, run: Run, exponents: &[u8], sums: &mut [RowSum]) {
    dispatch!(isa, sum_scalar(run, exponents, sums), |s| sum_vector(s, run, exponents, sums));
}

fn sum_scalar(run: Run, exponents: &[u8], sums: &mut [RowSum]) {
    for (total, (range, columns)) in sums.iter_mut().zip(run.rows()) {
        *total = RowSum::default();
        for (index, &exponent) in exponents[range].iter().enumerate().filter(|(_, exponent)| **exponent != 0)
        {
            total.count += 1;
            total.sum += 4 * i32::from(exponent) - columns.map_or(0, |columns| i32::from(columns[index]));
        }
    }
}

#[inline(always)]
fn sum_vector<S: Narrow>(s: S, run: Run, exponents: &[u8], sums: &mut [RowSum]) {
    /// A slice of this keeps the first bytes of a group.
    static FRONT: [[u8; BYTES]; 2] = [[0xFF; BYTES], [0; BYTES]];

    for (total, (range, columns)) in sums.iter_mut().zip(run.rows()) {
        let row_groups = groups(&exponents[range.start..], range.len());
        let (whole, mut totals) = (range.len() / BYTES, [s.splat(0); 3]);
        let column_groups = columns.map(|columns| groups(columns, range.len()));
        match column_groups {
            None => {
                for group in &row_groups[..whole] {
                    totals = add_group(s, totals, s.load(group), None);
                }
            }
            Some(columns) => {
                for (group, columns) in row_groups[..whole].iter().zip(columns) {
                    totals = add_group(s, totals, s.load(group), Some(columns));
                }
            }
        }
        if let Some(last) = row_groups.get(whole) {
            let front = s.load(&groups(&FRONT.as_flattened()[BYTES - range.len() % BYTES..], 1)[0]);
            totals = add_group(s, totals, s.and(s.load(last), front), column_groups.and_then(<[_]>::last));
        }
        let [counts, exponents, columns] = totals;
        let [count, sum] = s.sum_of_each(s.sum_u8(counts), s.sub(s.shl(exponents, 2), columns));
        *total = RowSum { count, sum: sum as i32 };
    }
}

/// A run has too few groups for a byte of `counts` to wrap.
#[inline(always)]
fn add_group<S: Narrow>(
    s: S,
    [counts, exponent_sum, mut column_sum]: [S::Vector; 3],
    exponents: S::Vector,
    columns: Option<&[u8; BYTES]>,
) -> [S::Vector; 3] {
    let counted = s.min_u8(exponents, s.splat_u8(1));
    if let Some(columns) = columns {
        column_sum = s.add(column_sum, s.sum_u8(s.and(s.load(columns), s.sub_u8(s.splat(0), counted))));
    }
    [s.add_u8(counts, counted), s.add(exponent_sum, s.sum_u8(exponents)), column_sum]
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    /// From exponents to residuals.
    Subtract,
    /// From residuals to exponents.
    Add,
}

/// Applies the prediction `(scales[row] + columns[column]) >> 2` to `from`, modulo 256.
///
/// The bytes of `to` that follow the run are left undefined.
pub(crate) fn predict(isa: Isa, run: Run, scales: &[u16], direction: Direction, from: &[u8], to: &mut [u8]) {
    dispatch!(isa, predict_scalar(run, scales, direction, from, to), |s| match direction {
        Direction::Subtract => predict_vector::<_, false>(s, run, scales, from, to),
        Direction::Add => predict_vector::<_, true>(s, run, scales, from, to),
    });
}

fn predict_scalar(run: Run, scales: &[u16], direction: Direction, from: &[u8], to: &mut [u8]) {
    for (&scale, (range, columns)) in scales.iter().zip(run.rows()) {
        for (index, (to, from)) in to[range.clone()].iter_mut().zip(&from[range]).enumerate() {
            let prediction = ((scale + columns.map_or(0, |columns| u16::from(columns[index]))) >> 2) as u8;
            *to = if direction == Direction::Add {
                from.wrapping_add(prediction)
            } else {
                from.wrapping_sub(prediction)
            };
        }
    }
}

#[inline(always)]
fn predict_vector<S: ByteOps, const ADD: bool>(s: S, run: Run, scales: &[u16], from: &[u8], to: &mut [u8]) {
    for (&scale, (range, columns)) in scales.iter().zip(run.rows()) {
        let (whole, fraction) = (s.splat_u8((scale >> 2) as u8), s.splat_u8(scale as u8 & 3));
        let from = groups(&from[range.start..], range.len());
        let pairs = to[range.start..][..size_of_val(from)].as_chunks_mut::<BYTES>().0.iter_mut().zip(from);
        match columns {
            None => {
                for (to, from) in pairs {
                    s.store(to, apply::<S, ADD>(s, s.load(from), whole));
                }
            }
            Some(columns) => {
                for ((to, from), columns) in pairs.zip(groups(columns, range.len())) {
                    let octaves = s.and(s.shr(s.add_u8(s.load(columns), fraction), 2), s.splat_u8(0x3F));
                    s.store(to, apply::<S, ADD>(s, s.load(from), s.add_u8(whole, octaves)));
                }
            }
        }
    }
}

#[inline(always)]
fn apply<S: ByteOps, const ADD: bool>(s: S, from: S::Vector, prediction: S::Vector) -> S::Vector {
    if ADD { s.add_u8(from, prediction) } else { s.sub_u8(from, prediction) }
}

/// The most that one row adds to a column's sum, so that 256 rows fit.
const MAX_DEVIATION: i16 = 120;

/// For each exponent that is not 0, adds 1 to `counts`, and to `sums` its distance in quarters from `mean`.
pub(crate) fn add_to_columns(isa: Isa, exponents: &[u8], mean: i16, sums: &mut [i16], counts: &mut [i16]) {
    dispatch!(isa, add_plain(exponents, mean, sums, counts));
}

/// Shaped so that the compiler vectorises it for each instruction set.
#[inline(always)]
fn add_plain(exponents: &[u8], mean: i16, sums: &mut [i16], counts: &mut [i16]) {
    for ((&exponent, sum), count) in exponents.iter().zip(sums).zip(counts) {
        let counted = -i16::from(exponent != 0);
        let deviation = (i16::from(exponent) << 2).wrapping_sub(mean).clamp(-MAX_DEVIATION, MAX_DEVIATION);
        (*sum, *count) = (sum.wrapping_add(deviation & counted), count.wrapping_sub(counted));
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for (row_len, with_columns) in [(37, true), (512, false), (700, true)] {
        let columns: Vec<u8> = (0..row_len + BYTES).map(|column| (column * 29 % 253) as u8).collect();
        let columns = with_columns.then_some(&*columns.leak());
        let run_of = move |bytes: &[u8]| Run {
            len: bytes.len().saturating_sub(BYTES).min(1 << 13),
            first_column: 5,
            row_len,
            columns,
        };
        cases.add(format!("sum rows of {row_len} exponents"), move |isa, input, out| {
            let run = run_of(input.bytes);
            let mut sums = vec![RowSum::default(); run.row_count()];
            sum_rows(isa, run, input.bytes, &mut sums);
            out.word = sums
                .iter()
                .fold(0, |hash, row| hash.rotate_left(7) ^ row.sum as u64 ^ u64::from(row.count) << 40);
        });
        for (name, direction) in [("subtract", Direction::Subtract), ("add", Direction::Add)] {
            cases.add(format!("{name} predictions in rows of {row_len}"), move |isa, input, out| {
                let run = run_of(input.bytes);
                let scales: Vec<u16> = (0..run.row_count()).map(|row| (row * 211 % 1024) as u16).collect();
                predict(isa, run, &scales, direction, input.bytes, out.bytes);
                out.bytes[run.len..].iter_mut().take(BYTES).for_each(|undefined| *undefined = 0);
            });
        }
    }
    cases.add_memory_bound("add exponents to columns", |isa, input, out| {
        let halves: &mut [i16] = bytemuck::cast_slice_mut(out.floats);
        let (sums, counts) = halves.split_at_mut(input.floats.len());
        add_to_columns(isa, input.bytes, 500, sums, counts);
    });
}
