//! 8-bit floats, a vector at a time. The scalar twins are [`Minifloat`]'s own methods.

use super::INFINITY;
use super::isa::Simd;
use crate::element::Minifloat;

/// The code nearest to each magnitude, which the caller has clamped to the format's range.
#[inline(always)]
pub(super) fn round_magnitude<S: Simd>(s: S, format: Minifloat, magnitude: S::Vector) -> S::Vector {
    let dropped = 23 - format.mantissa_bits;
    let least_normal = s.splat(format.least_normal_bits());
    let exponent = s.max(s.and(magnitude, s.splat(INFINITY)), least_normal);
    // Adding a power of two whose last bit is worth one step makes the float adder do the rounding.
    let rounder = s.add(exponent, s.splat(dropped << 23));
    let steps = s.sub(s.add_f32(magnitude, rounder), rounder);
    s.add(steps, s.shr(s.sub(exponent, least_normal), dropped))
}

/// [`Minifloat::encode`] of each lane.
#[inline(always)]
pub(super) fn encode<S: Simd>(s: S, format: Minifloat, values: S::Vector) -> S::Vector {
    let magnitude = s.magnitude(values);
    // Infinity's code follows the largest value's, so the next step up rounds to it.
    let (ceiling, is_nan) = match format.infinity {
        Some(_) => (format.largest.to_bits() + (1 << (23 - format.mantissa_bits)), s.is_nan(magnitude)),
        None => (format.largest.to_bits(), s.is_not_finite(magnitude)),
    };
    let code = round_magnitude(s, format, s.min(magnitude, s.splat(ceiling)));
    s.select(is_nan, s.splat(Minifloat::NAN.into()), s.or(code, s.shr(s.sign(values), 24)))
}

/// [`Minifloat::decode`] of each lane.
#[inline(always)]
pub(super) fn decode<S: Simd>(s: S, format: Minifloat, codes: S::Vector) -> S::Vector {
    let unsigned = s.and(codes, s.splat(0x7F));
    let subnormal = s.mul_f32(s.i32_to_f32(unsigned), s.splat_f32(format.subnormal_step()));
    let normal =
        s.add(s.shl(unsigned, 23 - format.mantissa_bits), s.splat(format.least_normal_bits() - (1 << 23)));
    let mut magnitude = s.select(s.greater(s.splat(1 << format.mantissa_bits), unsigned), subnormal, normal);
    if let Some(infinity) = format.infinity {
        magnitude = s.select(s.greater(s.splat(infinity.into()), unsigned), magnitude, s.splat(INFINITY));
    }
    magnitude =
        s.select(s.greater(unsigned, s.splat(format.top_code().into())), s.splat(0x7FC0_0000), magnitude);
    s.or(magnitude, s.sign(s.shl(codes, 24)))
}
