//! One prefix code for a float's exponent and two bits of the field below it.
//!
//! The first bits of a mantissa depend on the exponent, and the exponents of a bell curve are too few for
//! codes of whole bits to fit them well. Coding them together, with a table for each quarter of an octave
//! that a row's scale can lie in, gains on both. A code has three or four bits, and then perhaps a quotient
//! in unary, as in a Golomb code.

use super::rows::RowScales;
use crate::codecs::exact::kernels::joint::{self, Job, MAX_GROUPS, PHASES, Parts, SYMBOLS, Table};
use crate::entropy::bits::{BitReader, BitWriter, fold_sign, unfold_sign};
use crate::entropy::{Bitmap, unary};
use crate::error::{Result, ensure, error};
use crate::simd::{Isa, Prefetcher};
use crate::wire::Reader;

pub(crate) const SHORT_COUNTS: std::ops::Range<u8> = 0..4;
pub(crate) const LONG_COUNTS: std::ops::Range<u8> = 4..8;
const MAX_SHIFT: u32 = 6;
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

impl StoredTable {
    pub(crate) fn table(&self) -> Table {
        let mut order: [u16; SYMBOLS] =
            std::array::from_fn(|symbol| u16::from(self.keys[symbol]) << 8 | symbol as u16);
        order.sort_unstable();
        Table::new(order.map(|entry| entry as u8), self.short, self.long)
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
    stored: [StoredTable; PHASES],
    tables: [Table; PHASES],
}

impl JointCode {
    /// More than [`Self::write`] takes: a step between keys has 11 bits at most.
    pub(crate) const MAX_STORED_LEN: usize = 3 + PHASES * SYMBOLS * 11 / 8;

    /// `shift` is where the two bits lie in their field.
    pub(crate) fn new(shift: u32, stored: [StoredTable; PHASES]) -> Self {
        Self { shift, stored, tables: stored.each_ref().map(StoredTable::table) }
    }

    pub(crate) fn write(&self, writer: &mut BitWriter) {
        writer.put(self.shift, 3);
        self.stored.iter().for_each(|table| table.write(writer));
    }

    pub(crate) fn read(reader: &mut BitReader) -> Result<Self> {
        let shift = reader.get(3);
        ensure!(shift <= MAX_SHIFT, Corrupt, "a joint code takes bits from outside their field");
        let mut table = || StoredTable::read(reader);
        let stored = [table()?, table()?, table()?, table()?];
        Ok(Self::new(shift, stored))
    }

    /// The room that [`Self::write_parts`] needs for `len` elements.
    pub(crate) const fn room(len: usize) -> usize {
        2 * len.div_ceil(8) + unary::room(len) + len
    }

    fn job<'a>(&'a self, scales: &'a [u16; MAX_GROUPS], len: usize) -> Job<'a> {
        Job { tables: &self.tables, shift: self.shift, scales, len }
    }

    /// The first half of encoding `len` elements, which are those that are `kept`: see [`joint::encode`].
    pub(crate) fn split(
        &self,
        isa: Isa,
        (scales, kept, len): (&RowScales, Option<&Bitmap>, usize),
        buffers: [&mut [u8]; 3],
        parts: &mut Parts,
        prefetch: &mut [Prefetcher; 2],
    ) {
        joint::encode(isa, self.job(&scales.of_groups(kept), len), buffers, parts, prefetch);
    }

    /// The second half, which follows the field below in a tile. Counts the bytes.
    pub(crate) fn write_parts(
        isa: Isa,
        parts: &Parts,
        len: usize,
        quotients: &[u8],
        out: &mut [u8],
    ) -> usize {
        let mut at = 0;
        for (words, bits) in [(&parts.thirds[..], len), (&parts.fourths, parts.fourth_count)] {
            let bytes = &bytemuck::cast_slice(words)[..bits.div_ceil(8)];
            out[at..][..bytes.len()].copy_from_slice(bytes);
            at += bytes.len();
        }
        at += unary::encode(isa, &quotients[..parts.quotient_count], &mut out[at..]);
        out[at..][..parts.escape_count].copy_from_slice(&parts.escapes[..parts.escape_count]);
        at + parts.escape_count
    }

    /// Decodes the exponents of `len` elements, and what their padded field `below` held before it was coded.
    pub(crate) fn decode(
        &self,
        isa: Isa,
        (scales, kept, len): (&RowScales, Option<&Bitmap>, usize),
        (reader, below): (&mut Reader, &[u8]),
        [exponents, restored, spare]: [&mut [u8]; 3],
        [input, output]: &mut [Prefetcher; 2],
    ) -> Result<()> {
        let scales = scales.of_groups(kept);
        let (job, thirds) = (self.job(&scales, len), reader.take(len.div_ceil(8))?);
        let [fourths, quotients] =
            joint::read_heads(isa, job, [below, thirds, reader.rest()], exponents, *output);
        reader.take(fourths.div_ceil(8))?;
        let used = unary::decode(isa, reader.rest(), &mut spare[..quotients], restored);
        reader.take(used.ok_or_else(|| error!(Corrupt, "a joint code's quotients are cut short"))?)?;
        let escapes = joint::decode(isa, job, [below, spare, reader.rest()], [exponents, restored], input);
        reader.take(escapes).map(drop)
    }
}
