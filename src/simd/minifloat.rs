//! 8-bit floats, a vector at a time. The scalar twins are [`Minifloat`]'s own methods.

use super::INFINITY;
use super::isa::{LANES, Simd};
use crate::element::Minifloat;

/// The code nearest to each magnitude, which the caller has clamped to the format's range.
#[inline(always)]
pub(crate) fn round_magnitude<S: Simd>(s: S, format: Minifloat, magnitude: S::Vector) -> S::Vector {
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
pub(crate) fn encode<S: Simd>(s: S, format: Minifloat, values: S::Vector) -> S::Vector {
    let magnitude = s.magnitude(values);
    // Infinity's code follows the largest value's, so the next step up rounds to it.
    let (ceiling, is_nan) = match format.infinity {
        Some(_) => (format.largest.to_bits() + (1 << (23 - format.mantissa_bits)), s.is_nan(magnitude)),
        None => (format.largest.to_bits(), s.is_not_finite(magnitude)),
    };
    let code = round_magnitude(s, format, s.min(magnitude, s.splat(ceiling)));
    s.select(is_nan, s.splat(Minifloat::NAN.into()), s.or(code, s.shr(s.sign(values), 24)))
}

/// [`Minifloat::decode`] of each code, by way of an `f16` with the same mantissa and exponent fields.
#[inline(always)]
pub(crate) fn decode<S: Simd>(s: S, format: Minifloat, codes: [u8; LANES]) -> S::Vector {
    const HALF_BIAS: u32 = 15;
    let mut halves = [0; LANES];
    // The compiler turns this into 16-bit vector operations, which are half as many.
    for (half, code) in halves.iter_mut().zip(codes) {
        let code = i16::from(code as i8);
        let magnitude = match code & 0x7F {
            unsigned if unsigned > format.top_code().into() => 0x7E00,
            unsigned if Some(unsigned) == format.infinity.map(i16::from) => 0x7C00,
            unsigned => unsigned << (10 - format.mantissa_bits),
        };
        *half = (magnitude | code & i16::MIN) as u16;
    }
    match HALF_BIAS - format.bias {
        0 => s.f16_to_f32(halves),
        shift => s.mul_f32(s.f16_to_f32(halves), s.splat_f32((1 << shift) as f32)),
    }
}
