//! DL4J's ways of steering a threshold.

use crate::error::{Result, ensure};

/// The thresholds that a control takes, and that a saved state may hold.
pub(super) const RANGE: std::ops::RangeInclusive<f64> = 1e-38..=1e38;

/// Moves `THRESHOLD`'s threshold up or down by a constant factor, from the fraction of values last sent.
///
/// Give one to [`FeedbackOptions`](crate::FeedbackOptions), or drive it yourself:
///
/// ```
/// let mut control = gradpack::ThresholdControl::target_sparsity(1e-4, 1e-3)?.with_decay(0.5)?;
/// control.update(0.02);
/// assert_eq!(control.threshold(), 2e-4);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThresholdControl {
    threshold: f64,
    least: f64,
    most: f64,
    decay: f64,
}

impl Default for ThresholdControl {
    /// DL4J's default: adaptive, from 1e-4, sending between 0.01% and 1% of the values.
    fn default() -> Self {
        // The decay is 0.5^(1/20): twenty steps halve or double the threshold.
        Self { threshold: 1e-4, least: 1e-4, most: 1e-2, decay: 0.965_936_328_924_845_6 }
    }
}

impl ThresholdControl {
    /// A threshold that never moves.
    pub fn fixed(threshold: f64) -> Result<Self> {
        ensure!(
            RANGE.contains(&threshold),
            InvalidInput,
            "a threshold must be within {RANGE:?}, not {threshold}"
        );
        Ok(Self { threshold, least: 0.0, most: f64::INFINITY, ..Self::default() })
    }

    /// Keeps the fraction sent between `least` and `most`.
    pub fn adaptive(initial: f64, least: f64, most: f64) -> Result<Self> {
        ensure!(
            0.0 < least && least <= most,
            InvalidInput,
            "the sparsities must have 0 < least <= most, not {least} and {most}"
        );
        Ok(Self { least, most, ..Self::fixed(initial)? })
    }

    /// Steers the fraction sent toward `target`.
    pub fn target_sparsity(initial: f64, target: f64) -> Result<Self> {
        ensure!(
            0.0 < target && target < 1.0,
            InvalidInput,
            "the target sparsity must be between 0 and 1, not {target}"
        );
        Self::adaptive(initial, target, target)
    }

    /// Sets the factor of one step down, from 0.5 up to but not including 1. A step up is its inverse.
    pub fn with_decay(self, decay: f64) -> Result<Self> {
        ensure!(
            (0.5..1.0).contains(&decay),
            InvalidInput,
            "the threshold's decay must be at least 0.5 and below 1, not {decay}"
        );
        Ok(Self { decay, ..self })
    }

    /// The threshold for the next step.
    pub fn threshold(&self) -> f64 {
        self.threshold
    }

    /// Takes the fraction of values that the last step sent.
    pub fn update(&mut self, sparsity: f64) {
        if sparsity < self.least {
            self.threshold *= self.decay;
        } else if sparsity > self.most {
            self.threshold *= 1.0 / self.decay;
        }
        self.threshold = within_range(self.threshold);
    }

    /// The first of several workers' controls with the mean of their thresholds, if there are any.
    pub fn merged(controls: &[Self]) -> Option<Self> {
        let threshold = controls.iter().map(Self::threshold).sum::<f64>() / controls.len() as f64;
        controls.first().map(|first| first.at(threshold))
    }

    pub(super) fn is_steered(&self) -> bool {
        self.least > 0.0
    }

    pub(super) fn at(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }
}

pub(super) fn within_range(threshold: f64) -> f64 {
    threshold.clamp(*RANGE.start(), *RANGE.end())
}
