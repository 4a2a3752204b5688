//! Makes up for the delay of error feedback.
//!
//! What a codec holds back arrives some steps late, and under momentum a late gradient swings the weights
//! further instead of damping them. So a share of each gradient is sent twice, and the residual takes it back
//! in the steps that follow. The sum over all steps stays the same.

use super::State;

/// The lead for a residual as large as a gradient. Below 1, since the residual holds the last lead too: that
/// must die out when the codec loses nothing.
const LEAD_PER_RESIDUAL: f64 = 0.8;
/// A gradient this many times the usual is a spike, which says nothing of the next.
const SPIKE: f64 = 4.0;

/// The share, up to `most`, for the step after `old`.
pub(super) fn share(old: &State, most: f32) -> f32 {
    match old.gradient_norm > 0.0 {
        true => ((LEAD_PER_RESIDUAL * old.squares.sqrt() / old.gradient_norm) as f32).min(most),
        false => 0.0,
    }
}

pub(super) fn is_spike(old: &State, norm: f64) -> bool {
    norm.is_finite() && norm > SPIKE * old.gradient_norm
}
