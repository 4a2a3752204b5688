//! The settings of error feedback.

use super::ThresholdControl;
use crate::compressor::Compressor;
use crate::error::{Result, ensure};

/// The settings of an [`ErrorFeedback`](crate::ErrorFeedback). By default all that is lost is sent later.
#[derive(Clone, Copy, Debug)]
pub struct FeedbackOptions {
    pub(super) decay: f32,
    pub(super) momentum: f32,
    pub(super) clip: Option<f32>,
    pub(super) control: Option<ThresholdControl>,
    pub(super) residual_clip: Option<(f32, u64)>,
}

impl Default for FeedbackOptions {
    fn default() -> Self {
        Self { decay: 1.0, momentum: 0.0, clip: None, control: None, residual_clip: None }
    }
}

impl FeedbackOptions {
    /// Multiplies the residual by `decay`, from 0 to 1, before adding it to the next gradient.
    #[must_use]
    pub fn decay(self, decay: f32) -> Self {
        Self { decay, ..self }
    }

    /// Momentum correction: sends `u = momentum * u + gradient` in place of the gradient, so that delayed
    /// values keep their momentum. The optimiser must then use none of its own.
    #[must_use]
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Scales each gradient tensor down to this L2 norm before anything else.
    #[must_use]
    pub fn clip(self, norm: f32) -> Self {
        Self { clip: Some(norm), ..self }
    }

    /// For `THRESHOLD`: steers each tensor's threshold with its own copy of `control`.
    #[must_use]
    pub fn threshold_control(self, control: ThresholdControl) -> Self {
        Self { control: Some(control), ..self }
    }

    /// For `THRESHOLD`: steers each tensor's threshold toward sending this share of its values.
    pub fn target_density(self, density: f64) -> Result<Self> {
        /// The descriptor's own default.
        const FIRST_THRESHOLD: f64 = 1e-3;
        let control = ThresholdControl::target_sparsity(FIRST_THRESHOLD, density);
        Ok(self.threshold_control(control.map_err(|error| error.about("target_density"))?))
    }

    /// For `THRESHOLD`: clamps the residual to `multiple` thresholds every `frequency` steps. DL4J uses 5 and 5.
    #[must_use]
    pub fn residual_clipping(self, multiple: f32, frequency: u64) -> Self {
        Self { residual_clip: Some((multiple, frequency)), ..self }
    }

    /// Checks the settings, and gives `THRESHOLD` a control if it has none.
    pub(super) fn settled(self, compressor: &Compressor) -> Result<Self> {
        let Self { decay, momentum, clip, mut control, residual_clip } = self;
        ensure!((0.0..=1.0).contains(&decay), InvalidInput, "decay must be from 0 to 1, not {decay}");
        ensure!(
            (0.0..1.0).contains(&momentum),
            InvalidInput,
            "momentum must be at least 0 and below 1, not {momentum}"
        );
        if let Some(norm) = clip {
            ensure!(norm > 0.0, InvalidInput, "the clipping norm must be above 0, not {norm}");
        }
        if let Some((multiple, frequency)) = residual_clip {
            let valid = multiple >= 1.0 && frequency >= 1;
            ensure!(
                valid,
                InvalidInput,
                "residual clipping needs a multiple and a frequency of at least 1, not {multiple} and {frequency}"
            );
        }
        if let Some(key) = compressor.policy().threshold_key {
            let twice = control.is_some() && compressor.chain.params.is_given(key);
            ensure!(!twice, InvalidInput, "both {compressor} and the threshold control set the threshold");
            let fixed = ThresholdControl::fixed(compressor.chain.params.number(key).unwrap_or_default())?;
            control.get_or_insert(fixed);
        } else {
            let plain = control.is_none() && residual_clip.is_none();
            ensure!(
                plain,
                InvalidInput,
                "threshold control and residual clipping need THRESHOLD, not {compressor}"
            );
        }
        Ok(Self { control, ..self })
    }
}
