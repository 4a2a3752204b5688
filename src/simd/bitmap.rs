//! Bytes and the bitmaps that mark some of them. Bit `i % 64` of word `i / 64` belongs to byte `i`.

use super::Level;
use super::isa::{BYTES, Coding};
use super::level::dispatch;

/// Marks the bytes that equal `value`. Bits past the last byte are cleared.
pub(crate) fn find(level: Level, bytes: &[u8], value: u8, bitmap: &mut [u64]) {
    assert_eq!(bitmap.len(), bytes.len().div_ceil(BYTES));
    dispatch!(level, find_scalar(bytes, value, bitmap), |s| find_vector(s, bytes, value, bitmap));
}

fn find_scalar(bytes: &[u8], value: u8, bitmap: &mut [u64]) {
    for (word, group) in bitmap.iter_mut().zip(bytes.chunks(BYTES)) {
        *word = group.iter().rev().fold(0, |word, &byte| word << 1 | u64::from(byte == value));
    }
}

#[inline(always)]
fn find_vector<S: Coding>(s: S, bytes: &[u8], value: u8, bitmap: &mut [u64]) {
    let (groups, rest) = bytes.as_chunks::<BYTES>();
    for (word, group) in bitmap.iter_mut().zip(groups) {
        *word = s.find_u8(s.load(group), value);
    }
    find_scalar(rest, value, &mut bitmap[groups.len()..]);
}

#[cfg(test)]
pub(super) fn probes(probes: &mut super::catalogue::Probes) {
    probes.add("find a byte", |level, input, out| {
        let mut bitmap = [0; 64];
        for piece in input.bytes.chunks(64 * BYTES) {
            find(level, piece, 7, &mut bitmap[..piece.len().div_ceil(BYTES)]);
            out.word = bitmap.iter().fold(out.word, |hash, word| hash.rotate_left(1) ^ word);
        }
    });
}
