//! What error feedback keeps for one tensor.

use crate::tensor::Storage;

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) residual: Storage<f32>,
    /// The residual's sum of squares.
    pub(crate) squares: f64,
    /// The norm of the gradients that the residual is left over from; 0 if unknown.
    pub(crate) gradient_norm: f64,
    /// Empty without momentum.
    pub(crate) velocity: Storage<f32>,
    /// The codec's own.
    pub(crate) memory: Vec<f32>,
    /// A steered threshold, in the units that held before any rescaling; otherwise 0.
    pub(crate) threshold: f64,
}

impl State {
    /// Multiplies all that is in the gradient's units.
    pub(crate) fn rescale(&mut self, factor: f32) {
        for values in [&mut self.residual, &mut self.velocity] {
            values.iter_mut().for_each(|value| *value = (*value * factor).clamp(f32::MIN, f32::MAX));
        }
        self.squares = (self.squares * f64::from(factor).powi(2)).min(f64::MAX);
        self.gradient_norm = (self.gradient_norm * f64::from(factor)).min(f64::MAX);
    }
}
