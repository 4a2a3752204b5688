//! Fitting a [`JointCode`] to a sample.

use std::array::from_fn;
use std::sync::OnceLock;

use super::sample::{JOINT_ENTRIES, JointSample};
use crate::codecs::exact::format::joint::{JointCode, LONG_COUNTS, SHORT_COUNTS, StoredTable};
use crate::codecs::exact::kernels::joint::{PHASES, SCALE_OCTAVE, SYMBOLS};

/// Each phase counts the whole sample as so many symbols of its own, which orders those that it seldom saw.
const POOLED_WEIGHT: f32 = 128.0;
/// A bell curve that fits the sample well counts for up to so many times as much as that.
const MAX_PRIOR_WEIGHT: f32 = 16.0;
/// An octave keeps the bell curve's share until the sample has about so many of it.
const OCTAVE_WEIGHT: f32 = 400.0;
/// From this bias on, the sign gains more than the second bit of mantissa does: about 0.006 bit.
const MIN_SIGN_BIAS: f32 = 0.045;
/// The symbols of the escape's octave, each of which a byte follows.
const ESCAPES: usize = 4;

const SIGNED_OCTAVES: usize = JOINT_ENTRIES / 4;

/// By phase, then by octave above the sign, then by two bits of mantissa.
type Weights = [[[f32; 4]; SIGNED_OCTAVES]; PHASES];

pub(super) struct Fitted {
    pub(super) code: JointCode,
    /// Where its two bits lie in their field.
    pub(super) shift: u32,
    /// What a symbol takes, but for those two.
    pub(super) bits: f64,
}

/// The code that suits `sample`, whose three bits start at `shift`. It joins two bits of mantissa to the
/// exponent, or the sign and one if that gains more or the sample's signs were `flipped`.
pub(super) fn fit(sample: &JointSample, shift: u32, flipped: bool) -> Option<Fitted> {
    let mut counts: Weights = [[[0.0; 4]; _]; _];
    for (counts, sample) in counts.iter_mut().zip(sample) {
        counts
            .as_flattened_mut()
            .iter_mut()
            .zip(sample)
            .for_each(|(count, &seen)| *count = seen as i32 as f32);
    }
    let sizes = counts.each_ref().map(|counts| sum(counts.iter().copied()));
    let total = Some(sizes.iter().sum::<f32>()).filter(|&total| total > 0.0)?;
    let weights = smoothed(&counts, sizes, total);
    let [positive, negative] =
        [0, 1].map(|sign| sum(weights.as_flattened()[sign..].iter().step_by(2).copied()));
    let has_sign = flipped || (negative / (positive + negative) - 0.5).abs() > MIN_SIGN_BIAS;
    let (mut stored, mut bits) = ([StoredTable::default(); PHASES], total);
    for ((stored, weights), counts) in stored.iter_mut().zip(&weights).zip(&counts) {
        *stored = fit_table(symbols(weights, has_sign));
        let counts = symbols(counts, has_sign);
        let octaves = stored.keys.as_chunks::<4>().0.iter().zip(counts.as_chunks::<4>().0);
        bits += sum(octaves.map(|(keys, counts)| from_fn(|pair| f32::from(keys[pair]) * counts[pair])))
            + 8.0 * counts[..ESCAPES].iter().sum::<f32>();
    }
    let shift = shift + u32::from(has_sign);
    Some(Fitted { code: JointCode::new(shift, flipped, stored), shift, bits: f64::from(bits / total) })
}

/// The weights of the symbols that leave out the sign, or else the second bit of mantissa.
#[inline(never)]
fn symbols(entries: &[[f32; 4]], has_sign: bool) -> [f32; SYMBOLS] {
    let mut symbols = [[0.0; 4]; SYMBOLS / 4];
    for (symbols, &[[a, b, c, d], [e, f, g, h]]) in symbols.iter_mut().zip(entries.as_chunks().0) {
        *symbols = if has_sign { [a + b, c + d, e + f, g + h] } else { [a + e, b + f, c + g, d + h] };
    }
    bytemuck::cast(symbols)
}

/// In an order that lets the compiler take vectors.
fn sum(values: impl Iterator<Item = [f32; 4]>) -> f32 {
    values.fold([0.0; 4], add).iter().sum()
}

fn add(a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
    from_fn(|lane| a[lane] + b[lane])
}

/// What a far larger sample would count. A small one is mostly noise beside the bell curve that weights follow, so
/// it shrinks toward that curve by as much as its own noise explains the difference.
///
/// Its loops take an octave at a time. Longer ones get unrolled into code that takes longer to fetch than to run.
fn smoothed(counts: &Weights, sizes: [f32; PHASES], total: f32) -> Weights {
    let (mut prior, mut pooled) = (*bell_curve(), [[0.0; 4]; SIGNED_OCTAVES]);
    let (mut misfit, mut noise) = ([0.0; 4], [0.0; 4]);
    for (octave, pooled) in pooled.iter_mut().enumerate() {
        *pooled = counts.iter().map(|counts| counts[octave]).fold([0.0; 4], add);
        // Tails and signs differ from tensor to tensor, and all phases together can tell by how much.
        let expected =
            sum(prior.iter().zip(sizes).map(|(prior, size)| prior[octave].map(|share| size * share)));
        let ratio = (pooled.iter().sum::<f32>() + OCTAVE_WEIGHT) / (expected + OCTAVE_WEIGHT);
        for ((prior, counts), size) in prior.iter_mut().zip(counts).zip(sizes) {
            prior[octave] = prior[octave].map(|share| share * ratio);
            let (seen, expected) = (counts[octave], prior[octave].map(|share| size * share));
            let scales = expected.map(|expected| 1.0 / (expected + 1.0));
            misfit = add(misfit, from_fn(|pair| (seen[pair] - expected[pair]).powi(2) * scales[pair]));
            noise = add(noise, from_fn(|pair| expected[pair] * scales[pair]));
        }
    }
    let [misfit, noise] = [misfit, noise].map(|lanes| lanes.iter().sum::<f32>());
    let trust = noise / (misfit - noise).max(noise / MAX_PRIOR_WEIGHT);
    let (weights, pooled_weight) = (sizes.map(|size| trust * (size + POOLED_WEIGHT)), POOLED_WEIGHT / total);
    for (octave, pooled) in pooled.iter().enumerate() {
        for ((prior, counts), weight) in prior.iter_mut().zip(counts).zip(weights) {
            let added = from_fn(|pair| weight * prior[octave][pair] + pooled_weight * pooled[pair]);
            prior[octave] = add(counts[octave], added);
        }
    }
    prior
}

/// The share of each entry among normal deviates.
fn bell_curve() -> &'static Weights {
    /// How far the mean exponent of normal deviates lies below their deviation, in octaves.
    const MEAN_EXPONENT: f64 = 1.4163;
    static CURVE: OnceLock<Weights> = OnceLock::new();
    CURVE.get_or_init(|| {
        from_fn(|phase| {
            let deviation = f64::from(SCALE_OCTAVE) + (phase as f64 + 0.5) / 4.0 + MEAN_EXPONENT;
            bytemuck::cast(from_fn::<_, JOINT_ENTRIES, _>(|entry| {
                let width = ((entry / 8) as f64 - 2.0 - deviation).exp2();
                let density = |part: f64| (-0.5 * (width * ((4 + entry % 4) as f64 + part)).powi(2)).exp();
                let simpson = (density(0.0) + 4.0 * density(0.5) + density(1.0)) / 6.0;
                (width * simpson / std::f64::consts::TAU.sqrt()) as f32
            }))
        })
    })
}

/// The best table for symbols of these weights.
fn fit_table(weights: [f32; SYMBOLS]) -> StoredTable {
    // A weight's lowest bits make room for its symbol.
    let mut order: [u32; SYMBOLS] = from_fn(|symbol| !weights[symbol].to_bits() >> 6 << 6 | symbol as u32);
    order.sort_unstable();
    let order = order.map(|entry| entry as usize % SYMBOLS);
    // `later[place]` is the weight of the symbols from that place on.
    let mut later = [0.0; SYMBOLS + 1];
    (0..SYMBOLS).rev().for_each(|place| later[place] = later[place + 1] + weights[order[place]]);

    let mut best = (StoredTable::default(), f32::MAX);
    for (short, long) in SHORT_COUNTS.flat_map(|short| LONG_COUNTS.map(move |long| (short, long))) {
        let quotients = later[usize::from(16 - short - long)..].iter().step_by(long.into()).sum::<f32>();
        if later[usize::from(short)] + quotients < best.1 {
            best = (StoredTable { short, long, ..best.0 }, later[usize::from(short)] + quotients);
        }
    }
    // A key is the length of its code less 3, which keeps the steps between keys small.
    let StoredTable { short, long, keys } = &mut best.0;
    let (plain, mut order) = (usize::from(16 - *short - *long), order.into_iter());
    let counts = [usize::from(*short), plain - usize::from(*short)]
        .into_iter()
        .chain(std::iter::repeat((*long).into()));
    for (key, count) in (0..16).zip(counts) {
        order.by_ref().take(count).for_each(|symbol| keys[symbol] = key);
    }
    best.0
}
