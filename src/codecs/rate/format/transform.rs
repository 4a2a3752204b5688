//! What turns a tensor's dequantised values into its own.

use super::header::{OFFSET, PALETTE};
use crate::entropy::bits::fold_sign;
use crate::error::{Result, ensure};
use crate::linalg::product::{Base, Product};
use crate::simd::{Isa, Store};
use crate::wire::Reader;

pub(crate) const MAX_PALETTE_LEN: usize = 256;

pub(crate) enum Transform {
    /// A low-rank part is added.
    Factors(Product),
    /// A constant is added.
    Offset(f32),
    /// Each value, as a folded integer, picks an entry.
    Palette(Vec<f32>),
}

impl Transform {
    /// An offset, and its stored form.
    pub(crate) fn offset(offset: f32) -> (Self, Vec<u8>) {
        (Self::Offset(offset), [&[OFFSET], &offset.to_le_bytes()[..]].concat())
    }

    /// A palette of 1 to [`MAX_PALETTE_LEN`] entries, and its stored form.
    pub(crate) fn palette(entries: Vec<f32>) -> (Self, Vec<u8>) {
        let stored = [&[PALETTE, (entries.len() - 1) as u8], bytemuck::cast_slice(&entries)].concat();
        (Self::Palette(entries), stored)
    }

    /// Reads the offset or the palette that follows `first`.
    pub(super) fn read(first: u8, reader: &mut Reader) -> Result<Self> {
        let count = if first == PALETTE { usize::from(reader.u8()?) + 1 } else { 1 };
        let values = reader.floats(count)?;
        ensure!(
            values.iter().all(|value| value.is_finite()),
            Corrupt,
            "an offset or a palette entry is not finite"
        );
        Ok(if first == PALETTE { Self::Palette(values.to_vec()) } else { Self::Offset(values[0]) })
    }

    /// Writes what becomes of `values`, which start at element `start`.
    pub(super) fn apply(&self, isa: Isa, start: usize, values: &[f32], out: &mut [f32], store: Store) {
        match self {
            Self::Factors(product) => product.write(isa, start, Base::Plus(values), out, store),
            Self::Offset(offset) => out.iter_mut().zip(values).for_each(|(out, value)| *out = value + offset),
            Self::Palette(entries) => {
                for (out, &value) in out.iter_mut().zip(values) {
                    *out = entries[(fold_sign((value as i8).into()) as usize).min(entries.len() - 1)];
                }
            }
        }
    }
}
