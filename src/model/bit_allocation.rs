//! Shares a bit budget among a model's tensors.
//!
//! The loss suffers about as much from a given relative error in a small tensor as in a large one, and
//! the small one is far cheaper to send well. Squared error falls fourfold with each bit, so its sum over
//! the tensors is least when a tensor of a quarter the length has one bit more for each element.

use crate::compressor::Compressor;

/// No tensor gets less than this share of the mean, since the fourfold rule fails near zero bits.
const LEAST_SHARE: f64 = 0.5;
/// Above the bits of a one-element tensor under any budget.
const HIGHEST_LEVEL: f64 = 32.0;
/// Halvings that bring that range below a ten-thousandth of a bit.
const BISECTIONS: usize = 20;

/// A compressor for each length, with `bits` an element on average, headers aside.
/// A codec that takes no budget is the same for all.
pub(crate) fn allocate(compressor: &Compressor, lengths: &[usize], bits: f64) -> Vec<Compressor> {
    let Some(range) = compressor.bit_range() else { return vec![compressor.clone(); lengths.len()] };
    let least = (LEAST_SHARE * bits).clamp(*range.start(), *range.end());
    // Ranks on different systems must agree to the byte, so the logarithm is in whole eighths of a bit.
    let share = |level: f64, len: usize| {
        let half_log = f64::from((len.max(1) as u128).saturating_pow(4).ilog2()) / 8.0;
        (level - half_log).clamp(least, *range.end())
    };
    let (mut low, mut high) = (0.0, HIGHEST_LEVEL);
    for _ in 0..BISECTIONS {
        let level = (low + high) / 2.0;
        let excess: f64 = lengths.iter().map(|&len| (share(level, len) - bits) * len as f64).sum();
        *if excess > 0.0 { &mut high } else { &mut low } = level;
    }
    lengths.iter().map(|&len| compressor.with_bit_budget(share(low, len))).collect()
}
