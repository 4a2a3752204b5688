//! `RATE`: one uniform quantiser over a tensor, entropy-coded, with the step that meets a size or a quality.
//!
//! `docs/format/rate.md` has the layout. The encoder goes through these stages:
//! 1. [`columns`] and [`survey`] measure how loud each column and each block of 64 values is. The two
//!    together pick each value's entropy table.
//! 2. [`plan`] searches for the step, from a [`rough`] model and then by coding a [`sample`].
//! 3. With `rank=`, [`draft`] plans what [`factors`] leave of the tensor too, and keeps the better.
//! 4. [`encode`] writes each [`chunk`], and has the step steered again if the result misses.

mod blocks;
mod chunk;
mod coding;
mod columns;
mod decode;
mod draft;
mod encode;
mod factors;
pub(crate) mod kernels;
mod model;
mod plan;
mod quality;
mod rough;
mod runs;
mod sample;
mod scale;
mod shapes;
mod survey;

use scale::Family;

use crate::codec::{
    ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Parameter, Params, PlanCx, Policy,
};
use crate::error::{Result, ensure};
use crate::linalg::subspace::MAX_RANK;
use crate::tensor::{Layout, TensorView};

/// Bytes beyond its bits that every tensor gets, for the step and the entropy coder's state.
const ALLOWANCE: usize = 12;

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
                0..=MAX_RANK as i64,
                "the most low-rank components taken out of a matrix first",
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
        let info = CodecInfo::lossy("RATE", "The least error in a given size: one quantiser, entropy-coded");
        let info = parameters.into_iter().fold(info, CodecInfo::with_parameter);
        Self(examples.into_iter().fold(info, CodecInfo::with_example))
    }
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Bits(f64),
    Snr(f64),
    MaxError(f64),
}

impl Request {
    /// A guess from the request alone.
    fn rough_bits(self) -> f64 {
        match self {
            Self::Bits(bits) => bits,
            Self::Snr(db) => db / 8.0,
            Self::MaxError(_) => 2.0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    request: Request,
    rank: usize,
    stochastic: bool,
}

impl Settings {
    fn new(params: &Params) -> Self {
        let quality =
            params.number("snr").map(Request::Snr).or(params.number("max_error").map(Request::MaxError));
        Self {
            request: quality.unwrap_or(Request::Bits(params.number("bits").unwrap_or_default())),
            rank: params.integer("rank").unwrap_or_default() as usize,
            stochastic: params.choice("rounding") == Some("stochastic"),
        }
    }

    fn family(self) -> Family {
        match self.request {
            _ if self.stochastic => Family::Stochastic,
            Request::MaxError(_) => Family::Nearest,
            _ => Family::DeadZone,
        }
    }
}

/// The most that the payloads and [their framing](plan::framing_len) take together.
fn budget(bits: f64, layout: &Layout) -> usize {
    ((bits * layout.len() as f64 / 8.0) as usize).saturating_add(ALLOWANCE)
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
        match Settings::new(params).request.rough_bits() {
            1.8.. => 1 << 17,
            0.9.. => 1 << 18,
            _ => 1 << 19,
        }
    }

    fn policy(&self, params: &Params) -> Policy {
        let settings = Settings::new(params);
        let policy = Policy {
            feedback_decay: 0.5,
            balance: true,
            bits_key: Some("bits").filter(|key| params.is_given(key)),
            components_key: Some("rank").filter(|key| !params.is_given(key)),
            bounds_error: !matches!(settings.request, Request::Bits(_)),
            ..Policy::default()
        };
        policy.unbiased_if(settings.stochastic)
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        let stored = layout.byte_len() + 1;
        let Request::Bits(bits) = Settings::new(params).request else { return Ok(stored) };
        let chunks = layout.len().div_ceil(self.chunk_len(params, layout));
        Ok(stored.min(budget(bits, layout) - plan::framing_len(chunks)))
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        Ok(Box::new(encode::Encoder::plan(Settings::new(params), input, cx)?))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(decode::Decoder::open(cx)?))
    }
}
