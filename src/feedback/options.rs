//! The settings of error feedback.

use super::ThresholdControl;
use crate::compressor::Compressor;
use crate::error::{Result, ensure};

/// The settings of an [`ErrorFeedback`](crate::ErrorFeedback).
#[derive(Clone, Copy, Debug, Default)]
pub struct FeedbackOptions {
    decay: Option<f32>,
    momentum: f32,
    clip: Option<f32>,
    control: Option<ThresholdControl>,
    starts_from_gradient: bool,
    residual_clip: Option<(f32, u64)>,
}

/// Options that were checked against a codec, with its defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) decay: f32,
    pub(super) momentum: f32,
    pub(super) clip: Option<f32>,
    /// Fixed, if the codec has a threshold and the caller steers none.
    pub(super) control: Option<ThresholdControl>,
    /// Whether the first threshold follows from the first gradient.
    pub(super) starts_from_gradient: bool,
    /// Whether nobody chose the threshold, so that it may rise with the gradients.
    pub(super) has_open_threshold: bool,
    pub(super) residual_clip: Option<(f32, u64)>,
}

impl Settings {
    /// Whether a step depends on the last, or on the loss scale.
    pub(crate) fn has_state(&self) -> bool {
        self.decay > 0.0 || self.control.is_some()
    }
}

impl FeedbackOptions {
    /// Multiplies the residual by `decay`, from 0 to 1, before adding it to the next gradient.
    /// The default is the codec's own [`Policy::feedback_decay`](crate::Policy::feedback_decay).
    #[must_use]
    pub fn decay(self, decay: f32) -> Self {
        Self { decay: Some(decay), ..self }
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
        Self { control: Some(control), starts_from_gradient: false, ..self }
    }

    /// For `THRESHOLD`: steers each tensor's threshold toward sending this share of its values,
    /// starting from the size of its first gradient.
    pub fn target_density(self, density: f64) -> Result<Self> {
        let control =
            ThresholdControl::target_sparsity(1.0, density).map_err(|error| error.about("target_density"))?;
        Ok(Self { control: Some(control), starts_from_gradient: true, ..self })
    }

    /// For `THRESHOLD`: clamps the residual to `multiple` thresholds every `frequency` steps. DL4J uses 5 and 5.
    #[must_use]
    pub fn residual_clipping(self, multiple: f32, frequency: u64) -> Self {
        Self { residual_clip: Some((multiple, frequency)), ..self }
    }

    /// Checks the settings, and gives `THRESHOLD` a control if it has none.
    pub(crate) fn settled(self, compressor: &Compressor) -> Result<Settings> {
        let Self { decay, momentum, clip, mut control, starts_from_gradient, residual_clip } = self;
        let decay = decay.unwrap_or(compressor.policy().feedback_decay);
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
        let mut has_open_threshold = false;
        if let Some(key) = compressor.policy().threshold_key {
            has_open_threshold = control.is_none() && !compressor.chain.params.is_given(key);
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
        Ok(Settings {
            decay,
            momentum,
            clip,
            control,
            starts_from_gradient,
            has_open_threshold,
            residual_clip,
        })
    }
}
