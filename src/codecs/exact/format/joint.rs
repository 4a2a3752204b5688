//! One prefix code for a float's exponent and two bits of the field below it.
//!
//! The first bits of a mantissa depend on the exponent, and the exponents of a bell curve are too few for
//! codes of whole bits to fit them well. Coding them together, with a table for each quarter of an octave
//! that a row's scale can lie in, gains on both. A code has three or four bits, and then perhaps a quotient
//! in unary, as in a Golomb code.

use crate::codecs::exact::kernels::exponents::Direction;
use crate::codecs::exact::kernels::joint::{self, Job, PHASES, Parts, SYMBOLS, Scales, Table};
use crate::entropy::bits::{BitReader, BitWriter, fold_sign, unfold_sign};
use crate::entropy::{PADDING, unary};
use crate::error::{Result, ensure};
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Prefetcher};
use crate::wire::{Reader, varint_len, write_varint};

pub(crate) const SHORT_COUNTS: std::ops::Range<u8> = 0..4;
pub(crate) const LONG_COUNTS: std::ops::Range<u8> = 4..8;
/// Stored in place of the shift of a code that flips signs.
const FLIPS_SIGNS: u32 = 7;
const MAX_KEY: u8 = 31;

/// A [`Table`] as it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StoredTable {
    /// How many symbols have three bits, among [`SHORT_COUNTS`].
    pub(crate) short: u8,
    /// How many symbols have each quotient, among [`LONG_COUNTS`].
    pub(crate) long: u8,
    /// Symbols take their codes in the order of these.
    pub(crate) keys: [u8; SYMBOLS],
}

impl Default for StoredTable {
    fn default() -> Self {
        Self { short: SHORT_COUNTS.start, long: LONG_COUNTS.start, keys: [0; _] }
    }
}

impl StoredTable {
    pub(crate) fn table(&self) -> Table {
        // A counting sort.
        let (mut next, mut order, mut place) = ([0u8; MAX_KEY as usize + 1], [0; SYMBOLS], 0);
        self.keys.iter().for_each(|&key| next[usize::from(key)] += 1);
        next.iter_mut().for_each(|count| place += std::mem::replace(count, place));
        for (symbol, key) in (0..).zip(self.keys.map(usize::from)) {
            order[usize::from(next[key])] = symbol;
            next[key] += 1;
        }
        Table::new(order, self.short, self.long)
    }

    fn write(&self, writer: &mut BitWriter) {
        writer.put((self.short - SHORT_COUNTS.start).into(), 2);
        writer.put((self.long - LONG_COUNTS.start).into(), 2);
        let mut previous = 0;
        for key in self.keys.map(i32::from) {
            writer.put_number(fold_sign(key - std::mem::replace(&mut previous, key)), 0);
        }
    }

    fn read(reader: &mut BitReader) -> Result<Self> {
        let [short, long] = [SHORT_COUNTS, LONG_COUNTS].map(|counts| counts.start + reader.get(2) as u8);
        let (mut keys, mut key) = ([0; SYMBOLS], 0);
        for stored in &mut keys {
            key += unfold_sign(reader.get_number(0));
            ensure!((0..=MAX_KEY.into()).contains(&key), Corrupt, "a joint code has a key out of range");
            *stored = key as u8;
        }
        Ok(Self { short, long, keys })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JointCode {
    shift: u32,
    /// Whether signs are inverted in the columns whose scale is odd. The sign is then the higher of the two bits.
    flips_signs: bool,
    stored: [StoredTable; PHASES],
    tables: [Table; PHASES],
}

impl JointCode {
    /// More than [`Self::write`] takes: a step between keys has 11 bits at most.
    pub(crate) const MAX_STORED_LEN: usize = 3 + PHASES * SYMBOLS * 11 / 8;

    /// `shift` is where the two bits lie in their field.
    pub(crate) fn new(shift: u32, flips_signs: bool, stored: [StoredTable; PHASES]) -> Self {
        Self { shift, flips_signs, stored, tables: stored.each_ref().map(StoredTable::table) }
    }

    /// The sign's bit in its field if this code flips it, or else 0.
    fn flipped(&self) -> u8 {
        u8::from(self.flips_signs) << 1 << self.shift
    }

    /// Applies or undoes the octaves and flips of the `columns`, in a tile that is not joint-coded.
    pub(crate) fn apply_columns(
        &self,
        columns: &[u8],
        direction: Direction,
        [below, exponents]: [&mut [u8]; 2],
    ) {
        for ((below, exponent), &column) in below.iter_mut().zip(exponents).zip(columns) {
            let [octaves, flips] = joint::column_parts(column, self.flipped());
            let change = if direction == Direction::Add { octaves } else { octaves.wrapping_neg() };
            (*below, *exponent) = (*below ^ flips, exponent.wrapping_add(change));
        }
    }

    pub(crate) fn write(&self, writer: &mut BitWriter) {
        writer.put(if self.flips_signs { FLIPS_SIGNS } else { self.shift }, 3);
        self.stored.iter().for_each(|table| table.write(writer));
    }

    pub(crate) fn read(reader: &mut BitReader, sign_bit: u8, version: u8) -> Result<Self> {
        let (shift, flips_signs) = match reader.get(3) {
            FLIPS_SIGNS => (sign_bit.ilog2() - 1, true),
            shift => (shift, false),
        };
        ensure!(!flips_signs || version >= 3, Corrupt, "a joint code takes bits from outside their field");
        let mut table = || StoredTable::read(reader);
        Ok(Self::new(shift, flips_signs, [table()?, table()?, table()?, table()?]))
    }

    fn job<'a>(&'a self, scales: Scales<'a>) -> Job<'a> {
        Job { tables: &self.tables, shift: self.shift, flipped: self.flipped(), scales }
    }
}

/// A thread's memory for the codes of a chunk.
#[derive(Default)]
pub(crate) struct JointMemory {
    streams: Buffer<u8>,
    parts: Option<Box<Parts>>,
}

/// Codes the tiles of a chunk, and keeps their quotients and escapes for its end.
pub(crate) struct JointWriter<'a> {
    code: &'a JointCode,
    isa: Isa,
    parts: &'a mut Parts,
    quotients: (&'a mut [u8], usize),
    escapes: (&'a mut [u8], usize),
}

impl<'a> JointWriter<'a> {
    pub(crate) fn new(
        code: &'a JointCode,
        isa: Isa,
        len: usize,
        memory: &'a mut JointMemory,
    ) -> Result<Self> {
        let (escapes, quotients) = grown(&mut memory.streams, 2 * len + PADDING)?.split_at_mut(len);
        let parts = memory.parts.get_or_insert_default();
        Ok(Self { code, isa, parts, quotients: (quotients, 0), escapes: (escapes, 0) })
    }

    /// The first half of coding the padded `exponents` of a tile, which rewrites the field `below`.
    pub(crate) fn split(
        &mut self,
        scales: Scales,
        exponents: &[u8],
        below: &mut [u8],
        prefetch: &mut [Prefetcher; 2],
    ) {
        let ((quotients, kept), (escapes, escaped)) = (&mut self.quotients, &mut self.escapes);
        let (job, buffers) =
            (self.code.job(scales), [below, &mut quotients[*kept..], &mut escapes[*escaped..]]);
        let counts = joint::encode(self.isa, job, exponents, buffers, self.parts, prefetch);
        (*kept, *escaped) = (*kept + counts[0], *escaped + counts[1]);
    }

    /// The second half, which follows the field below in a tile. Counts the bytes.
    pub(crate) fn write_tile(&self, len: usize, out: &mut [u8]) -> usize {
        self.parts.write(len, out)
    }

    /// Writes what follows the tiles and counts its bytes, if they fit.
    pub(crate) fn finish(self, out: &mut [u8]) -> Option<usize> {
        let ((quotients, count), (escapes, escaped)) = (self.quotients, self.escapes);
        let mut at = write_varint(out.get_mut(..varint_len(count as u64))?, count as u64);
        at += unary::encode(self.isa, quotients, count, &mut out[at..])?;
        out.get_mut(at..at + escaped)?.copy_from_slice(&escapes[..escaped]);
        Some(at + escaped)
    }
}

/// Undoes [`JointWriter`].
pub(crate) struct JointReader<'a> {
    code: &'a JointCode,
    isa: Isa,
    parts: &'a mut Parts,
    /// Those not yet taken, and how many they are. More bytes follow them.
    quotients: (&'a [u8], usize),
    escapes: Reader<'a>,
}

impl<'a> JointReader<'a> {
    /// `reader` has what follows the tiles of a chunk of `len`.
    pub(crate) fn new(
        code: &'a JointCode,
        isa: Isa,
        (mut reader, len): (Reader<'a>, usize),
        memory: &'a mut JointMemory,
    ) -> Result<Self> {
        let (count, quotients) = (reader.varint()?, grown(&mut memory.streams, len + PADDING)?);
        ensure!(count <= len, Corrupt, "a joint code has {count} quotients for {len} elements");
        unary::decode(isa, &mut reader, count, quotients)?;
        let parts = memory.parts.get_or_insert_default();
        Ok(Self { code, isa, parts, quotients: (quotients, count), escapes: reader })
    }

    /// Decodes the exponents of a tile's elements, and what their padded field `below` held before it was coded.
    pub(crate) fn read_tile(
        &mut self,
        scales: Scales,
        (tiles, below): (&mut Reader, &[u8]),
        outputs: [&mut [u8]; 2],
        prefetch: &mut [Prefetcher; 2],
    ) -> Result<()> {
        let (job, (quotients, left)) = (self.code.job(scales), self.quotients);
        let inputs = [tiles.rest(), quotients, self.escapes.rest()];
        let [used, taken, escaped] =
            joint::decode(self.isa, job, below, inputs, outputs, self.parts, prefetch);
        ensure!(taken <= left, Corrupt, "a joint code's quotients are cut short");
        self.quotients = (&quotients[taken..], left - taken);
        tiles.take(used)?;
        self.escapes.take(escaped).map(drop)
    }

    pub(crate) fn finish(self) -> Result<()> {
        ensure!(self.quotients.1 == 0, Corrupt, "a joint code has {} quotients too many", self.quotients.1);
        self.escapes.finish()
    }
}
