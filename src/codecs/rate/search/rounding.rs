//! What the encoder expects of each rounding mode.

use std::sync::LazyLock;

use super::log::LEVEL;
use crate::codecs::rate::format::{LEVELS, RoundingMode};
use crate::codecs::rate::kernels::Rounding;
use crate::simd::random::Random;

impl RoundingMode {
    /// The rounding of a run of values from element `start` on.
    pub(super) fn rounding(self, key: u64, start: usize) -> Rounding {
        match self {
            Self::DeadZone => Rounding::DeadZone,
            Self::Nearest => Rounding::Nearest,
            Self::Stochastic => Rounding::Stochastic(Random::new(key, start)),
        }
    }

    /// The level of a block that is not empty, from its mean magnitude over the step.
    #[inline]
    pub(super) fn level(self, log_in_steps: i32) -> u8 {
        ((log_in_steps + LEVEL / 2).div_euclid(LEVEL) + self.unit_level()).clamp(1, self.max_level()) as u8
    }

    /// The magnitude in steps below which a block may be left empty: nearly all such values round to zero.
    pub(super) fn empty_below(self) -> f32 {
        match self {
            Self::DeadZone => 0.75,
            Self::Nearest => 0.49,
            Self::Stochastic => 0.0,
        }
    }

    /// Roughly the bits that a value takes where the mean magnitude is `mean` steps. This curve and the next
    /// are fitted to values between Gaussian and Laplacian.
    pub(super) fn estimated_bits(self, mean: f64) -> f64 {
        match self {
            Self::Stochastic => (1.0 + 5.3 * mean).log2(),
            _ => (1.0 + (5.1 * mean).powi(2) / (1.0 + (0.38 / mean).powi(3))).log2() / 2.0,
        }
    }

    /// Roughly its squared error, in squared steps.
    pub(super) fn estimated_noise(self, mean: f64) -> f64 {
        match self {
            Self::Stochastic => mean / (1.0 + 6.0 * mean),
            _ => 1.6 * mean * mean / (1.0 + 18.0 * mean * mean),
        }
    }

    /// From near 0 to 1: how much the size depends on a block of this level.
    pub(super) fn activity(self, level: usize) -> f64 {
        /// Even a block of zeros takes a few bits.
        const LEAST: f64 = 0.02;
        /// A block's size varies fully from about 0.75 bits a value up.
        const PER_BIT: f64 = 1.3;
        static ALL: LazyLock<[[f64; LEVELS]; 3]> = LazyLock::new(|| {
            let activity = |mode: RoundingMode, level: usize| {
                let mean = (f64::from(level as i32 - mode.unit_level()) / 2.0).exp2();
                // Blocks far below the step take bits only if their tails are heavy, so this curve is for those.
                let heavy_tailed = (1.0 + (4.4 * mean).powi(4)).log2() / 4.0;
                let bits =
                    if mode == RoundingMode::Stochastic { mode.estimated_bits(mean) } else { heavy_tailed };
                (LEAST + PER_BIT * bits).min(1.0)
            };
            RoundingMode::ALL.map(|mode| std::array::from_fn(|level| activity(mode, level)))
        });
        ALL[self as usize][level]
    }
}
