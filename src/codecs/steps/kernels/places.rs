//! Lists of places.

use super::marks::BATCH;
use crate::entropy::bitmap;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{BYTES, Simd};

/// The entries past its last that a list of places may overwrite.
const LIST_SLACK: usize = 4;

/// The set bits of a batch's words, in order.
pub(super) struct BatchList {
    words: [u8; BATCH + LIST_SLACK],
    bits: [u8; BATCH + LIST_SLACK],
    len: usize,
}

impl BatchList {
    pub(super) fn new() -> Self {
        Self { words: [0; _], bits: [0; _], len: 0 }
    }

    /// As [`list`], in fewer steps for each word, for the `count` words that `word` gives by their index. There are at
    /// most [`GROUPS`](super::marks::GROUPS).
    #[inline(always)]
    pub(super) fn fill(&mut self, count: usize, mut word: impl FnMut(usize) -> u64) {
        let (mut len, mut indices) = (0, 0u32);
        for index in 0..count {
            let (mut left, mut at) = (word(index), len);
            len += left.count_ones() as usize;
            loop {
                at %= BATCH;
                self.words[at..at + LIST_SLACK].copy_from_slice(&indices.to_ne_bytes());
                for bit in &mut self.bits[at..at + LIST_SLACK] {
                    *bit = left.trailing_zeros() as u8;
                    left &= left.wrapping_sub(1);
                }
                if left == 0 {
                    break;
                }
                at += LIST_SLACK;
            }
            indices += 0x0101_0101;
        }
        self.len = len;
    }

    /// Each one's word, and its place in that.
    #[inline(always)]
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (usize, usize)> {
        let pairs = self.words[..self.len].iter().zip(&self.bits[..self.len]);
        pairs.map(|(&word, &bit)| (word.into(), bit.into()))
    }
}

/// Writes the places of the set bits in order, and counts them.
#[inline(always)]
fn list(words: &[u64], places: &mut [u32]) -> usize {
    let mut count = 0;
    for (index, &word) in words.iter().enumerate() {
        let (mut left, mut at) = (word, count);
        // Most words have only a few, and writing those blindly leaves no branch to mispredict.
        loop {
            for place in &mut places[at..at + LIST_SLACK] {
                *place = 64 * index as u32 + left.trailing_zeros();
                left &= left.wrapping_sub(1);
            }
            if left == 0 {
                break;
            }
            at += LIST_SLACK;
        }
        count += word.count_ones() as usize;
    }
    count
}

/// The indices of the `bytes` that are not 0.
pub(crate) fn nonzero<'a>(
    isa: Isa,
    bytes: &[u8],
    marks: &mut Buffer<u64>,
    indices: &'a mut Buffer<u32>,
) -> Result<&'a [u32]> {
    let (marks, indices) =
        (grown(marks, bytes.len().div_ceil(BYTES))?, grown(indices, bytes.len() + LIST_SLACK)?);
    bitmap::find(isa, bytes, 0, marks);
    invert(marks, bytes.len());
    let room = &mut *indices;
    let count = dispatch!(isa, list(marks, room));
    Ok(&indices[..count])
}

pub(crate) fn invert(words: &mut [u64], len: usize) {
    words.iter_mut().for_each(|word| *word = !*word);
    if let Some(last) = words.last_mut() {
        *last &= u64::MAX >> (len.wrapping_neg() % 64);
    }
}

/// Writes each of `elements` to its place in `out`, which is likely to be out of cache.
pub(crate) fn scatter<const WIDTH: usize>(
    isa: Isa,
    places: &[u32],
    elements: &[[u8; WIDTH]],
    out: &mut [[u8; WIDTH]],
) {
    const AHEAD: usize = 48;
    let near = &mut *out;
    let done = dispatch!(isa, 0, |s| {
        let later = places.get(AHEAD..).unwrap_or_default();
        for ((&place, &element), &later) in places.iter().zip(elements).zip(later) {
            s.prefetch(near.as_ptr().wrapping_add(later as usize).cast());
            near[place as usize] = element;
        }
        later.len()
    });
    places.iter().zip(elements).skip(done).for_each(|(&place, &element)| out[place as usize] = element);
}
