//! The big-endian buffer record, of which streams and GZIP payloads are made.

use std::io::{Read, Write};

use super::era::Era;
use super::fields;
use crate::error::{Result, error};

/// The name that opens a record. It says how wide the count is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mode {
    pub(super) name: &'static str,
    pub(super) era: Era,
}

const MODES: [Mode; 5] = [
    Mode::of(Era::JavaCpp),
    Mode::of(Era::LongShape),
    Mode::of(Era::MixedDataTypes),
    Mode { name: "HEAP", era: Era::JavaCpp },
    Mode { name: "DIRECT", era: Era::JavaCpp },
];

impl Mode {
    pub(super) const fn of(era: Era) -> Self {
        let name = match era {
            Era::JavaCpp => "JAVACPP",
            Era::LongShape => "LONG_SHAPE",
            Era::MixedDataTypes => "MIXED_DATA_TYPES",
        };
        Self { name, era }
    }

    pub(super) fn named(name: &str) -> Result<Self> {
        let mode = MODES.into_iter().find(|mode| mode.name == name);
        mode.ok_or_else(|| error!(Corrupt, "{name:?} is not an ND4J allocation mode"))
    }
}

/// What comes before a record's values.
pub(super) struct Record {
    pub(super) mode: Mode,
    pub(super) count: usize,
    pub(super) type_name: String,
}

impl Record {
    pub(super) fn read(reader: &mut impl Read) -> Result<Self> {
        let mode = Mode::named(&fields::name(reader, "allocation mode")?)?;
        let count = match mode.era {
            Era::JavaCpp => i32::from_be_bytes(fields::fixed(reader, "element count")?).into(),
            _ => i64::from_be_bytes(fields::fixed(reader, "element count")?),
        };
        let count = fields::size(count, "element count")?;
        Ok(Self { mode, count, type_name: fields::name(reader, "type name")? })
    }

    pub(super) fn put(out: &mut Vec<u8>, mode: Mode, count: usize, type_name: &str) -> Result<()> {
        fields::put_name(out, mode.name);
        if mode.era == Era::JavaCpp {
            let overflow =
                |_| error!(Limit, "the count {count} overflows the 32 bits of a {} record", mode.name);
            out.extend(i32::try_from(count).map_err(overflow)?.to_be_bytes());
        } else {
            out.extend((count as i64).to_be_bytes());
        }
        fields::put_name(out, type_name);
        Ok(())
    }
}

/// Values are swapped in pieces that stay in cache.
const PIECE_BYTES: usize = 1 << 16;

fn swap_bytes(values: &mut [u8], width: usize) {
    match width {
        2 => values.as_chunks_mut().0.iter_mut().for_each(|v| *v = u16::from_be_bytes(*v).to_le_bytes()),
        4 => values.as_chunks_mut().0.iter_mut().for_each(|v| *v = u32::from_be_bytes(*v).to_le_bytes()),
        8 => values.as_chunks_mut().0.iter_mut().for_each(|v| *v = u64::from_be_bytes(*v).to_le_bytes()),
        _ => {}
    }
}

/// Fills `values` with little-endian elements.
pub(super) fn read_values(reader: &mut impl Read, values: &mut [u8], width: usize) -> Result<()> {
    for piece in values.chunks_mut(PIECE_BYTES) {
        fields::fill(reader, piece, "values")?;
        swap_bytes(piece, width);
    }
    Ok(())
}

pub(super) fn write_values(writer: &mut impl Write, values: &[u8], width: usize) -> Result<()> {
    let mut swapped = Vec::new();
    for piece in values.chunks(PIECE_BYTES) {
        piece.clone_into(&mut swapped);
        swap_bytes(&mut swapped, width);
        writer.write_all(&swapped)?;
    }
    Ok(())
}
