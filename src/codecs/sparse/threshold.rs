//! `THRESHOLD`: every value whose magnitude reaches `t` is sent as `+t` or `-t`.

use std::sync::Mutex;

use super::entries::{self, Decoder, EntryBuffers, Listed};
use super::kernels::select;
use super::kernels::threshold::take;
use super::values::Form;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Domain, Fused,
    Parameter, Params, PlanCx, Policy, Values,
};
use crate::error::Result;
use crate::exec::{grown, lock};
use crate::simd::update::Corrected;
use crate::simd::{INFINITY, MAGNITUDE, Store, cast};
use crate::tensor::{Layout, TensorView};

const KEY: &str = "threshold";

pub(super) struct Threshold(CodecInfo);

impl Threshold {
    pub(super) fn new() -> Self {
        Self(
            CodecInfo::lossy(
                "THRESHOLD",
                "ND4J's threshold code: the sign of each value that reaches the threshold",
            )
            .with_parameter(
                Parameter::number(KEY, 1e-38..=1e38, "the least magnitude sent, and the one decoded; without it and without error feedback, the one that loses least")
                    .with_default("0.001"),
            )
            .with_example("THRESHOLD:threshold=0.001")
            .with_example("THRESHOLD"),
        )
    }
}

impl Codec for Threshold {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn policy(&self, _: &Params) -> Policy {
        Policy { threshold_key: Some(KEY), ..Policy::default() }
    }

    fn max_encoded_len(&self, _: &Params, layout: &Layout) -> Result<usize> {
        let len = layout.len();
        Ok(entries::max_len(Form::Signs(None), len, len, len.div_ceil(DEFAULT_CHUNK_LEN)))
    }

    fn plans_from_values(&self, _: &Params) -> bool {
        false
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        // Feedback sends later what a threshold holds back. Without it, any fixed one erases most tensors.
        let is_open = !params.is_given(KEY) && cx.memory().is_none();
        let fitted = if is_open { least_squares_threshold(input, cx)? } else { None };
        Ok(Box::new(Encoder(fitted.unwrap_or(params.number(KEY).unwrap_or_default() as f32))))
    }

    fn open<'a>(&self, _: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Decoder(Listed)))
    }
}

/// The threshold that leaves the least squared error, to an eighth of an octave. `None` if none takes any off.
fn least_squares_threshold(input: &TensorView, cx: &mut PlanCx) -> Result<Option<f32>> {
    /// Magnitudes are counted by their exponent and three bits of mantissa.
    const SHIFT: u32 = 20;
    const BINS: usize = (MAGNITUDE >> SHIFT) as usize + 1;

    let totals = Mutex::new([0u64; BINS]);
    cx.map_chunks(input, Domain::Floats, |values, _| {
        let mut counts = [0u32; BINS];
        values
            .floats()
            .iter()
            .for_each(|value| counts[((value.to_bits() & MAGNITUDE) >> SHIFT) as usize] += 1);
        lock(&totals).iter_mut().zip(counts).for_each(|(total, count)| *total += u64::from(count));
        Ok(())
    })?;
    let (totals, mut count, mut sum, mut best) = (lock(&totals), 0.0, 0.0, (0.0, None));
    for bin in (1..INFINITY >> SHIFT).rev() {
        let (least, members) = (f32::from_bits(bin << SHIFT), totals[bin as usize] as f64);
        (count, sum) = (count + members, sum + members * f64::from(least));
        // Sending `t` for a magnitude `x` takes `t * (2x - t)` off the squared error.
        let gain = f64::from(least) * (2.0 * sum - count * f64::from(least));
        if gain > best.0 {
            best = (gain, Some(least));
        }
    }
    Ok(best.1)
}

struct Encoder(f32);

impl ChunkEncoder for Encoder {
    fn max_len(&self, len: usize) -> usize {
        entries::room(Form::Signs(None), len, len)
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let threshold = in_element_type(self.0, cx);
        cx.scratch(|buffers: &mut EntryBuffers, cx| {
            let chunk = values.floats();
            let positions = grown(&mut buffers.positions, chunk.len())?;
            let count = select::at_least(cx.isa, chunk, threshold.to_bits(), positions);
            let values = entries::pick(chunk, &positions[..count], &mut buffers.values)?;
            Ok(entries::write(Form::Signs(Some(threshold)), &positions[..count], values, out, cx))
        })
    }

    fn encode_fused(
        &self,
        values: Corrected,
        residual: &mut [f32],
        out: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Option<Result<Fused>> {
        let threshold = in_element_type(self.0, cx);
        Some(cx.scratch(|buffers: &mut EntryBuffers, cx| {
            let positions = grown(&mut buffers.positions, residual.len())?;
            let (sent, squares) = take(cx.isa, values, threshold, residual, cx.store, positions);
            let picked = grown(&mut buffers.values, sent)?;
            for (value, &position) in picked.iter_mut().zip(&*positions) {
                *value = values.at(position as usize);
            }
            let len = entries::write(Form::Signs(Some(threshold)), &positions[..sent], picked, out, cx);
            Ok(Fused { len, sent, squares, gradient_squares: None })
        }))
    }
}

/// ND4J compares in the tensor's own type. Where that rounds the threshold to 0, zeros would be sent, so
/// the type's least positive value stands in.
fn in_element_type(threshold: f32, cx: &ChunkCx) -> f32 {
    let type_ex = cx.layout().type_ex();
    let mut least = [0.0];
    if type_ex.width() <= 2 {
        cast::widen(cx.isa, &[1, 0][..type_ex.width()], type_ex, None, &mut least, Store::Cached);
    }
    let mut rounded = [threshold.max(least[0])];
    entries::round_to(type_ex, &mut rounded, cx);
    rounded[0]
}
