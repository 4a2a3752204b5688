//! ND4J's arrays and messages. Expected bytes are put together here field by field, without the library.

mod compressed;
mod files;
mod messages;

use std::path::PathBuf;

use gradpack::nd4j::{Array, Container, Era};
use gradpack::{Element, Result, TensorView};

const ERAS: [Era; 3] = [Era::JavaCpp, Era::LongShape, Era::MixedDataTypes];
const CONTAINERS: [Container; 2] = [Container::Stream, Container::BinarySerde];
const MIXED: &str = "MIXED_DATA_TYPES";

/// The path and the expected facts of each file that ND4J itself wrote.
pub fn shared_files() -> Vec<(PathBuf, serde_json::Value)> {
    let folder = crate::common::shared("data/nd4j");
    let expected: serde_json::Map<_, _> =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), 24);
    expected.into_iter().map(|(name, facts)| (folder.join(name), facts)).collect()
}

fn name(text: &str) -> Vec<u8> {
    [&[0, text.len() as u8], text.as_bytes()].concat()
}

/// The start of a buffer record.
fn record(mode: &str, count: i64, type_name: &str) -> Vec<u8> {
    let skipped = if matches!(mode, "LONG_SHAPE" | MIXED) { 0 } else { 4 };
    [name(mode), count.to_be_bytes()[skipped..].to_vec(), name(type_name)].concat()
}

/// A stream up to its values.
pub fn stream_header(mode: &str, words: &[i64], count: i64, type_name: &str) -> Vec<u8> {
    let (word_type, skipped) = if matches!(mode, "LONG_SHAPE" | MIXED) { ("LONG", 0) } else { ("INT", 4) };
    let stored = words.iter().flat_map(|word| word.to_be_bytes().into_iter().skip(skipped)).collect();
    [record(mode, words.len() as i64, word_type), stored, record(mode, count, type_name)].concat()
}

/// A `BinarySerde` array up to its descriptor or values.
pub fn serde_header(ordinal: i32, words: &[i64], word_len: usize) -> Vec<u8> {
    let stored = words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(word_len));
    [words[0] as i32, ordinal].into_iter().flat_map(i32::to_le_bytes).chain(stored).collect()
}

pub fn big_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

pub fn little_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn read(parts: &[&[u8]]) -> Result<Array> {
    Array::read(&parts.concat(), 1 << 24)
}

pub fn written(array: &Array) -> Vec<u8> {
    let mut bytes = Vec::new();
    array.write(&mut bytes).unwrap();
    bytes
}

fn vector<T: Element>(values: &[T], container: Container, era: Era) -> Array {
    Array::new(&TensorView::from_slice(values), container, era).unwrap()
}

/// In row-major order.
fn values<T: Element>(array: &Array) -> Vec<T> {
    array.view().unwrap().to_tensor().unwrap().as_slice().unwrap().to_vec()
}
