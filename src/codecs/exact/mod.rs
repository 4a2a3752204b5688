//! `EXACT`: every bit back, in fewer bytes. `docs/format/exact.md` has the layout.
//!
//! Elements are split into fields a tile at a time. Zeros are taken out, exponents lose what their row and
//! column predict, and each field is then coded, packed or left as it is.

mod format;
pub(crate) mod kernels;
mod search;

use crate::codec::{ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Parameter, Params, PlanCx};
use crate::error::Result;
use crate::tensor::{Layout, TensorView};
use format::decode::Decoder;
use search::Effort;

/// A chunk and its fields stay in L2.
const CHUNK_BYTES: usize = 1 << 18;

pub(super) struct Exact(CodecInfo);

impl Exact {
    pub(super) fn new() -> Self {
        let help = "small samples more, and takes the slower coders wherever they save bytes";
        let info = CodecInfo::lossless(
            "EXACT",
            "Every bit back: exponents predicted and entropy-coded, zeros left out",
        )
        .with_parameter(Parameter::choice("mode", &["fast", "small"], help).with_default("fast"));
        Self(info.with_payload_version(3).with_example("EXACT").with_example("EXACT:mode=small"))
    }
}

impl Codec for Exact {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn chunk_len(&self, _: &Params, layout: &Layout) -> usize {
        CHUNK_BYTES / layout.type_ex().width().min(4)
    }

    fn max_encoded_len(&self, _: &Params, layout: &Layout) -> Result<usize> {
        Ok(layout.byte_len().saturating_add(search::max_side_info_len(layout)))
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let effort = if params.choice("mode") == Some("small") { Effort::Small } else { Effort::Fast };
        Ok(Box::new(search::plan(input, effort, cx)?))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Decoder::open(cx)?))
    }
}
