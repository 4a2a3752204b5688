//! What is asked of the encoder: by the descriptor, of one tensor, and of one search for a step.

use crate::codec::{Params, PlanCx, RECORD_OVERHEAD};
use crate::codecs::rate::format::RoundingMode;
use crate::tensor::Layout;

/// Bytes beyond its bits that every tensor gets, for the step and the entropy coder's state.
pub(super) const ALLOWANCE: usize = 12;

/// What the descriptor asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum UserTarget {
    Bits(f64),
    Snr(f64),
    MaxError(f64),
}

impl UserTarget {
    /// A guess at the bits an element, before any value is seen. Gradients gain about 8 dB a bit at first.
    pub(crate) fn estimated_bits(self) -> f64 {
        match self {
            Self::Bits(bits) => bits,
            Self::Snr(db) => db / 8.0,
            Self::MaxError(_) => 2.0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) target: UserTarget,
    /// `None` if the descriptor does not say.
    pub(crate) components: Option<usize>,
    pub(crate) stochastic: bool,
}

impl Settings {
    pub(crate) fn new(params: &Params) -> Self {
        let quality = params
            .number("snr")
            .map(UserTarget::Snr)
            .or(params.number("max_error").map(UserTarget::MaxError));
        Self {
            target: quality.unwrap_or(UserTarget::Bits(params.number("bits").unwrap_or_default())),
            components: params.integer("rank").filter(|_| params.is_given("rank")).map(|rank| rank as usize),
            stochastic: params.choice("rounding") == Some("stochastic"),
        }
    }

    pub(crate) fn mode(self) -> RoundingMode {
        match self.target {
            _ if self.stochastic => RoundingMode::Stochastic,
            UserTarget::MaxError(_) => RoundingMode::Nearest,
            _ => RoundingMode::DeadZone,
        }
    }
}

/// The most that the payloads and [their framing](framing_len) take together.
pub(crate) fn budget(bits: f64, layout: &Layout) -> usize {
    ((bits * layout.len() as f64 / 8.0) as usize).saturating_add(ALLOWANCE)
}

/// What a frame of `chunks` chunks adds to one of a single chunk, which needs no side information.
pub(crate) fn framing_len(chunks: usize) -> usize {
    if chunks > 1 { chunks * RECORD_OVERHEAD } else { 0 }
}

/// What a search for the step holds to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    Bytes,
    /// The sum of squared errors.
    Noise,
}

/// What was asked for, in the terms of one tensor.
#[derive(Clone, Copy, Debug)]
pub(super) enum TensorTarget {
    Limit(Measure, f64),
    MaxError(f64),
}

impl TensorTarget {
    pub(super) fn budget(self) -> Option<f64> {
        if let Self::Limit(Measure::Bytes, budget) = self { Some(budget) } else { None }
    }
}

/// What a search aims for.
#[derive(Clone, Copy, Debug)]
pub(super) enum SearchTarget {
    /// Just under this amount.
    Limit(Measure, f64),
    Step(f32),
}

/// What stays the same however the step moves.
#[derive(Clone, Copy)]
pub(super) struct SearchConfig {
    pub(super) mode: RoundingMode,
    pub(super) key: u64,
    pub(super) chunk_len: usize,
    /// The bytes of a value that is sent exactly.
    pub(super) literal_len: usize,
    /// About how many bits an element will take.
    pub(super) bits: f64,
    /// Whether the stored step is shrunk to give the least error. Stochastic rounding then sends a random
    /// share of the values, at about their true size.
    pub(super) shrinks: bool,
    /// The octaves by which the step is expected to lie above the model's.
    pub(super) bias: f64,
    /// Whether a later step sends what this one leaves, so that time counts for more than the last bytes.
    pub(super) has_feedback: bool,
    /// The rows of the tensor that each row of the input stands for.
    pub(super) thinning: f64,
}

impl SearchConfig {
    pub(super) fn new(settings: Settings, layout: &Layout, cx: &mut PlanCx) -> Self {
        Self {
            mode: settings.mode(),
            key: cx.random_key(),
            chunk_len: cx.chunk_len(),
            literal_len: layout.type_ex().width(),
            bits: settings.target.estimated_bits(),
            shrinks: false,
            bias: 0.0,
            has_feedback: cx.memory().is_some(),
            thinning: 1.0,
        }
    }
}
