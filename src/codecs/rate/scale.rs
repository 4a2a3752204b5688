//! Scales as fixed-point logarithms, and the levels that a frame states them in.

use std::sync::LazyLock;

use super::kernels::{Grade, MAX_SHIFT, Rounding};
use crate::entropy::context_rans::CONTEXTS;
use crate::simd::random::Random;

/// A [`Log`]'s units in an octave.
pub(super) const OCTAVE: i32 = 64;
/// Levels are half an octave apart.
pub(super) const LEVEL: i32 = OCTAVE / 2;
/// Levels take six bits. Level 0 is an empty block.
pub(super) const LEVELS: usize = 64;

/// A base-2 logarithm in 64ths.
pub(super) type Log = i16;

/// Within about a unit. Zero gives a number far below that of any `f32`.
#[inline]
pub(super) fn log_of(magnitude: f32) -> Log {
    // A sum of no values is -0.
    let magnitude = magnitude.abs();
    // The bits of a subnormal are its value in units of 2^-149.
    let is_small = magnitude < f32::MIN_POSITIVE;
    let bits = if is_small { magnitude.to_bits() as i32 as f32 } else { magnitude }.to_bits() as i32;
    let (octaves, fraction) = ((bits >> 23) - 127 - 149 * i32::from(is_small), bits >> 11 & 4095);
    // A parabola bends the straight line between two powers of two into the logarithm.
    let bent = fraction + ((fraction * (4096 - fraction) * 11) >> 17);
    (octaves * OCTAVE + ((bent + 32) >> 6)) as Log
}

/// How values were rounded, which decides what their integers are likely to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    DeadZone,
    Nearest,
    Stochastic,
}

impl Family {
    pub(super) const ALL: [Self; 3] = [Self::DeadZone, Self::Nearest, Self::Stochastic];

    /// The rounding of a run of values from element `start` on.
    pub(super) fn rounding(self, key: u64, start: usize) -> Rounding {
        match self {
            Self::DeadZone => Rounding::DeadZone,
            Self::Nearest => Rounding::Nearest,
            Self::Stochastic => Rounding::Stochastic(Random::new(key, start)),
        }
    }

    /// Stochastic rounding sends values far below a step, so its contexts are a whole octave apart.
    pub(super) fn is_coarse(self) -> bool {
        self == Self::Stochastic
    }

    /// How far the entropy coder shifts tops in each context, which leaves their mean magnitude below 4.
    pub(super) fn top_shifts(self) -> [u8; CONTEXTS] {
        let shift =
            |context: usize| if self.is_coarse() { context.max(12) - 12 } else { context.max(8) / 2 - 4 };
        std::array::from_fn(|context| shift(context) as u8)
    }

    /// The level of a block whose mean magnitude is one step.
    pub(super) fn unit_level(self) -> i32 {
        if self.is_coarse() { 21 } else { 9 }
    }

    pub(super) fn top_level(self) -> i32 {
        self.unit_level() + 5 + 2 * i32::from(MAX_SHIFT)
    }

    /// The level of a block that is not empty, from its mean magnitude over the step.
    #[inline]
    pub(super) fn level(self, log_in_steps: i32) -> u8 {
        ((log_in_steps + LEVEL / 2).div_euclid(LEVEL) + self.unit_level()).clamp(1, self.top_level()) as u8
    }

    /// Loud blocks are shifted until their mean magnitude is 4 or 5.7.
    #[inline]
    pub(super) fn grade(self, level: u8) -> Grade {
        let shift = (i32::from(level) - self.unit_level() - 4).max(0) / 2;
        let base = i32::from(level) - 2 * shift - if self.is_coarse() { 0 } else { 3 };
        Grade { base: if level == 0 { Grade::EMPTY.base } else { base as i8 }, shift: shift as u8 }
    }

    /// The magnitude in steps below which a quiet block may be left empty.
    pub(super) fn silence(self) -> f32 {
        match self {
            Self::DeadZone => 0.75,
            Self::Nearest => 0.49,
            Self::Stochastic => 0.0,
        }
    }

    /// Roughly the bits that a value takes where the mean magnitude is `mean` steps.
    pub(super) fn rough_bits(self, mean: f64) -> f64 {
        match self {
            Self::Stochastic => (1.0 + 5.3 * mean).log2(),
            _ => (1.0 + (4.4 * mean).powi(4)).log2() / 4.0,
        }
    }

    /// Roughly its squared error, in squared steps.
    pub(super) fn rough_noise(self, mean: f64) -> f64 {
        match self {
            Self::Stochastic => mean / (1.0 + 6.0 * mean),
            _ => 1.6 * mean * mean / (1.0 + 18.0 * mean * mean),
        }
    }

    /// From near 0 to 1: how much the size depends on a block of this level.
    pub(super) fn activity(self, level: usize) -> f64 {
        static ALL: LazyLock<[[f64; LEVELS]; 3]> = LazyLock::new(|| {
            let activity = |family: Family, level: usize| {
                let mean = (f64::from(level as i32 - family.unit_level()) / 2.0).exp2();
                (0.02 + 1.3 * family.rough_bits(mean)).min(1.0)
            };
            Family::ALL.map(|family| std::array::from_fn(|level| activity(family, level)))
        });
        ALL[self as usize][level]
    }
}

#[test]
fn logs_are_within_a_unit_from_subnormals_up() {
    for bits in (1..f32::MAX.to_bits()).step_by(100_003) {
        let value = f32::from_bits(bits);
        assert!((f64::from(log_of(value)) - 64.0 * f64::from(value).log2()).abs() < 1.2, "{value}");
    }
    assert!(log_of(0.0) < log_of(f32::from_bits(1)) - 2000);
}
