//! rANS over small signed integers, each under one of 16 contexts, with every table in registers.
//!
//! An integer's *symbol* is its magnitude, shifted down as its context says and rounded up. Symbols have
//! probabilities in 256ths, so byte shuffles find 64 at once where larger tables would need a gather each.
//! A block of 64 takes 48 steps, and step `i` belongs to state `i % 32 % states.len()`:
//!
//! | Steps | Code, of each four integers |
//! |---|---|
//! | 0 to 15 | The symbols of the first two |
//! | 16 to 31 | The symbols of the last two |
//! | 32 to 47 | The *details* of all four: the sign, and what the shift lost |
//!
//! With 64 states, the two halves trade places after each block, so that two blocks are in flight.

mod decode;
mod encode;

pub(crate) use decode::decode;
pub(crate) use encode::{classify, encode};

use crate::simd::Isa;
use crate::simd::isa::{BYTES, LANES, Narrow};

pub(crate) const BLOCK: usize = BYTES;
pub(crate) const CONTEXTS: usize = 16;
pub(crate) const SYMBOLS: usize = 16;
/// With the sign, four integers' details fill a word.
pub(crate) const MAX_SHIFT: u8 = 3;
/// The least that a state can be between steps.
pub(crate) const LEAST_STATE: u32 = 1 << 16;
pub(crate) const MAX_STATES: usize = 2 * BLOCK_STATES;
/// Vector kernels need this many. With fewer, scalar twins take the steps.
const BLOCK_STATES: usize = 2 * LANES;
/// Blocks that go through one stage before the next. Short loops keep more steps in flight than a long one.
const TILE: usize = 32;
/// The most bytes of words that a block takes.
pub(crate) const BLOCK_BYTES: usize = 2 * 3 * LANES;

/// The last of the 256 slots of each symbol. The first symbol to reach 255 is the *escape*, which stands
/// for all larger ones too. It is not symbol 0.
pub(crate) type Row = [u8; SYMBOLS];

/// Makes signed comparisons order unsigned bytes.
const TOP_BIT: u8 = 0x80;

#[derive(Clone, Debug)]
pub(crate) struct Tables {
    rows: [Row; CONTEXTS],
    /// The same with [`TOP_BIT`] flipped, each after a row of the slots before the symbols' first.
    flipped_rows: [[Row; 2]; CONTEXTS],
    /// The same by symbol, with [`TOP_BIT`] flipped.
    columns: [[u8; CONTEXTS]; SYMBOLS],
    escapes: [u8; CONTEXTS],
    shifts: [u8; CONTEXTS],
    /// Two to the power of each shift.
    scales: [u8; CONTEXTS],
    /// Of the detail of any integer but zero.
    widths: [u8; CONTEXTS],
}

impl Tables {
    pub(crate) fn new(rows: [Row; CONTEXTS], shifts: [u8; CONTEXTS]) -> Self {
        assert!(shifts.iter().all(|&shift| shift <= MAX_SHIFT));
        let (scales, widths) = (shifts.map(|shift| 1 << shift), shifts.map(|shift| shift + 1));
        let (mut flipped_rows, mut columns) = ([[[0; SYMBOLS]; 2]; CONTEXTS], [[0; CONTEXTS]; SYMBOLS]);
        for (context, row) in rows.iter().enumerate() {
            let flipped = u128::from_le_bytes(*row) ^ u128::from_le_bytes([TOP_BIT; SYMBOLS]);
            flipped_rows[context] = [flipped.rotate_left(8).to_le_bytes(), flipped.to_le_bytes()];
            for (column, last) in columns.iter_mut().zip(row) {
                column[context] = last ^ TOP_BIT;
            }
        }
        Self { rows, flipped_rows, columns, escapes: rows.each_ref().map(escape_of), shifts, scales, widths }
    }

    #[inline(always)]
    pub(crate) fn escape(&self, context: u8) -> u8 {
        self.escapes[usize::from(context) % CONTEXTS]
    }

    #[inline(always)]
    pub(crate) fn shift(&self, context: u8) -> u8 {
        self.shifts[usize::from(context) % CONTEXTS]
    }

    #[inline(always)]
    fn detail_width(&self, context: u8, symbol: u8) -> u8 {
        self.widths[usize::from(context) % CONTEXTS] * u8::from(symbol > 0)
    }

    #[inline(always)]
    fn detail_widths<S: Narrow>(&self, s: S, contexts: S::Vector, symbols: S::Vector) -> S::Vector {
        s.select_u8(s.greater_i8(symbols, s.splat(0)), s.look_up_bytes(self.widths, contexts), s.splat(0))
    }

    /// The first slot of a symbol that is no larger than its escape, and how many it has.
    #[inline(always)]
    fn slots(&self, context: u8, symbol: u8) -> (u32, u32) {
        let row = &self.rows[usize::from(context) % CONTEXTS];
        // The last entry is 255, which makes symbol 0 start at 0.
        let [before, last] = [symbol.wrapping_sub(1), symbol].map(|at| row[usize::from(at) % SYMBOLS]);
        (before.wrapping_add(1).into(), last.wrapping_sub(before).into())
    }

    /// Searches the symbols of 64 contexts. Each key is a slot with [`TOP_BIT`] flipped if `BY_SLOT`, and
    /// otherwise a symbol.
    #[inline(always)]
    fn find<S: Narrow, const BY_SLOT: bool>(
        &self,
        s: S,
        contexts: &[u8; BLOCK],
        keys: S::Vector,
    ) -> Found<S> {
        let (shared, contexts) = (shared_context(s, contexts), s.load(contexts));
        if let Some(context) = shared {
            return self.find_in_row::<S, BY_SLOT>(s, context, keys);
        }
        let end = s.splat_u8(u8::MAX ^ TOP_BIT);
        let mut found = Found::<S> { symbols: s.splat(0), before: end, last: end };
        macro_rules! pivots {
            ($symbol:expr;) => { s.look_up_bytes(self.columns[$symbol], contexts) };
            ($symbol:expr; $turn:ident $stride:literal $($later:tt)*) => {
                s.select_u8($turn, pivots!($symbol + $stride; $($later)*), pivots!($symbol; $($later)*))
            };
        }
        let eight = found.halve::<BY_SLOT>(s, keys, 3, pivots!(7;));
        let four = found.halve::<BY_SLOT>(s, keys, 2, pivots!(3; eight 8));
        let two = found.halve::<BY_SLOT>(s, keys, 1, pivots!(1; four 4 eight 8));
        found.halve::<BY_SLOT>(s, keys, 0, pivots!(0; two 2 four 4 eight 8));
        found
    }

    /// The same where all 64 share a context, in a third of the operations.
    #[inline(always)]
    fn find_in_row<S: Narrow, const BY_SLOT: bool>(&self, s: S, context: u8, keys: S::Vector) -> Found<S> {
        let [before, last] = self.flipped_rows[usize::from(context) % CONTEXTS];
        let mut symbols = keys;
        if BY_SLOT {
            symbols = s.splat_u8(7);
            for (up, down) in [(4, 4), (2, 2), (1, 1), (1, 0)] {
                let above = s.greater_i8(keys, s.look_up_bytes(last, symbols));
                symbols = s.select_u8(
                    above,
                    s.add_u8(symbols, s.splat_u8(up)),
                    s.sub_u8(symbols, s.splat_u8(down)),
                );
            }
        }
        Found { symbols, before: s.look_up_bytes(before, symbols), last: s.look_up_bytes(last, symbols) }
    }
}

/// The context of a block that has only one, as all do in a tensor without a column profile.
#[inline(always)]
pub(crate) fn shared_context<S: Narrow>(s: S, contexts: &[u8; BLOCK]) -> Option<u8> {
    (s.find_u8(s.load(contexts), contexts[0]) == u64::MAX).then_some(contexts[0])
}

/// The level that can take the steps of these states.
fn isa_for(isa: Isa, states: &[u32]) -> Isa {
    assert!(states.len().is_power_of_two() && states.len() <= MAX_STATES);
    if states.len() >= BLOCK_STATES { isa } else { Isa::Scalar }
}

/// What happens to the states between two blocks.
fn trade_places(states: &mut [u32]) {
    if states.len() == MAX_STATES {
        states.rotate_left(BLOCK_STATES);
    }
}

/// States in registers: those of this block, and those of the next if `TWO`.
struct States<S: Narrow, const TWO: bool> {
    now: [S::Vector; 2],
    next: [S::Vector; 2],
}

impl<S: Narrow, const TWO: bool> States<S, TWO> {
    #[inline(always)]
    fn load(s: S, saved: &[u32]) -> Self {
        let (saved, next) = (saved.as_chunks::<LANES>().0, 2 * usize::from(TWO));
        Self {
            now: [s.load(&saved[0]), s.load(&saved[1])],
            next: [s.load(&saved[next]), s.load(&saved[next + 1])],
        }
    }

    #[inline(always)]
    fn trade_places(&mut self) {
        if TWO {
            (self.now, self.next) = (self.next, self.now);
        }
    }

    #[inline(always)]
    fn store(self, saved: &mut [u32]) {
        let all = [self.now, self.next];
        saved.copy_from_slice(&bytemuck::cast_slice(&all)[..BLOCK_STATES << u32::from(TWO)]);
    }
}

pub(crate) fn escape_of(row: &Row) -> u8 {
    row.iter().map(|&last| u8::from(last < u8::MAX)).sum()
}

/// The symbol of `integer`, were there no escape.
#[inline(always)]
pub(crate) fn symbol_of(integer: i8, shift: u8) -> u8 {
    (integer.unsigned_abs() + ((1 << shift) - 1)) >> shift
}

/// Symbols, each with the slot before its first and its last slot, both with [`TOP_BIT`] flipped.
struct Found<S: Narrow> {
    symbols: S::Vector,
    before: S::Vector,
    last: S::Vector,
}

impl<S: Narrow> Found<S> {
    /// Settles one `bit` of the symbols, given the last slots of those that lack it, and returns it.
    #[inline(always)]
    fn halve<const BY_SLOT: bool>(
        &mut self,
        s: S,
        keys: S::Vector,
        bit: u32,
        pivots: S::Vector,
    ) -> S::ByteMask {
        let above =
            if BY_SLOT { s.greater_i8(keys, pivots) } else { s.greater_i8(s.splat(0), s.shl(keys, 7 - bit)) };
        self.symbols = s.or(self.symbols, s.select_u8(above, s.splat_u8(1 << bit), s.splat(0)));
        self.before = s.select_u8(above, pivots, self.before);
        self.last = s.select_u8(above, self.last, pivots);
        above
    }
}

/// The low and the high 16 bits of each lane.
#[inline(always)]
fn halves<S: Narrow>(s: S, lanes: S::Vector) -> [S::Vector; 2] {
    [s.and(lanes, s.splat(0xFFFF)), s.shr(lanes, 16)]
}

/// The blocks of a stream, or of a part of it.
pub(crate) struct Blocks<'a, Integers> {
    pub(crate) integers: Integers,
    /// Each is below [`CONTEXTS`].
    pub(crate) contexts: &'a [[u8; BLOCK]],
    /// Gets a bit for each integer that takes the escape.
    pub(crate) escaped: &'a mut [u64],
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    const PIECE: usize = 16;
    // From two symbols to sixteen, with frequencies from 1 to 255.
    let row = |context: usize| {
        let last =
            |symbol| if context.is_multiple_of(2) { 255 + symbol - context.max(1) } else { symbol * symbol };
        std::array::from_fn(|symbol| if symbol < context.max(1) { last(symbol) as u8 } else { 255 })
    };
    let tables = Tables::new(std::array::from_fn(row), std::array::from_fn(|context| context as u8 / 3 % 4));
    let contexts: [[u8; BLOCK]; PIECE] = std::array::from_fn(|block| {
        std::array::from_fn(|i| ((i * i / 7 * (block / 8) + 3 * block) % CONTEXTS) as u8)
    });
    let digest = |hash: u64, word: u64| hash.rotate_left(7) ^ word;

    let kept = tables.clone();
    cases.add("classify integers", move |isa, input, out| {
        let blocks = bytemuck::cast_slice(input.bytes).as_chunks().0;
        for (integers, classes) in blocks.chunks(PIECE).zip(out.bytes.as_chunks_mut().0.chunks_mut(PIECE)) {
            let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
            classify(isa, kept.shifts, Blocks { integers, contexts, escaped }, classes);
            out.word = escaped.iter().copied().fold(out.word, digest);
        }
    });
    for count in [BLOCK_STATES, MAX_STATES] {
        let kept = tables.clone();
        cases.add(format!("encode integers, {count} states"), move |isa, input, out| {
            let (states, mut at) = (&mut [LEAST_STATE; MAX_STATES][..count], out.bytes.len());
            let bytes = &input.bytes[..input.floats.len().saturating_sub(BLOCK_BYTES)];
            for integers in bytemuck::cast_slice(bytes).as_chunks().0.chunks(PIECE) {
                let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
                at = encode(
                    isa,
                    &kept,
                    Blocks { integers, contexts, escaped },
                    states,
                    &mut out.bytes[..at],
                    &[],
                );
                out.word = escaped.iter().copied().fold(out.word, digest);
            }
            out.word = states.iter().map(|&state| state.into()).fold(out.word, digest);
            out.bytes[at.saturating_sub(BLOCK_BYTES)..at].fill(0);
        });
        let kept = tables.clone();
        cases.add(format!("decode integers, {count} states"), move |isa, input, out| {
            let (states, len) = (&mut [LEAST_STATE + 77; MAX_STATES][..count], input.floats.len());
            let mut words = &input.bytes[..len / 2];
            for integers in
                bytemuck::cast_slice_mut(&mut out.bytes[..len]).as_chunks_mut().0.chunks_mut(PIECE)
            {
                let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
                let taken = decode(isa, &kept, Blocks { integers, contexts, escaped }, states, words);
                words = words.get(taken..).unwrap_or_default();
                out.word = escaped.iter().copied().fold(out.word, digest);
            }
            out.word = states.iter().map(|&state| state.into()).fold(out.word, digest);
        });
    }
}
