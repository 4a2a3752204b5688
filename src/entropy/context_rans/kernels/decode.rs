//! From words to integers.

use std::hint::select_unpredictable;

use super::block::{
    BLOCK, BLOCK_BYTES, BLOCK_STATES, Blocks, CONTEXTS, LEAST_STATE, MAX_STATES, TILE, halves,
};
use super::states::{self, isa_for, trade_places};
use super::tables::{TOP_BIT, Tables};
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Narrow};
use crate::simd::{Isa, Prefetcher};

type Output<'a> = Blocks<'a, &'a mut [[i8; BLOCK]]>;

/// Decodes blocks, and returns how many bytes they took. Zeros follow `words` without end, so that may be
/// more than there are. An escaped integer comes out as if the escape were its symbol.
pub(crate) fn decode(
    isa: Isa,
    tables: &Tables,
    blocks: Output,
    states: &mut [u32],
    words: &[u8],
    upcoming: &mut Prefetcher,
) -> usize {
    let (Blocks { integers, contexts, escaped }, mut words) = (blocks, Words::new(words));
    assert!(integers.len() == contexts.len() && integers.len() == escaped.len());
    let mut parts = [Parts { symbols: [0; BLOCK], details: [0; LANES] }; TILE];
    let tiles = integers.chunks_mut(TILE).zip(contexts.chunks(TILE)).zip(escaped.chunks_mut(TILE));
    for ((integers, contexts), escaped) in tiles {
        let (tile, states, words, upcoming) =
            (&mut parts[..integers.len()], &mut *states, &mut words, &mut *upcoming);
        let blocks = Blocks { integers, contexts, escaped };
        dispatch!(
            isa_for(isa, states),
            {
                step_scalar(tables, contexts, states, words, tile);
                // Too few states for a vector still leave it the integers to assemble.
                dispatch!(isa, assemble_scalar(tables, tile, blocks), |s| assemble_vector(
                    s, tables, tile, blocks
                ))
            },
            |s| match states.len() {
                MAX_STATES => decode_vector::<_, true>(s, tables, (blocks, tile), states, words, upcoming),
                _ => decode_vector::<_, false>(s, tables, (blocks, tile), states, words, upcoming),
            }
        );
    }
    words.at
}

/// What the states give for a block.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Parts {
    symbols: [u8; BLOCK],
    /// Of four integers, below bits that are not theirs.
    details: [u32; LANES],
}

struct Words<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The last block's worth of `bytes`, and one of zeros.
    tail: [u8; 2 * BLOCK_BYTES],
}

impl<'a> Words<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let (mut tail, kept) = ([0; 2 * BLOCK_BYTES], bytes.len().min(BLOCK_BYTES));
        tail[BLOCK_BYTES - kept..BLOCK_BYTES].copy_from_slice(&bytes[bytes.len() - kept..]);
        Self { bytes, at: 0, tail }
    }

    #[inline(always)]
    fn window(&self, at: usize) -> Window<'_> {
        // As a branch, this keeps no block waiting.
        #[cold]
        fn near_the_end() {}

        let bytes = match self.bytes.get(at..at + BLOCK_BYTES) {
            Some(bytes) => bytes,
            None => {
                near_the_end();
                &self.tail[(at + BLOCK_BYTES - self.bytes.len()).min(BLOCK_BYTES)..]
            }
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
    fn refill<S: Narrow>(&mut self, s: S, states: S::Vector, is_low: S::Mask) -> S::Vector {
        let words = self.bytes[self.taken..].first_chunk().expect("a third is taken at most");
        let (states, taken) = s.pull_words(states, is_low, words);
        self.taken += taken;
        states
    }
}

/// The states that need a word.
#[inline(always)]
fn is_low<S: Narrow>(s: S, states: S::Vector) -> S::Mask {
    s.greater(s.splat(1), s.shr(states, 16))
}

/// From this many slots on, a context's zeros are worth a branch of their own.
const MOSTLY_ZEROS: u8 = 232;

fn step_scalar(
    tables: &Tables,
    contexts: &[[u8; BLOCK]],
    states: &mut [u32],
    words: &mut Words,
    tile: &mut [Parts],
) {
    let last_state = states.len() - 1;
    for (contexts, Parts { symbols, details }) in contexts.iter().zip(tile) {
        let (mut window, mut widths) = (words.window(words.at), [0; LANES]);
        for step in 0..BLOCK_STATES {
            let (state, lane) = (&mut states[step & last_state], step % LANES);
            let mut rest = *state >> 16;
            for byte in [1, 0] {
                let (i, slot) = (4 * lane + 2 * (step / LANES) + byte, (*state >> (8 * byte)) as u8);
                let row = &tables.rows[usize::from(contexts[i]) % CONTEXTS];
                // The branch is predictable only where nearly all integers are zero.
                if row[0] >= MOSTLY_ZEROS && slot <= row[0] {
                    (symbols[i], rest) = (0, rest * (u32::from(row[0]) + 1) + u32::from(slot));
                    continue;
                }
                symbols[i] = row.iter().map(|&last| u8::from(slot > last)).sum();
                let (start, count) = tables.slots(contexts[i], symbols[i]);
                rest = rest * count + (u32::from(slot) - start);
                widths[lane] += tables.detail_width(contexts[i], symbols[i]);
            }
            *state = window.refill_one(rest);
        }
        for (lane, (details, width)) in details.iter_mut().zip(widths).enumerate() {
            *details = states[lane & last_state];
            states[lane & last_state] = window.refill_one(*details >> width);
        }
        words.at += window.taken;
        trade_places(states);
    }
}

/// With registers to spare, it assembles integers in the time that steps spend waiting for each other.
#[inline(always)]
fn decode_vector<S: Narrow, const TWO: bool>(
    s: S,
    tables: &Tables,
    (Blocks { integers, contexts, escaped }, tile): (Output, &mut [Parts]),
    saved: &mut [u32],
    words: &mut Words,
    upcoming: &mut Prefetcher,
) {
    let (mut at, mut fetch) = (words.at, *upcoming);
    states::run::<S, TWO, _, _>(
        s,
        saved,
        contexts.iter().zip(&mut *tile).zip(integers.iter_mut().zip(&mut *escaped)),
        #[inline(always)]
        |[first, second], ((contexts, parts), out)| {
            let slots = s.xor(low_words(s, first, second), s.splat_u8(TOP_BIT));
            let found = tables.find::<S, true>(s, contexts, slots);
            if !S::SUITS_LONG_LOOPS {
                s.store(&mut parts.symbols, found.symbols);
            }
            let counts = s.sub_u8(found.last, found.before);
            let places = s.sub_u8(s.sub_u8(slots, s.splat_u8(1)), found.before);
            let low_counts = s.low_of_u16(counts);
            let counts = halves(s, s.mul_u16(s.high_of_u16(counts), low_counts));
            let places = halves(s, s.add(s.mul_u16(s.high_of_u16(places), low_counts), s.low_of_u16(places)));
            let widths = tables.detail_widths(s, s.load(contexts), found.symbols);
            let first = s.add(s.mul(s.shr(first, 16), counts[0]), places[0]);
            let second = s.add(s.mul(s.shr(second, 16), counts[1]), places[1]);
            (first, second, s.shr(s.mul(widths, s.splat_u8(1)), 24), (contexts, found.symbols, parts, out))
        },
        #[inline(always)]
        |(first, second, width, (contexts, symbols, parts, out))| {
            let mut window = words.window(at);
            fetch.step(s);
            // Whether the details leave a state low does not depend on the word that it takes first.
            let was_low = is_low(s, first);
            let will_be_low = is_low(s, s.shift_down_each(s.select(was_low, s.shl(first, 16), first), width));
            let details = window.refill(s, first, was_low);
            let second = window.refill(s, second, is_low(s, second));
            let first = window.refill(s, s.shift_down_each(details, width), will_be_low);
            fetch.step(s);
            at += window.taken;
            match S::SUITS_LONG_LOOPS {
                true => assemble_block(s, tables, [s.load(contexts), symbols, details], out),
                false => s.store(&mut parts.details, details),
            }
            [first, second]
        },
    );
    (words.at, *upcoming) = (at, fetch);
    if !S::SUITS_LONG_LOOPS {
        assemble_vector(s, tables, tile, Blocks { integers, contexts, escaped });
    }
}

fn assemble_scalar(tables: &Tables, tile: &[Parts], blocks: Output) {
    let Blocks { integers, contexts, escaped } = blocks;
    for (((integers, contexts), escaped), parts) in integers.iter_mut().zip(contexts).zip(escaped).zip(tile) {
        let Parts { symbols, mut details } = *parts;
        *escaped = 0;
        for i in 0..BLOCK {
            let width = tables.detail_width(contexts[i], symbols[i]);
            let detail = details[i / 4] as u8 & ((1 << width) - 1);
            details[i / 4] >>= width;
            let magnitude = ((symbols[i] << tables.shift(contexts[i])) - (detail >> 1)) as i8;
            integers[i] = select_unpredictable(detail & 1 == 1, -magnitude, magnitude);
            *escaped |= u64::from(symbols[i] == tables.escape(contexts[i])) << i;
        }
    }
}

#[inline(always)]
fn assemble_vector<S: Narrow>(s: S, tables: &Tables, tile: &[Parts], blocks: Output) {
    let Blocks { integers, contexts, escaped } = blocks;
    for ((out, contexts), parts) in integers.iter_mut().zip(escaped).zip(contexts).zip(tile) {
        assemble_block(s, tables, [s.load(contexts), s.load(&parts.symbols), s.load(&parts.details)], out);
    }
}

#[inline(always)]
fn assemble_block<S: Narrow>(
    s: S,
    tables: &Tables,
    [contexts, symbols, details]: [S::Vector; 3],
    (integers, escaped): (&mut [i8; BLOCK], &mut u64),
) {
    // By a detail's width.
    const MASKS: [u8; 16] = [0, 1, 3, 7, 15, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    const LOWERINGS: [u8; 16] = [16, 8, 4, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    // By a detail: flipping the bits of a symbol that was shifted back, and then adding, gives the integer.
    const FLIPS: [u8; 16] = [0, 255, 0, 255, 0, 255, 0, 255, 0, 255, 0, 255, 0, 255, 0, 255];
    const ADDENDS: [u8; 16] = [0, 1, 255, 2, 254, 3, 253, 4, 252, 5, 251, 6, 250, 7, 249, 8];

    let widths = tables.detail_widths(s, contexts, symbols);
    let low_width = s.and(s.add(widths, s.shr(widths, 8)), s.splat(15));
    let pairs = low_words(s, details, s.shift_down_each(details, low_width));
    let raised = s.mul_u16(pairs, s.shl(s.low_of_u16(s.look_up_bytes(LOWERINGS, widths)), 4));
    let details = s.and(s.blend_u16(pairs, raised), s.look_up_bytes(MASKS, widths));
    let scales = s.look_up_bytes(tables.scales, contexts);
    let rounded =
        s.blend_u16(s.mul_u16(symbols, s.low_of_u16(scales)), s.mul_u16(symbols, s.high_of_u16(scales)));
    let flipped = s.xor(rounded, s.look_up_bytes(FLIPS, details));
    s.store(integers, s.add_u8(flipped, s.look_up_bytes(ADDENDS, details)));
    *escaped = !s.byte_mask_bits(s.greater_i8(s.look_up_bytes(tables.escapes, contexts), symbols));
}

/// The low 16 bits of each lane of `low`, below those of `high`.
#[inline(always)]
fn low_words<S: Narrow>(s: S, low: S::Vector, high: S::Vector) -> S::Vector {
    s.or(s.and(low, s.splat(0xFFFF)), s.shl(high, 16))
}
