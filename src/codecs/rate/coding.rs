//! What all chunks of a tensor share, and its stored form.

use super::columns::Profile;
use super::kernels::Dequantiser;
use super::model::Model;
use super::scale::Family;
use crate::error::{Result, ensure, error};
use crate::wire::Reader;

/// The first byte of a header that holds no [`Coding`], and no more bytes.
pub(super) const STORED: u8 = 0;
pub(super) const ZEROS: u8 = 1;
pub(super) const NOT_FINITE: u8 = 2;

// The first byte of one that does has the shape in bits 0 and 1, and the family in bits 2 and 3.
const HAS_ROWS: u8 = 1 << 4;
const HAS_PROFILE: u8 = 1 << 5;
pub(super) const HAS_FACTORS: u8 = 1 << 6;
const CODED: u8 = 1 << 7;

/// The bytes of a coding with built-in tables and a flat profile.
pub(super) const SHORTEST_LEN: usize = 6;

/// A quantiser and the model of its integers.
pub(super) struct Coding {
    pub(super) family: Family,
    pub(super) step: f32,
    /// Where values lie around a multiple of the step, in 256ths of it and away from zero.
    pub(super) centroid: i8,
    pub(super) profile: Profile,
    pub(super) model: Model,
}

impl Coding {
    pub(super) fn dequantiser(&self) -> Dequantiser {
        Dequantiser { step: self.step, offset: f32::from(self.centroid) / 256.0 * self.step }
    }

    /// Appends the coding, with `flags` added to its first byte.
    pub(super) fn write(&self, flags: u8, out: &mut Vec<u8>) {
        let profile = if self.profile.is_flat() { 0 } else { HAS_PROFILE };
        let rows = if self.model.has_fitted_rows() { HAS_ROWS } else { 0 };
        out.push(CODED | flags | profile | rows | (self.family as u8) << 2 | self.model.shape());
        out.extend(self.step.to_le_bytes());
        out.push(self.centroid as u8);
        if profile != 0 {
            self.profile.write(out);
        }
        if rows != 0 {
            self.model.write_rows(out);
        }
    }

    /// Reads what follows the `first` byte, for a tensor of `len` elements.
    pub(super) fn read(first: u8, reader: &mut Reader, len: usize) -> Result<Self> {
        let family = Family::ALL.get(usize::from(first >> 2 & 3)).filter(|_| first & CODED != 0);
        let family = *family.ok_or_else(|| error!(Corrupt, "unknown mode {first:#04x}"))?;
        let (step, centroid) = (reader.f32()?, reader.u8()? as i8);
        ensure!(step > 0.0 && step.is_finite(), Corrupt, "{step} is no step");
        let profile = if first & HAS_PROFILE == 0 { Profile::flat() } else { Profile::read(reader, len)? };
        let model = match first & HAS_ROWS {
            0 => Model::built_in(family, first & 3),
            _ => Model::read_rows(family, first & 3, reader)?,
        };
        Ok(Self { family, step, centroid, profile, model })
    }
}
