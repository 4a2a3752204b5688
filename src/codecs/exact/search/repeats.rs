//! Noticing that a chunk repeats itself, from a few hundred of its elements.
//!
//! The starts of rows are hashed, which finds equal rows. A search for any distance also hashes a few runs of
//! consecutive places, and then places a run's length apart, one of which a copy of a run must hold.

use std::ops::Range;

use super::planner;
use crate::codecs::exact::format::patterns::Pattern;
use crate::codecs::sampling::stratified;
use crate::tensor::Layout;

/// What to try on a chunk that repeats itself.
pub(super) const PATTERNS: [Pattern; 2] = [Pattern::Repeats, Pattern::PlanesRepeat];

const RUNS: usize = 3;
/// With fewer repeated rows than one in so many, Zstandard loses more on the others than it gains.
const ROWS_PER_REPEATED: usize = 48;
/// A match must stand for so many coded bytes, which chance does not give.
const MIN_CODED_MATCH: usize = 16;
/// The least that Zstandard makes of a chunk, about.
const MIN_WRAPPED_LEN: usize = 48;
/// A key lies within a match, and so within the chunk.
const KEY_LEN: usize = MIN_CODED_MATCH;
/// Odd and without pattern. Zeros hash to 0 and are passed over, since they cost nothing as it is.
const FACTORS: [u64; 2] = [0x9E37_79B9_7F4A_7C15, 0xD1B5_4A32_D192_ED03];
const BATCH: usize = 128;
const SLOT_BITS: u32 = 11;
/// A slot holds an offset in a chunk in its low bits, and more of the hash above.
const OFFSET_MASK: u32 = (1 << 19) - 1;

/// Where a repeat is looked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// In a matrix, a whole number of rows away.
    Rows,
    Anywhere,
}

/// Whether `elements`, which took `coded_len` bytes, have a repeat that cost a fair number of those.
pub(super) fn would_pay(elements: &[u8], coded_len: usize, layout: &Layout, reach: Reach) -> bool {
    if coded_len <= MIN_WRAPPED_LEN {
        return false;
    }
    let (width, match_len) = (layout.type_ex().width(), MIN_CODED_MATCH * elements.len() / coded_len);
    let (len, mut seen) = ((elements.len() - match_len) / width, [0; 1 << SLOT_BITS]);
    // Tiles spend at most a bit on a zero of either sign.
    let significant = if layout.type_ex().is_float() { 0x7F } else { 0xFF };
    let is_repeat = |earlier: usize, offset: usize| {
        let bytes = &elements[offset..][..match_len];
        earlier != offset
            && elements.get(earlier..earlier + match_len) == Some(bytes)
            && bytes.iter().any(|byte| byte & significant != 0)
    };
    let mut has_matches = |places: Range<usize>, step: usize, wanted: usize, records: bool| {
        let offsets = (places.start * width..places.end * width, step * width);
        has_matches(elements, offsets, (wanted, &is_repeat), (&mut seen, records))
    };
    let run_len = (len / RUNS).isqrt().max(1);
    let (starts, runs) = (len.saturating_sub(run_len), RUNS.min(len.saturating_sub(run_len)));
    reach == Reach::Anywhere
        && (stratified(0..runs, runs, starts).any(|start| has_matches(start..start + run_len, 1, 1, true))
            || has_matches(0..len, run_len, 1, false))
        || planner::row_len(layout)
            .is_some_and(|row| has_matches(0..len, row, len / row / ROWS_PER_REPEATED + 1, true))
}

/// Whether so many of the `offsets`, which lie `step` apart, start a repeat of what lies at one that was `seen`.
/// They join those only if it `records`, since each may push another out.
#[inline(never)]
fn has_matches(
    elements: &[u8],
    (offsets, step): (Range<usize>, usize),
    (mut wanted, is_repeat): (usize, &dyn Fn(usize, usize) -> bool),
    (seen, records): (&mut [u32; 1 << SLOT_BITS], bool),
) -> bool {
    let mut hashes = [0; BATCH];
    for first in offsets.clone().step_by(BATCH * step) {
        // Hashes come first, a batch at a time, as loads can be made to wait for the addresses of earlier stores.
        let hashes = &mut hashes[..BATCH.min((offsets.end - first).div_ceil(step))];
        for (nth, hash) in hashes.iter_mut().enumerate() {
            let [low, high]: [u64; 2] =
                bytemuck::pod_read_unaligned(&elements[first + nth * step..][..KEY_LEN]);
            *hash = (low.wrapping_mul(FACTORS[0]).wrapping_add(high.wrapping_mul(FACTORS[1])) >> 32) as u32;
        }
        for (nth, &hash) in hashes.iter().enumerate() {
            let (offset, tag) = (first + nth * step, hash << SLOT_BITS & !OFFSET_MASK);
            let slot = &mut seen[(hash >> (32 - SLOT_BITS)) as usize];
            let earlier = *slot ^ tag;
            if records {
                *slot = tag | offset as u32;
            }
            if earlier <= OFFSET_MASK && hash != 0 && is_repeat(earlier as usize, offset) {
                wanted -= 1;
                if wanted == 0 {
                    return true;
                }
            }
        }
    }
    false
}
