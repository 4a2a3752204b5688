//! Error feedback for one sender.

use gradpack::{ErrorFeedback, FeedbackOptions};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

use crate::buffer::{Bytes, Elements, new_bytearray};
use crate::error::Raise;
use crate::runtime::{Call, REGISTRY};

#[pyclass(module = "gradpack._native")]
pub struct Feedback {
    feedback: ErrorFeedback,
    call: Call,
}

#[pymethods]
impl Feedback {
    #[new]
    fn new(
        codec: &str,
        decay: Option<f32>,
        momentum: f32,
        clip: Option<f32>,
        target_density: Option<f64>,
        threads: i128,
        seed: Option<i128>,
    ) -> PyResult<Self> {
        let options = FeedbackOptions::default().momentum(momentum);
        let options = decay.map_or(options, |decay| options.decay(decay));
        let options =
            target_density.map_or(Ok(options), |density| options.target_density(density)).raise()?;
        let options = clip.map_or(options, |norm| options.clip(norm));
        let feedback = ErrorFeedback::new(REGISTRY.compressor(codec).raise()?, options).raise()?;
        Ok(Self { feedback, call: Call::encoding(threads, seed).checked().raise()? })
    }

    fn compress<'py>(
        &mut self,
        py: Python<'py>,
        key: &str,
        input: Elements,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        new_bytearray(py, self.feedback.compressor().max_compressed_len(input.layout()).raise()?, |out| {
            self.call.run(|cx| self.feedback.compress_to(key, &input.view()?, out, cx))
        })
    }

    fn commit(&mut self) -> bool {
        self.feedback.commit()
    }

    fn abandon(&mut self) {
        self.feedback.abandon();
    }

    fn rescale(&mut self, py: Python<'_>, factor: f32) -> PyResult<()> {
        py.detach(|| self.feedback.rescale(factor)).raise()
    }

    fn residual<'py>(&self, py: Python<'py>, key: &str) -> Option<Bound<'py, PyByteArray>> {
        self.feedback.residual(key).map(|values| PyByteArray::new(py, bytemuck::cast_slice(values)))
    }

    /// The steps, then the last step's bytes in and out, density, error norm and residual norm.
    fn stats(&self) -> (u64, usize, usize, f64, f64, f64) {
        let (steps, last) = (self.feedback.steps(), self.feedback.stats());
        (
            steps,
            last.input_bytes(),
            last.encoded_bytes(),
            last.density(),
            last.error_norm(),
            last.residual_norm(),
        )
    }

    fn save<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &py.detach(|| self.feedback.save()))
    }

    fn restore(&mut self, py: Python<'_>, saved: Bytes) -> PyResult<()> {
        py.detach(|| self.feedback.restore(saved.read())).raise()
    }
}
