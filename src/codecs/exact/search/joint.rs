//! Fitting a [`JointCode`] to a sample.

use super::sample::JointSample;
use crate::codecs::exact::format::joint::{JointCode, LONG_COUNTS, SHORT_COUNTS, StoredTable};
use crate::codecs::exact::kernels::joint::{PHASES, SYMBOLS};

/// Each phase counts the whole sample as so many symbols of its own, which orders those that it seldom saw.
const POOLED_WEIGHT: f32 = 256.0;
/// Symbols that the sample lacks are ordered by their distance from this one, about the commonest.
const TYPICAL_SYMBOL: usize = 44;
/// The symbols of the escape's octave, each of which a byte follows.
const ESCAPES: usize = 4;

type Counts = [[u32; SYMBOLS]; PHASES];

pub(super) struct Fitted {
    pub(super) code: JointCode,
    /// Where its two bits lie in their field.
    pub(super) shift: u32,
    /// What a symbol takes, but for those two.
    pub(super) bits: f64,
}

/// The code that suits `sample`, whose three bits start at `shift`. It joins two bits of mantissa to the
/// exponent, or the sign and one if that gains more.
pub(super) fn fit(sample: &JointSample, shift: u32) -> Option<Fitted> {
    let total = sample.as_flattened().iter().sum::<u32>();
    let choices = [0, 1].map(|skipped| {
        let mut counts: Counts = [[0; SYMBOLS]; PHASES];
        for (counts, sample) in counts.iter_mut().zip(sample) {
            sample
                .iter()
                .enumerate()
                .for_each(|(entry, count)| counts[entry >> 3 << 2 | entry >> skipped & 3] += count);
        }
        let pooled = std::array::from_fn(|symbol| counts.iter().map(|counts| counts[symbol]).sum::<u32>());
        (shift + skipped as u32, counts, pooled, fit_table(pooled.map(|count| count as f32)).1)
    });
    let (shift, counts, pooled, _) =
        choices.into_iter().min_by(|a, b| a.3.total_cmp(&b.3)).filter(|_| total > 0)?;
    let prior = POOLED_WEIGHT / total as f32;
    let stored = counts
        .map(|counts| fit_table(std::array::from_fn(|i| counts[i] as f32 + prior * pooled[i] as f32)).0);

    let mut bits = total + 8 * pooled[..ESCAPES].iter().sum::<u32>();
    for (stored, counts) in stored.iter().zip(&counts) {
        bits += stored.keys.iter().zip(counts).map(|(&key, count)| u32::from(key) * count).sum::<u32>();
    }
    Some(Fitted { code: JointCode::new(shift, stored), shift, bits: f64::from(bits) / f64::from(total) })
}

/// The best table for symbols of these weights, and their bits after the third.
fn fit_table(weights: [f32; SYMBOLS]) -> (StoredTable, f32) {
    let mut order: [u64; SYMBOLS] = std::array::from_fn(|symbol| {
        u64::from(!weights[symbol].to_bits()) << 16 | (symbol.abs_diff(TYPICAL_SYMBOL) << 8 | symbol) as u64
    });
    order.sort_unstable();
    let order = order.map(|entry| usize::from(entry as u8));
    // `later[place]` is the weight of the symbols from that place on.
    let mut later = [0.0; SYMBOLS + 1];
    (0..SYMBOLS).rev().for_each(|place| later[place] = later[place + 1] + weights[order[place]]);

    let mut best =
        (StoredTable { short: SHORT_COUNTS.start, long: LONG_COUNTS.start, keys: [0; _] }, f32::MAX);
    for (short, long) in SHORT_COUNTS.flat_map(|short| LONG_COUNTS.map(move |long| (short, long))) {
        let quotients = later[usize::from(16 - short - long)..].iter().step_by(long.into()).sum::<f32>();
        if later[usize::from(short)] + quotients < best.1 {
            best = (StoredTable { short, long, ..best.0 }, later[usize::from(short)] + quotients);
        }
    }
    // A key is the length of its code less 3, which keeps the steps between keys small.
    let StoredTable { short, long, keys } = &mut best.0;
    for (place, symbol) in (0u8..).zip(order) {
        keys[symbol] = match place.checked_sub(16 - *short - *long) {
            None => u8::from(place >= *short),
            Some(past) => 2 + past / *long,
        };
    }
    best
}
