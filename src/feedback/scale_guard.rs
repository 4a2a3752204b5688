//! Keeps a residual in proportion to the gradients that it is added to.
//!
//! After a spike, or a fall of the loss scale that nobody announced, the residual is in the units of gradients
//! that are gone. Sent as it is, it would drown the new ones for as many steps as it takes to drain.

use super::State;

/// Norms of ordinary batches differ by a factor of 2 or 3, so only a deeper fall is a change of scale.
const SUDDEN_FALL: f64 = 0.25;
/// After an overflow, a loss scaler has probably halved its scale. This tells one halving from none.
const FALL_AFTER_OVERFLOW: f64 = 0.6;
/// With fewer elements than this, a norm is often small by chance, and must fall further to count.
const STEADY_LEN: usize = 64;

/// The power of two, at most 1, that brings `old` into the units of a gradient of this norm.
/// A gradient of zeros, or one that is not finite, says nothing of its scale.
pub(super) fn shrink_factor(old: &State, norm: f64, after_overflow: bool) -> f64 {
    let steadiness = old.residual.len().min(STEADY_LEN) as f64 / STEADY_LEN as f64;
    let limit = steadiness * if after_overflow { FALL_AFTER_OVERFLOW } else { SUDDEN_FALL };
    let (ratio, mut factor) = (norm / old.gradient_norm, 1.0);
    while ratio > 0.0 && ratio < limit && ratio <= FALL_AFTER_OVERFLOW * factor {
        factor /= 2.0;
    }
    factor
}

/// The new [`State::gradient_norm`], where `old` was shrunk by `factor`, decayed, and added to a gradient of `norm`.
///
/// Each of the two counts by its share of their energy, so a spike takes over at once and a usual step hardly shows.
pub(super) fn blend(old: &State, factor: f64, decay: f32, norm: f64) -> f64 {
    let (known, carried) = (old.gradient_norm * factor, old.squares * (factor * f64::from(decay)).powi(2));
    match (known > 0.0, norm > 0.0) {
        (_, false) => known,
        (false, true) => norm,
        (true, true) => known + (norm - known) * (norm * norm / (norm * norm + carried)),
    }
}
