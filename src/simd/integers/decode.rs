//! From words to integers.

use std::hint::select_unpredictable;

use super::{BLOCK, BLOCK_BYTES, Blocks, CONTEXTS, LEAST_STATE, MAX_STATES, TOP_BIT, Tables};
use super::{halves, pair_sums};
use crate::simd::Level;
use crate::simd::isa::{LANES, Narrow};
use crate::simd::level::dispatch;

type Output<'a> = Blocks<'a, &'a mut [[i8; BLOCK]]>;

/// Decodes blocks, and returns how many bytes they took. Zeros follow `words` without end, so that may be
/// more than there are. An escaped integer comes out as if the escape were its symbol.
pub(crate) fn decode(
    level: Level,
    tables: &Tables,
    blocks: Output,
    states: &mut [u32],
    words: &[u8],
) -> usize {
    assert!(states.len().is_power_of_two() && states.len() <= MAX_STATES);
    assert!(blocks.integers.len() == blocks.contexts.len() && blocks.integers.len() == blocks.escaped.len());
    let level = if states.len() == MAX_STATES { level } else { Level::Scalar };
    let words = Words::new(words);
    dispatch!(level, decode_scalar(tables, blocks, states, &words), |s| {
        decode_vector(s, tables, blocks, states, &words)
    })
}

struct Words<'a> {
    bytes: &'a [u8],
    /// The last block's worth of `bytes`, and one of zeros.
    tail: [u8; 2 * BLOCK_BYTES],
}

impl<'a> Words<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let (mut tail, kept) = ([0; 2 * BLOCK_BYTES], bytes.len().min(BLOCK_BYTES));
        tail[BLOCK_BYTES - kept..BLOCK_BYTES].copy_from_slice(&bytes[bytes.len() - kept..]);
        Self { bytes, tail }
    }

    #[inline(always)]
    fn window(&self, at: usize) -> Window<'_> {
        let bytes = match self.bytes.get(at..at + BLOCK_BYTES) {
            Some(bytes) => bytes,
            None => &self.tail[(at + BLOCK_BYTES - self.bytes.len()).min(BLOCK_BYTES)..],
        };
        Window { bytes: bytes.first_chunk().expect("the tail is two windows long"), taken: 0 }
    }
}

/// The words that one block may take.
struct Window<'a> {
    bytes: &'a [u8; BLOCK_BYTES],
    taken: usize,
}

impl Window<'_> {
    #[inline(always)]
    fn refill_one(&mut self, state: u32) -> u32 {
        let word = u16::from_le_bytes([self.bytes[self.taken], self.bytes[self.taken + 1]]);
        self.taken += 2 * usize::from(state < LEAST_STATE);
        select_unpredictable(state < LEAST_STATE, state << 16 | u32::from(word), state)
    }

    #[inline(always)]
    fn refill<S: Narrow>(&mut self, s: S, states: S::Vector) -> S::Vector {
        let words = self.bytes[self.taken..].first_chunk().expect("a third is taken at most");
        let (states, taken) = s.pull_words(states, s.greater(s.splat(1), s.shr(states, 16)), words);
        self.taken += taken;
        states
    }
}

fn decode_scalar(tables: &Tables, blocks: Output, states: &mut [u32], words: &Words) -> usize {
    let (Blocks { integers, contexts, escaped }, mut at) = (blocks, 0);
    let last_state = states.len() - 1;
    for ((integers, contexts), escaped) in integers.iter_mut().zip(contexts).zip(escaped) {
        let (mut window, mut symbols) = (words.window(at), [0; BLOCK]);
        for step in 0..2 * LANES {
            let state = &mut states[step & last_state];
            let mut rest = *state >> 16;
            for byte in [1, 0] {
                let (i, slot) =
                    (4 * (step % LANES) + 2 * (step / LANES) + byte, (*state >> (8 * byte)) as u8);
                let row = &tables.rows[usize::from(contexts[i]) % CONTEXTS];
                symbols[i] = row.iter().map(|&last| u8::from(slot > last)).sum();
                let (first, count) = tables.slots(contexts[i], symbols[i]);
                rest = rest * count + (u32::from(slot) - first);
            }
            *state = window.refill_one(rest);
        }
        *escaped = 0;
        for lane in 0..LANES {
            let state = &mut states[(2 * LANES + lane) & last_state];
            let mut rest = *state;
            for i in 4 * lane..4 * lane + 4 {
                let shift = tables.shift(contexts[i]);
                let width = (shift + 1) * u8::from(symbols[i] > 0);
                let detail = rest as u8 & ((1 << width) - 1);
                let magnitude = ((symbols[i] << shift) - (detail >> 1)) as i8;
                integers[i] = select_unpredictable(detail & 1 == 1, -magnitude, magnitude);
                *escaped |= u64::from(symbols[i] == tables.escape(contexts[i])) << i;
                rest >>= width;
            }
            *state = window.refill_one(rest);
        }
        at += window.taken;
    }
    at
}

#[inline(always)]
fn decode_vector<S: Narrow>(
    s: S,
    tables: &Tables,
    blocks: Output,
    saved: &mut [u32],
    words: &Words,
) -> usize {
    // By a detail's width.
    const MASKS: [u8; 16] = [0, 1, 3, 7, 15, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    const LOWERINGS: [u8; 16] = [16, 8, 4, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    // By a detail: flipping the bits of a symbol that was shifted back, and then adding, gives the integer.
    const FLIPS: [u8; 16] = [0, 255, 0, 255, 0, 255, 0, 255, 0, 255, 0, 255, 0, 255, 0, 255];
    const ADDENDS: [u8; 16] = [0, 1, 255, 2, 254, 3, 253, 4, 252, 5, 251, 6, 250, 7, 249, 8];

    let (Blocks { integers, contexts, escaped }, mut at) = (blocks, 0);
    let (factors, widths) = (tables.shifts.map(|shift| 1 << shift), tables.shifts.map(|shift| shift + 1));
    let saved = saved.as_chunks_mut::<LANES>().0;
    let (mut first, mut second) = (s.load(&saved[0]), s.load(&saved[1]));
    for ((integers, contexts), escaped) in integers.iter_mut().zip(contexts).zip(escaped) {
        let (mut window, contexts) = (words.window(at), s.load(contexts));
        let slots = s.xor(low_words(s, first, second), s.splat_u8(TOP_BIT));
        let found = tables.find::<S, true>(s, contexts, slots);
        let counts = s.sub_u8(found.last, found.before);
        let places = s.sub_u8(s.sub_u8(slots, s.splat_u8(1)), found.before);
        let low_counts = s.low_of_u16(counts);
        let counts = halves(s, s.mul_u16(s.high_of_u16(counts), low_counts));
        let places = halves(s, s.add(s.mul_u16(s.high_of_u16(places), low_counts), s.low_of_u16(places)));
        first = window.refill(s, s.add(s.mul(s.shr(first, 16), counts[0]), places[0]));
        second = window.refill(s, s.add(s.mul(s.shr(second, 16), counts[1]), places[1]));

        let symbols = found.symbols;
        let widths = s.look_up_bytes(widths, contexts);
        let widths = s.select_u8(s.greater_i8(symbols, s.splat(0)), widths, s.splat(0));
        let [low_width, high_width] = pair_sums(s, widths);
        let pairs = low_words(s, first, s.shift_down_each(first, low_width));
        first = window.refill(s, s.shift_down_each(first, s.add(low_width, high_width)));
        at += window.taken;

        let raised = s.mul_u16(pairs, s.shl(s.low_of_u16(s.look_up_bytes(LOWERINGS, widths)), 4));
        let details = s.and(s.blend_u16(pairs, raised), s.look_up_bytes(MASKS, widths));
        let factors = s.look_up_bytes(factors, contexts);
        let rounded = s
            .blend_u16(s.mul_u16(symbols, s.low_of_u16(factors)), s.mul_u16(symbols, s.high_of_u16(factors)));
        let flipped = s.xor(rounded, s.look_up_bytes(FLIPS, details));
        s.store(integers, s.add_u8(flipped, s.look_up_bytes(ADDENDS, details)));
        *escaped = !s.byte_mask_bits(s.greater_i8(s.look_up_bytes(tables.escapes, contexts), symbols));
    }
    s.store(&mut saved[0], first);
    s.store(&mut saved[1], second);
    at
}

/// The low 16 bits of each lane of `low`, below those of `high`.
#[inline(always)]
fn low_words<S: Narrow>(s: S, low: S::Vector, high: S::Vector) -> S::Vector {
    s.or(s.and(low, s.splat(0xFFFF)), s.shl(high, 16))
}
