//! From integers to words.

use super::{BLOCK, BLOCK_BYTES, Blocks, CONTEXTS, MAX_STATES, SYMBOLS, TOP_BIT, Tables};
use super::{halves, pair_sums, symbol_of};
use crate::simd::Level;
use crate::simd::isa::{LANES, Narrow};
use crate::simd::level::dispatch;

type Input<'a> = Blocks<'a, &'a [[i8; BLOCK]]>;

/// Writes `16 * context + symbol` for each integer, as if every escape were the last symbol.
pub(crate) fn classify(level: Level, shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    dispatch!(level, classify_scalar(shifts, blocks, classes), |s| classify_vector(
        s, shifts, blocks, classes
    ));
}

fn classify_scalar(shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    const LAST: u8 = SYMBOLS as u8 - 1;
    let Blocks { integers, contexts, escaped } = blocks;
    for (((integers, contexts), escaped), classes) in integers.iter().zip(contexts).zip(escaped).zip(classes)
    {
        *escaped = 0;
        for i in 0..BLOCK {
            let symbol = symbol_of(integers[i], shifts[usize::from(contexts[i])]);
            classes[i] = contexts[i] << 4 | symbol.min(LAST);
            *escaped |= u64::from(symbol >= LAST) << i;
        }
    }
}

#[inline(always)]
fn classify_vector<S: Narrow>(s: S, shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    let (Blocks { integers, contexts, escaped }, shifts) = (blocks, Shifts::new(shifts));
    for (((integers, contexts), escaped), classes) in integers.iter().zip(contexts).zip(escaped).zip(classes)
    {
        let contexts = s.load(contexts);
        let [symbols, _] = shifts.split(s, s.load(integers), contexts);
        let (symbols, bits) = cut_to_escapes(s, symbols, s.splat_u8(SYMBOLS as u8 - 1));
        s.store(classes, s.or(s.shl(contexts, 4), symbols));
        *escaped = bits;
    }
}

/// What each context's shift comes to.
#[derive(Clone, Copy)]
struct Shifts {
    lost_bits: [u8; CONTEXTS],
    /// Multiplying by these shifts down, and then up by three.
    factors: [u8; CONTEXTS],
    detail_widths: [u8; CONTEXTS],
}

impl Shifts {
    #[inline(always)]
    fn new(shifts: [u8; CONTEXTS]) -> Self {
        Self {
            lost_bits: shifts.map(|shift| (1 << shift) - 1),
            factors: shifts.map(|shift| 8 >> shift),
            detail_widths: shifts.map(|shift| shift + 1),
        }
    }

    /// The symbols and the details of `integers`.
    #[inline(always)]
    fn split<S: Narrow>(self, s: S, integers: S::Vector, contexts: S::Vector) -> [S::Vector; 2] {
        let (magnitudes, lost_bits) = (s.abs_i8(integers), s.look_up_bytes(self.lost_bits, contexts));
        let shortfalls = s.and(s.sub_u8(s.splat(0), magnitudes), lost_bits);
        let (rounded, factors) = (s.add_u8(magnitudes, shortfalls), s.look_up_bytes(self.factors, contexts));
        let low = s.mul_u16(s.low_of_u16(rounded), s.low_of_u16(factors));
        let high = s.mul_u16(s.high_of_u16(rounded), s.high_of_u16(factors));
        let signs = s.and(s.shr(integers, 7), s.splat_u8(1));
        [s.or(s.shr(low, 3), s.shl(high, 5)), s.or(s.add_u8(shortfalls, shortfalls), signs)]
    }
}

/// Also tells which symbols reach their escapes.
#[inline(always)]
fn cut_to_escapes<S: Narrow>(s: S, symbols: S::Vector, escapes: S::Vector) -> (S::Vector, u64) {
    // As a difference, this holds for the symbol 128 too.
    let below = s.greater_i8(s.splat(0), s.sub_u8(symbols, escapes));
    (s.select_u8(below, symbols, escapes), !s.byte_mask_bits(below))
}

/// Codes blocks from last to first onto the back of `words`, and returns where the new words begin.
///
/// `words` has room for [`BLOCK_BYTES`] a block, and that many bytes below the new words may be overwritten.
pub(crate) fn encode(
    level: Level,
    tables: &Tables,
    blocks: Input,
    states: &mut [u32],
    words: &mut [u8],
) -> usize {
    assert!(states.len().is_power_of_two() && states.len() <= MAX_STATES);
    assert!(blocks.integers.len() == blocks.contexts.len() && blocks.integers.len() == blocks.escaped.len());
    let level = if states.len() == MAX_STATES { level } else { Level::Scalar };
    dispatch!(level, encode_scalar(tables, blocks, states, words), |s| {
        encode_vector(s, tables, blocks, states, words)
    })
}

fn encode_scalar(tables: &Tables, blocks: Input, states: &mut [u32], words: &mut [u8]) -> usize {
    let (Blocks { integers, contexts, escaped }, mut at) = (blocks, words.len());
    let last_state = states.len() - 1;
    let mut make_room = |state: u32, is_full: bool| {
        words[at - 2..at].copy_from_slice(&(state as u16).to_le_bytes());
        at -= 2 * usize::from(is_full);
        state >> (16 * u32::from(is_full))
    };
    for ((integers, contexts), escaped) in integers.iter().zip(contexts).zip(escaped).rev() {
        let mut slots = [(0, 0); BLOCK];
        *escaped = 0;
        for lane in (0..LANES).rev() {
            let (mut details, mut width) = (0, 0);
            for i in (4 * lane..4 * lane + 4).rev() {
                let (shift, escape) = (tables.shift(contexts[i]), tables.escape(contexts[i]));
                let symbol = symbol_of(integers[i], shift);
                slots[i] = tables.slots(contexts[i], symbol.min(escape));
                *escaped |= u64::from(symbol >= escape) << i;
                let shortfall = (symbol << shift) - integers[i].unsigned_abs();
                let bits = u32::from(shift + 1) * u32::from(symbol > 0);
                details = details << bits | u32::from(shortfall) << 1 | u32::from(integers[i] < 0);
                width += bits;
            }
            let state = &mut states[(2 * LANES + lane) & last_state];
            *state = make_room(*state, u64::from(*state) << width >> 32 != 0) << width | details;
        }
        for step in (0..2 * LANES).rev() {
            let at = 4 * (step % LANES) + 2 * (step / LANES);
            let ((low_first, low_count), (high_first, high_count)) = (slots[at], slots[at + 1]);
            let state = &mut states[step & last_state];
            let rest = make_room(*state, *state >> 16 >= low_count * high_count);
            let (low, rest) = (rest % low_count, rest / low_count);
            *state = (rest / high_count) << 16 | (high_first + rest % high_count) << 8 | (low_first + low);
        }
    }
    at
}

#[inline(always)]
fn encode_vector<S: Narrow>(
    s: S,
    tables: &Tables,
    blocks: Input,
    saved: &mut [u32],
    words: &mut [u8],
) -> usize {
    const POWERS: [u8; 16] = [1, 2, 4, 8, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (Blocks { integers, contexts, escaped }, mut at) = (blocks, words.len());
    let (saved, shifts) = (saved.as_chunks_mut::<LANES>().0, Shifts::new(tables.shifts));
    let (mut first, mut second) = (s.load(&saved[0]), s.load(&saved[1]));
    for ((integers, contexts), escaped) in integers.iter().zip(contexts).zip(escaped).rev() {
        let window = words[..at].last_chunk_mut().expect("the caller leaves room");
        let (mut window, contexts) = (Window { bytes: window, written: 0 }, s.load(contexts));
        let [symbols, details] = shifts.split(s, s.load(integers), contexts);
        let (symbols, bits) = cut_to_escapes(s, symbols, s.look_up_bytes(tables.escapes, contexts));
        *escaped = bits;

        let widths = s.look_up_bytes(shifts.detail_widths, contexts);
        let widths = s.select_u8(s.greater_i8(symbols, s.splat(0)), widths, s.splat(0));
        let raised = s.mul_u16(s.high_of_u16(details), s.low_of_u16(s.look_up_bytes(POWERS, widths)));
        let [low, high] = halves(s, s.or(s.low_of_u16(details), raised));
        let [low_width, high_width] = pair_sums(s, widths);
        let width = s.add(low_width, high_width);
        let overflow = s.shr(s.shl_each(s.shr(first, 16), width), 16);
        let rest = window.push(s, first, s.greater(overflow, s.splat(0)));
        first = s.or(s.shl_each(rest, width), s.or(low, s.shl_each(high, low_width)));

        let found = tables.find::<S, false>(s, contexts, symbols);
        let counts = s.sub_u8(found.last, found.before);
        let (low, high) = (halves(s, s.low_of_u16(counts)), halves(s, s.high_of_u16(counts)));
        let starts = halves(s, s.add_u8(found.before, s.splat_u8(TOP_BIT + 1)));
        second = encode_pairs(s, second, [low[1], high[1]], starts[1], &mut window);
        first = encode_pairs(s, first, [low[0], high[0]], starts[0], &mut window);
        at -= window.written;
    }
    s.store(&mut saved[0], first);
    s.store(&mut saved[1], second);
    at
}

/// The room for one block's words, which fills from the back.
struct Window<'a> {
    bytes: &'a mut [u8; BLOCK_BYTES],
    written: usize,
}

impl Window<'_> {
    #[inline(always)]
    fn push<S: Narrow>(&mut self, s: S, states: S::Vector, is_full: S::Mask) -> S::Vector {
        let room = self.bytes[..BLOCK_BYTES - self.written].last_chunk_mut().expect("a third fills at most");
        let (rest, written) = s.push_words(states, is_full, room);
        self.written += written;
        rest
    }
}

/// Codes 16 pairs of symbols, from the slot counts of each and the two bytes of their first slots.
#[inline(always)]
fn encode_pairs<S: Narrow>(
    s: S,
    states: S::Vector,
    [low_count, high_count]: [S::Vector; 2],
    starts: S::Vector,
    window: &mut Window,
) -> S::Vector {
    let count = s.mul_u16(low_count, high_count);
    let last = s.sub(count, s.splat(1));
    let rest = window.push(s, states, s.greater(s.shr(states, 16), last));

    // The quotient is below 2^16, so a reciprocal that errs low gives it or one less. Halving keeps the
    // state a positive `i32`, and the quarter makes up for its lost bit where the count is 1.
    let twice_reciprocal = s.div_f32(s.splat_f32(2.0 - 8.0 * f32::EPSILON), s.i32_to_f32(count));
    let half = s.add_f32(s.i32_to_f32(s.shr(rest, 1)), s.splat_f32(0.25));
    let quotient = s.truncate_to_i32(s.mul_f32(half, twice_reciprocal));
    let remainder = s.sub(rest, s.mul(quotient, count));
    let is_short = s.greater(remainder, last);
    let quotient = s.add(quotient, s.select(is_short, s.splat(1), s.splat(0)));
    let remainder = s.sub(remainder, s.select(is_short, count, s.splat(0)));

    // This quotient is below 256, and half a unit more keeps it far from any rounding.
    let centred = s.add_f32(s.i32_to_f32(remainder), s.splat_f32(0.5));
    let high = s.truncate_to_i32(s.mul_f32(centred, s.mul_f32(s.i32_to_f32(high_count), twice_reciprocal)));
    let spread = s.mul_u16(s.shr(high, 1), s.sub(s.splat(256), low_count));
    s.add(s.add(s.or(s.shl(quotient, 16), starts), remainder), spread)
}
