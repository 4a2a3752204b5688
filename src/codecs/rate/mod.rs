//! `RATE`: one uniform quantiser over a tensor, entropy-coded, with the step that meets a size or a quality.
//!
//! [`mod@format`] is frozen, and `docs/format/rate.md` describes it. [`search`] is the encoder's own.

mod format;
pub(crate) mod kernels;
mod search;

use format::Decoder;
use search::{Encoder, OnePassEncoder, Settings, UserTarget, budget, framing_len};

use crate::codec::{
    ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, ErrorBound, Gather, Parameter, Params, PlanCx,
    Policy,
};
use crate::error::{Result, ensure};
use crate::linalg::product::MAX_COMPONENTS;
use crate::tensor::{Layout, TensorView};

pub(super) struct Rate(CodecInfo);

impl Rate {
    pub(super) fn new() -> Self {
        let parameters = [
            Parameter::number("bits", 0.05..=12.0, "the most bits an element, beside a fixed header")
                .with_default("4"),
            Parameter::number("snr", 0.1..=120.0, "instead of bits: the least signal-to-noise ratio, in dB"),
            Parameter::number("max_error", 1e-300..=1e300, "instead of bits: the largest error of any value"),
            Parameter::integer(
                "rank",
                0..=MAX_COMPONENTS as i64,
                "the most low-rank components taken out of a matrix first; if left out, a smooth one may get 2",
            )
            .with_default("0"),
            Parameter::choice(
                "rounding",
                &["nearest", "stochastic"],
                "stochastic is unbiased, with more error",
            )
            .with_default("nearest"),
        ];
        let examples = [
            "RATE:bits=2",
            "RATE:bits=0.5,rank=16",
            "RATE:bits=8",
            "RATE:bits=2,rounding=stochastic",
            "RATE:snr=30",
            "RATE:max_error=1e-5",
        ];
        let info = CodecInfo::lossy("RATE", "The least error in a given size: one quantiser, entropy-coded")
            .with_payload_version(3);
        let info = parameters.into_iter().fold(info, CodecInfo::with_parameter);
        Self(examples.into_iter().fold(info, CodecInfo::with_example))
    }
}

impl Codec for Rate {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn validate(&self, params: &Params) -> Result<()> {
        let given: Vec<_> =
            ["bits", "snr", "max_error"].into_iter().filter(|key| params.is_given(key)).collect();
        ensure!(
            given.len() <= 1,
            Descriptor,
            "RATE takes one of bits, snr and max_error, not {}",
            given.join(" and ")
        );
        Ok(())
    }

    /// Long enough that a chunk's entropy stream can afford all the states that vector kernels want.
    fn chunk_len(&self, params: &Params, _: &Layout) -> usize {
        match Settings::new(params).target.estimated_bits() {
            1.8.. => 1 << 17,
            0.9.. => 1 << 18,
            _ => 1 << 19,
        }
    }

    fn policy(&self, params: &Params) -> Policy {
        let settings = Settings::new(params);
        let (bits_key, error_bound) = match settings.target {
            UserTarget::Bits(_) => (Some("bits"), None),
            UserTarget::Snr(_) => (None, Some(ErrorBound::Decibels("snr"))),
            UserTarget::MaxError(_) => (None, Some(ErrorBound::Absolute("max_error"))),
        };
        // Low rank and full feedback help only together, so a codec without feedback gets no components unasked.
        let components_key = Some("rank").filter(|key| !params.is_given(key) && !settings.stochastic);
        let policy = Policy { balance: true, bits_key, components_key, error_bound, ..Policy::default() };
        policy.unbiased_if(settings.stochastic)
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        let stored = layout.byte_len() + 1;
        let UserTarget::Bits(bits) = Settings::new(params).target else { return Ok(stored) };
        let chunks = layout.len().div_ceil(self.chunk_len(params, layout));
        Ok(stored.min(budget(bits, layout) - framing_len(chunks)))
    }

    fn symbols_len(&self, len: usize) -> usize {
        format::chunk::symbols_len(len)
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        Ok(Box::new(Encoder::plan(Settings::new(params), input, cx)?))
    }

    fn plan_from_sample(
        &self,
        params: &Params,
        layout: &Layout,
        gather: Gather,
        cx: &mut PlanCx,
    ) -> Result<Option<Box<dyn ChunkEncoder>>> {
        Ok(OnePassEncoder::plan(Settings::new(params), layout, gather, cx)?
            .map(|encoder| Box::new(encoder) as _))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Decoder::open(cx)?))
    }
}
