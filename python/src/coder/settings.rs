//! A coder's options, with the defaults that suit each codec.

use gradpack::{Compressor, ErrorFeedback, Result};

use super::plan::Route;
use crate::error::count;
use crate::feedback;
use crate::runtime::REGISTRY;

pub struct Settings {
    pub compressor: Compressor,
    pub decay: f32,
    pub balance: bool,
    pub target_density: Option<f64>,
    pub exact_below: usize,
    pub route: Option<Route>,
    pub seed: u64,
}

/// Such a codec needs no feedback. Its error can be larger than its input, and then grows if it is fed back.
fn is_unbiased(compressor: &Compressor) -> bool {
    let canonical = compressor.to_string();
    ["rounding=stochastic", "scale=unbiased"].iter().any(|setting| canonical.contains(setting))
}

impl Settings {
    pub fn new(
        codec: &str,
        decay: Option<f32>,
        balance: Option<bool>,
        target_density: Option<f64>,
        exact_below: i128,
        exchange: &str,
        seed: i128,
    ) -> Result<Self> {
        let compressor = REGISTRY.compressor(codec)?;
        let (usual_decay, usual_balance) = match compressor.info().name() {
            "RATE" => (0.5, true),
            // Their error is too small to be worth a copy of the gradient.
            "FLOAT16" | "BFLOAT16" => (0.0, false),
            _ => (1.0, false),
        };
        let settings = Self {
            decay: decay.unwrap_or(if is_unbiased(&compressor) { 0.0 } else { usual_decay }),
            compressor,
            target_density,
            balance: balance.unwrap_or(usual_balance),
            exact_below: count("exact_below", exact_below)?,
            route: Route::parse(exchange)?,
            seed: count("seed", seed)?,
        };
        // Checks the options even if no tensor turns out to need feedback.
        settings.feedback(&settings.compressor).map(|_| settings)
    }

    pub fn feedback(&self, compressor: &Compressor) -> Result<ErrorFeedback> {
        ErrorFeedback::new(compressor.clone(), feedback::options(self.decay, self.target_density)?)
    }
}
