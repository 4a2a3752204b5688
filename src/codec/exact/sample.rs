//! Looking at part of a tensor: its columns' scales, and what its fields hold.

use super::block::{BLOCK_LEN, Buffers, Memory};
use super::rows::Rows;
use crate::entropy::{Histogram, Marks};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::exponents::{self, RowSum, Run};
use crate::simd::fields::{self, Cut};
use crate::simd::random::Random;
use crate::simd::{Level, bitmap};
use crate::tensor::TensorView;

/// A sample is made of runs about this long, each enough to give a row's scale.
const RUN_LEN: usize = 512;
/// The variance of the exponent of a normal deviate, in quarters of an octave, squared.
const EXPONENT_VARIANCE: f32 = 42.0;

/// How to take a sample.
#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub(super) len: usize,
    pub(super) rows: Option<&'a Rows>,
    pub(super) omits_zeros: bool,
    /// Whether to count only a few symbols of the fields below the top. That is enough to show noise.
    pub(super) brief: bool,
}

#[derive(Default)]
pub(super) struct Sample {
    pub(super) fields: Vec<Histogram>,
    /// The top field, less what the rows predict.
    pub(super) residuals: Histogram,
    /// The elements looked at, and those of them that were not left out as zeros.
    pub(super) seen: usize,
    pub(super) kept: usize,
}

pub(super) struct Sampler<'a> {
    input: &'a TensorView<'a>,
    level: Level,
    cut: Cut,
    buffers: Buffers<'a>,
    gathered: &'a mut [u8],
}

impl<'a> Sampler<'a> {
    pub(super) fn new(input: &'a TensorView, level: Level, cut: Cut, memory: &'a mut Memory) -> Result<Self> {
        let longest = input.layout().len().min(BLOCK_LEN);
        let buffers = Buffers::new(&mut memory.buffers, cut, longest)?;
        Ok(Self { input, level, cut, buffers, gathered: grown(&mut memory.streams, longest * cut.width())? })
    }

    /// Cuts `len` elements from the `start`th on into the buffers.
    fn load(&mut self, start: usize, len: usize) {
        let width = self.cut.width();
        let elements = match self.input.as_bytes() {
            Some(bytes) => &bytes[start * width..][..len * width],
            None => {
                self.input.gather(self.level, start, &mut self.gathered[..len * width]);
                &self.gathered[..len * width]
            }
        };
        fields::split(self.level, self.cut, elements, &mut self.buffers.fields);
    }

    /// Scales for the columns of rows of `len`, if they differ by enough to pay for storing them.
    pub(super) fn fit_columns(&mut self, len: usize) -> Option<Rows> {
        let row_count = self.input.layout().len() / len;
        if row_count < 16 {
            return None;
        }
        let taken = (row_count / 32).clamp(128, 256).min(row_count);
        let (mut sums, mut counts) = (vec![0; len], vec![0; len]);
        for row in spread(taken, row_count) {
            for first in (0..len).step_by(BLOCK_LEN) {
                let run =
                    Run { len: BLOCK_LEN.min(len - first), first_column: 0, row_len: len, columns: None };
                self.load(row * len + first, run.len);
                let (exponents, mut total) =
                    (&*self.buffers.fields[self.cut.field_count() - 1], [RowSum::default()]);
                exponents::sum_rows(self.level, run, exponents, &mut total);
                if let [RowSum { count: count @ 1.., sum }] = total {
                    let mean = ((sum as u32 + count / 2) / count) as i16;
                    exponents::add_to_columns(
                        self.level,
                        &exponents[..run.len],
                        mean,
                        &mut sums[first..],
                        &mut counts[first..],
                    );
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

    pub(super) fn sample(&mut self, survey: Survey) -> Sample {
        let total = self.input.layout().len();
        let mut sample =
            Sample { fields: vec![Histogram::default(); self.cut.field_count()], ..Sample::default() };
        // Runs start where rows do, since a row cut in two would get a scale that fits too well.
        let row_len = survey.rows.map_or(RUN_LEN, Rows::len);
        let run_len = row_len.div_ceil((row_len / RUN_LEN).max(1));
        let runs = total.div_ceil(run_len);
        // A tensor that is mostly zeros gets a second, wider look.
        for taken in [survey.len, 16 * survey.len].map(|elements| elements.div_ceil(run_len).min(runs)) {
            for run in spread(taken, runs) {
                let len = run_len.min(total - run * run_len);
                let lower_len = if survey.brief { survey.len / 4 / taken + 16 } else { len };
                self.count(survey, (run * run_len, len), lower_len, &mut sample);
            }
            if sample.kept >= survey.len / 4 || taken == runs {
                break;
            }
        }
        sample
    }

    /// Adds a run to the sample, with at most `lower_len` symbols from each field below the top.
    fn count(&mut self, survey: Survey, (start, len): (usize, usize), lower_len: usize, sample: &mut Sample) {
        let (level, top) = (self.level, self.cut.field_count() - 1);
        self.load(start, len);
        let find = || Marks::find(level, &self.buffers.fields[top][..len], 0);
        let suspects = survey.omits_zeros.then(find).filter(|marks| marks.count(level) > 0);
        let kept = suspects.map(|all| self.buffers.find_zeros(level, self.cut, len, all).all.inverted());
        let count = kept.as_ref().map_or(len, |kept| kept.count(level));
        (sample.seen, sample.kept) = (sample.seen + len, sample.kept + count);
        if count == 0 {
            return;
        }
        if let Some(rows) = survey.rows {
            let Buffers { fields, spares: [residuals, spare] } = &mut self.buffers;
            rows.subtract(level, (start, len), fields[top], residuals, &mut [0; Rows::SCALES_ROOM]);
            if let Some(kept) = &kept {
                bitmap::compress(level, residuals, kept.words(), spare);
            }
            sample.residuals.add(&(if kept.is_some() { spare } else { residuals })[..count]);
        }
        for (field, histogram) in sample.fields.iter_mut().enumerate() {
            if let Some(kept) = &kept {
                self.buffers.keep(level, field, kept);
            }
            histogram
                .add(&self.buffers.fields[field][..if field == top { count } else { count.min(lower_len) }]);
        }
    }
}

/// One index from each of `taken` equal parts of `0..count`, at a place that no period of the data can match.
fn spread(taken: usize, count: usize) -> impl Iterator<Item = usize> {
    let (random, edge) =
        (Random::new(0, 0), move |part: usize| (part as u128 * count as u128 / taken as u128) as usize);
    (0..taken).map(move |part| edge(part) + random.bits(part) as usize % (edge(part + 1) - edge(part)))
}
