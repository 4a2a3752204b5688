//! A model of size and noise against the step, from the blocks' mean magnitudes alone.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::block_stats::BlockStats;
use super::log::{LEVEL, Log};
use super::target::Measure;
use crate::codecs::rate::format::RoundingMode;

/// The most blocks that are counted.
const COUNTED_BLOCKS: usize = 1 << 12;
/// Every step from 2^-149 to 2^127 is an `f32`.
const STEP_LEVELS: RangeInclusive<i32> = -298..=254;
/// Blocks more than this many levels from the step count as being that far.
const REACH: i32 = 128;
/// The finest step is [`FINEST`] levels below the blocks at this quantile, which then just fit their planes.
const LARGE_QUANTILE: f64 = 0.9;
const FINEST: i32 = 34;
/// This many levels above the largest block, even stochastic rounding sends nothing.
const COARSEST: i32 = 48;
/// Noise levels off at the tensor's energy, which the model knows too poorly to aim above this share of it.
const MAX_NOISE: f64 = 0.8;

/// Steps are given by their base-2 logarithms throughout, and worked out at whole levels.
pub(super) struct RateDistortionModel {
    mode: RoundingMode,
    /// The levels of mean magnitude that occur, ascending, each with its number of elements.
    histogram: Vec<(i32, f64)>,
    /// Finer steps would overflow many blocks, and coarser ones change nothing.
    levels: RangeInclusive<i32>,
}

/// For each level of the mean magnitude over the step: a value's bytes, and its error in squared steps.
fn curves(mode: RoundingMode) -> &'static [[f64; 2]; 2 * REACH as usize] {
    static CURVES: [OnceLock<[[f64; 2]; 2 * REACH as usize]>; 3] = [const { OnceLock::new() }; 3];
    CURVES[mode as usize].get_or_init(|| {
        let means = std::array::from_fn(|index| ((f64::from(index as i32 - REACH) + 0.5) / 2.0).exp2());
        means.map(|mean| [mode.estimated_bits(mean) / 8.0, mode.estimated_noise(mean)])
    })
}

impl RateDistortionModel {
    pub(super) fn new(stats: &BlockStats, mode: RoundingMode) -> Self {
        const LOWEST: i32 = -320;
        let (mut counts, mut least, mut most) = ([0u32; 580], usize::MAX, 0);
        let mut count = |stride| {
            let levels = stats.logs.iter().step_by(stride).map(|&log| i32::from(log).div_euclid(LEVEL));
            let indices = levels.filter_map(|level| usize::try_from(level - LOWEST).ok());
            indices.fold(0, |nonzero, index| {
                counts[index] += 1;
                (least, most) = (least.min(index), most.max(index));
                nonzero + 1
            })
        };
        // An odd stride does not keep to a few columns. Sparse tensors need every block.
        let mut stride = (stats.logs.len() / COUNTED_BLOCKS) | 1;
        let mut nonzero = count(stride);
        if stride > 1 && nonzero < COUNTED_BLOCKS / 16 {
            (nonzero, stride) = (nonzero + count(1), 1);
        }
        let each = stride as f64 * stats.len as f64 / stats.logs.len() as f64;
        let occurring = (least..most + 1).filter(|&index| counts[index] > 0);
        let histogram: Vec<_> =
            occurring.map(|index| (LOWEST + index as i32, f64::from(counts[index]) * each)).collect();

        let mut below = 0.0;
        let large = histogram.iter().find(|(_, elements)| {
            below += elements;
            below >= LARGE_QUANTILE * nonzero as f64 * each
        });
        let level = |bin: Option<&(i32, f64)>| bin.map_or(0, |&(level, _)| level);
        let clamp = |level: i32| level.clamp(*STEP_LEVELS.start(), *STEP_LEVELS.end());
        let levels = clamp(level(large) - FINEST)..=clamp(level(histogram.last()) + COARSEST);
        Self { mode, histogram, levels }
    }

    /// Each mean magnitude that occurs, with its number of elements.
    pub(super) fn histogram(&self) -> impl Iterator<Item = (Log, f64)> {
        self.histogram.iter().map(|&(level, elements)| ((level * LEVEL + LEVEL / 2) as Log, elements))
    }

    /// The finest and the coarsest step that make sense.
    pub(super) fn log_steps(&self) -> (f64, f64) {
        (f64::from(*self.levels.start()) / 2.0, f64::from(*self.levels.end()) / 2.0)
    }

    /// The step `bias` octaves above `log_step`, as far as that makes sense.
    pub(super) fn biased(&self, log_step: f64, bias: f64) -> f64 {
        let (finest, coarsest) = self.log_steps();
        (log_step + bias).clamp(finest, coarsest)
    }

    fn predict(&self, measure: Measure, step_level: i32) -> f64 {
        let curves = curves(self.mode);
        let each = |level: i32| curves[((level - step_level).clamp(-REACH, REACH - 1) + REACH) as usize];
        let sum: f64 =
            self.histogram.iter().map(|&(level, elements)| elements * each(level)[measure as usize]).sum();
        if measure == Measure::Noise { sum * 2f64.powi(step_level) } else { sum }
    }

    /// The factor by which noise grows from one step to another that is close.
    pub(super) fn noise_ratio(&self, from: f32, to: f32) -> f64 {
        let [from, to] = [from, to].map(|step| f64::from(step).log2());
        let [fine, coarse] =
            [0, 1].map(|above| self.predict(Measure::Noise, (2.0 * from).floor() as i32 + above));
        if fine > 0.0 { (coarse / fine).powf(2.0 * (to - from)) } else { 1.0 }
    }

    /// The step, of those that make sense, at which the model gives `amount`.
    pub(super) fn solve(&self, measure: Measure, amount: f64) -> f64 {
        let (mut fine, mut coarse) = self.levels.clone().into_inner();
        let most =
            if measure == Measure::Noise { MAX_NOISE * self.predict(measure, coarse) } else { f64::INFINITY };
        let amount = if amount > most { most } else { amount };
        while coarse - fine > 1 {
            let middle = fine.midpoint(coarse);
            match (self.predict(measure, middle) > amount) == (measure == Measure::Bytes) {
                true => fine = middle,
                false => coarse = middle,
            }
        }
        let [at_fine, at_coarse] = [fine, coarse].map(|level| self.predict(measure, level));
        let share = (amount.max(0.0) / at_fine).ln() / (at_coarse / at_fine).ln();
        (f64::from(fine)
            + f64::from(coarse - fine) * if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) })
            / 2.0
    }
}
