//! `THRESHOLD`: every value whose magnitude reaches `t` is sent as `+t` or `-t`.

use super::entries::{self, Buffers, Decoder, Listed};
use super::values::Form;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Parameter, Params,
    PlanCx, Values,
};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::threshold::{Corrected, take};
use crate::simd::{Store, cast, select};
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
        let threshold = in_element_type(self.0, cx);
        cx.scratch(|buffers: &mut Buffers, cx| {
            let chunk = values.floats();
            let positions = grown(&mut buffers.positions, chunk.len())?;
            let count = select::at_least(cx.level, chunk, threshold.to_bits(), positions);
            let values = entries::pick(chunk, &positions[..count], &mut buffers.values)?;
            Ok(entries::write(Form::Signs(Some(threshold)), &positions[..count], values, out, cx))
        })
    }
}

/// ND4J compares in the tensor's own type. Where that rounds the threshold to 0, zeros would be sent, so
/// the type's least positive value stands in.
fn in_element_type(threshold: f32, cx: &ChunkCx) -> f32 {
    let type_ex = cx.layout().type_ex();
    let mut least = [0.0];
    if type_ex.width() <= 2 {
        cast::widen(cx.level, &[1, 0][..type_ex.width()], type_ex, None, &mut least, Store::Cached);
    }
    let mut rounded = [threshold.max(least[0])];
    entries::round_to(type_ex, &mut rounded, cx);
    rounded[0]
}

/// What [`encode_leaving_residual`] did.
pub(crate) struct Taken {
    pub(crate) len: usize,
    pub(crate) entries: usize,
    /// As [`take`] gives them.
    pub(crate) squares: [f64; 2],
}

/// Writes the payload of `values` and leaves what it does not decode to in `left`, in one pass.
pub(crate) fn encode_leaving_residual(
    threshold: f32,
    values: Corrected,
    left: &mut [f32],
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<Taken> {
    let threshold = in_element_type(threshold, cx);
    cx.scratch(|buffers: &mut Buffers, cx| {
        let positions = grown(&mut buffers.positions, left.len())?;
        let store = Store::for_output(cx.layout().len().saturating_mul(size_of::<f32>()));
        let (entries, squares) = take(cx.level, values, threshold, left, store, positions);
        let picked = grown(&mut buffers.values, entries)?;
        picked
            .iter_mut()
            .zip(&*positions)
            .for_each(|(value, &position)| *value = values.at(position as usize));
        let len = entries::write(Form::Signs(Some(threshold)), &positions[..entries], picked, out, cx);
        Ok(Taken { len, entries, squares })
    })
}
