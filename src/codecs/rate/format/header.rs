//! What all chunks of a tensor share, and its stored form.

use super::levels::{Binning, RoundingMode};
use super::model::Model;
use super::profile::Profile;
use crate::codecs::rate::kernels::Dequantiser;
use crate::entropy::context_rans::StreamLayout;
use crate::error::{Result, ensure};
use crate::wire::Reader;

/// The first byte of a header that holds no [`QuantiserHeader`], and no more bytes.
pub(crate) const STORED: u8 = 0;
pub(crate) const ZEROS: u8 = 1;
pub(crate) const NOT_FINITE: u8 = 2;
/// From payload version 2 on, the first byte of a transform that comes before the [`QuantiserHeader`].
pub(crate) const OFFSET: u8 = 3;
pub(crate) const PALETTE: u8 = 4;

// The first byte of one that does has the shape in bits 0 and 1, and the binning in bits 2 and 3.
const HAS_ROWS: u8 = 1 << 4;
const HAS_PROFILE: u8 = 1 << 5;
pub(crate) const HAS_FACTORS: u8 = 1 << 6;
const CODED: u8 = 1 << 7;

/// The bytes of a quantiser header with built-in tables and a flat profile.
pub(crate) const SHORTEST_LEN: usize = 6;

/// A quantiser and the model of its integers.
pub(crate) struct QuantiserHeader {
    pub(crate) mode: RoundingMode,
    pub(crate) step: f32,
    /// Where values lie around a multiple of the step, in 256ths of it and away from zero.
    pub(crate) centroid: i8,
    pub(crate) profile: Profile,
    pub(crate) model: Model,
    /// Follows from the payload version.
    pub(crate) layout: StreamLayout,
}

impl QuantiserHeader {
    pub(crate) fn dequantiser(&self) -> Dequantiser {
        Dequantiser { step: self.step, offset: f32::from(self.centroid) / 256.0 * self.step }
    }

    /// Appends the header, with `flags` added to its first byte.
    pub(crate) fn write(&self, flags: u8, out: &mut Vec<u8>) {
        let profile = if self.profile.is_flat() { 0 } else { HAS_PROFILE };
        let rows = if self.model.has_fitted_rows() { HAS_ROWS } else { 0 };
        out.push(CODED | flags | profile | rows | self.model.binning().code() << 2 | self.model.shape());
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
    pub(crate) fn read(first: u8, reader: &mut Reader, len: usize, layout: StreamLayout) -> Result<Self> {
        let binning = Binning::from_code(first >> 2 & 3);
        let is_known = first & CODED != 0 && (binning != Binning::Unshifted || layout == StreamLayout::Split);
        ensure!(is_known, Corrupt, "unknown mode {first:#04x}");
        let (step, centroid) = (reader.f32()?, reader.u8()? as i8);
        ensure!(step > 0.0 && step.is_finite(), Corrupt, "{step} is no step");
        let profile = if first & HAS_PROFILE == 0 { Profile::flat() } else { Profile::read(reader, len)? };
        let model = match first & HAS_ROWS {
            0 => Model::built_in(binning, first & 3),
            _ => Model::read_rows(binning, first & 3, reader)?,
        };
        Ok(Self { mode: binning.mode(), step, centroid, profile, model, layout })
    }
}
