//! Casts between `f32` and the encodings of one or two bytes.

use half::{bf16, f16};

use super::dispatch::dispatch;
use super::isa::{LANES, Simd};
use super::store::Writer;
use super::streams::{self, STREAMS};
use super::{Isa, Store, minifloat};
use crate::element::{Minifloat, TypeEx};

/// Brings values into an encoding's range before a cast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fit {
    /// Multiplies every value.
    pub(crate) scale: f32,
    /// The largest magnitude that a finite product keeps.
    pub(crate) limit: f32,
    /// Whether products round to the nearest whole number, ties to even. The limit is then below 2^23.
    pub(crate) rounds: bool,
}

/// Adding this to a smaller magnitude leaves no bits for a fraction.
const WHOLE_NUMBERS_ONLY: f32 = (1 << 23) as f32;

impl Fit {
    /// Keeps finite values finite in `to`.
    pub(crate) fn saturating(to: TypeEx) -> Self {
        Self { scale: 1.0, limit: to.largest_finite(), rounds: false }
    }

    #[inline(always)]
    fn apply(self, value: f32) -> f32 {
        let scaled = value * self.scale;
        let bounded = scaled.abs().min(self.limit);
        let fitted = if self.rounds { bounded + WHOLE_NUMBERS_ONLY - WHOLE_NUMBERS_ONLY } else { bounded };
        if scaled.is_finite() { fitted.copysign(scaled) } else { scaled }
    }
}

/// Casts to an encoding of one or two bytes: floats round to nearest even; integers truncate and saturate,
/// with NaN as 0.
pub(crate) fn narrow(isa: Isa, src: &[f32], to: TypeEx, fit: Option<Fit>, dst: &mut [u8]) {
    assert!(to.width() <= 2 && dst.len() == src.len() * to.width());
    dispatch!(isa, narrow_scalar(src, to, fit, dst), |s| narrow_vector(s, src, to, fit, dst));
}

/// Casts `scale` times each value to a half, and says whether every product was within a half's finite
/// range. If not, `dst` holds nothing of use.
pub(crate) fn narrow_if_halves_hold(isa: Isa, src: &[f32], scale: f32, dst: &mut [u8]) -> bool {
    let dst = &mut dst[..2 * src.len()];
    dispatch!(isa, halves_scalar(src, scale, dst), |s| halves_vector(s, src, scale, dst))
}

#[inline(never)]
fn halves_scalar(src: &[f32], scale: f32, dst: &mut [u8]) -> bool {
    src.iter().zip(dst.as_chunks_mut().0).all(|(&value, bytes)| {
        *bytes = f16::from_f32_const(value * scale).to_le_bytes();
        (value * scale).abs() <= f16::MAX.to_f32_const()
    })
}

#[inline(always)]
fn halves_vector<S: Simd>(s: S, src: &[f32], scale: f32, dst: &mut [u8]) -> bool {
    let ((vectors, tail), mut largest) = (src.as_chunks::<LANES>(), s.splat(0));
    let (body, tail_dst) = dst.split_at_mut(2 * LANES * vectors.len());
    to_words(
        s,
        vectors,
        body,
        #[inline(always)]
        |values| {
            let scaled = s.mul_f32(s.load(values), s.splat_f32(scale));
            largest = s.max(largest, s.magnitude(scaled));
            s.f32_to_f16(scaled)
        },
    );
    s.lanes(largest).iter().all(|&bits| bits <= f16::MAX.to_f32_const().to_bits())
        && halves_scalar(tail, scale, tail_dst)
}

/// Casts from an encoding of one or two bytes, which is exact, and multiplies by `scale` if there is one.
pub(crate) fn widen(isa: Isa, src: &[u8], from: TypeEx, scale: Option<f32>, dst: &mut [f32], store: Store) {
    assert!(from.width() <= 2 && src.len() == dst.len() * from.width());
    dispatch!(isa, widen_scalar(src, from, scale, dst), |s| widen_vector(s, src, from, scale, dst, store));
}

#[inline(never)]
fn narrow_scalar(src: &[f32], to: TypeEx, fit: Option<Fit>, dst: &mut [u8]) {
    fn each<const N: usize>(src: &[f32], fit: Option<Fit>, dst: &mut [u8], cast: impl Fn(f32) -> [u8; N]) {
        for (&value, bytes) in src.iter().zip(dst.as_chunks_mut().0) {
            *bytes = cast(fit.map_or(value, |fit| fit.apply(value)));
        }
    }
    match (to, to.minifloat()) {
        (_, Some(format)) => each(src, fit, dst, |x| [format.encode(x)]),
        (TypeEx::Float16, _) => each(src, fit, dst, |x| f16::from_f32_const(x).to_le_bytes()),
        (TypeEx::Bfloat16, _) => each(src, fit, dst, |x| bf16::from_f32(x).to_le_bytes()),
        (TypeEx::Int8, _) => each(src, fit, dst, |x| (x as i8).to_le_bytes()),
        (TypeEx::Uint8, _) => each(src, fit, dst, |x| [x as u8]),
        (TypeEx::Int16, _) => each(src, fit, dst, |x| (x as i16).to_le_bytes()),
        (TypeEx::Uint16, _) => each(src, fit, dst, |x| (x as u16).to_le_bytes()),
        _ => each(src, fit, dst, |x| [u8::from(x != 0.0)]),
    }
}

#[inline(never)]
fn widen_scalar(src: &[u8], from: TypeEx, scale: Option<f32>, dst: &mut [f32]) {
    fn each<const N: usize>(src: &[u8], scale: Option<f32>, dst: &mut [f32], cast: impl Fn([u8; N]) -> f32) {
        for (&bytes, value) in src.as_chunks().0.iter().zip(dst) {
            *value = scale.map_or(cast(bytes), |scale| cast(bytes) * scale);
        }
    }
    match (from, from.minifloat()) {
        (_, Some(format)) => each(src, scale, dst, |[code]| format.decode(code)),
        (TypeEx::Float16, _) => each(src, scale, dst, |b| f16::from_le_bytes(b).to_f32_const()),
        (TypeEx::Bfloat16, _) => each(src, scale, dst, |[low, high]| f32::from_le_bytes([0, 0, low, high])),
        (TypeEx::Int8, _) => each(src, scale, dst, |b| i8::from_le_bytes(b).into()),
        (TypeEx::Uint8, _) => each(src, scale, dst, |[b]| b.into()),
        (TypeEx::Int16, _) => each(src, scale, dst, |b| i16::from_le_bytes(b).into()),
        (TypeEx::Uint16, _) => each(src, scale, dst, |b| u16::from_le_bytes(b).into()),
        _ => each(src, scale, dst, |[b]| (b != 0).into()),
    }
}

#[inline(always)]
fn load_fitted<S: Simd>(s: S, values: &[f32; LANES], fit: Option<Fit>) -> S::Vector {
    let values = s.load(values);
    let Some(fit) = fit else { return values };
    let scaled = s.mul_f32(values, s.splat_f32(fit.scale));
    let magnitude = s.magnitude(scaled);
    let mut fitted = s.min(magnitude, s.splat_f32(fit.limit));
    if fit.rounds {
        fitted =
            s.sub_f32(s.add_f32(fitted, s.splat_f32(WHOLE_NUMBERS_ONLY)), s.splat_f32(WHOLE_NUMBERS_ONLY));
    }
    s.select(s.is_not_finite(magnitude), scaled, s.or(fitted, s.sign(scaled)))
}

/// As [`to_bf16`] under [`Fit::saturating`], in fewer operations: what would round to infinity is truncated.
#[inline(always)]
fn to_finite_bf16<S: Simd>(s: S, values: S::Vector) -> S::Vector {
    let (bias, magnitude) =
        (s.add(s.and(s.shr(values, 16), s.splat(1)), s.splat(0x7FFF)), s.magnitude(values));
    let quiet = s.or(values, s.select(s.is_nan(magnitude), s.splat(0x0040_0000), s.splat(0)));
    let too_large = s.greater(magnitude, s.splat_f32(TypeEx::Bfloat16.largest_finite()));
    s.shr(s.select(too_large, quiet, s.add(values, bias)), 16)
}

/// Writes the 16-bit words that `convert` makes of each vector.
#[inline(always)]
fn to_words<S: Simd>(
    s: S,
    vectors: &[[f32; LANES]],
    out: &mut [u8],
    mut convert: impl FnMut(&[f32; LANES]) -> [u16; LANES],
) {
    let outs = &mut out.as_chunks_mut::<{ 2 * LANES }>().0[..vectors.len()];
    // A pair of vectors fills a cache line.
    let parts = streams::parts(vectors.as_chunks::<2>().0);
    let out_parts = streams::parts_mut(outs.as_chunks_mut::<2>().0);
    for index in 0..parts[0].len() {
        for part in 0..STREAMS {
            s.prefetch_if_helpful(&out_parts[part][index], streams::DISTANCE / 2);
            for (values, out) in parts[part][index].iter().zip(&mut out_parts[part][index]) {
                s.prefetch_if_helpful(values, streams::DISTANCE);
                *out = bytemuck::cast(convert(values));
            }
        }
    }
    for (values, out) in vectors.iter().zip(outs).skip(2 * STREAMS * parts[0].len()) {
        *out = bytemuck::cast(convert(values));
    }
}

#[inline(always)]
fn to_bf16<S: Simd>(s: S, values: S::Vector) -> S::Vector {
    let bias = s.add(s.and(s.shr(values, 16), s.splat(1)), s.splat(0x7FFF));
    let quiet = s.or(values, s.splat(0x0040_0000));
    s.shr(s.select(s.is_nan(s.magnitude(values)), quiet, s.add(values, bias)), 16)
}

/// The low bits of each value as an integer in `least..=most`.
#[inline(always)]
fn to_integer<S: Simd>(s: S, values: S::Vector, least: i32, most: i32) -> S::Vector {
    let magnitude = s.magnitude(values);
    let bounded = s.select(s.is_nan(magnitude), s.splat(0), s.min(magnitude, s.splat_f32(65536.0)));
    let whole = s.truncate_to_i32(s.or(bounded, s.sign(values)));
    s.and(s.min(s.max(whole, s.splat(least as u32)), s.splat(most as u32)), s.splat((most - least) as u32))
}

#[inline(always)]
fn from_signed<S: Simd>(s: S, codes: S::Vector, sign_bit: u32) -> S::Vector {
    s.i32_to_f32(s.sub(s.xor(codes, s.splat(sign_bit)), s.splat(sign_bit)))
}

#[inline(always)]
fn narrow_vector<S: Simd>(s: S, src: &[f32], to: TypeEx, fit: Option<Fit>, dst: &mut [u8]) {
    let (groups, tail) = src.as_chunks::<{ 4 * LANES }>();
    let (body, tail_dst) = dst.split_at_mut((src.len() - tail.len()) * to.width());
    let vectors = groups.as_flattened().as_chunks::<LANES>().0;
    macro_rules! to_words {
        (|$x:ident| $words:expr) => {
            to_words!(fit, |$x| $words)
        };
        ($fit:expr, |$x:ident| $words:expr) => {
            to_words(
                s,
                vectors,
                body,
                #[inline(always)]
                |values| {
                    let $x = load_fitted(s, values, $fit);
                    $words
                },
            )
        };
    }
    macro_rules! to_bytes {
        (|$x:ident| $codes:expr) => {
            for (group, out) in vectors.as_chunks::<4>().0.iter().zip(body.as_chunks_mut().0) {
                let mut codes = [s.splat(0); 4];
                for (values, codes) in group.iter().zip(&mut codes) {
                    s.prefetch_ahead(values);
                    let $x = load_fitted(s, values, fit);
                    *codes = $codes;
                }
                *out = s.narrow_u8(codes);
            }
        };
    }
    match to {
        TypeEx::Float16 if fit.is_none() => to_words!(None, |x| s.f32_to_f16(x)),
        TypeEx::Bfloat16 if fit == Some(Fit::saturating(to)) => {
            to_words!(None, |x| s.narrow_u16(to_finite_bf16(s, x)))
        }
        TypeEx::Float16 => to_words!(|x| s.f32_to_f16(x)),
        TypeEx::Bfloat16 => to_words!(|x| s.narrow_u16(to_bf16(s, x))),
        TypeEx::Int16 => to_words!(|x| s.narrow_u16(to_integer(s, x, -32768, 32767))),
        TypeEx::Uint16 => to_words!(|x| s.narrow_u16(to_integer(s, x, 0, 65535))),
        TypeEx::Int8 => to_bytes!(|x| to_integer(s, x, -128, 127)),
        TypeEx::Uint8 => to_bytes!(|x| to_integer(s, x, 0, 255)),
        TypeEx::Float8 => to_bytes!(|x| minifloat::encode(s, Minifloat::FLOAT8, x)),
        TypeEx::E4m3 => to_bytes!(|x| minifloat::encode(s, Minifloat::E4M3, x)),
        TypeEx::E5m2 => to_bytes!(|x| minifloat::encode(s, Minifloat::E5M2, x)),
        _ => to_bytes!(|x| s.min(s.magnitude(x), s.splat(1))),
    }
    narrow_scalar(tail, to, fit, tail_dst);
}

#[inline(always)]
fn widen_vector<S: Simd>(s: S, src: &[u8], from: TypeEx, scale: Option<f32>, dst: &mut [f32], store: Store) {
    let (vectors, tail) = dst.as_chunks_mut::<LANES>();
    let (body, tail_src) = src.split_at(vectors.len() * LANES * from.width());
    let writer = Writer::new(s, store);
    macro_rules! each {
        (|$x:ident: $code:ty| $values:expr) => {
            for (codes, out) in body.as_chunks::<{ LANES * size_of::<$code>() }>().0.iter().zip(vectors) {
                s.prefetch_beyond(codes, store.prefetch_distance(src.len()));
                let $x: [$code; LANES] = bytemuck::cast(*codes);
                let mut values = $values;
                if let Some(scale) = scale {
                    values = s.mul_f32(values, s.splat_f32(scale));
                }
                writer.put(out, values);
            }
        };
    }
    match from {
        TypeEx::Float16 => each!(|x: u16| s.f16_to_f32(x)),
        TypeEx::Bfloat16 => each!(|x: u16| s.shl(s.widen_u16(x), 16)),
        TypeEx::Int16 => each!(|x: u16| from_signed(s, s.widen_u16(x), 0x8000)),
        TypeEx::Uint16 => each!(|x: u16| s.i32_to_f32(s.widen_u16(x))),
        TypeEx::Int8 => each!(|x: u8| from_signed(s, s.widen_u8(x), 0x80)),
        TypeEx::Uint8 => each!(|x: u8| s.i32_to_f32(s.widen_u8(x))),
        TypeEx::Float8 => each!(|x: u8| minifloat::decode(s, Minifloat::FLOAT8, x)),
        TypeEx::E4m3 => each!(|x: u8| minifloat::decode(s, Minifloat::E4M3, x)),
        TypeEx::E5m2 => each!(|x: u8| minifloat::decode(s, Minifloat::E5M2, x)),
        _ => each!(|x: u8| s.i32_to_f32(s.min(s.widen_u8(x), s.splat(1)))),
    }
    widen_scalar(tail_src, from, scale, tail);
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    cases.add("narrow to finite BFLOAT16", |isa, input, out| {
        let (to, dst) = (TypeEx::Bfloat16, &mut out.bytes[..2 * input.floats.len()]);
        narrow(isa, input.floats, to, Some(Fit::saturating(to)), dst);
    });
    cases.add("narrow to scaled halves", |isa, input, out| {
        if !narrow_if_halves_hold(isa, input.floats, 16384.0, out.bytes) {
            out.bytes.fill(0);
        }
    });
    for &to in TypeEx::ALL.iter().filter(|t| t.width() <= 2) {
        for (label, fit) in
            [("", None), (", fitted", Some(Fit { scale: 4.0, limit: 100.0, rounds: !to.is_float() }))]
        {
            cases.add(format!("narrow to {to}{label}"), move |isa, input, out| {
                narrow(isa, input.floats, to, fit, &mut out.bytes[..input.floats.len() * to.width()]);
            });
            cases.add(format!("widen from {to}{label}"), move |isa, input, out| {
                let src = &input.bytes[..input.floats.len() * to.width()];
                widen(isa, src, to, fit.map(|fit| fit.scale), out.floats, input.store);
            });
        }
    }
}
