//! From integers to words.

use super::block::{BLOCK, BLOCK_BYTES, BLOCK_STATES, Blocks, CONTEXTS, MAX_STATES, SYMBOLS, TILE, halves};
use super::states::{self, isa_for, trade_places};
use super::tables::{Tables, shared_context, symbol_of};
use crate::simd::Isa;
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BYTES, ByteOps, CompressExpand, LANES, Narrow, Simd};

type Input<'a> = Blocks<'a, &'a [[i8; BLOCK]]>;

/// Writes `16 * symbol + context` for each integer, as if every escape were the last symbol.
pub(crate) fn classify(isa: Isa, shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    dispatch!(isa, classify_scalar(shifts, blocks, classes), |s| classify_vector(s, shifts, blocks, classes));
}

fn classify_scalar(shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    const LAST: u8 = SYMBOLS as u8 - 1;
    let Blocks { integers, contexts, escaped } = blocks;
    for (((integers, contexts), escaped), classes) in integers.iter().zip(contexts).zip(escaped).zip(classes)
    {
        *escaped = 0;
        for i in 0..BLOCK {
            let symbol = symbol_of(integers[i], shifts[usize::from(contexts[i])]);
            classes[i] = symbol.min(LAST) << 4 | contexts[i];
            *escaped |= u64::from(symbol >= LAST) << i;
        }
    }
}

#[inline(always)]
fn classify_vector<S: Narrow>(s: S, shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    let Blocks { integers, contexts, escaped } = blocks;
    for (((integers, contexts), escaped), classes) in integers.iter().zip(contexts).zip(escaped).zip(classes)
    {
        let [symbols, _] = split(s, &shifts, s.load(integers), contexts);
        let (symbols, bits) = cut_to_escapes(s, symbols, s.splat_u8(SYMBOLS as u8 - 1));
        s.store(classes, s.or(s.shl(symbols, 4), s.load(contexts)));
        *escaped = bits;
    }
}

/// The symbols and the details of `integers`.
#[inline(always)]
fn split<S: Narrow>(
    s: S,
    shifts: &[u8; CONTEXTS],
    integers: S::Vector,
    contexts: &[u8; BLOCK],
) -> [S::Vector; 2] {
    // By shift. The factors shift down, and then up by three.
    const LOST_BITS: [u8; 16] = [0, 1, 3, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    const FACTORS: [u8; 16] = [8, 4, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (magnitudes, each) = (s.abs_i8(integers), s.look_up_bytes(*shifts, s.load(contexts)));
    let shortfalls = s.and(s.sub_u8(s.splat(0), magnitudes), s.look_up_bytes(LOST_BITS, each));
    let rounded = s.add_u8(magnitudes, shortfalls);
    let symbols = if let Some(context) = shared_context(s, contexts) {
        s.shr(rounded, u32::from(shifts[usize::from(context) % CONTEXTS] % 4))
    } else {
        let factors = s.look_up_bytes(FACTORS, each);
        let low = s.mul_u16(s.low_of_u16(rounded), s.low_of_u16(factors));
        s.or(s.shr(low, 3), s.shl(s.mul_u16(s.high_of_u16(rounded), s.high_of_u16(factors)), 5))
    };
    [symbols, s.or(s.add_u8(shortfalls, shortfalls), s.and(s.shr(integers, 7), s.splat_u8(1)))]
}

/// Also tells which symbols reach their escapes.
#[inline(always)]
fn cut_to_escapes<S: Narrow>(s: S, symbols: S::Vector, escapes: S::Vector) -> (S::Vector, u64) {
    // As a difference, this holds for the symbol 128 too.
    (s.min_u8(symbols, escapes), !s.top_bits_u8(s.sub_u8(symbols, escapes)))
}

/// Codes blocks from last to first onto the back of `words`, and returns where the new words begin.
///
/// `words` has room for [`BLOCK_BYTES`] a block, and that many bytes below the new words may be overwritten.
/// The ends of two `upcoming` runs, which the caller reads next, are fetched meanwhile.
pub(crate) fn encode(
    isa: Isa,
    tables: &Tables,
    blocks: Input,
    states: &mut [u32],
    words: &mut [u8],
    upcoming: [&[f32]; 2],
) -> usize {
    let mut upcoming = Upcoming::new(upcoming);
    let (Blocks { integers, contexts, escaped }, mut at) = (blocks, words.len());
    assert!(integers.len() == contexts.len() && integers.len() == escaped.len());
    let mut steps = [Steps { counts: [0; BLOCK], starts: [0; BLOCK], details: [0; LANES] }; TILE];
    let tiles = integers.chunks(TILE).zip(contexts.chunks(TILE)).zip(escaped.chunks_mut(TILE));
    for ((integers, contexts), escaped) in tiles.rev() {
        let (early, late) = (upcoming.split_off(integers.len()), upcoming.split_off(3 * integers.len()));
        let (blocks, tile) = (Blocks { integers, contexts, escaped }, &mut steps[..integers.len()]);
        dispatch_compress_expand!(isa, look_up_scalar(tables, blocks, tile), |m| look_up_vector(
            m, tables, blocks, tile, early
        ));
        let (tile, states, words) = (&steps[..integers.len()], &mut *states, &mut words[..at]);
        at = dispatch!(isa_for(isa, states), step_scalar(tile, states, words), |s| match states.len() {
            MAX_STATES => step_vector::<_, true>(s, tile, states, words, late),
            _ => step_vector::<_, false>(s, tile, states, words, late),
        });
    }
    at
}

/// Cache lines to fetch one at a time between other work: a burst of them would wait for memory.
#[derive(Clone, Copy)]
struct Upcoming {
    next: *const u8,
    /// From there to the other run.
    distance: usize,
    /// Zero if there is nothing to fetch, which spares the loops a branch.
    stride: usize,
}

impl Upcoming {
    fn new(runs: [&[f32]; 2]) -> Self {
        static IDLE: u8 = 0;
        match runs.map(|run| run.last().map(std::ptr::from_ref)) {
            [Some(last), other] => {
                let distance = other.map_or(0, |other| other.addr().wrapping_sub(last.addr()));
                Self { next: last.cast(), distance, stride: BYTES }
            }
            _ => Self { next: &IDLE, distance: 0, stride: 0 },
        }
    }

    fn split_off(&mut self, lines: usize) -> Self {
        let first = *self;
        self.next = self.next.wrapping_sub(lines * self.stride);
        first
    }

    #[inline(always)]
    fn fetch_line<S: Narrow>(&mut self, s: S) {
        s.prefetch(self.next);
        s.prefetch(self.next.wrapping_add(self.distance));
        self.next = self.next.wrapping_sub(self.stride);
    }
}

/// What a block asks of the states.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Steps {
    /// Of each symbol's slots.
    counts: [u8; BLOCK],
    starts: [u8; BLOCK],
    /// Of four integers, with their width in the top half.
    details: [u32; LANES],
}

fn look_up_scalar(tables: &Tables, blocks: Input, tile: &mut [Steps]) {
    let Blocks { integers, contexts, escaped } = blocks;
    for (((integers, contexts), escaped), steps) in integers.iter().zip(contexts).zip(escaped).zip(tile) {
        (*escaped, steps.details) = (0, [0; LANES]);
        for i in 0..BLOCK {
            let (shift, escape) = (tables.shift(contexts[i]), tables.escape(contexts[i]));
            let symbol = symbol_of(integers[i], shift);
            let (start, count) = tables.slots(contexts[i], symbol.min(escape));
            (steps.starts[i], steps.counts[i]) = (start as u8, count as u8);
            *escaped |= u64::from(symbol >= escape) << i;
            let shortfall = (symbol << shift) - integers[i].unsigned_abs();
            let detail = u32::from(shortfall) << 1 | u32::from(integers[i] < 0);
            let (width, details) =
                (u32::from(tables.detail_width(contexts[i], symbol)), &mut steps.details[i / 4]);
            *details += detail << (*details >> 16) | width << 16;
        }
    }
}

#[inline(always)]
fn look_up_vector<M: CompressExpand>(
    m: M,
    tables: &Tables,
    blocks: Input,
    tile: &mut [Steps],
    mut upcoming: Upcoming,
) {
    const POWERS: [u8; 16] = [1, 2, 4, 8, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (s, Blocks { integers, contexts, escaped }) = (m.simd(), blocks);
    for (((integers, block), escaped), steps) in integers.iter().zip(contexts).zip(escaped).zip(tile) {
        upcoming.fetch_line(s);
        let contexts = s.load(block);
        let [symbols, details] = split(s, &tables.shifts, s.load(integers), block);
        let (symbols, bits) = cut_to_escapes(s, symbols, s.look_up_bytes(tables.escapes, contexts));
        *escaped = bits;

        // Any vector with the symbols' zeros will do, and this one is ready sooner.
        let widths = tables.detail_widths(s, contexts, s.min_u8(s.load(integers), s.splat_u8(1)));
        let raised = s.mul_u16(s.high_of_u16(details), s.low_of_u16(s.look_up_bytes(POWERS, widths)));
        let [low, high] = halves(s, s.or(s.low_of_u16(details), raised));
        let [low_width, high_width] = halves(s, s.add(s.low_of_u16(widths), s.high_of_u16(widths)));
        let width = s.shl(s.add(low_width, high_width), 16);
        s.store(&mut steps.details, s.or(s.or(low, s.shl_each(high, s.and(low_width, s.splat(15)))), width));

        let [starts, counts] = tables.slots_of_each(m, block, symbols);
        s.store(&mut steps.starts, starts);
        s.store(&mut steps.counts, counts);
    }
}

fn step_scalar(tile: &[Steps], states: &mut [u32], words: &mut [u8]) -> usize {
    let (mut at, last_state) = (words.len(), states.len() - 1);
    let mut make_room = |state: u32, is_full: bool| {
        words[at - 2..at].copy_from_slice(&(state as u16).to_le_bytes());
        at -= 2 * usize::from(is_full);
        std::hint::select_unpredictable(is_full, state >> 16, state)
    };
    for Steps { counts, starts, details } in tile.iter().rev() {
        trade_places(states);
        for (lane, details) in details.iter().enumerate().rev() {
            let (state, width) = (&mut states[lane & last_state], details >> 16);
            *state = make_room(*state, u64::from(*state) << width >> 32 != 0) << width | details & 0xFFFF;
        }
        for step in (0..BLOCK_STATES).rev() {
            let (state, i) = (&mut states[step & last_state], 4 * (step % LANES) + 2 * (step / LANES));
            let (low_count, count) = (u32::from(counts[i]), u32::from(counts[i]) * u32::from(counts[i + 1]));
            let rest = make_room(*state, *state >> 16 >= count);
            let (quotient, pairs) = (rest / count, rest / low_count);
            let places = (pairs - quotient * u32::from(counts[i + 1])) << 8 | (rest - pairs * low_count);
            *state = quotient << 16 | (places + u32::from(u16::from_le_bytes([starts[i], starts[i + 1]])));
        }
    }
    at
}

#[inline(always)]
fn step_vector<S: Narrow, const TWO: bool>(
    s: S,
    tile: &[Steps],
    saved: &mut [u32],
    words: &mut [u8],
    mut upcoming: Upcoming,
) -> usize {
    let mut at = words.len();
    // An encoder trades before each block, where a decoder does after it.
    trade_places(saved);
    states::run::<S, TWO, _, _>(
        s,
        saved,
        tile.iter().rev(),
        #[inline(always)]
        |[first, second], steps| {
            upcoming.fetch_line(s);
            let mut window =
                Window { bytes: words[..at].last_chunk_mut().expect("the caller leaves room"), written: 0 };
            let [details, width] = halves(s, s.load(&steps.details));
            let width = s.and(width, s.splat(31));
            let is_full = s.greater(s.shr(first, 16), s.shift_down_each(s.splat(0xFFFF), width));
            let first = s.or(s.shl_each(window.push(s, first, is_full), width), details);

            upcoming.fetch_line(s);
            let states = encode_pairs(s, [first, second], steps, &mut window);
            upcoming.fetch_line(s);
            at -= window.written;
            states
        },
        // Two stages are slower here.
        std::convert::identity,
    );
    trade_places(saved);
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

/// Codes a block's 32 pairs of symbols.
///
/// Each operation waits for the last, so it is done for both halves of the states before the next.
#[inline(always)]
fn encode_pairs<S: Narrow>(
    s: S,
    states: [S::Vector; 2],
    steps: &Steps,
    window: &mut Window,
) -> [S::Vector; 2] {
    macro_rules! both {
        (|$($operand:ident),+| $value:expr) => {
            [{ $(let $operand = $operand[0];)+ $value }, { $(let $operand = $operand[1];)+ $value }]
        };
    }
    let counts = s.load(&steps.counts);
    let (low_counts, high_counts) = (s.low_of_u16(counts), s.high_of_u16(counts));
    let count = halves(s, s.mul_u16(low_counts, high_counts));
    let is_full = both!(|states, count| s.greater(s.shr(states, 16), s.sub(count, s.splat(1))));
    let second = window.push(s, states[1], is_full[1]);
    let rest = [window.push(s, states[0], is_full[0]), second];

    // The quotient is below 2^16, so a reciprocal that errs low gives it or one less. Halving keeps the
    // state a positive `i32`, and the quarter makes up for its lost bit where the count is 1.
    let twice_reciprocal =
        both!(|count| s.div_f32(s.splat_f32(2.0 - 8.0 * f32::EPSILON), s.i32_to_f32(count)));
    let half = both!(|rest| s.add_f32(s.i32_to_f32(s.shr(rest, 1)), s.splat_f32(0.25)));
    let quotient = both!(|half, twice_reciprocal| s.truncate_to_i32(s.mul_f32(half, twice_reciprocal)));
    let remainder = both!(|rest, quotient, count| s.sub(rest, s.mul(quotient, count)));

    // The second division does not wait to learn which. Its quotient is below 512, so a reciprocal that errs
    // high gives it exactly.
    let high_count = halves(s, high_counts);
    let reciprocal = both!(|high_count, twice_reciprocal| {
        s.mul_f32(
            s.mul_f32(s.i32_to_f32(high_count), s.splat_f32(0.5 + 8.0 * f32::EPSILON)),
            twice_reciprocal,
        )
    });
    let high =
        both!(|remainder, reciprocal| s.truncate_to_i32(s.mul_f32(s.i32_to_f32(remainder), reciprocal)));
    // Where the first quotient was one less, this moves `high_count` from the second to it.
    let carry = halves(s, s.and(s.sub_u8(s.splat(0), counts), s.splat(0xFF00_FF00)));
    let carry = both!(|remainder, count, carry| s.select(s.greater(count, remainder), s.splat(0), carry));
    let (starts, gaps) =
        (halves(s, s.load(&steps.starts)), halves(s, s.sub(s.splat(0x0100_0100), low_counts)));
    let known = both!(|quotient, starts, remainder, carry| s
        .add(s.add(s.or(s.shl(quotient, 16), starts), remainder), carry));
    both!(|known, high, gaps| s.add(known, s.mul(high, gaps)))
}
