//! The quantisers: every value becomes a small code, and values share scales.
//!
//! All six are one engine. A [`Format`] says what codes and scales mean, and a [`Granularity`] who shares a scale.

mod channels;
mod decoder;
mod encoder;
mod format;
mod granularity;
pub(crate) mod kernels;

use std::sync::Arc;

use crate::codec::{
    ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, MAX_CHUNK_LEN, Parameter, Params, PlanCx, Policy,
};
use crate::error::{Result, ensure};
use crate::tensor::{Layout, MAX_RANK, TensorView};
use format::Format;
use granularity::Granularity;
use kernels::CodeFormat;
use kernels::scales::Scale;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    Quant,
    Sign,
    E4m3,
    E5m2,
    Mxfp4,
    Mxfp8,
}

/// The keys that say who shares a scale, of which a descriptor may give one.
const GRANULARITY_KEYS: [&str; 3] = ["block", "axis", "scale"];
/// The block of every OCP microscaling format.
const MX_BLOCK: usize = 32;

pub(super) fn codecs() -> impl Iterator<Item = Arc<dyn Codec>> {
    let block = |help| Parameter::integer("block", 1..=MAX_CHUNK_LEN as i64, help);
    let shared = |info: CodecInfo, block| {
        let axis = Parameter::integer(
            "axis",
            -(MAX_RANK as i64)..=MAX_RANK as i64 - 1,
            "one scale for each index along this axis, so 0 scales each row; \
             negative axes count from the end, and a vector gets one scale",
        );
        let scale = Parameter::choice("scale", &["tensor"], "one scale for the whole tensor");
        info.with_parameter(block).with_parameter(axis).with_parameter(scale)
    };
    let quant = CodecInfo::lossy("QUANT", "Packed integers with a 16-bit scale for each block")
        .with_parameter(Parameter::integer("bits", 2..=8, "bits in each value").with_default("8"));
    let quant = shared(quant, block("consecutive values that share a scale").with_default("256"))
        .with_parameter(
            Parameter::choice(
                "rounding",
                &["nearest", "stochastic"],
                "stochastic is unbiased, as in QSGD; with bits=2 it is TernGrad",
            )
            .with_default("nearest"),
        )
        .with_example("QUANT:bits=8,block=256")
        .with_example("QUANT:bits=4,block=32")
        .with_example("QUANT:bits=6,axis=-1")
        .with_example("QUANT:bits=2,scale=tensor,rounding=stochastic");
    let sign = shared(
        CodecInfo::lossy("SIGN", "One bit a value, times the mean magnitude of its block"),
        block(
            "consecutive values that share a scale; by default about 512, fitted so that zero rows stay zero",
        ),
    );
    let float8 = |name, summary| {
        let block = block("consecutive values that share a scale; by default the whole tensor does");
        shared(CodecInfo::lossy(name, summary), block).with_example(name)
    };
    let e4m3 = float8("E4M3", "Scaled OCP fp8 with 3 mantissa bits").with_example("E4M3:block=128");
    let e5m2 = float8("E5M2", "Scaled OCP fp8 with 2 mantissa bits").with_example("E5M2:axis=0");
    let mxfp4 =
        CodecInfo::lossy("MXFP4", "OCP microscaling: 4-bit floats with a power of two for each 32 of a row")
            .with_payload_version(2);
    let mxfp8 =
        CodecInfo::lossy("MXFP8", "OCP microscaling: 8-bit floats with a power of two for each 32 of a row")
            .with_payload_version(2)
            .with_parameter(
                Parameter::choice("element", &["e4m3", "e5m2"], "the 8-bit float").with_default("e4m3"),
            )
            .with_example("MXFP8")
            .with_example("MXFP8:element=e5m2");
    [
        (Family::Quant, quant),
        (Family::Sign, sign),
        (Family::E4m3, e4m3),
        (Family::E5m2, e5m2),
        (Family::Mxfp4, mxfp4),
        (Family::Mxfp8, mxfp8),
    ]
    .into_iter()
    .map(|(family, info)| Arc::new(Quantiser { family, info }) as _)
}

struct Quantiser {
    family: Family,
    info: CodecInfo,
}

impl Quantiser {
    fn format(&self, params: &Params) -> Format {
        let (scale, code_format) = match self.family {
            Family::Quant => {
                let stochastic = params.choice("rounding") == Some("stochastic");
                let bits = params.integer("bits").map_or(8, |bits| bits as u32);
                (if stochastic { Scale::Covering } else { Scale::Signed }, CodeFormat::Integer(bits))
            }
            Family::Sign => (Scale::Mean, CodeFormat::Sign),
            Family::E4m3 => (Scale::Float, CodeFormat::E4m3),
            Family::E5m2 => (Scale::Float, CodeFormat::E5m2),
            Family::Mxfp4 => (Scale::PowerOfTwo, CodeFormat::E2m1),
            Family::Mxfp8 if params.choice("element") == Some("e5m2") => {
                (Scale::PowerOfTwo, CodeFormat::E5m2)
            }
            Family::Mxfp8 => (Scale::PowerOfTwo, CodeFormat::E4m3),
        };
        Format { scale, code_format }
    }

    fn granularity(&self, params: &Params, layout: &Layout) -> Result<Granularity> {
        if let Some(axis) = params.integer("axis") {
            return Granularity::along(axis, layout).map_err(|error| error.about(self.info.name()));
        }
        Ok(match (self.family, params.integer("block")) {
            _ if params.is_given("scale") => Granularity::whole(layout),
            (_, Some(block)) => Granularity::Blocks(block as usize),
            (Family::Mxfp4 | Family::Mxfp8, _) => Granularity::within_rows(MX_BLOCK, layout),
            (Family::Sign, _) => Granularity::keeping_zero_rows(layout),
            _ => Granularity::whole(layout),
        })
    }
}

impl Codec for Quantiser {
    fn info(&self) -> &CodecInfo {
        &self.info
    }

    fn validate(&self, params: &Params) -> Result<()> {
        let given: Vec<_> = GRANULARITY_KEYS.into_iter().filter(|key| params.is_given(key)).collect();
        let (name, keys) = (self.info.name(), GRANULARITY_KEYS.join(", "));
        ensure!(given.len() <= 1, Descriptor, "{name} takes only one of {keys}, not {}", given.join(" and "));
        Ok(())
    }

    fn chunk_len(&self, params: &Params, layout: &Layout) -> usize {
        // A missing axis is reported by `max_encoded_len`.
        self.granularity(params, layout).map_or(crate::codec::DEFAULT_CHUNK_LEN, Granularity::chunk_len)
    }

    fn policy(&self, params: &Params) -> Policy {
        Policy::default().unbiased_if(params.choice("rounding") == Some("stochastic"))
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        let (format, granularity, len) =
            (self.format(params), self.granularity(params, layout)?, layout.len());
        let scales = granularity.most_scales(len).saturating_mul(format.scale.width());
        // Each chunk may end inside a byte. The heading is in every chunk, or once in the side information.
        let fixed = (len.div_ceil(granularity.chunk_len()) + 1).saturating_mul(format::LONGEST_HEADING + 1);
        Ok(format.code_format.packed_len(len).saturating_add(scales).saturating_add(fixed))
    }

    fn plans_from_values(&self, params: &Params) -> bool {
        let whole_by_default = matches!(self.family, Family::E4m3 | Family::E5m2);
        params.is_given("axis") || params.is_given("scale") || (whole_by_default && !params.is_given("block"))
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let granularity = self.granularity(params, input.layout())?;
        Ok(Box::new(encoder::Encoder::plan(self.format(params), granularity, input, cx)?))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(decoder::Decoder::open(self.family, cx)?))
    }
}
