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

type Weights<const LEN: usize> = [[f32; LEN]; PHASES];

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
    let counts: Weights<JOINT_ENTRIES> = from_fn(|phase| from_fn(|entry| sample[phase][entry] as f32));
    let total = Some(sum(counts.as_flattened())).filter(|&total| total > 0.0)?;
    let weights = smoothed(&counts, total);
    let signs = pool(&weights);
    let negative: f32 = signs.as_chunks::<8>().0.iter().map(|octave| octave[4..].iter().sum::<f32>()).sum();
    let skipped = usize::from(flipped || (negative / sum(&signs) - 0.5).abs() > MIN_SIGN_BIAS);
    let stored = weights.each_ref().map(|weights| fit_table(symbols(weights, skipped)));

    let mut bits = total;
    for (stored, counts) in stored.iter().zip(&counts) {
        let counts = symbols(counts, skipped);
        let spent: [f32; SYMBOLS] = from_fn(|symbol| f32::from(stored.keys[symbol]) * counts[symbol]);
        bits += sum(&spent) + 8.0 * counts[..ESCAPES].iter().sum::<f32>();
    }
    let shift = shift + skipped as u32;
    Some(Fitted { code: JointCode::new(shift, flipped, stored), shift, bits: f64::from(bits / total) })
}

/// The weights of the symbols that leave out the sign, or with `skipped` at 1 the second bit of mantissa.
fn symbols(entries: &[f32; JOINT_ENTRIES], skipped: usize) -> [f32; SYMBOLS] {
    match skipped {
        0 => from_fn(|symbol| {
            entries[symbol >> 2 << 3 | symbol & 3] + entries[symbol >> 2 << 3 | 4 | symbol & 3]
        }),
        _ => from_fn(|symbol| entries[2 * symbol] + entries[2 * symbol + 1]),
    }
}

fn pool(weights: &Weights<JOINT_ENTRIES>) -> [f32; JOINT_ENTRIES] {
    from_fn(|entry| weights.iter().map(|weights| weights[entry]).sum())
}

/// Of a multiple of eight `values`, in an order that lets the compiler take vectors.
fn sum(values: &[f32]) -> f32 {
    let eights = values.as_chunks::<8>().0.iter();
    eights.fold([0.0; 8], |sums, eight| from_fn(|lane| sums[lane] + eight[lane])).iter().sum()
}

/// What a far larger sample would count. A small one is mostly noise beside the bell curve that weights follow, so
/// it shrinks toward that curve by as much as its own noise explains the difference.
fn smoothed(counts: &Weights<JOINT_ENTRIES>, total: f32) -> Weights<JOINT_ENTRIES> {
    let (bell, pooled, sizes) = (bell_curve(), pool(counts), counts.each_ref().map(|counts| sum(counts)));
    let expected = pool(&from_fn(|phase| from_fn(|entry| sizes[phase] * bell[phase][entry])));
    // Tails and signs differ from tensor to tensor, and all phases together can tell by how much.
    let ratios: [f32; JOINT_ENTRIES / 4] = from_fn(|signed_octave| {
        let [seen, expected] =
            [&pooled, &expected].map(|it| it[4 * signed_octave..][..4].iter().sum::<f32>());
        (seen + OCTAVE_WEIGHT) / (expected + OCTAVE_WEIGHT)
    });
    let (mut misfit, mut noise) = (0.0, 0.0);
    let prior: Weights<JOINT_ENTRIES> =
        from_fn(|phase| from_fn(|entry| bell[phase][entry] * ratios[entry / 4]));
    for ((prior, counts), size) in prior.iter().zip(counts).zip(sizes) {
        let scaled = |entry: usize, square: f32| square / (size * prior[entry] + 1.0);
        misfit += sum(&from_fn::<_, JOINT_ENTRIES, _>(|i| scaled(i, (counts[i] - size * prior[i]).powi(2))));
        noise += sum(&from_fn::<_, JOINT_ENTRIES, _>(|i| scaled(i, size * prior[i])));
    }
    let trust = noise / (misfit - noise).max(noise / MAX_PRIOR_WEIGHT);
    from_fn(|phase| {
        let weight = trust * (sizes[phase] + POOLED_WEIGHT);
        from_fn(|entry| {
            counts[phase][entry] + weight * prior[phase][entry] + POOLED_WEIGHT / total * pooled[entry]
        })
    })
}

/// The share of each entry among normal deviates.
fn bell_curve() -> &'static Weights<JOINT_ENTRIES> {
    /// How far the mean exponent of normal deviates lies below their deviation, in octaves.
    const MEAN_EXPONENT: f64 = 1.4163;
    static CURVE: OnceLock<Weights<JOINT_ENTRIES>> = OnceLock::new();
    CURVE.get_or_init(|| {
        from_fn(|phase| {
            let deviation = f64::from(SCALE_OCTAVE) + (phase as f64 + 0.5) / 4.0 + MEAN_EXPONENT;
            from_fn(|entry| {
                let width = ((entry / 8) as f64 - 2.0 - deviation).exp2();
                let density = |part: f64| (-0.5 * (width * ((4 + entry % 4) as f64 + part)).powi(2)).exp();
                let simpson = (density(0.0) + 4.0 * density(0.5) + density(1.0)) / 6.0;
                (width * simpson / std::f64::consts::TAU.sqrt()) as f32
            })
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
    let (plain, mut order) = (usize::from(16 - *short - *long), order.into_iter());
    let counts = [usize::from(*short), plain - usize::from(*short)]
        .into_iter()
        .chain(std::iter::repeat((*long).into()));
    for (key, count) in (0..16).zip(counts) {
        order.by_ref().take(count).for_each(|symbol| keys[symbol] = key);
    }
    best.0
}
