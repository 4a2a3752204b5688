//! Which codecs are measured when the user names none.

use super::link::ERROR_LEVELS;
use super::measure::Measurement;
use crate::cli::REGISTRY;
use crate::{Compressor, Result};

/// The lossless codec, the quickest ones, the usual sparse one, and those for training.
const USUAL: [&str; 8] = [
    "EXACT",
    "FLOAT16",
    "BFLOAT16",
    "QUANT:bits=8,block=256",
    "TOPK:ratio=0.01",
    "RATE:bits=1.5",
    "RATE:bits=0.5",
    "RATE:bits=0.3",
];
/// The quantiser from whose error that of fewer bits follows.
const FINEST_BITS: i32 = 8;
/// Each bit halves a quantiser's error.
const DB_A_BIT: f64 = 6.02;
/// With few bits, a quantiser falls a little short of that rule.
const MARGIN_DB: f64 = 0.5;
/// Quantisers beside the finest, which brings the rows to 16 at most.
const MOST_QUANTISERS: usize = 2;

fn quantiser(bits: i32) -> String {
    format!("QUANT:bits={bits},block=32")
}

/// The signal-to-noise ratio of each lossy level of error, rounded up to a tenth of a decibel.
fn level_snrs() -> impl Iterator<Item = f64> {
    ERROR_LEVELS
        .into_iter()
        .filter(|&error| error > 0.0)
        .map(|error| (-200.0 * error.log10() - 1e-9).ceil() / 10.0)
}

fn parse(descriptors: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Compressor>> {
    descriptors.into_iter().map(|descriptor| REGISTRY.compressor(descriptor.as_ref())).collect()
}

/// The usual codecs, and the smallest for each level of error. With `all`, every codec's examples too.
pub fn first(all: bool) -> Result<Vec<Compressor>> {
    let mut descriptors: Vec<_> = USUAL.map(String::from).into();
    descriptors.extend(level_snrs().map(|db| format!("RATE:snr={db}")).chain([quantiser(FINEST_BITS)]));
    for example in REGISTRY.codecs().flat_map(|info| info.examples()).filter(|_| all) {
        if !descriptors.contains(example) {
            descriptors.push(example.clone());
        }
    }
    parse(descriptors)
}

/// For fast links, the quantisers with the fewest bits that should meet the lower levels of error.
pub fn solved(measured: &[Measurement]) -> Result<Vec<Compressor>> {
    let finest = measured.iter().find(|measurement| measurement.codec == quantiser(FINEST_BITS));
    let Some(finest_db) = finest.and_then(|finest| finest.total.distortion.snr_db()) else {
        return Ok(Vec::new());
    };
    let fewest_bits =
        |db: f64| (FINEST_BITS - ((finest_db - MARGIN_DB - db) / DB_A_BIT).floor() as i32).max(2);
    let mut descriptors: Vec<_> =
        level_snrs().map(fewest_bits).filter(|&bits| bits < FINEST_BITS).map(quantiser).collect();
    descriptors.dedup();
    descriptors.truncate(MOST_QUANTISERS);
    parse(descriptors.iter().filter(|&descriptor| measured.iter().all(|known| known.codec != *descriptor)))
}
