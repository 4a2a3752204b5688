//! The big-endian buffer record, of which streams and GZIP payloads are made.

use std::io::{Read, Write};

use super::era::Era;
use super::fields;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};

/// The name that opens a record. It says how wide the count is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mode {
    pub(super) name: &'static str,
    pub(super) era: Era,
    /// Whether `LONG` takes 8 bytes even in the oldest era, as gradpack's first release wrote it.
    pub(super) has_wide_longs: bool,
}

const MODES: [Mode; 5] = [
    Mode::of(Era::JavaCpp),
    Mode::of(Era::LongShape),
    Mode::of(Era::MixedDataTypes),
    Mode { name: "HEAP", ..Mode::of(Era::JavaCpp) },
    Mode { name: "DIRECT", ..Mode::of(Era::JavaCpp) },
];

impl Mode {
    pub(super) const fn of(era: Era) -> Self {
        let name = match era {
            Era::JavaCpp => "JAVACPP",
            Era::LongShape => "LONG_SHAPE",
            Era::MixedDataTypes => "MIXED_DATA_TYPES",
        };
        Self { name, era, has_wide_longs: false }
    }

    /// Through 1.0.0-beta, ND4J's writer has no case for `LONG`, whose elements go out as 32-bit floats.
    pub(super) fn stored_type(self, type_ex: TypeEx) -> TypeEx {
        let is_narrowed = self.era == Era::JavaCpp && type_ex == TypeEx::Int64 && !self.has_wide_longs;
        if is_narrowed { TypeEx::Float } else { type_ex }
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

/// Fills `values` with little-endian elements, from a record of this `mode`.
pub(super) fn read_values(
    reader: &mut impl Read,
    values: &mut [u8],
    type_ex: TypeEx,
    mode: Mode,
) -> Result<()> {
    for piece in values.chunks_mut(PIECE_BYTES) {
        if mode.stored_type(type_ex) == type_ex {
            fields::fill(reader, piece, "values")?;
            swap_bytes(piece, type_ex.width());
            continue;
        }
        let mut floats = vec![[0; 4]; piece.len() / type_ex.width()];
        fields::fill(reader, floats.as_flattened_mut(), "values")?;
        for (long, float) in
            piece.as_chunks_mut().0.iter_mut().zip(floats.into_iter().map(f32::from_be_bytes))
        {
            let is_whole = (float as i64 as f32).to_bits() == float.to_bits();
            ensure!(is_whole, Corrupt, "a {} record of LONG holds {float:e}, which is no integer", mode.name);
            *long = (float as i64).to_le_bytes();
        }
    }
    Ok(())
}

/// Refuses values that a record of this `mode` would change.
pub(super) fn check_values(values: &[u8], type_ex: TypeEx, mode: Mode) -> Result<()> {
    if mode.stored_type(type_ex) != type_ex {
        for long in values.as_chunks().0.iter().copied().map(i64::from_le_bytes) {
            ensure!(
                long as f32 as i64 == long,
                Unsupported,
                "ND4J through 1.0.0-beta streams LONG as 32-bit floats, which cannot hold {long}"
            );
        }
    }
    Ok(())
}

pub(super) fn write_values(
    writer: &mut impl Write,
    values: &[u8],
    type_ex: TypeEx,
    mode: Mode,
) -> Result<()> {
    let mut stored = Vec::new();
    for piece in values.chunks(PIECE_BYTES) {
        if mode.stored_type(type_ex) == type_ex {
            piece.clone_into(&mut stored);
            swap_bytes(&mut stored, type_ex.width());
        } else {
            stored.clear();
            let longs = piece.as_chunks().0.iter().copied().map(i64::from_le_bytes);
            stored.extend(longs.flat_map(|long| (long as f32).to_be_bytes()));
        }
        writer.write_all(&stored)?;
    }
    Ok(())
}
