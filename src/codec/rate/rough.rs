//! A rough model of size and noise against the step, from the loudness of the blocks alone.

use std::ops::RangeInclusive;

use super::scale::{Family, LEVEL, OCTAVE};
use super::survey::Survey;
use crate::simd::graded::BLOCK;

/// The most blocks that are counted.
const COUNTED_BLOCKS: usize = 1 << 13;
/// Every step from 2^-149 to 2^127 is an `f32`.
const LOG_STEPS: RangeInclusive<f64> = -149.0..=127.0;

/// What a search for the step holds to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    Bytes,
    /// The sum of squared errors.
    Noise,
}

/// Steps are given by their base-2 logarithms throughout.
pub(super) struct Rough {
    family: Family,
    /// Mean magnitudes that occur, ascending, each with its number of elements.
    pub(super) classes: Vec<(f64, f64)>,
    /// Finer steps would overflow many blocks, and coarser ones change nothing.
    pub(super) log_steps: RangeInclusive<f64>,
}

impl Rough {
    pub(super) fn new(survey: &Survey, family: Family) -> Self {
        const LOWEST: i32 = -160 * OCTAVE;
        let mut counts = [0u32; 2 * (160 + 130)];
        let mut count = |stride| {
            let heard = survey.blocks.iter().step_by(stride).filter(|block| i32::from(block.log) >= LOWEST);
            heard.map(|block| counts[((i32::from(block.log) - LOWEST) / LEVEL) as usize] += 1).count()
        };
        // An odd stride does not keep to a few columns. Sparse tensors need every block.
        let mut stride = (survey.blocks.len() / COUNTED_BLOCKS) | 1;
        let mut heard = count(stride);
        if stride > 1 && heard < COUNTED_BLOCKS / 16 {
            (heard, stride) = (heard + count(1), 1);
        }
        let each = (stride * BLOCK).min(survey.len) as f64;
        let classes = (0..).zip(counts).filter(|&(_, count)| count > 0).map(|(class, count)| {
            let log = f64::from(LOWEST + class * LEVEL + LEVEL / 2) / f64::from(OCTAVE);
            (log.exp2(), f64::from(count) * each)
        });
        let classes: Vec<_> = classes.collect();

        let mut below = 0.0;
        let loud = classes.iter().find(|(_, elements)| {
            below += elements;
            below >= 0.9 * heard as f64 * each
        });
        let log = |class: Option<&(f64, f64)>| class.map_or(0.0, |(mean, _)| mean.log2());
        let clamp = |log: f64| log.clamp(*LOG_STEPS.start(), *LOG_STEPS.end());
        let log_steps = clamp(log(loud) - 17.0)..=clamp(log(classes.last()) + 24.0);
        Self { family, classes, log_steps }
    }

    fn predict(&self, measure: Measure, log_step: f64) -> f64 {
        let (step, family) = (log_step.exp2(), self.family);
        let each = |mean: f64| match measure {
            Measure::Bytes => family.rough_bits(mean / step) / 8.0,
            Measure::Noise => family.rough_noise(mean / step) * step * step,
        };
        self.classes.iter().map(|&(mean, elements)| elements * each(mean)).sum()
    }

    /// The step, of those that make sense, at which the model gives `amount`.
    pub(super) fn solve(&self, measure: Measure, amount: f64) -> f64 {
        let (mut fine, mut coarse) = self.log_steps.clone().into_inner();
        while coarse - fine > 0.25 {
            let middle = (fine + coarse) / 2.0;
            match (self.predict(measure, middle) > amount) == (measure == Measure::Bytes) {
                true => fine = middle,
                false => coarse = middle,
            }
        }
        let [at_fine, at_coarse] = [fine, coarse].map(|log_step| self.predict(measure, log_step));
        let share = (amount - at_fine) / (at_coarse - at_fine);
        fine + (coarse - fine) * if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }
}
