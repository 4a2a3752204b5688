use super::*;
use crate::entropy::Histogram;
use crate::error::{ErrorKind, Result};
use crate::simd::Level;
use crate::simd::catalogue::random_bytes;
use crate::simd::random::Random;

/// Geometric symbols, each `ratio` times as likely as the one before; contexts 1 and 2 stretch them.
fn geometric(len: usize, ratio: f32, contexts: Option<&[u8]>) -> Vec<u8> {
    let random = Random::new(5, 0);
    let stretch = |i: usize| contexts.map_or(1.0, |contexts| f32::from(1 + contexts[i].min(2)));
    (0..len).map(|i| ((1.0 - random.unit(i)).log(ratio) * stretch(i)) as u8).collect()
}

fn histograms(symbols: &[u8], contexts: Option<&[u8]>) -> Vec<Histogram> {
    let mut histograms = vec![Histogram::default(); if contexts.is_some() { 3 } else { 1 }];
    match contexts {
        Some(contexts) => Histogram::add_by_context(&mut histograms, symbols, contexts),
        None => histograms[0].add(symbols),
    }
    histograms
}

/// The model and then the stream, coded `step` symbols at a time.
fn pack(
    level: Level,
    model: &Model,
    symbols: &[u8],
    contexts: Option<&[u8]>,
    states: usize,
    step: usize,
) -> Vec<u8> {
    let (tables, mut scratch) = (EncodeTables::new(model), vec![0; Encoder::scratch_len(symbols.len())]);
    let mut encoder = Encoder::new(&tables, symbols.len(), states, &mut scratch);
    for (index, piece) in symbols.chunks(step).enumerate().rev() {
        encoder.prepend(level, piece, contexts.map(|contexts| &contexts[index * step..]));
    }
    let (mut bytes, mut stream) = (Vec::new(), vec![0; encoder.len()]);
    assert_eq!(encoder.finish(&mut stream), Some(stream.len()));
    model.write(&mut bytes);
    assert_eq!(&Model::read(&mut &bytes[..]).unwrap(), model);
    [bytes, stream].concat()
}

fn unpack(
    level: Level,
    mut bytes: &[u8],
    len: usize,
    contexts: Option<&[u8]>,
    step: usize,
) -> Result<(Vec<u8>, usize)> {
    let tables = DecodeTables::new(&Model::read(&mut bytes)?);
    let (mut decoder, mut symbols) = (Decoder::new(&tables, bytes)?, vec![0; len]);
    for (index, piece) in symbols.chunks_mut(step).enumerate() {
        decoder.read(level, piece, contexts.map(|contexts| &contexts[index * step..]))?;
    }
    Ok((symbols, decoder.finish()?.len()))
}

#[test]
fn every_level_and_cut_gives_the_same_stream_and_symbols() {
    let all_contexts: Vec<u8> = random_bytes(1, 9000).iter().map(|byte| byte % 4).collect();
    let mut case = 0;
    for len in [0, 1, 63, 64, 65, 1000, 9000] {
        for contexts in [None, Some(&all_contexts[..len])] {
            let skewed = [0.01, 0.5, 0.97].map(|ratio| geometric(len, ratio, contexts));
            for symbols in skewed.into_iter().chain([random_bytes(2, len), vec![255; len], vec![0; len]]) {
                case += 1;
                // A model from none or a tenth of the symbols must code them all.
                let sample = &symbols[..[len, len, len / 10, len, 0][case % 5]];
                let model = Model::fit(&histograms(sample, contexts), len, [12, 12, 9, 5][case % 4]);
                let states = 1 << (case % 7);
                let mut expected = pack(Level::Scalar, &model, &symbols, contexts, states, usize::MAX / 2);
                for (level, step) in Level::available().flat_map(|level| [(level, 9000), (level, 333)]) {
                    assert_eq!(
                        pack(level, &model, &symbols, contexts, states, step),
                        expected,
                        "case {case}"
                    );
                    assert_eq!(unpack(level, &expected, len, contexts, step).unwrap(), (symbols.clone(), 0));
                }
                expected.extend([0xFF; 40]);
                assert_eq!(unpack(Level::preferred().unwrap(), &expected, len, contexts, 64).unwrap().1, 40);
            }
        }
    }
}

#[test]
fn streams_come_close_to_the_entropy_and_to_the_estimate() {
    let len = 1 << 18;
    for (ratio, most_bits) in [(0.001, 0.013), (0.005, 0.047), (0.5, 2.01), (0.95, 5.75)] {
        let symbols = geometric(len, ratio, None);
        let counts = histograms(&symbols, None);
        let model = Model::fit(&counts, len, MAX_PRECISION);
        let states = state_count(model.cost_bits(&counts) as usize / 8);
        let bits = 8.0 * pack(Level::preferred().unwrap(), &model, &symbols, None, states, len).len() as f64;
        assert!(bits < most_bits * len as f64, "{} bits a symbol at {ratio}", bits / len as f64);
        assert!(counts[0].entropy_bits() <= model.cost_bits(&counts));
        assert!((bits / model.cost_bits(&counts) - 1.0).abs() < 0.05, "{bits} bits at {ratio}");
    }
}

#[test]
fn a_short_stream_has_little_overhead() {
    let symbols = geometric(64, 0.5, None);
    let counts = histograms(&symbols, None);
    let bytes =
        pack(Level::Scalar, &Model::fit(&counts, 64, MAX_PRECISION), &symbols, None, state_count(16), 64);
    assert!(bytes.len() as f64 <= counts[0].entropy_bits() / 8.0 + 14.0, "{} bytes", bytes.len());
}

#[test]
fn damage_is_an_error_or_other_symbols() {
    let symbols = geometric(640, 0.8, None);
    let model = Model::fit(&histograms(&symbols[..100], None), 640, MAX_PRECISION);
    let bytes = pack(Level::Scalar, &model, &symbols, None, 16, 640);
    for level in Level::available() {
        let mut caught = 0;
        for at in 0..bytes.len() {
            assert_eq!(unpack(level, &bytes[..at], 640, None, 640).unwrap_err().kind(), ErrorKind::Corrupt);
            let mut altered = bytes.clone();
            altered[at] ^= 1 << (at % 8);
            caught += usize::from(unpack(level, &altered, 640, None, 640).is_err());
        }
        assert!(caught > bytes.len() / 2, "{caught} of {}", bytes.len());
    }
}
