//! The casts: element `i` becomes item `i` of a narrower type, after a scale that its chunk shares.

use std::sync::Arc;

use super::noop::Verbatim;
use super::quantise::kernels::measure::{self, Extremes};
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Parameter, Params,
    PlanCx, Policy, Values, ValuesMut,
};
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::simd::cast::{self, Fit};
use crate::simd::{Isa, reduce};
use crate::tensor::{Layout, TensorView};
use crate::wire::Reader;

/// Of the exponent that ends a scaled chunk, and the byte that follows it under `UINT8`.
const MAX_TRAILER_LEN: usize = 3;
const EXPONENTS: std::ops::RangeInclusive<i16> = -126..=127;
/// In place of an exponent: the chunk had an infinity or NaN, for which integers have no item.
const NOT_FINITE: i16 = i16::MIN;
/// The side information of a tensor that is cast although that saves nothing.
const FORCED: u8 = 1;
/// `FLOAT16` guesses a chunk's scale from this many values, so that it reads memory once.
const GUESS_LEN: usize = 1024;
/// The octaves that a guess leaves for larger values. A half has 30, so 22 remain below.
const GUESS_HEADROOM: i16 = 8;

pub(super) fn codecs() -> impl Iterator<Item = Arc<dyn Codec>> {
    let scaled = |to: TypeEx, summary| {
        let help = "auto scales each chunk by a power of two, to fit the type; none is the plain cast";
        let info = CodecInfo::lossy(to.name(), summary)
            .with_parameter(Parameter::choice("scale", &["none", "auto"], help).with_default("auto"));
        (to, info.with_example(to.name()).with_example(&format!("{to}:scale=none")))
    };
    let bfloat16 = CodecInfo::lossy("BFLOAT16", "The upper half of each f32, rounded to nearest even")
        .with_example("BFLOAT16")
        .with_example("BFLOAT16+ZSTD");
    [
        scaled(TypeEx::Float16, "IEEE half precision, scaled by a power of two"),
        (TypeEx::Bfloat16, bfloat16),
        scaled(TypeEx::Float8, "ND4J's 8-bit float with 4 mantissa bits, scaled by a power of two"),
        scaled(TypeEx::Int8, "Integers from -128 to 127, scaled by a power of two"),
        scaled(
            TypeEx::Uint8,
            "Integers from 0 to 255, or as INT8 if any is negative, scaled by a power of two",
        ),
        scaled(TypeEx::Int16, "Integers from -32768 to 32767, scaled by a power of two"),
    ]
    .into_iter()
    .map(|(to, info)| Arc::new(Cast { to, info: info.with_payload_version(2) }) as _)
}

struct Cast {
    to: TypeEx,
    info: CodecInfo,
}

fn is_plain(params: &Params) -> bool {
    params.choice("scale") == Some("none")
}

impl Cast {
    fn saves_nothing(&self, layout: &Layout) -> bool {
        layout.type_ex().width() <= self.to.width()
    }
}

impl Codec for Cast {
    fn info(&self) -> &CodecInfo {
        &self.info
    }

    fn policy(&self, params: &Params) -> Policy {
        // The error of a 16-bit float is too small to be worth a copy of the gradient.
        let feedback_decay = if matches!(self.to, TypeEx::Float16 | TypeEx::Bfloat16) { 0.0 } else { 1.0 };
        Policy { feedback_decay, keeps_finiteness: !is_plain(params), ..Policy::default() }
    }

    fn max_encoded_len(&self, _: &Params, layout: &Layout) -> Result<usize> {
        let trailers = layout.len().div_ceil(DEFAULT_CHUNK_LEN) * MAX_TRAILER_LEN;
        Ok(layout.len().saturating_mul(self.to.width()).saturating_add(trailers + size_of_val(&FORCED)))
    }

    fn plans_from_values(&self, _: &Params) -> bool {
        false
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let (from, plain) = (input.layout().type_ex(), is_plain(params));
        if self.saves_nothing(input.layout()) {
            if from == self.to || !plain {
                return Ok(Box::new(Verbatim(from)));
            }
            cx.side_info().push(FORCED);
        }
        Ok(Box::new(Encoder { to: self.to, plain }))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        let (from, to, is_first_version) = (cx.layout().type_ex(), self.to, cx.payload_version() == 1);
        if from == to || !is_first_version && self.saves_nothing(cx.layout()) && cx.side_info().is_empty() {
            return Ok(Box::new(Verbatim(from)));
        }
        let may_be_scaled = if is_first_version { to == TypeEx::Float16 } else { to != TypeEx::Bfloat16 };
        Ok(Box::new(Decoder { to, may_be_scaled }))
    }
}

fn power_of_two(exponent: i16) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

/// The least exponent whose power of two, times `largest`, reaches the magnitude with these `bits`.
fn exponent_to_fit(bits: i32, largest: f32) -> i16 {
    let octaves = -((largest.to_bits() as i32 - bits.max(0)) >> 23);
    (octaves as i16).max(*EXPONENTS.start())
}

struct Encoder {
    to: TypeEx,
    plain: bool,
}

impl Encoder {
    /// Writes the items and returns their exponent.
    fn scale_floats(&self, isa: Isa, values: &[f32], items: &mut [u8]) -> i16 {
        let largest = self.to.largest_finite();
        let exponent_of = |magnitude: f32| exponent_to_fit(magnitude.to_bits() as i32, largest);
        if self.to == TypeEx::Float16 && values.len() > GUESS_LEN {
            let first = reduce::max_finite_magnitude(isa, &values[..GUESS_LEN]);
            // Scaling down for headroom alone could change values that a half holds exactly.
            let guess = (exponent_of(first) + GUESS_HEADROOM).min(0);
            if first > 0.0 && cast::narrow_if_halves_hold(isa, values, power_of_two(-guess), items) {
                return guess;
            }
        }
        let exponent = exponent_of(reduce::max_finite_magnitude(isa, values));
        // In f32's top binade, an item that was rounded up would decode as infinity.
        let limit = if (largest * power_of_two(exponent)).is_finite() { largest } else { largest / 2.0 };
        let fit = Fit { scale: power_of_two(-exponent), limit, rounds: false };
        cast::narrow(isa, values, self.to, Some(fit), items);
        exponent
    }

    /// Writes the items and returns their exponent and their type.
    fn scale_integers(&self, isa: Isa, values: &[f32], items: &mut [u8]) -> (i16, TypeEx) {
        let mut extremes = [Extremes::default()];
        measure::extremes(isa, values, values.len(), &mut extremes);
        let [extremes @ Extremes { positive, negative }] = extremes;
        if !extremes.is_finite() {
            items.fill(0);
            return (NOT_FINITE, self.to);
        }
        let unsigned = exponent_to_fit(positive, u8::MAX.into());
        let signed = |most: f32| exponent_to_fit(positive, most).max(exponent_to_fit(negative, most + 1.0));
        let (exponent, to) = match self.to {
            TypeEx::Int16 => (signed(i16::MAX.into()), TypeEx::Int16),
            // Values down to half a step below zero round to it.
            TypeEx::Uint8 if negative <= (0.5 * power_of_two(unsigned)).to_bits() as i32 => {
                (unsigned, TypeEx::Uint8)
            }
            _ => (signed(i8::MAX.into()), TypeEx::Int8),
        };
        let scale = power_of_two(-exponent);
        let limit = (f32::MAX * scale).min(u16::MAX.into()).floor();
        cast::narrow(isa, values, to, Some(Fit { scale, limit, rounds: true }), items);
        (exponent, to)
    }
}

impl ChunkEncoder for Encoder {
    fn max_len(&self, len: usize) -> usize {
        len * self.to.width() + MAX_TRAILER_LEN
    }

    fn item_width(&self) -> usize {
        self.to.width()
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let values = values.floats();
        let (items, trailer) = out.split_at_mut(values.len() * self.to.width());
        if self.plain || self.to == TypeEx::Bfloat16 {
            cast::narrow(cx.isa, values, self.to, (!self.plain).then(|| Fit::saturating(self.to)), items);
            return Ok(items.len());
        }
        let (exponent, item_type) = match self.to.is_float() {
            true => (self.scale_floats(cx.isa, values, items), self.to),
            false => self.scale_integers(cx.isa, values, items),
        };
        let [low, high] = exponent.to_le_bytes();
        trailer[..MAX_TRAILER_LEN].copy_from_slice(&[low, high, u8::from(item_type != self.to)]);
        Ok(items.len() + size_of_val(&exponent) + usize::from(self.to == TypeEx::Uint8))
    }
}

struct Decoder {
    to: TypeEx,
    may_be_scaled: bool,
}

impl Decoder {
    /// The items, their type, and what multiplies them.
    fn parse<'a>(&self, payload: &'a [u8], len: usize) -> Result<(&'a [u8], TypeEx, Option<f32>)> {
        let mut reader = Reader::new(payload, "the payload");
        let (items, mut item_type, mut scale) = (reader.take(len * self.to.width())?, self.to, None);
        if self.may_be_scaled && !reader.rest().is_empty() {
            scale = Some(match i16::from_le_bytes(reader.array()?) {
                NOT_FINITE if !self.to.is_float() => f32::NAN,
                exponent if EXPONENTS.contains(&exponent) => power_of_two(exponent),
                exponent => return Err(error!(Corrupt, "the scale 2^{exponent} is out of range")),
            });
            if self.to == TypeEx::Uint8 {
                let signed = reader.u8()?;
                ensure!(
                    signed <= 1,
                    Corrupt,
                    "{signed} says neither that items are signed nor that they are not"
                );
                item_type = if signed == 1 { TypeEx::Int8 } else { TypeEx::Uint8 };
            }
        }
        reader.finish()?;
        Ok((items, item_type, scale))
    }
}

impl ChunkDecoder for Decoder {
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        let (items, item_type, scale) = self.parse(payload, cx.range().len())?;
        cast::widen(cx.isa, items, item_type, scale, out.floats(), cx.store);
        Ok(())
    }

    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        self.parse(payload, cx.range().len()).map(drop)
    }
}
