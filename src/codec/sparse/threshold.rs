//! `THRESHOLD`: every value whose magnitude reaches `t` is sent as `+t` or `-t`.

use super::entries::{self, Buffers, Decoder, Listed};
use super::values::Form;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Parameter, Params,
    PlanCx, Values,
};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::select;
use crate::tensor::{Layout, TensorView};

pub(crate) const NAME: &str = "THRESHOLD";
pub(crate) const KEY: &str = "threshold";
pub(crate) const RANGE: std::ops::RangeInclusive<f64> = 1e-38..=1e38;

pub(super) struct Threshold(CodecInfo);

impl Threshold {
    pub(super) fn new() -> Self {
        Self(
            CodecInfo::lossy(
                NAME,
                "ND4J's threshold code: the sign of each value that reaches the threshold",
            )
            .with_parameter(
                Parameter::number(KEY, RANGE, "the least magnitude sent, and the one decoded")
                    .with_default("0.001"),
            )
            .with_example("THRESHOLD:threshold=0.001")
            .with_warning("sends one threshold's worth of each value at most, so it needs error feedback"),
        )
    }
}

impl Codec for Threshold {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn max_encoded_len(&self, _: &Params, layout: &Layout) -> Result<usize> {
        let len = layout.len();
        Ok(entries::max_len(Form::Signs(None), len, len, len.div_ceil(DEFAULT_CHUNK_LEN)))
    }

    fn plans_from_values(&self, _: &Params) -> bool {
        false
    }

    fn plan(&self, params: &Params, _: &TensorView, _: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        Ok(Box::new(Encoder(params.number(KEY).unwrap_or_default() as f32)))
    }

    fn open<'a>(&self, _: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Decoder(Listed)))
    }
}

struct Encoder(f32);

impl ChunkEncoder for Encoder {
    fn max_len(&self, len: usize) -> usize {
        entries::room(Form::Signs(None), len, len)
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        // ND4J compares in the tensor's own type. A threshold that this rounds to 0 must not send zeros.
        let mut rounded = [self.0];
        entries::round_to(cx.layout().type_ex(), &mut rounded, cx);
        let threshold = if rounded[0] == 0.0 { self.0 } else { rounded[0] };
        cx.scratch(|buffers: &mut Buffers, cx| {
            let chunk = values.floats();
            let positions = grown(&mut buffers.positions, chunk.len())?;
            let count = select::at_least(cx.level, chunk, threshold.to_bits(), positions);
            let values = entries::pick(chunk, &positions[..count], &mut buffers.values)?;
            Ok(entries::write(Form::Signs(Some(threshold)), &positions[..count], values, out, cx))
        })
    }
}
