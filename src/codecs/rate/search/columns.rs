//! Fitting a profile: the magnitude of each column of a matrix, beside its neighbours.

use std::ops::RangeInclusive;

use super::log::{LEVEL, log_of};
use super::target::SearchConfig;
use crate::codec::PlanCx;
use crate::codecs::rate::format::{MAX_OFFSET, Profile, continued};
use crate::codecs::rate::kernels::{self, BLOCK};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::linalg::sides::Sides;
use crate::simd::Prefetcher;
use crate::tensor::TensorView;

/// With fewer rows, an offset cannot save the bits that it takes.
const MIN_ROWS: usize = 8;
/// One row in this many is measured, within [`SAMPLED_ROWS`].
const ROW_STRIDE: usize = 8;
/// These know a column's scale to between a quarter and an eighth of a level.
const SAMPLED_ROWS: RangeInclusive<usize> = 128..=512;
/// The least values of later rows that are fetched meanwhile.
const PREFETCHED_LEN: usize = 1024;
/// Over the rows measured, the bits a value by which sampling noise inflates the gain and then loses.
const SAMPLING_LOSS: f64 = 1.2;
/// The bits a value that rounding scales to whole levels loses.
const ROUNDING_LOSS: f64 = 0.012;
/// The share of the gain that each bit a value brings. At low rates most values are zero in any context.
const GAIN_PER_BIT: f64 = 0.8;

impl Profile {
    /// Measures some rows of `input`, and stays flat unless that saves more than it costs.
    pub(super) fn fit(input: &TensorView, config: SearchConfig, cx: &mut PlanCx) -> Result<Self> {
        let (Sides { rows: given, columns }, bits) = (Sides::of(input.layout()), config.bits);
        if given < MIN_ROWS || columns < 2 {
            return Ok(Self::flat());
        }
        let rows = (given as f64 * config.thinning).round() as usize;
        let sampled = sampled_rows(rows).min(given);
        let (scales, nonzero) = relative_scales(input, sampled, cx)?;
        let logs = scales
            .iter()
            .map(|&scale| i32::from(log_of(scale)).clamp(-MAX_OFFSET * LEVEL, MAX_OFFSET * LEVEL));
        let offsets: Vec<i8> = logs.clone().map(|log| (log + LEVEL / 2).div_euclid(LEVEL) as i8).collect();

        // Scales average 1, so a value saves the mean of their negated logarithms.
        let gain = -logs.map(f64::from).sum::<f64>() / f64::from(2 * LEVEL) / columns as f64;
        let noise = if sampled < rows { SAMPLING_LOSS / nonzero.max(1.0) } else { 0.0 };
        let saved = (gain - noise - ROUNDING_LOSS)
            * (GAIN_PER_BIT * bits).min(1.0)
            * (rows * columns) as f64
            * nonzero
            / sampled as f64;
        let profile = Self::new(&offsets);
        Ok(if saved > 8.0 * profile.stored_len() as f64 { profile } else { Self::flat() })
    }

    /// What to multiply magnitudes by so that columns of large values do not decide a block's mean alone.
    pub(super) fn weights(&self) -> Vec<f32> {
        if self.is_flat() {
            return continued(&[1.0]);
        }
        // A weight is at most 2, since one stray value in a column of small ones would swamp its block.
        let scales: [f32; 2 * MAX_OFFSET as usize + 1] =
            std::array::from_fn(|index| ((index as i32 - MAX_OFFSET) as f32 / 2.0).exp2());
        let scale = |offset: i8| scales[(i32::from(offset) + MAX_OFFSET) as usize];
        let mut weights = Vec::with_capacity(self.by_column().len());
        for group in groups(self.by_column().len()).map(|group| &self.by_column()[group]) {
            let mean =
                group.iter().map(|&offset| scale(offset.min(-2) + 2)).sum::<f32>() / group.len() as f32;
            weights.extend(group.iter().map(|&offset| 1.0 / (scale(offset.max(-2)) * mean)));
        }
        continued(&weights)
    }
}

/// How many of `rows` a profile needs.
pub(super) fn sampled_rows(rows: usize) -> usize {
    (rows / ROW_STRIDE).clamp(*SAMPLED_ROWS.start(), *SAMPLED_ROWS.end())
}

/// Ranges of about a block's width. Scales are relative within each, since block levels carry the rest.
fn groups(columns: usize) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> {
    let count = ((columns + BLOCK / 2) / BLOCK).max(1);
    (0..count).map(move |index| index * BLOCK..if index + 1 < count { (index + 1) * BLOCK } else { columns })
}

/// Each column's mean magnitude over that of its group, and how many of the `sampled` rows had any.
fn relative_scales(input: &TensorView, sampled: usize, cx: &mut PlanCx) -> Result<(Vec<f32>, f64)> {
    #[derive(Default)]
    struct Row(Buffer<f32>);

    let Sides { rows, columns } = Sides::of(input.layout());
    let (mut scales, mut nonzero) = (vec![0.0f32; columns], 0.0);
    let start_of = |index: usize| {
        // Rows often cycle with a short period, which an even stride would see one phase of.
        let jitter = crate::simd::random::mix(index as u64) as usize % (rows / sampled);
        (index * (rows / sampled) + index * (rows % sampled) / sampled + jitter) * columns
    };
    let (bytes, width) = (input.as_bytes().unwrap_or_default(), input.layout().type_ex().width());
    // Each row would otherwise start by waiting for memory.
    let ahead = PREFETCHED_LEN.div_ceil(columns);
    cx.scratch(|Row(buffer), cx| {
        for index in 0..sampled {
            let (start, later) = (start_of(index), start_of(index + ahead));
            let row = match input.as_floats() {
                Some(floats) => &floats[start..][..columns],
                None => {
                    cx.read(input, start, grown(buffer, columns)?)?;
                    &buffer[..columns]
                }
            };
            let upcoming =
                Prefetcher::over(bytes.get(later * width..(later + columns) * width).unwrap_or_default(), 0);
            let added = kernels::add_shares(cx.isa(), row, groups(columns).len() - 1, &mut scales, upcoming);
            nonzero += added as f64 / columns as f64;
        }
        Result::<()>::Ok(())
    })?;
    for group in groups(columns) {
        let mean = scales[group.clone()].iter().sum::<f32>() / group.len() as f32;
        scales[group].iter_mut().for_each(|scale| *scale = if mean > 0.0 { *scale / mean } else { 1.0 });
    }
    Ok((scales, nonzero))
}
