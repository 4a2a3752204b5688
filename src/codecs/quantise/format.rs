//! What codes and scales mean, and the heading that says so in a frame.

use super::Family;
use super::kernels::CodeFormat;
use super::kernels::measure::{self, Extremes};
use super::kernels::scales::{self, Scale};
use crate::error::{Result, ensure, error};
use crate::simd::{Isa, reduce};
use crate::wire::{Reader, write_varint};

/// A format byte and its varints.
pub(super) const LONGEST_HEADING: usize = 11;
/// From payload version 2, a chunk that opens with this byte and a row length has its blocks within rows.
pub(super) const IN_ROWS: u8 = 0xFF;
/// How many blocks are measured before their scales are chosen.
const BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format {
    pub(super) scale: Scale,
    pub(super) code_format: CodeFormat,
}

impl Format {
    fn byte(self) -> u8 {
        let scale = match self.scale {
            Scale::Signed => 0,
            Scale::Covering => 1,
            Scale::Mean => 2,
            Scale::Float => 3,
            Scale::PowerOfTwo => 4,
        };
        let code_format = match self.code_format {
            CodeFormat::Sign | CodeFormat::Integer(_) => self.code_format.bits() as u8,
            CodeFormat::E2m1 => 9,
            CodeFormat::E4m3 => 10,
            CodeFormat::E5m2 => 11,
        };
        scale << 4 | code_format
    }

    fn from_byte(byte: u8, family: Family) -> Option<Self> {
        let (scale, code_format) = match (family, byte) {
            (Family::Quant, 0x02..=0x08) => (Scale::Signed, CodeFormat::Integer(byte.into())),
            (Family::Quant, 0x12..=0x18) => (Scale::Covering, CodeFormat::Integer((byte & 0xF).into())),
            (Family::Sign, 0x21) => (Scale::Mean, CodeFormat::Sign),
            (Family::E4m3, 0x3A) => (Scale::Float, CodeFormat::E4m3),
            (Family::E5m2, 0x3B) => (Scale::Float, CodeFormat::E5m2),
            (Family::Mxfp4, 0x49) => (Scale::PowerOfTwo, CodeFormat::E2m1),
            (Family::Mxfp8, 0x4A) => (Scale::PowerOfTwo, CodeFormat::E4m3),
            (Family::Mxfp8, 0x4B) => (Scale::PowerOfTwo, CodeFormat::E5m2),
            _ => return None,
        };
        Some(Self { scale, code_format })
    }

    /// Writes the format and how many consecutive values share a scale, and returns the bytes that took.
    pub(super) fn write_heading(self, run: usize, out: &mut [u8]) -> usize {
        out[0] = self.byte();
        1 + write_varint(&mut out[1..], run as u64)
    }

    pub(super) fn read_heading(reader: &mut Reader, family: Family) -> Result<(Self, usize)> {
        let (byte, run) = (reader.u8()?, reader.varint()?);
        let format = Self::from_byte(byte, family)
            .ok_or_else(|| error!(Corrupt, "{byte:#04x} is not one of this codec's formats"))?;
        ensure!(run > 0, Corrupt, "a scale is shared by no values");
        Ok((format, run))
    }

    /// Stores a scale for each `block` values, and gives the factors that take them to codes.
    pub(super) fn scale_blocks(
        self,
        isa: Isa,
        values: &[f32],
        block: usize,
        stored: &mut [u8],
        factors: &mut [f32],
    ) {
        if self.scale == Scale::Mean {
            measure::mean_magnitudes(isa, values, block, factors);
            return scales::store_means(factors, stored);
        }
        let mut batch = [Extremes::default(); BATCH];
        let outputs = stored.chunks_mut(BATCH * self.scale.width()).zip(factors.chunks_mut(BATCH));
        for (values, (stored, factors)) in values.chunks(BATCH * block).zip(outputs) {
            let extremes = &mut batch[..factors.len()];
            self.measure(isa, values, block, extremes);
            scales::choose(isa, (self.scale, self.code_format), extremes, stored, factors);
        }
    }

    /// The extremes that each block's scale is chosen from.
    pub(super) fn measure(self, isa: Isa, values: &[f32], block: usize, out: &mut [Extremes]) {
        measure::extremes(isa, values, block, out);
        if self.scale == Scale::Float {
            // fp8 has codes of its own for what is not finite, so the other values keep their scale.
            for (index, extremes) in out.iter_mut().enumerate().filter(|(_, extremes)| !extremes.is_finite())
            {
                let values = &values[index * block..values.len().min((index + 1) * block)];
                let largest = reduce::max_finite_magnitude(isa, values);
                *extremes = Extremes { positive: largest.to_bits() as i32, negative: 0 };
            }
        }
    }

    /// The factors that take codes back to values.
    pub(super) fn read_scales(self, isa: Isa, stored: &[u8], factors: &mut [f32]) {
        scales::read(isa, (self.scale, self.code_format), stored, factors);
    }
}
