//! Choosing, storing and reading the scales of blocks.
//!
//! These loops have no branches, so the compiler vectorises the same source for each instruction set.

use half::bf16;

use super::CodeFormat;
use super::measure::Extremes;
use crate::simd::dispatch::dispatch;
use crate::simd::{INFINITY, Isa};

const BF16_NAN: u32 = 0x7FC0;
const BF16_LARGEST: u32 = bf16::MAX.to_bits() as u32;
/// 2^-119 as a bf16: the least range whose 128th part, and the reciprocal of that, are normal.
const LEAST_RANGE: u32 = 8 << 7;
/// Far enough below `f32::MAX` that a quotient rounded up and multiplied back stays finite.
const LARGEST_MAGNITUDE: u32 = INFINITY - 16;
const E8M0_NAN: u8 = 0xFF;

/// How a block's scale is chosen and stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scale {
    /// A bf16 whose sign sends the largest magnitude to the one negative integer that has no positive twin.
    Signed,
    /// A bf16 at or above the largest magnitude, which the largest positive integer stands for.
    Covering,
    /// The mean magnitude, as a bf16.
    Mean,
    /// An `f32` that sends the largest magnitude to the largest code.
    Float,
    /// OCP microscaling's E8M0, which sends the largest magnitude to the codes' top binade.
    PowerOfTwo,
}

impl Scale {
    /// Bytes in a stored scale.
    pub(crate) const fn width(self) -> usize {
        match self {
            Self::PowerOfTwo => 1,
            Self::Signed | Self::Covering | Self::Mean => 2,
            Self::Float => 4,
        }
    }

    /// The code's value that a stored bf16 is the product for.
    #[inline(always)]
    fn top(self, code_format: CodeFormat) -> f32 {
        code_format.largest() + if self == Self::Signed { 1.0 } else { 0.0 }
    }
}

/// Stores each block's scale, and gives the factor that takes its values to codes.
/// A block that is not finite gets NaN and a factor of 0, except that [`Scale::Float`] wants finite extremes.
pub(crate) fn choose(
    isa: Isa,
    (scale, code_format): (Scale, CodeFormat),
    extremes: &[Extremes],
    stored: &mut [u8],
    factors: &mut [f32],
) {
    assert!(stored.len() == extremes.len() * scale.width() && factors.len() == extremes.len());
    dispatch!(isa, choose_all(scale, code_format, extremes, stored, factors));
}

#[inline(always)]
pub(super) fn choose_all(
    scale: Scale,
    code_format: CodeFormat,
    extremes: &[Extremes],
    stored: &mut [u8],
    factors: &mut [f32],
) {
    macro_rules! each {
        (|$block:ident| $choice:expr) => {
            for ((&$block, stored), factor) in extremes.iter().zip(stored.as_chunks_mut().0).zip(factors) {
                (*stored, *factor) = $choice;
            }
        };
    }
    let top = scale.top(code_format);
    match scale {
        Scale::Signed => {
            // With few levels, clipping the extreme a little for a finer step pays; with many it does not.
            let rounding = if code_format.bits() > 6 { 0x7FFF } else { 0 };
            let stretch = top / (top - 0.5);
            each!(|block| {
                // The other side has one level fewer, and must stay within half a step of its last.
                let other = f32::from_bits(block.positive.min(block.negative).max(0) as u32) * stretch;
                let range = ((block.magnitude() + rounding) >> 16).max(round_up(other.to_bits()));
                store_range(block, range, u32::from(block.positive > block.negative) << 15, top)
            });
        }
        Scale::Covering => each!(|block| store_range(block, round_up(block.magnitude()), 0, top)),
        Scale::Float => each!(|block| {
            let step = f32::from_bits(block.magnitude().min(LARGEST_MAGNITUDE)) / top;
            let step = f32::from_bits(step.to_bits().max(f32::MIN_POSITIVE.to_bits()));
            (step.to_le_bytes(), 1.0 / step)
        }),
        Scale::PowerOfTwo => each!(|block| {
            let exponent = (block.magnitude() >> 23).saturating_sub((top.to_bits() >> 23) - 127);
            let factor = f32::from_bits((254 - exponent) << 23);
            if block.is_finite() { ([exponent as u8], factor) } else { ([E8M0_NAN], 0.0) }
        }),
        Scale::Mean => unreachable!("means are stored by `store_means`"),
    }
}

/// The least bf16 at or above a magnitude.
#[inline(always)]
fn round_up(magnitude: u32) -> u32 {
    magnitude.wrapping_add(0xFFFF) >> 16
}

#[inline(always)]
fn store_range(block: Extremes, range: u32, sign: u32, top: f32) -> ([u8; 2], f32) {
    let range = range.clamp(LEAST_RANGE, BF16_LARGEST) | sign;
    let factor = top / f32::from_bits(range << 16);
    let range = if block.magnitude() == 0 { 0 } else { range };
    let (range, factor) = if block.is_finite() { (range, factor) } else { (BF16_NAN, 0.0) };
    ((range as u16).to_le_bytes(), factor)
}

/// Stores mean magnitudes as [`Scale::Mean`].
#[inline(always)]
pub(crate) fn store_means(means: &[f32], stored: &mut [u8]) {
    for (&mean, stored) in means.iter().zip(stored.as_chunks_mut().0) {
        let nearest = (mean.to_bits().wrapping_add(0x8000) >> 16).min(BF16_LARGEST);
        *stored = (if mean.is_finite() { nearest } else { BF16_NAN } as u16).to_le_bytes();
    }
}

/// The factor that takes codes back to each block's values.
pub(crate) fn read(isa: Isa, (scale, code_format): (Scale, CodeFormat), stored: &[u8], factors: &mut [f32]) {
    assert_eq!(stored.len(), factors.len() * scale.width());
    dispatch!(isa, read_all(scale, code_format, stored, factors));
}

#[inline(always)]
pub(super) fn read_all(scale: Scale, code_format: CodeFormat, stored: &[u8], factors: &mut [f32]) {
    macro_rules! each {
        (|$bytes:ident| $factor:expr) => {
            for (&$bytes, factor) in stored.as_chunks().0.iter().zip(factors) {
                *factor = $factor;
            }
        };
    }
    let top = scale.top(code_format);
    match scale {
        Scale::Signed | Scale::Covering | Scale::Mean => {
            each!(|bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16) / top);
        }
        Scale::Float => each!(|bytes| f32::from_le_bytes(bytes)),
        Scale::PowerOfTwo => each!(|bytes| {
            let [exponent] = bytes;
            // The top bit of the mantissa makes 0 into 2^-127, and infinity into NaN.
            let special = u32::from(exponent == 0 || exponent == E8M0_NAN) << 22;
            f32::from_bits(u32::from(exponent) << 23 | special)
        }),
    }
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for format @ (scale, _) in [
        (Scale::Signed, CodeFormat::Integer(8)),
        (Scale::Covering, CodeFormat::Integer(4)),
        (Scale::Float, CodeFormat::E4m3),
        (Scale::PowerOfTwo, CodeFormat::E2m1),
    ] {
        cases.add(format!("choose {scale:?} scales"), move |isa, input, out| {
            let count = input.floats.len() / 4;
            let (extremes, factors) = out.floats.split_at_mut(2 * count);
            let extremes: &mut [Extremes] = bytemuck::cast_slice_mut(extremes);
            for (extremes, &value) in extremes.iter_mut().zip(input.floats) {
                let bits = value.abs().to_bits() as i32;
                *extremes = Extremes { positive: bits, negative: bits ^ (bits << 4 & 0xFF_FFFF) };
            }
            choose(isa, format, extremes, &mut out.bytes[..count * scale.width()], &mut factors[..count]);
        });
        cases.add_memory_bound(&format!("read {scale:?} scales"), move |isa, input, out| {
            read(isa, format, &input.bytes[..out.floats.len() * scale.width()], out.floats);
        });
    }
}
