//! The kept values of a chunk: a byte that names their form, then the values in that form.

use crate::codec::{Parameter, Params};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::simd::convert::Conversion;
use crate::simd::{Isa, cast, reduce};
use crate::wire::Reader;

/// Added to an element type's code: the largest magnitude comes first, and items are fractions of it.
const SCALED: u8 = 0x40;
/// One magnitude, then a sign bit for each value.
const SIGNS: u8 = 0x80;
/// As [`SIGNS`], then a bit for each value that is NaN instead.
const SIGNS_AND_NANS: u8 = 0x81;

pub(super) fn parameter() -> Parameter {
    let choices = &["NOOP", "FLOAT16", "BFLOAT16", "E4M3", "E5M2", "QUANT", "SIGN"];
    Parameter::choice("values", choices, "the codec of the kept values; QUANT takes 8 bits")
        .with_default("NOOP")
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    Plain(TypeEx),
    Scaled(TypeEx),
    /// Of the given magnitude, or else of the values' mean.
    Signs(Option<f32>),
}

impl Form {
    pub(super) fn new(params: &Params, tensor_type: TypeEx) -> Self {
        match params.choice("values") {
            Some("FLOAT16") => Self::Scaled(TypeEx::Float16),
            Some("BFLOAT16") => Self::Plain(TypeEx::Bfloat16),
            Some("E4M3") => Self::Scaled(TypeEx::E4m3),
            Some("E5M2") => Self::Scaled(TypeEx::E5m2),
            Some("QUANT") => Self::Scaled(TypeEx::Int8),
            Some("SIGN") => Self::Signs(None),
            _ if tensor_type == TypeEx::Double => Self::Plain(TypeEx::Float),
            _ => Self::Plain(tensor_type),
        }
    }

    /// A bound on the bytes of `count` values, however they fall into `chunks` chunks.
    pub(super) fn max_len(self, count: usize, chunks: usize) -> usize {
        let items = match self {
            Self::Plain(to) | Self::Scaled(to) => count.saturating_mul(to.width()),
            Self::Signs(_) => count.div_ceil(4),
        };
        items.saturating_add(7 * chunks)
    }

    /// Writes `values`, which it may alter, and returns the bytes that they take: none if there are none.
    pub(super) fn write(self, isa: Isa, values: &mut [f32], out: &mut [u8]) -> usize {
        if values.is_empty() {
            return 0;
        }
        let (form, magnitude, len) = match self {
            Self::Plain(to) => {
                let len = values.len() * to.width();
                out[0] = to.code();
                Conversion::keeping_finite(isa, TypeEx::Float, to)
                    .run(bytemuck::cast_slice(values), &mut out[1..][..len]);
                return 1 + len;
            }
            Self::Scaled(to) => {
                let (largest, len) = (normalise(isa, values, to), values.len() * to.width());
                cast::narrow(isa, values, to, None, &mut out[5..][..len]);
                (SCALED | to.code(), largest, len)
            }
            Self::Signs(magnitude) => {
                let magnitude = magnitude.unwrap_or_else(|| mean_magnitude(values));
                let len = write_flags(values, f32::is_sign_negative, &mut out[5..]);
                match f32::from_bits(reduce::max_magnitude_bits(isa, values)).is_finite() {
                    true => (SIGNS, magnitude, len),
                    false => (
                        SIGNS_AND_NANS,
                        magnitude,
                        len + write_flags(values, |x| !x.is_finite(), &mut out[5 + len..]),
                    ),
                }
            }
        };
        out[0] = form;
        out[1..5].copy_from_slice(&magnitude.to_le_bytes());
        5 + len
    }
}

/// The item that stands for the largest magnitude.
fn full_scale(item_type: TypeEx) -> f64 {
    if item_type == TypeEx::Int8 { 127.0 } else { item_type.largest_finite().into() }
}

/// Stratumes `values` over the range of `to`, and returns their largest magnitude, or NaN if it is not finite.
fn normalise(isa: Isa, values: &mut [f32], to: TypeEx) -> f32 {
    let largest = f32::from_bits(reduce::max_magnitude_bits(isa, values));
    if largest == 0.0 || !largest.is_finite() {
        values.fill(0.0);
        return if largest == 0.0 { 0.0 } else { f32::NAN };
    }
    // The cast to an integer truncates, so half a step makes it round.
    let (factor, nudge) = (full_scale(to) / f64::from(largest), if to.is_float() { 0.0f32 } else { 0.5 });
    values.iter_mut().for_each(|x| *x = (f64::from(*x) * factor) as f32 + nudge.copysign(*x));
    largest
}

fn mean_magnitude(values: &[f32]) -> f32 {
    (values.iter().filter(|x| x.is_finite()).map(|x| f64::from(x.abs())).sum::<f64>() / values.len() as f64)
        as f32
}

fn write_flags(values: &[f32], flag: impl Fn(f32) -> bool, out: &mut [u8]) -> usize {
    let byte =
        |group: &[f32]| group.iter().zip(0..).fold(0, |byte, (&x, bit)| byte | u8::from(flag(x)) << bit);
    let (groups, tail) = values.as_chunks::<8>();
    groups.iter().zip(&mut *out).for_each(|(group, out)| *out = byte(group));
    if !tail.is_empty() {
        out[groups.len()] = byte(tail);
    }
    values.len().div_ceil(8)
}

/// Fills `values` from what [`Form::write`] wrote.
pub(super) fn read(isa: Isa, reader: &mut Reader, values: &mut [f32]) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let form = reader.u8()?;
    if matches!(form, SIGNS | SIGNS_AND_NANS) {
        let (magnitude, len) = (reader.f32()?, values.len().div_ceil(8));
        ensure!(magnitude.is_finite(), Corrupt, "the entries' magnitude is {magnitude}");
        for (group, &signs) in values.chunks_mut(8).zip(reader.take(len)?) {
            let signed = |bit: u32| f32::from_bits(magnitude.to_bits() ^ u32::from(signs) >> bit << 31);
            group.iter_mut().zip(0..).for_each(|(value, bit)| *value = signed(bit));
        }
        if form == SIGNS_AND_NANS {
            let nans = reader.take(len)?;
            values
                .iter_mut()
                .enumerate()
                .filter(|(i, _)| nans[i / 8] >> (i % 8) & 1 == 1)
                .for_each(|(_, x)| *x = f32::NAN);
        }
        return Ok(());
    }
    let from = TypeEx::from_code(form & !SCALED)
        .filter(|&t| t == TypeEx::Int8 || (t.is_float() && t != TypeEx::Double));
    let from = from.ok_or_else(|| error!(Corrupt, "unknown form {form:#04x} of values"))?;
    let largest = if form & SCALED != 0 { Some(reader.f32()?) } else { None };
    let items = reader.take(values.len() * from.width())?;
    Conversion::keeping_finite(isa, from, TypeEx::Float).run(items, bytemuck::cast_slice_mut(values));
    match largest {
        Some(largest) if largest.is_finite() => {
            let factor = f64::from(largest) / full_scale(from);
            values.iter_mut().for_each(|x| *x = (f64::from(*x) * factor) as f32);
        }
        Some(_) => values.fill(f32::NAN),
        None => {}
    }
    Ok(())
}
