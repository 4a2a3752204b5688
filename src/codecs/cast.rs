//! The casts: element `i` becomes item `i` of a narrower type.

use std::sync::Arc;

use super::noop::Verbatim;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Parameter, Params,
    PlanCx, Policy, Values, ValuesMut,
};
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::simd::cast::{self, Fit};
use crate::simd::reduce;
use crate::tensor::{Layout, TensorView};

/// The bytes of the exponent that ends a scaled `FLOAT16` chunk.
const EXPONENT_LEN: usize = 2;

pub(super) fn codecs() -> impl Iterator<Item = Arc<dyn Codec>> {
    const TRUNCATES: &str =
        "turns every value between -1 and 1 into 0, which erases ordinary gradients; use QUANT";
    let float16 = CodecInfo::lossy("FLOAT16", "IEEE half precision, rounded to nearest even")
        .with_parameter(
            Parameter::choice(
                "scale",
                &["none", "auto"],
                "auto scales by a power of two, so that small values stay normal",
            )
            .with_default("none"),
        )
        .with_example("FLOAT16")
        .with_example("FLOAT16:scale=auto");
    let bfloat16 = CodecInfo::lossy("BFLOAT16", "The upper half of each f32, rounded to nearest even")
        .with_example("BFLOAT16")
        .with_example("BFLOAT16+ZSTD");
    let float8 = CodecInfo::lossy("FLOAT8", "ND4J's unscaled 8-bit float, from 1/64 to 15.5")
        .with_warning("turns magnitudes up to 1/128 into 0, which erases ordinary gradients; use E4M3");
    let integer = |to: TypeEx, summary| (to, CodecInfo::lossy(to.name(), summary).with_warning(TRUNCATES));
    [
        (TypeEx::Float16, float16),
        (TypeEx::Bfloat16, bfloat16),
        (TypeEx::Float8, float8),
        integer(TypeEx::Int8, "ND4J's unscaled cast: truncated, and clamped to -128..127"),
        integer(TypeEx::Uint8, "ND4J's unscaled cast: truncated, and clamped to 0..255"),
        integer(TypeEx::Int16, "ND4J's unscaled cast: truncated, and clamped to -32768..32767"),
    ]
    .into_iter()
    .map(|(to, info)| Arc::new(Cast { to, info }) as _)
}

struct Cast {
    to: TypeEx,
    info: CodecInfo,
}

impl Cast {
    fn items(&self, params: &Params) -> Items {
        Items { to: self.to, scaled: params.choice("scale") == Some("auto") }
    }
}

impl Codec for Cast {
    fn info(&self) -> &CodecInfo {
        &self.info
    }

    fn policy(&self, params: &Params) -> Policy {
        // The error of a 16-bit float is too small to be worth a copy of the gradient.
        let feedback_decay = if matches!(self.to, TypeEx::Float16 | TypeEx::Bfloat16) { 0.0 } else { 1.0 };
        Policy { feedback_decay, keeps_finiteness: self.items(params).scaled, ..Policy::default() }
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        let exponents = layout.len().div_ceil(DEFAULT_CHUNK_LEN) * self.items(params).max_len(0);
        Ok((layout.len() * self.to.width()).saturating_add(exponents))
    }

    fn plans_from_values(&self, _: &Params) -> bool {
        false
    }

    fn plan(&self, params: &Params, input: &TensorView, _: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        Ok(if input.layout().type_ex() == self.to {
            Box::new(Verbatim(self.to))
        } else {
            Box::new(self.items(params))
        })
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        let to = self.to;
        Ok(if cx.layout().type_ex() == to {
            Box::new(Verbatim(to))
        } else {
            Box::new(Items { to, scaled: to == TypeEx::Float16 })
        })
    }
}

struct Items {
    to: TypeEx,
    /// Whether chunks end in an exponent when encoding, or may when decoding.
    scaled: bool,
}

fn power_of_two(exponent: i16) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

impl ChunkEncoder for Items {
    fn max_len(&self, len: usize) -> usize {
        len * self.to.width() + if self.scaled { EXPONENT_LEN } else { 0 }
    }

    fn item_width(&self) -> usize {
        self.to.width()
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let values = values.floats();
        let (items, rest) = out.split_at_mut(values.len() * self.to.width());
        let fit = self.scaled.then(|| {
            // A scale for each chunk costs one pass over memory, where one for the tensor costs two.
            let largest = reduce::max_finite_magnitude(cx.isa, values);
            let exponent = ((largest.to_bits() >> 23) as i16 - 127 - 14).max(-126);
            rest[..EXPONENT_LEN].copy_from_slice(&exponent.to_le_bytes());
            // The largest value lands in [2^14, 2^15]. In f32's top binade 2^15 would decode as infinity.
            Fit { scale: power_of_two(-exponent), limit: if exponent == 113 { 32752.0 } else { 32768.0 } }
        });
        cast::narrow(cx.isa, values, self.to, fit, items);
        Ok(self.max_len(values.len()))
    }
}

impl Items {
    fn parse<'a>(&self, payload: &'a [u8], len: usize) -> Result<(&'a [u8], Option<f32>)> {
        let expected = len * self.to.width();
        if let Some((items, &exponent)) =
            payload.split_last_chunk().filter(|(items, _)| self.scaled && items.len() == expected)
        {
            let exponent = i16::from_le_bytes(exponent);
            ensure!((-126..=127).contains(&exponent), Corrupt, "the scale 2^{exponent} is out of range");
            return Ok((items, Some(power_of_two(exponent))));
        }
        ensure!(
            payload.len() == expected,
            Corrupt,
            "the payload has {} bytes, not {expected}",
            payload.len()
        );
        Ok((payload, None))
    }
}

impl ChunkDecoder for Items {
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        let (items, scale) = self.parse(payload, cx.range().len())?;
        cast::widen(cx.isa, items, self.to, scale, out.floats(), cx.store);
        Ok(())
    }

    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        self.parse(payload, cx.range().len()).map(drop)
    }
}
