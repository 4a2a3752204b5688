//! Shares the bits of `RATE:bits=` among a model's tensors.
//!
//! The loss suffers about as much from a given relative error in a small tensor as in a large one, and
//! the small one is far cheaper to send well. Squared error falls fourfold with each bit, so its sum over
//! the tensors is least when a tensor of a quarter the length has one bit more for each element.

use gradpack::{Compressor, Result};

use crate::runtime::REGISTRY;

const PREFIX: &str = "RATE:bits=";
/// The range that `RATE` takes.
const FEWEST_BITS: f64 = 0.05;
const MOST_BITS: f64 = 12.0;

/// A compressor for each length. Together they keep to the bits that `compressor` allows.
pub fn allot(compressor: &Compressor, lengths: &[usize]) -> Result<Vec<Compressor>> {
    let descriptor = compressor.to_string();
    let Some((bits, rest)) = bits_and_rest(&descriptor) else {
        return Ok(vec![compressor.clone(); lengths.len()]);
    };
    // Ranks on different systems must agree to the byte, so the logarithm is in whole eighths of a bit.
    let share = |level: f64, len: usize| {
        let half_log = f64::from((len.max(1) as u128).saturating_pow(4).ilog2()) / 8.0;
        (level - half_log).clamp(FEWEST_BITS.max(bits / 2.0), MOST_BITS)
    };
    let (mut low, mut high) = (0.0, 32.0);
    for _ in 0..20 {
        let level = (low + high) / 2.0;
        let excess: f64 = lengths.iter().map(|&len| (share(level, len) - bits) * len as f64).sum();
        *if excess > 0.0 { &mut high } else { &mut low } = level;
    }
    lengths.iter().map(|&len| REGISTRY.compressor(&format!("{PREFIX}{}{rest}", share(low, len)))).collect()
}

fn bits_and_rest(descriptor: &str) -> Option<(f64, &str)> {
    let tail = descriptor.strip_prefix(PREFIX)?;
    let (bits, rest) = tail.split_at(tail.find([',', '+']).unwrap_or(tail.len()));
    Some((bits.parse().ok()?, rest))
}
