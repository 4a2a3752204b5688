//! Noticing that a chunk repeats itself, at any distance, from a few hundred of its elements.
//!
//! Two runs of consecutive places are hashed, and then places a run's length apart. Whatever the distance,
//! a copy of a run holds one of those. The starts of rows are hashed too, which finds any two equal rows.

use std::ops::Range;

use crate::codecs::exact::format::patterns::Pattern;
use crate::codecs::exact::format::transform::hash;
use crate::codecs::sampling::stratified;
use crate::tensor::Layout;

/// What to try on a chunk that repeats itself.
pub(super) const PATTERNS: [Pattern; 2] = [Pattern::Repeats, Pattern::PlanesRepeat];

const RUNS: usize = 2;
/// Shorter rows are hashed only here and there.
const MIN_ROW_STEP: usize = 128;
/// A match must stand for so many coded bytes, which chance does not give.
const MIN_CODED_MATCH: usize = 16;
/// The least that Zstandard makes of a chunk, about.
const MIN_WRAPPED_LEN: usize = 48;
const SLOT_BITS: u32 = 11;
/// A slot holds an offset in a chunk in its low bits, and more of the hash above.
const OFFSET_MASK: u32 = (1 << 19) - 1;

/// Whether `elements`, which took `coded_len` bytes, have a repeat that cost a fair number of those.
pub(super) fn would_pay(elements: &[u8], coded_len: usize, layout: &Layout) -> bool {
    if coded_len <= MIN_WRAPPED_LEN {
        return false;
    }
    let (width, match_len) = (layout.type_ex().width(), MIN_CODED_MATCH * elements.len() / coded_len);
    let (len, mut seen) = ((elements.len() - match_len) / width, [0; 1 << SLOT_BITS]);
    let mut has_match = |places: Range<usize>, step: usize| {
        let mut offsets = (places.start * width..places.end * width).step_by(step * width);
        offsets.any(|offset| matches_earlier(elements, offset, match_len, &mut seen))
    };
    let run_len = (len / RUNS).isqrt().max(1);
    let row = layout.shape().last().map_or(1, |&row| row.max(1));
    let (starts, runs) = (len.saturating_sub(run_len), RUNS.min(len.saturating_sub(run_len)));
    stratified(0..runs, runs, starts).any(|start| has_match(start..start + run_len, 1))
        || has_match(0..len, run_len)
        || has_match(0..len, MIN_ROW_STEP.next_multiple_of(row))
}

/// Whether the `len` bytes at `offset` equal those at another offset that was `seen`.
#[inline(always)]
fn matches_earlier(elements: &[u8], offset: usize, len: usize, seen: &mut [u32; 1 << SLOT_BITS]) -> bool {
    let key = u128::from_le_bytes(*elements[offset..].first_chunk().expect("a match is 16 bytes or more"));
    let hash = hash(key as u64 ^ ((key >> 64) as u64).rotate_left(13));
    let (slot, tag) = (&mut seen[(hash >> (64 - SLOT_BITS)) as usize], (hash >> 20) as u32 & !OFFSET_MASK);
    let earlier = (std::mem::replace(slot, tag | offset as u32) ^ tag) as usize;
    // Zeros cost nothing as it is.
    earlier <= OFFSET_MASK as usize
        && key != 0
        && earlier != offset
        && elements.get(earlier..earlier + len) == Some(&elements[offset..][..len])
}
