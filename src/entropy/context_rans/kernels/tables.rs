//! Every context's row, laid out for byte shuffles, and finding symbols in them.

use super::block::{BLOCK, CONTEXTS, MAX_SHIFT, SYMBOLS};
use crate::simd::isa::{ByteOps, CompressExpand, Narrow, Simd};

/// The last of the 256 slots of each symbol. The first symbol to reach 255 is the *escape*, which stands
/// for all larger ones too. It is not symbol 0.
pub(crate) type Row = [u8; SYMBOLS];

/// Makes signed comparisons order unsigned bytes.
pub(super) const TOP_BIT: u8 = 0x80;

#[derive(Clone, Debug)]
pub(crate) struct Tables {
    rows: [Row; CONTEXTS],
    /// By class: the symbol's first slot, and then how many it has.
    starts_and_counts: [[u8; SYMBOLS * CONTEXTS]; 2],
    /// The rows with [`TOP_BIT`] flipped, each after a row of the slots before the symbols' first.
    flipped_rows: [[Row; 2]; CONTEXTS],
    /// The same by symbol, with [`TOP_BIT`] flipped.
    columns: [[u8; CONTEXTS]; SYMBOLS],
    pub(super) escapes: [u8; CONTEXTS],
    pub(super) shifts: [u8; CONTEXTS],
}

impl Tables {
    pub(crate) fn new(rows: [Row; CONTEXTS], shifts: [u8; CONTEXTS]) -> Self {
        assert!(shifts.iter().all(|&shift| shift <= MAX_SHIFT));
        let (mut flipped_rows, mut columns) = ([[[0; SYMBOLS]; 2]; CONTEXTS], [[0; CONTEXTS]; SYMBOLS]);
        for (context, row) in rows.iter().enumerate() {
            let flipped = u128::from_le_bytes(*row) ^ u128::from_le_bytes([TOP_BIT; SYMBOLS]);
            flipped_rows[context] = [flipped.rotate_left(8).to_le_bytes(), flipped.to_le_bytes()];
            for (column, last) in columns.iter_mut().zip(row) {
                column[context] = last ^ TOP_BIT;
            }
        }
        let (mut starts, mut counts) = ([[0; CONTEXTS]; SYMBOLS], [[0; CONTEXTS]; SYMBOLS]);
        for symbol in 0..SYMBOLS {
            let (before, last) = (columns[(symbol + SYMBOLS - 1) % SYMBOLS], columns[symbol]);
            starts[symbol] = before.map(|before| before.wrapping_add(TOP_BIT + 1));
            counts[symbol] = std::array::from_fn(|context| last[context].wrapping_sub(before[context]));
        }
        Self {
            rows,
            starts_and_counts: bytemuck::cast([starts, counts]),
            flipped_rows,
            columns,
            escapes: rows.each_ref().map(escape_of),
            shifts,
        }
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
    pub(super) fn row(&self, context: u8) -> &Row {
        &self.rows[usize::from(context) % CONTEXTS]
    }

    /// The first slot of a class whose symbol is no larger than its escape, and how many it has.
    #[inline(always)]
    pub(super) fn slots(&self, class: u8) -> (u32, u32) {
        let [starts, counts] = &self.starts_and_counts;
        (starts[usize::from(class)].into(), counts[usize::from(class)].into())
    }

    /// As [`Self::slots`], for 64 `classes`.
    #[inline(always)]
    pub(super) fn slots_of_each<M: CompressExpand>(
        &self,
        m: M,
        classes: &[u8; BLOCK],
    ) -> [<M::Simd as Simd>::Vector; 2] {
        let (s, [starts, counts]) = (m.simd(), &self.starts_and_counts);
        let classes = s.load(classes);
        if let (Some(starts), Some(counts)) = (m.look_up_256(starts, classes), m.look_up_256(counts, classes))
        {
            return [starts, counts];
        }
        let (contexts, symbols) = (s.and(classes, s.splat_u8(15)), s.and(s.shr(classes, 4), s.splat_u8(15)));
        let Found { before, last, .. } = self.find::<_, false>(s, contexts, symbols);
        [s.add_u8(before, s.splat_u8(TOP_BIT + 1)), s.sub_u8(last, before)]
    }

    /// Searches the symbols of 64 contexts. Each key is a slot with [`TOP_BIT`] flipped if `BY_SLOT`, and
    /// otherwise a symbol.
    #[inline(always)]
    pub(super) fn find<S: Narrow, const BY_SLOT: bool>(
        &self,
        s: S,
        contexts: S::Vector,
        keys: S::Vector,
    ) -> Found<S> {
        if let Some(context) = shared_context(s, contexts) {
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
        // At low rates most blocks have small symbols alone, which need half the look-ups.
        if !BY_SLOT && s.byte_mask_bits(s.greater_i8(keys, s.splat_u8(7))) == 0 {
            found.last = pivots!(7;);
            let four = found.halve::<BY_SLOT>(s, keys, 2, pivots!(3;));
            let two = found.halve::<BY_SLOT>(s, keys, 1, pivots!(1; four 4));
            found.halve::<BY_SLOT>(s, keys, 0, pivots!(0; two 2 four 4));
            return found;
        }
        let eight = found.halve::<BY_SLOT>(s, keys, 3, pivots!(7;));
        let four = found.halve::<BY_SLOT>(s, keys, 2, pivots!(3; eight 8));
        let two = found.halve::<BY_SLOT>(s, keys, 1, pivots!(1; four 4 eight 8));
        found.halve::<BY_SLOT>(s, keys, 0, pivots!(0; two 2 four 4 eight 8));
        found
    }

    /// The same where all 64 share a context, in a third of the operations.
    #[inline(always)]
    pub(super) fn find_in_row<S: Narrow, const BY_SLOT: bool>(
        &self,
        s: S,
        context: u8,
        keys: S::Vector,
    ) -> Found<S> {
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
fn shared_context<S: Narrow>(s: S, contexts: S::Vector) -> Option<u8> {
    let first = s.lanes(contexts)[0] as u8;
    (s.find_u8(contexts, first) == u64::MAX).then_some(first)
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
pub(super) struct Found<S: Narrow> {
    pub(super) symbols: S::Vector,
    pub(super) before: S::Vector,
    pub(super) last: S::Vector,
}

impl<S: Narrow> Found<S> {
    /// Settles one `bit` of the symbols, given the last slots of those that lack it, and returns it.
    #[inline(always)]
    pub(super) fn halve<const BY_SLOT: bool>(
        &mut self,
        s: S,
        keys: S::Vector,
        bit: u32,
        pivots: S::Vector,
    ) -> S::ByteMask {
        let above =
            if BY_SLOT { s.greater_i8(keys, pivots) } else { s.greater_i8(s.splat(0), s.shl(keys, 7 - bit)) };
        self.symbols = s.select_u8(above, s.add_u8(self.symbols, s.splat_u8(1 << bit)), self.symbols);
        self.before = s.select_u8(above, pivots, self.before);
        self.last = s.select_u8(above, self.last, pivots);
        above
    }
}
