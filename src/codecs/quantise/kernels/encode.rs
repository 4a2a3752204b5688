//! Scaling values to codes and packing those.

use super::{CodeFormat, E2M1, Factor, Factors, TILE};
use crate::element::Minifloat;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};
use crate::simd::minifloat::round_magnitude;
use crate::simd::random::Random;
use crate::simd::{Isa, MAGNITUDE};

/// Values that are packed together: at any width they fill whole bytes.
pub(super) const GROUP: usize = 4 * LANES;

/// Adding this leaves a float's nearest integer, ties to even, in the low bits of the sum.
const ROUNDER: f32 = (3 << 22) as f32;

/// Fills the start of `out` with the code nearest to each value times its factor, saturating finite products.
///
/// With `random`, integers round up or down so that the mean is right, and the lowest code is not used.
/// [`CodeFormat::Sign`] takes the sign bit and ignores the factors.
pub(crate) fn encode(
    isa: Isa,
    code_format: CodeFormat,
    random: Option<Random>,
    values: &[f32],
    factors: Factors,
    out: &mut [u8],
) {
    let (groups, out) =
        (values.as_chunks::<LANES>().0.as_chunks().0, &mut out[..code_format.packed_len(values.len())]);
    let body = &mut *out;
    let done = dispatch!(isa, 0, |s| {
        match factors {
            Factors::PerVector(all) => encode_vector(s, code_format, random, groups, all, body),
            Factors::PerValue(all) => {
                encode_vector(s, code_format, random, groups, all.as_chunks::<LANES>().0, body)
            }
        }
        groups.len() * GROUP
    });
    if done < values.len() {
        encode_scalar(code_format, random, values, factors, done, out);
    }
}

/// The lowest and highest integer codes.
#[inline(always)]
fn integer_range(bits: u32, stochastic: bool) -> (i32, i32) {
    let half = 1 << (bits - 1);
    (i32::from(stochastic) - half, half - 1)
}

/// Encodes the values from index `from`, a multiple of 8, on.
fn encode_scalar(
    code_format: CodeFormat,
    random: Option<Random>,
    values: &[f32],
    factors: Factors,
    from: usize,
    out: &mut [u8],
) {
    let code = |index: usize| {
        let scaled = || values[index] * factors.at(index);
        let saturated = |format: Minifloat| match scaled() {
            value if value.is_finite() => format.encode(value.clamp(-format.largest, format.largest)),
            value => format.encode(value),
        };
        match code_format {
            CodeFormat::Sign => values[index].is_sign_negative().into(),
            CodeFormat::Integer(bits) => {
                let value = random.map_or(scaled(), |random| scaled() + (random.unit(index) - 0.5));
                let (least, most) = integer_range(bits, random.is_some());
                let nearest = (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
                nearest.clamp(least, most) as u8 & (0xFF >> (8 - bits))
            }
            CodeFormat::E2m1 => {
                let magnitude = (scaled().to_bits() & MAGNITUDE).min(E2M1.largest.to_bits());
                E2M1.encode(f32::from_bits(magnitude)) | u8::from(scaled().is_sign_negative()) << 3
            }
            CodeFormat::E4m3 => saturated(Minifloat::E4M3),
            CodeFormat::E5m2 => saturated(Minifloat::E5M2),
        }
    };
    let width = code_format.bits() as usize;
    for (bytes, first) in out[code_format.packed_len(from)..].chunks_mut(width).zip((from..).step_by(8)) {
        let indices = first..values.len().min(first + 8);
        let word = indices.fold(0, |word, index| word | u64::from(code(index)) << (index % 8 * width));
        for (byte, value) in bytes.iter_mut().zip(word.to_le_bytes()) {
            *byte = value;
        }
    }
}

#[inline(always)]
fn encode_vector<S: Simd, F: Factor>(
    s: S,
    code_format: CodeFormat,
    random: Option<Random>,
    groups: &[[[f32; LANES]; 4]],
    factors: &[F],
    out: &mut [u8],
) {
    if code_format == CodeFormat::Sign {
        return signs(s, groups, out);
    }
    let factors = &factors.as_chunks::<4>().0[..groups.len()];
    macro_rules! each {
        ($bits:expr, $narrow:ident, |$scaled:ident, $offset:pat_param| $code:expr) => {{
            let outs = out.chunks_exact_mut(8 * $bits as usize);
            for (index, ((group, factors), out)) in groups.iter().zip(factors).zip(outs).enumerate() {
                let mut codes = [s.splat(0); 4];
                s.prefetch_ahead(&out[0]);
                for part in 0..4 {
                    s.prefetch(group[part].as_ptr().wrapping_add(TILE).cast());
                    let $scaled = s.mul_f32(s.load(&group[part]), factors[part].vector(s));
                    let $offset = index * GROUP + part * LANES;
                    codes[part] = $code;
                }
                pack(s, s.$narrow(codes), $bits, out);
            }
        }};
    }
    match (code_format, random) {
        (CodeFormat::Integer(8), None) => each!(8, narrow_i8, |x, _| nearest(s, x)),
        (CodeFormat::Integer(4), None) => {
            each!(4, narrow_i8, |x, _| clamp(s, nearest(s, x), integer_range(4, false)))
        }
        (CodeFormat::Integer(bits), None) => {
            each!(bits, narrow_i8, |x, _| clamp(s, nearest(s, x), integer_range(bits, false)));
        }
        (CodeFormat::Integer(bits), Some(random)) => each!(bits, narrow_i8, |x, offset| {
            let dither = s.add_f32(random.units(s, offset), s.splat_f32(-0.5));
            clamp(s, nearest(s, s.add_f32(x, dither)), integer_range(bits, true))
        }),
        (CodeFormat::E2m1, _) => each!(4, narrow_u8, |x, _| s.or(saturate(s, E2M1, x), s.shr(s.sign(x), 28))),
        (CodeFormat::E4m3, _) => each!(8, narrow_u8, |x, _| float8(s, Minifloat::E4M3, x)),
        (CodeFormat::E5m2, _) => each!(8, narrow_u8, |x, _| float8(s, Minifloat::E5M2, x)),
        (CodeFormat::Sign, _) => {}
    }
}

#[inline(always)]
pub(super) fn signs<S: Simd>(s: S, groups: &[[[f32; LANES]; 4]], out: &mut [u8]) {
    for (group, out) in groups.iter().zip(out.as_chunks_mut().0) {
        let mut masks = [s.greater(s.splat(0), s.splat(0)); 4];
        for (mask, vector) in masks.iter_mut().zip(group) {
            *mask = s.greater(s.splat(0), s.load(vector));
        }
        *out = s.mask_bits(masks).to_le_bytes();
    }
}

#[inline(always)]
pub(super) fn nearest<S: Simd>(s: S, values: S::Vector) -> S::Vector {
    s.sub(s.add_f32(values, s.splat_f32(ROUNDER)), s.splat_f32(ROUNDER))
}

#[inline(always)]
pub(super) fn clamp<S: Simd>(s: S, codes: S::Vector, (least, most): (i32, i32)) -> S::Vector {
    s.min(s.max(codes, s.splat(least as u32)), s.splat(most as u32))
}

/// The code of each magnitude, or of the largest finite value if that is less.
#[inline(always)]
fn saturate<S: Simd>(s: S, format: Minifloat, values: S::Vector) -> S::Vector {
    round_magnitude(s, format, s.min(s.magnitude(values), s.splat_f32(format.largest)))
}

#[inline(always)]
fn float8<S: Simd>(s: S, format: Minifloat, values: S::Vector) -> S::Vector {
    let (magnitude, code) = (s.magnitude(values), saturate(s, format, values));
    let (code, is_nan) = match format.infinity {
        Some(infinity) => {
            (s.select(s.is_not_finite(magnitude), s.splat(infinity.into()), code), s.is_nan(magnitude))
        }
        None => (code, s.is_not_finite(magnitude)),
    };
    s.select(is_nan, s.splat(Minifloat::NAN.into()), s.or(code, s.shr(s.sign(values), 24)))
}

/// Packs the low `bits` of each code into `out`, which holds `8 * bits` bytes.
#[inline(always)]
fn pack<S: Simd>(s: S, codes: [u8; GROUP], bits: u32, out: &mut [u8]) {
    if bits == 8 {
        return out.copy_from_slice(&codes);
    }
    let (codes, one, two) = (s.load(&codes), ((1 << bits) - 1) * 0x0001_0001, (1 << (2 * bits)) - 1);
    let pairs = s.or(s.and(codes, s.splat(one)), s.and(s.shr(codes, 8 - bits), s.splat(one << bits)));
    let fours = s.or(s.and(pairs, s.splat(two)), s.shl(s.shr(pairs, 16), 2 * bits));
    match bits {
        2 => join::<2>(s.lanes(fours), out),
        3 => join::<3>(s.lanes(fours), out),
        4 => out.copy_from_slice(bytemuck::bytes_of(&s.narrow_u16(fours))),
        5 => join::<5>(s.lanes(fours), out),
        6 => join::<6>(s.lanes(fours), out),
        _ => join::<7>(s.lanes(fours), out),
    }
}

/// Joins words of four codes in pairs, which makes whole bytes.
#[inline(always)]
fn join<const BITS: usize>(fours: [u32; LANES], out: &mut [u8]) {
    for (&[low, high], out) in fours.as_chunks().0.iter().zip(&mut out.as_chunks_mut::<BITS>().0[..8]) {
        out.copy_from_slice(&(u64::from(low) | u64::from(high) << (4 * BITS)).to_le_bytes()[..BITS]);
    }
}
