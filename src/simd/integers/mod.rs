//! rANS over small signed integers, each under one of 16 contexts, with every table in registers.
//!
//! An integer's *symbol* is its magnitude, shifted down as its context says and rounded up. Symbols have
//! probabilities in 256ths, so byte shuffles find 64 at once where larger tables would need a gather each.
//! A block of 64 takes 48 steps, and step `i` belongs to state `i % states.len()`:
//!
//! | Steps | Code, of each four integers |
//! |---|---|
//! | 0 to 15 | The symbols of the first two |
//! | 16 to 31 | The symbols of the last two |
//! | 32 to 47 | The *details* of all four: the sign, and what the shift lost |

mod decode;
mod encode;

pub(crate) use decode::decode;
pub(crate) use encode::{classify, encode};

use super::isa::{BYTES, LANES, Narrow};

pub(crate) const BLOCK: usize = BYTES;
pub(crate) const CONTEXTS: usize = 16;
pub(crate) const SYMBOLS: usize = 16;
/// With the sign, four integers' details fill a word.
pub(crate) const MAX_SHIFT: u8 = 3;
/// The least that a state can be between steps.
pub(crate) const LEAST_STATE: u32 = 1 << 16;
/// Vector kernels need this many. Fewer go to the scalar twins.
pub(crate) const MAX_STATES: usize = 2 * LANES;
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
    /// The same by symbol, with [`TOP_BIT`] flipped.
    columns: [[u8; CONTEXTS]; SYMBOLS],
    escapes: [u8; CONTEXTS],
    shifts: [u8; CONTEXTS],
}

impl Tables {
    pub(crate) fn new(rows: [Row; CONTEXTS], shifts: [u8; CONTEXTS]) -> Self {
        assert!(shifts.iter().all(|&shift| shift <= MAX_SHIFT));
        let columns = std::array::from_fn(|symbol| rows.map(|row| row[symbol] ^ TOP_BIT));
        Self { rows, columns, escapes: rows.each_ref().map(escape_of), shifts }
    }

    #[inline(always)]
    pub(crate) fn escape(&self, context: u8) -> u8 {
        self.escapes[usize::from(context) % CONTEXTS]
    }

    #[inline(always)]
    pub(crate) fn shift(&self, context: u8) -> u8 {
        self.shifts[usize::from(context) % CONTEXTS]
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
    fn find<S: Narrow, const BY_SLOT: bool>(&self, s: S, contexts: S::Vector, keys: S::Vector) -> Found<S> {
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
}

pub(crate) fn escape_of(row: &Row) -> u8 {
    row.iter().filter(|&&last| last < u8::MAX).count() as u8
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

/// The sums of the first two and of the last two bytes of each lane.
#[inline(always)]
fn pair_sums<S: Narrow>(s: S, bytes: S::Vector) -> [S::Vector; 2] {
    halves(s, s.add(s.low_of_u16(bytes), s.high_of_u16(bytes)))
}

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
pub(super) fn probes(probes: &mut super::catalogue::Probes) {
    const PIECE: usize = 16;
    // From two symbols to sixteen, with frequencies from 1 to 255.
    let row = |context: usize| {
        let last = |symbol| if context % 2 == 0 { 255 + symbol - context.max(1) } else { symbol * symbol };
        std::array::from_fn(|symbol| if symbol < context.max(1) { last(symbol) as u8 } else { 255 })
    };
    let tables = Tables::new(std::array::from_fn(row), std::array::from_fn(|context| context as u8 / 3 % 4));
    let contexts: [[u8; BLOCK]; PIECE] =
        std::array::from_fn(|block| std::array::from_fn(|i| ((i * i / 7 + block) % CONTEXTS) as u8));
    let digest = |hash: u64, word: u64| hash.rotate_left(7) ^ word;

    let kept = tables.clone();
    probes.add("classify integers", move |level, input, out| {
        let blocks = bytemuck::cast_slice(input.bytes).as_chunks().0;
        for (integers, classes) in blocks.chunks(PIECE).zip(out.bytes.as_chunks_mut().0.chunks_mut(PIECE)) {
            let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
            classify(level, kept.shifts, Blocks { integers, contexts, escaped }, classes);
            out.word = escaped.iter().copied().fold(out.word, digest);
        }
    });
    let kept = tables.clone();
    probes.add("encode integers", move |level, input, out| {
        let (mut states, mut at) = ([LEAST_STATE; MAX_STATES], out.bytes.len());
        let bytes = &input.bytes[..input.floats.len().saturating_sub(BLOCK_BYTES)];
        for integers in bytemuck::cast_slice(bytes).as_chunks().0.chunks(PIECE) {
            let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
            at = encode(
                level,
                &kept,
                Blocks { integers, contexts, escaped },
                &mut states,
                &mut out.bytes[..at],
            );
            out.word = escaped.iter().copied().chain(states.map(u64::from)).fold(out.word, digest);
        }
        out.bytes[at.saturating_sub(BLOCK_BYTES)..at].fill(0);
    });
    probes.add("decode integers", move |level, input, out| {
        let (mut states, mut words) =
            ([LEAST_STATE + 77; MAX_STATES], &input.bytes[..input.floats.len() / 2]);
        let blocks = bytemuck::cast_slice_mut(&mut out.bytes[..input.floats.len()]).as_chunks_mut().0;
        for integers in blocks.chunks_mut(PIECE) {
            let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
            let taken = decode(level, &tables, Blocks { integers, contexts, escaped }, &mut states, words);
            words = words.get(taken..).unwrap_or_default();
            out.word = escaped.iter().copied().chain(states.map(u64::from)).fold(out.word, digest);
        }
    });
}
