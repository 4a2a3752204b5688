//! QUANT, SIGN, E4M3, E5M2, MXFP4 and MXFP8.

mod edges;
mod floats;
mod granularity;
mod integers;

use crate::common::{compress, decompress, gaussian};

/// A descriptor for each kind of code, scale and granularity.
const DESCRIPTORS: [&str; 16] = [
    "QUANT",
    "QUANT:bits=4,block=32",
    "QUANT:bits=2,block=7",
    "QUANT:bits=7,axis=1",
    "QUANT:bits=3,block=64,rounding=stochastic",
    "QUANT:bits=2,scale=tensor,rounding=stochastic",
    "SIGN",
    "SIGN:axis=1",
    "SIGN:scale=tensor",
    "E4M3",
    "E4M3:block=128",
    "E5M2:axis=0",
    "E5M2:axis=1",
    "MXFP4",
    "MXFP8",
    "MXFP8:element=e5m2",
];

fn normal(len: usize) -> Vec<f32> {
    gaussian(1, len, 1.0)
}

fn round_trip(descriptor: &str, values: &[f32], shape: &[usize]) -> Vec<f32> {
    decompress(&compress(descriptor, values, shape))
}

/// The last `len` bytes of a frame's last payload, which only its checksum follows.
fn payload(frame: &[u8], len: usize) -> &[u8] {
    &frame[frame.len() - 8 - len..][..len]
}

/// A frame of one chunk and no side information, with another payload of the same length.
fn with_payload(frame: &[u8], payload: &[u8]) -> Vec<u8> {
    let checksum = twox_hash::XxHash3_64::oneshot(payload).wrapping_add(1);
    [&frame[..frame.len() - 8 - payload.len()], payload, &checksum.to_le_bytes()].concat()
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}
