//! The passes of error feedback and averaging, each with a scale for every row and column folded in.
//!
//! Sums run in 16 lanes over each row's whole vectors, and in one more over what is left of each row.

use std::ops::Range;

use super::Corrected;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};
use crate::simd::store::{Batch, Writer};
use crate::simd::{Isa, Store};

/// The factor `rows[i] * columns[j]` of each element of a matrix, from one element on.
#[derive(Clone, Copy)]
pub(crate) struct Scales<'a> {
    /// Repeated if the run has more rows.
    pub(crate) rows: &'a [f32],
    pub(crate) columns: &'a [f32],
    pub(crate) start: usize,
}

/// The part of a run that lies in one row.
pub(crate) struct RowPart {
    pub(crate) range: Range<usize>,
    pub(crate) row: usize,
    pub(crate) first_column: usize,
}

impl<'a> Scales<'a> {
    /// Ones, in rows long enough to hide the cost of starting one.
    pub(crate) const ONES: Scales<'static> = Scales { rows: &[1.0], columns: &[1.0; 1024], start: 0 };

    /// The scales of the elements from `offset` on.
    pub(crate) fn skip(self, offset: usize) -> Self {
        Self { start: self.start + offset, ..self }
    }

    /// The rows that a run of `len` elements touches.
    #[inline(always)]
    pub(crate) fn parts(self, len: usize) -> impl Iterator<Item = RowPart> {
        let (rows, width) = (self.rows.len(), self.columns.len());
        let (mut at, mut row, mut column) = (0, self.start / width % rows, self.start % width);
        std::iter::from_fn(move || {
            let end = len.min(at + width - column);
            let part = RowPart { range: at..end, row, first_column: column };
            (at, row, column) = (end, if row + 1 < rows { row + 1 } else { 0 }, 0);
            Some(part).filter(|part| !part.range.is_empty())
        })
    }

    #[inline(always)]
    fn of(self, part: &RowPart) -> (f32, &'a [f32]) {
        (self.rows[part.row], &self.columns[part.first_column..][..part.range.len()])
    }

    /// Where [`combine`] sums a part's columns in `len` sums: by column, or by place if they are fewer.
    #[inline(always)]
    fn column_sums(self, part: &RowPart, len: usize) -> Range<usize> {
        let first = if len < self.columns.len() { part.range.start } else { part.first_column };
        first..first + part.range.len()
    }
}

/// The lane that element `index` of a row's part of `len` elements is summed in.
#[inline(always)]
fn lane(index: usize, len: usize) -> usize {
    if index < len / LANES * LANES { index % LANES } else { LANES }
}

#[inline(always)]
fn total(lanes: [f32; LANES], rest: f32) -> f64 {
    lanes.into_iter().map(f64::from).sum::<f64>() + f64::from(rest)
}

fn total_of_all(lanes: [f32; LANES + 1]) -> f64 {
    total(std::array::from_fn(|index| lanes[index]), lanes[LANES])
}

/// What [`correct`] sends ahead of time, and where it leaves the values that are due.
pub(crate) struct Lead<'a, 'b> {
    /// The share of the gradient that is added once more.
    pub(crate) share: f32,
    /// Gets the values without that share or any scale, through `batch`.
    pub(crate) due: &'a mut [f32],
    pub(crate) batch: &'b Batch<'a>,
    /// How the output is written.
    pub(crate) store: Store,
}

/// Writes `values`, and any `lead`, times their scales. Returns the sum of the gradient's squares, taken in `f32`.
pub(crate) fn correct(
    isa: Isa,
    values: Corrected,
    lead: Option<Lead>,
    scales: Scales,
    out: &mut [f32],
) -> f64 {
    assert!(values.gradient.len() == out.len() && values.residual.len() == out.len());
    assert!(lead.as_ref().is_none_or(|lead| lead.due.len() == out.len()));
    dispatch!(isa, correct_scalar(values, lead, scales, out), |s| match lead {
        Some(lead) => correct_vector::<_, true>(s, values, lead, scales, out),
        None => {
            let unused = Lead {
                share: 0.0,
                due: &mut [],
                batch: &Batch::new(isa, Store::Cached),
                store: Store::Cached,
            };
            correct_vector::<_, false>(s, values, unused, scales, out)
        }
    })
}

fn correct_scalar(values: Corrected, mut lead: Option<Lead>, scales: Scales, out: &mut [f32]) -> f64 {
    let mut squares = [0.0; LANES + 1];
    for part in scales.parts(out.len()) {
        let (row, columns) = scales.of(&part);
        for (offset, (index, column)) in part.range.zip(columns).enumerate() {
            let (gradient, mut sum) = (values.gradient[index], values.at(index));
            squares[lane(offset, columns.len())] += gradient * gradient;
            if let Some(lead) = &mut lead {
                (lead.due[index], sum) = (sum, sum + lead.share * gradient);
            }
            out[index] = sum * (row * column);
        }
    }
    total_of_all(squares)
}

#[inline(always)]
fn correct_vector<S: Simd, const LEADS: bool>(
    s: S,
    values: Corrected,
    Lead { share, due: mut unwritten, batch, store }: Lead,
    scales: Scales,
    mut out: &mut [f32],
) -> f64 {
    let (gain, decay) = (s.splat_f32(values.gain), s.splat_f32(values.decay));
    let (mut squares, mut rest) = (s.splat(0), 0.0);
    let (due_writer, writer) = (batch.writer(s), Writer::new(s, store));
    for part in scales.parts(out.len()) {
        let ((row, columns), range) = (scales.of(&part), part.range);
        let (columns, last_columns) = columns.as_chunks::<LANES>();
        let gradients = values.gradient[range.clone()].as_chunks::<LANES>().0;
        let residuals = values.residual[range.clone()].as_chunks::<LANES>().0;
        let (outs, last_outs) = out.split_off_mut(..range.len()).unwrap_or_default().as_chunks_mut::<LANES>();
        let (dues, last_dues) =
            unwritten.split_off_mut(..range.len()).unwrap_or_default().as_chunks_mut::<LANES>();
        let mut dues = dues.iter_mut();
        for (((out, gradient), residual), columns) in
            outs.iter_mut().zip(gradients).zip(residuals).zip(columns)
        {
            let gradient = s.load_ahead(gradient);
            squares = s.add_f32(squares, s.mul_f32(gradient, gradient));
            let mut sum = s.add_f32(s.mul_f32(gain, gradient), s.mul_f32(decay, s.load_ahead(residual)));
            if LEADS && let Some(due) = dues.next() {
                due_writer.put(due, sum);
                sum = s.add_f32(sum, s.mul_f32(s.splat_f32(share), gradient));
            }
            if store == Store::Cached {
                s.prefetch_ahead(out);
            }
            writer.put(out, s.mul_f32(sum, s.mul_f32(s.splat_f32(row), s.load(columns))));
        }
        for (offset, (index, column)) in (range.end - last_columns.len()..).zip(last_columns).enumerate() {
            let (gradient, mut sum) = (values.gradient[index], values.at(index));
            rest += gradient * gradient;
            if LEADS {
                (last_dues[offset], sum) = (sum, sum + share * gradient);
            }
            last_outs[offset] = sum * (row * column);
        }
    }
    total(bytemuck::cast(squares), rest)
}

/// Takes `decoded` times the scales from `residual`. Returns the sum of the squares that are left, taken in `f32`,
/// and how many decoded values are not zero.
pub(crate) fn subtract(isa: Isa, decoded: &[f32], scales: Scales, residual: &mut [f32]) -> (f64, usize) {
    assert!(decoded.len() == residual.len() && u32::try_from(decoded.len()).is_ok());
    dispatch!(isa, subtract_scalar(decoded, scales, residual), |s| subtract_vector(
        s, decoded, scales, residual
    ))
}

fn subtract_scalar(decoded: &[f32], scales: Scales, residual: &mut [f32]) -> (f64, usize) {
    let mut squares = [0.0; LANES + 1];
    for part in scales.parts(decoded.len()) {
        let (row, columns) = scales.of(&part);
        for (offset, (index, column)) in part.range.zip(columns).enumerate() {
            residual[index] -= decoded[index] * (row * column);
            squares[lane(offset, columns.len())] += residual[index] * residual[index];
        }
    }
    (total_of_all(squares), decoded.iter().filter(|&&value| value != 0.0).count())
}

#[inline(always)]
fn subtract_vector<S: Simd>(s: S, decoded: &[f32], scales: Scales, residual: &mut [f32]) -> (f64, usize) {
    let mut subtraction = Subtraction::new(s);
    for part in scales.parts(decoded.len()) {
        let ((row, columns), range) = (scales.of(&part), part.range);
        let (columns, last_columns) = columns.as_chunks::<LANES>();
        let (sent, last_sent) = decoded[range.clone()].as_chunks::<LANES>();
        let (residuals, last_residuals) = residual[range].as_chunks_mut::<LANES>();
        for ((residual, sent), columns) in residuals.iter_mut().zip(sent).zip(columns) {
            subtraction.vector(s.load(sent), s.mul_f32(s.splat_f32(row), s.load(columns)), residual);
        }
        subtraction.rest(last_sent, (row, last_columns), last_residuals);
    }
    subtraction.finish()
}

/// The sums of a [`subtract`] under way: over whole vectors, and over the rest of each row.
struct Subtraction<S: Simd> {
    s: S,
    squares: (S::Vector, f32),
    sent: (S::Vector, usize),
}

impl<S: Simd> Subtraction<S> {
    #[inline(always)]
    fn new(s: S) -> Self {
        Self { s, squares: (s.splat(0), 0.0), sent: (s.splat(0), 0) }
    }

    #[inline(always)]
    fn vector(&mut self, sent: S::Vector, scales: S::Vector, residual: &mut [f32; LANES]) {
        let s = self.s;
        self.sent.0 = s.add(self.sent.0, s.min(s.magnitude(sent), s.splat(1)));
        let left = s.sub_f32(s.load_ahead(residual), s.mul_f32(sent, scales));
        self.squares.0 = s.add_f32(self.squares.0, s.mul_f32(left, left));
        s.store(residual, left);
    }

    #[inline(always)]
    fn rest(&mut self, sent: &[f32], (row, columns): (f32, &[f32]), residual: &mut [f32]) {
        for ((residual, &sent), column) in residual.iter_mut().zip(sent).zip(columns) {
            *residual -= sent * (row * column);
            self.squares.1 += *residual * *residual;
            self.sent.1 += usize::from(sent != 0.0);
        }
    }

    #[inline(always)]
    fn finish(self) -> (f64, usize) {
        let sent = self.s.lanes(self.sent.0).iter().sum::<u32>() as usize + self.sent.1;
        (total(bytemuck::cast(self.squares.0), self.squares.1), sent)
    }
}

/// Where [`combine`] adds the sums of its output's squares.
pub(crate) struct SquareSums<'a> {
    /// For each row that the run touches.
    pub(crate) rows: &'a mut [f32],
    /// At [`Scales::column_sums`].
    pub(crate) columns: &'a mut [f32],
}

/// Writes the sum of two runs, each times its weight, times the scales. Says whether the sums of its rows
/// are finite; if so, every value is too.
///
/// Unless `residual` is empty, this also does a [`subtract`] of the first run, so that memory is read and written at once.
pub(crate) fn combine(
    isa: Isa,
    terms: [(&[f32], f32); 2],
    scales: Scales,
    (out, store): (&mut [f32], Store),
    SquareSums { rows, columns }: SquareSums,
    residual: &mut [f32],
) -> (bool, (f64, usize)) {
    let rows = &mut rows[..(scales.start % scales.columns.len() + out.len()).div_ceil(scales.columns.len())];
    let sums = SquareSums { rows, columns };
    assert!(terms.iter().all(|(values, _)| values.len() == out.len()));
    assert!(residual.is_empty() || residual.len() == out.len() && u32::try_from(out.len()).is_ok());
    let subtracted = dispatch!(
        isa,
        {
            combine_scalar(terms, scales, out, sums);
            subtract_scalar(&terms[0].0[..residual.len()], scales, residual)
        },
        |s| match residual.is_empty() {
            true => combine_vector::<_, false>(s, terms, scales, (out, store), sums, residual),
            false => combine_vector::<_, true>(s, terms, scales, (out, store), sums, residual),
        }
    );
    (rows.iter().all(|sum| sum.is_finite()), subtracted)
}

fn combine_scalar(
    [(a, a_weight), (b, b_weight)]: [(&[f32], f32); 2],
    scales: Scales,
    out: &mut [f32],
    sums: SquareSums,
) {
    for (part, row_sum) in scales.parts(a.len()).zip(sums.rows) {
        let ((row, columns), mut squares) = (scales.of(&part), [0.0; LANES + 1]);
        let places = scales.column_sums(&part, sums.columns.len());
        let column_sums = &mut sums.columns[places];
        for (offset, (index, column)) in part.range.zip(columns).enumerate() {
            out[index] = (a_weight * a[index] + b_weight * b[index]) * (row * column);
            squares[lane(offset, columns.len())] += out[index] * out[index];
            column_sums[offset] += out[index] * out[index];
        }
        *row_sum += halving_sum(std::array::from_fn(|index| squares[index])) + squares[LANES];
    }
}

/// As [`Simd::sum_f32`].
fn halving_sum(mut lanes: [f32; LANES]) -> f32 {
    for half in [8, 4, 2, 1] {
        for index in 0..half {
            lanes[index] += lanes[index + half];
        }
    }
    lanes[0]
}

#[inline(always)]
fn combine_vector<S: Simd, const SUBTRACTS: bool>(
    s: S,
    [(a, a_weight), (b, b_weight)]: [(&[f32], f32); 2],
    scales: Scales,
    (mut unwritten, store): (&mut [f32], Store),
    sums: SquareSums,
    mut residual: &mut [f32],
) -> (f64, usize) {
    let (writer, mut subtraction) = (Writer::new(s, store), Subtraction::new(s));
    for (part, row_sum) in scales.parts(a.len()).zip(sums.rows) {
        let (row, columns) = scales.of(&part);
        let (columns, last_columns) = columns.as_chunks::<LANES>();
        let places = scales.column_sums(&part, sums.columns.len());
        let (column_sums, last_sums) = sums.columns[places].as_chunks_mut::<LANES>();
        let (outs, last_outs) =
            unwritten.split_off_mut(..part.range.len()).unwrap_or_default().as_chunks_mut::<LANES>();
        let (residuals, last_residuals) =
            residual.split_off_mut(..part.range.len()).unwrap_or_default().as_chunks_mut::<LANES>();
        let mut residuals = residuals.iter_mut();
        let ((a, last_a), (b, last_b)) =
            (a[part.range.clone()].as_chunks::<LANES>(), b[part.range].as_chunks::<LANES>());
        let (mut squares, mut rest) = (s.splat(0), 0.0);
        for ((((out, a), b), columns), column_sums) in
            outs.iter_mut().zip(a).zip(b).zip(columns).zip(column_sums)
        {
            let sum = s.add_f32(
                s.mul_f32(s.splat_f32(a_weight), s.load(a)),
                s.mul_f32(s.splat_f32(b_weight), s.load(b)),
            );
            let scales = s.mul_f32(s.splat_f32(row), s.load(columns));
            if SUBTRACTS && let Some(residual) = residuals.next() {
                subtraction.vector(s.load(a), scales, residual);
            }
            let value = s.mul_f32(sum, scales);
            let square = s.mul_f32(value, value);
            squares = s.add_f32(squares, square);
            s.store(column_sums, s.add_f32(s.load(column_sums), square));
            writer.put(out, value);
        }
        for (offset, out) in last_outs.iter_mut().enumerate() {
            *out = (a_weight * last_a[offset] + b_weight * last_b[offset]) * (row * last_columns[offset]);
            rest += *out * *out;
            last_sums[offset] += *out * *out;
        }
        subtraction.rest(last_a, (row, last_columns), last_residuals);
        *row_sum += s.sum_f32(squares) + rest;
    }
    subtraction.finish()
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for width in [100, 768] {
        let factors = crate::simd::kernel_case::normal_deviates(5, width + 7);
        let factors: &[f32] = factors.leak();
        let scales = Scales { rows: &factors[width..], columns: &factors[..width], start: 3 * width - 48 };
        cases.add(format!("balance, rows of {width}"), move |isa, input, out| {
            let values = Corrected { gradient: input.finite, gain: 0.3, residual: input.finite, decay: 0.9 };
            out.word = correct(isa, values, None, scales, out.floats).to_bits();
        });
        cases.add(format!("lead and balance, rows of {width}"), move |isa, input, out| {
            let (gradient, residual) = input.finite.split_at(input.finite.len() / 2);
            let values = Corrected { gradient, gain: 0.3, residual: &residual[..gradient.len()], decay: 0.9 };
            let (due, sent) = out.floats[..2 * gradient.len()].split_at_mut(gradient.len());
            let lead = Lead { share: 0.4, due, batch: &Batch::new(isa, input.store), store: input.store };
            out.word = correct(isa, values, Some(lead), scales, sent).to_bits();
        });
        cases.add(format!("subtract and unbalance, rows of {width}"), move |isa, input, out| {
            let (squares, count) = subtract(isa, input.finite, scales, out.floats);
            out.word = squares.to_bits() ^ count as u64;
        });
        cases.add(format!("average and unbalance, rows of {width}"), move |isa, input, out| {
            let mut sums = vec![0.0f32; width + input.finite.len() / width + 2];
            let (columns, rows) = sums.split_at_mut(width);
            let terms = [(input.finite, 0.5), (input.finite, 0.3)];
            combine(isa, terms, scales, (out.floats, input.store), SquareSums { rows, columns }, &mut []);
            out.word = twox_hash::XxHash3_64::oneshot(bytemuck::cast_slice(&sums));
        });
        cases.add(format!("average and subtract, rows of {width}"), move |isa, input, out| {
            let (mut sums, len) =
                (vec![0.0f32; width + input.finite.len() / width + 2], input.finite.len() / 2);
            let ((columns, rows), (means, residual)) =
                (sums.split_at_mut(width), out.floats[..2 * len].split_at_mut(len));
            let terms = [(&input.finite[..len], 0.5), (&input.finite[len..2 * len], 0.3)];
            let (_, (squares, count)) =
                combine(isa, terms, scales, (means, input.store), SquareSums { rows, columns }, residual);
            out.word = twox_hash::XxHash3_64::oneshot_with_seed(
                squares.to_bits() ^ count as u64,
                bytemuck::cast_slice(&sums),
            );
        });
    }
}
