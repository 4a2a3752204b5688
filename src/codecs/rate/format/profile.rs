//! A level offset for each column of a matrix, and its stored form.

use crate::codecs::rate::kernels::{BLOCK, Columns};
use crate::entropy::bits::{self, BitReader, BitWriter, fold_sign, number_bits, unfold_sign};
use crate::error::{Result, ensure};
use crate::wire::{Reader, put_varint, varint_len};

/// An offset is at most this many levels either way.
pub(crate) const MAX_OFFSET: i32 = 12;

/// A number of levels to add to a block's for each column.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// Zero if all offsets are, and nothing is stored.
    columns: usize,
    /// As [`Columns`] takes them.
    offsets: Vec<i8>,
}

impl Profile {
    pub(crate) fn flat() -> Self {
        Self { columns: 0, offsets: continued(&[0]) }
    }

    /// From an offset for each column.
    pub(crate) fn new(offsets: &[i8]) -> Self {
        Self { columns: offsets.len(), offsets: continued(offsets) }
    }

    /// The offset of each column; none if the profile is flat.
    pub(crate) fn by_column(&self) -> &[i8] {
        &self.offsets[..self.columns]
    }

    /// The bytes that a header spends on it.
    pub(crate) fn stored_len(&self) -> usize {
        if self.is_flat() {
            0
        } else {
            varint_len(self.columns as u64) + (5 + best_code(self.by_column()).1).div_ceil(8)
        }
    }

    pub(crate) fn is_flat(&self) -> bool {
        self.columns == 0
    }

    pub(crate) fn offsets(&self, start: usize) -> Columns<'_, i8> {
        Columns::new(&self.offsets, start)
    }

    /// As [`Columns`] takes them.
    pub(crate) fn continued(&self) -> &[i8] {
        &self.offsets
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let offsets = &self.offsets[..self.columns];
        let ((centre, order), bits) = best_code(offsets);
        put_varint(out, self.columns as u64);
        let start = out.len();
        out.resize(start + bits / 8 + 2 + bits::SLACK, 0);
        let mut writer = BitWriter::new(&mut out[start..]);
        writer.put(centre as u32, 3);
        writer.put(order, 2);
        offsets.iter().for_each(|&offset| writer.put_number(fold_sign(i32::from(offset) + centre), order));
        let len = writer.len();
        out.truncate(start + len);
    }

    /// Reads the profile of a tensor of `len` elements.
    pub(crate) fn read(reader: &mut Reader, len: usize) -> Result<Self> {
        const SUBJECT: &str = "the column profile";
        let columns = reader.varint()?;
        let fits = (1..=len).contains(&columns) && columns / 8 < reader.rest().len();
        ensure!(fits, Corrupt, "{SUBJECT} cannot hold {columns} columns");
        let mut bits = BitReader::new(reader.rest());
        let (centre, order) = (bits.get(3) as i32, bits.get(2));
        let mut offsets = Vec::with_capacity(columns);
        for _ in 0..columns {
            let offset = unfold_sign(bits.get_number(order)) - centre;
            ensure!(offset.abs() <= MAX_OFFSET, Corrupt, "{SUBJECT} has an offset of {offset}");
            offsets.push(offset as i8);
        }
        bits.finish_in(reader, SUBJECT)?;
        Ok(Self::new(&offsets))
    }
}

/// Repeats a value for each column as far as [`Columns`] needs.
pub(crate) fn continued<T: Copy>(values: &[T]) -> Vec<T> {
    let len = BLOCK.next_multiple_of(values.len()) + BLOCK - 1;
    let mut repeated = Vec::with_capacity(len);
    while repeated.len() < len {
        repeated.extend_from_slice(&values[..values.len().min(len - repeated.len())]);
    }
    repeated
}

/// The centre and the Exp-Golomb order that make `offsets` shortest, and their bits then.
fn best_code(offsets: &[i8]) -> ((i32, u32), usize) {
    let mut counts = [0; 2 * MAX_OFFSET as usize + 1];
    offsets.iter().for_each(|&offset| counts[(i32::from(offset) + MAX_OFFSET) as usize] += 1);
    let bits = |(centre, order)| {
        let each = (-MAX_OFFSET..).map(|offset| number_bits(fold_sign(offset + centre), order) as usize);
        each.zip(counts).map(|(bits, count)| bits * count).sum()
    };
    let codes = (0..4).flat_map(|centre| (0..4).map(move |order| (centre, order)));
    codes.map(|code| (code, bits(code))).min_by_key(|&(_, bits)| bits).expect("there are codes")
}
