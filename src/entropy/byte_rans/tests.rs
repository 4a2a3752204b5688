use super::*;
use crate::entropy::Histogram;
use crate::entropy::bits::{BitReader, BitWriter};
use crate::error::{ErrorKind, Result};
use crate::simd::Isa;
use crate::simd::kernel_case::random_bytes;
use crate::simd::random::Random;
use crate::wire::Reader;

/// Symbols that are each `ratio` times as likely as the one before.
fn geometric(len: usize, ratio: f32) -> Vec<u8> {
    let random = Random::new(5, 0);
    (0..len).map(|i| (1.0 - random.unit(i)).log(ratio) as u8).collect()
}

fn counted(symbols: &[u8]) -> Histogram {
    let mut histogram = Histogram::default();
    histogram.add(symbols);
    histogram
}

/// The model and then the stream.
fn pack(isa: Isa, model: &Model, symbols: &[u8], states: usize) -> Vec<u8> {
    let mut scratch = vec![0; scratch_len(symbols.len())];
    let mut bytes = vec![0; 2 * Model::MAX_STORED_LEN + scratch.len()];
    let mut writer = BitWriter::new(&mut bytes);
    model.write(&mut writer);
    let (at, table) = (writer.len(), EncodeTable::new(model));
    assert_eq!(&Model::read(&mut BitReader::new(&bytes)).unwrap(), model);
    let len = encode(isa, &table, symbols, states, &mut scratch, &mut bytes[at..]).unwrap();
    assert_eq!(encode(isa, &table, symbols, states, &mut scratch, &mut vec![0; len - 1]), None);
    bytes[..at + len].to_vec()
}

/// The symbols, and how many bytes follow their stream.
fn unpack(isa: Isa, bytes: &[u8], len: usize) -> Result<(Vec<u8>, usize)> {
    let (mut bits, mut symbols) = (BitReader::new(bytes), vec![0; len]);
    let table = DecodeTable::new(&Model::read(&mut bits)?);
    let mut reader = Reader::new(bits.finish("the model")?, "the stream");
    decode(isa, &table, &mut reader, &mut symbols)?;
    Ok((symbols, reader.rest().len()))
}

#[test]
fn every_level_gives_the_same_stream_and_symbols() {
    let mut case = 0;
    for len in [0, 1, 63, 64, 65, 1000, 4096, 9000] {
        let skewed = [0.01, 0.5, 0.97].map(|ratio| geometric(len, ratio));
        for symbols in skewed.into_iter().chain([random_bytes(2, len), vec![255; len], vec![0; len]]) {
            // A model from none or a tenth of the symbols must code them all.
            for sampled in [len, len / 10, 0] {
                case += 1;
                let (model, states) = (Model::fit(&counted(&symbols[..sampled]), len), 1 << (case % 7));
                let expected = pack(Isa::Scalar, &model, &symbols, states);
                for isa in Isa::available() {
                    assert_eq!(pack(isa, &model, &symbols, states), expected, "case {case}");
                    assert_eq!(unpack(isa, &expected, len).unwrap(), (symbols.clone(), 0));
                    assert_eq!(unpack(isa, &[&expected, &[0xFF; 40][..]].concat(), len).unwrap().1, 40);
                }
            }
        }
    }
}

#[test]
fn streams_come_close_to_the_entropy() {
    let len = 1 << 18;
    for (ratio, most_bits) in [(0.001, 0.013), (0.005, 0.047), (0.5, 2.01), (0.95, 5.75)] {
        let symbols = geometric(len, ratio);
        let counts = counted(&symbols);
        let states = state_count(counts.entropy_bits() as usize / 8);
        let bits =
            8.0 * pack(Isa::preferred().unwrap(), &Model::fit(&counts, len), &symbols, states).len() as f64;
        assert!((counts.entropy_bits()..most_bits * len as f64).contains(&bits), "{bits} bits at {ratio}");
    }
}

#[test]
fn a_short_stream_has_little_overhead() {
    let symbols = geometric(64, 0.5);
    let counts = counted(&symbols);
    let bytes = pack(Isa::Scalar, &Model::fit(&counts, 64), &symbols, state_count(16));
    assert!(bytes.len() as f64 <= counts.entropy_bits() / 8.0 + 14.0, "{} bytes", bytes.len());
}

#[test]
fn damage_is_an_error_or_other_symbols() {
    let symbols = geometric(640, 0.8);
    let bytes = pack(Isa::Scalar, &Model::fit(&counted(&symbols[..100]), 640), &symbols, 16);
    for isa in Isa::available() {
        let mut caught = 0;
        for at in 0..bytes.len() {
            assert_eq!(unpack(isa, &bytes[..at], 640).unwrap_err().kind(), ErrorKind::Corrupt);
            let mut altered = bytes.clone();
            altered[at] ^= 1 << (at % 8);
            caught += usize::from(unpack(isa, &altered, 640).is_err());
        }
        assert!(caught > bytes.len() / 2, "{caught} of {}", bytes.len());
    }
}
