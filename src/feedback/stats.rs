//! What a step sent and what it held back.

use std::iter::Sum;

/// Figures for one step of an [`ErrorFeedback`](crate::ErrorFeedback), over one tensor or all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepStats {
    pub(super) elements: usize,
    pub(super) input_bytes: usize,
    pub(super) encoded_bytes: usize,
    pub(super) sent: usize,
    pub(super) error_squares: f64,
    pub(super) residual_squares: f64,
    /// After any clipping.
    pub(super) gradient_squares: f64,
}

impl StepStats {
    /// The number of gradient values.
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// The bytes of the gradients.
    pub fn input_bytes(&self) -> usize {
        self.input_bytes
    }

    /// The bytes of the frames.
    pub fn encoded_bytes(&self) -> usize {
        self.encoded_bytes
    }

    /// The fraction of values that decode as other than zero.
    pub fn density(&self) -> f64 {
        self.sent as f64 / self.elements.max(1) as f64
    }

    /// The L2 distance between the gradient, after any clipping and momentum, and what the frame decodes to.
    pub fn error_norm(&self) -> f64 {
        self.error_squares.sqrt()
    }

    /// The L2 norm of the residual that the step leaves.
    pub fn residual_norm(&self) -> f64 {
        self.residual_squares.sqrt()
    }

    /// Whether every value was finite, which a step must be to be committed.
    pub fn is_finite(&self) -> bool {
        self.residual_squares.is_finite()
            && self.error_squares.is_finite()
            && self.gradient_squares.is_finite()
    }
}

impl Sum for StepStats {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |total, part| Self {
            elements: total.elements + part.elements,
            input_bytes: total.input_bytes + part.input_bytes,
            encoded_bytes: total.encoded_bytes + part.encoded_bytes,
            sent: total.sent + part.sent,
            error_squares: total.error_squares + part.error_squares,
            gradient_squares: total.gradient_squares + part.gradient_squares,
            residual_squares: total.residual_squares + part.residual_squares,
        })
    }
}
