//! What a chunk says of its changes, given the old exponent.

use super::code::Code;
use crate::entropy::bits::{BitReader, BitWriter};
use crate::entropy::context_rans::{CONTEXTS, Row, Tables, read_row, row_of, write_row};
use crate::error::{Result, ensure};

pub(crate) const CLASSES: usize = 5;
/// The contexts that steps have. One more fills the stream's last block.
pub(crate) const STEP_CONTEXTS: usize = 8;
pub(crate) const PADDING_CONTEXT: u8 = STEP_CONTEXTS as u8;
/// More than [`Classes::write`] and [`Scale::write`] take together.
pub(crate) const MAX_STORED_LEN: usize = 32 + 17 * STEP_CONTEXTS;

/// Ranges of exponents within which elements are about equally likely to change: the highest of each but the last.
#[derive(Clone, Copy)]
pub(crate) struct Classes(pub(crate) [u8; CLASSES - 1]);

impl Classes {
    #[inline]
    pub(crate) fn of(self, exponent: u8) -> usize {
        self.0.iter().filter(|&&top| exponent > top).count()
    }

    pub(crate) fn write(self, writer: &mut BitWriter) {
        writer.put(self.0[0].into(), 8);
        self.0.windows(2).for_each(|pair| writer.put_number((pair[1] - pair[0]).into(), 0));
    }

    pub(crate) fn read(reader: &mut BitReader) -> Result<Self> {
        let mut tops = [reader.get(8); CLASSES - 1];
        (1..CLASSES - 1).for_each(|class| tops[class] = tops[class - 1] + reader.get_number(0));
        ensure!(tops[CLASSES - 2] <= 255, Corrupt, "a class ends above the highest exponent");
        Ok(Self(tops.map(|top| top as u8)))
    }
}

/// How large steps are: `2^(pivot - exponent)` codes, but from `2^floor` to `2^cap`.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    /// Low bits that are 0 in every step, and are left out before anything else.
    pub(crate) unit: u32,
    pub(crate) floor: u32,
    pub(crate) cap: u32,
    pub(crate) pivot: u32,
}

impl Scale {
    #[inline(always)]
    fn level(self, exponent: u8) -> i32 {
        self.pivot as i32 - i32::from(exponent)
    }

    /// The low bits of a step that are stored as they are.
    #[inline(always)]
    pub(crate) fn shift(self, exponent: u8) -> u32 {
        self.level(exponent).min(self.cap as i32).max(self.floor as i32) as u32
    }

    #[inline(always)]
    pub(crate) fn context(self, exponent: u8) -> u8 {
        let (level, floor) = (self.level(exponent), self.floor as i32);
        // Steps as large as the value itself often change its sign, so they have a context of their own.
        if (level > floor) & (level + 2 >= self.cap as i32) { 7 } else { (floor - level).clamp(0, 6) as u8 }
    }

    /// The raw bits of a step that has this integer.
    #[inline(always)]
    pub(crate) fn raw_width<T: Code>(self, exponent: u8, integer: i8) -> u8 {
        std::hint::select_unpredictable(integer == 0, T::BITS - self.unit, self.shift(exponent)) as u8
    }

    pub(crate) fn write(self, rows: &[Option<Row>; STEP_CONTEXTS], writer: &mut BitWriter) {
        [self.unit, self.floor, self.cap].into_iter().for_each(|field| writer.put(field, 6));
        writer.put(self.pivot, 9);
        for row in rows {
            writer.put(row.is_some().into(), 1);
            row.iter().for_each(|row| write_row(row, writer));
        }
    }

    pub(crate) fn read(reader: &mut BitReader) -> Result<(Self, Tables)> {
        let [unit, floor, cap, pivot] = [6, 6, 6, 9].map(|width| reader.get(width));
        let mut rows = [None; STEP_CONTEXTS];
        for row in &mut rows {
            *row = (reader.get(1) == 1).then(|| read_row(reader)).transpose()?;
        }
        Ok((Self { unit, floor, cap, pivot }, tables(&rows)))
    }
}

/// A context without a row expects zeros.
pub(crate) fn tables(rows: &[Option<Row>; STEP_CONTEXTS]) -> Tables {
    let zeros = row_of([0.0; _]);
    let row = |context: usize| rows.get(context).copied().flatten().unwrap_or(zeros);
    Tables::new(std::array::from_fn(row), [0; CONTEXTS])
}
