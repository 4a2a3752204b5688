//! `NOOP`: the elements as they are.

use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Domain, Params, PlanCx, Values,
    ValuesMut,
};
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::simd::update;
use crate::tensor::{Layout, TensorView};

pub(crate) const NAME: &str = "NOOP";

pub(super) struct Noop(CodecInfo);

impl Noop {
    pub(super) fn new() -> Self {
        Self(CodecInfo::lossless(NAME, "The elements as they are, framed and checksummed"))
    }
}

impl Codec for Noop {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn max_encoded_len(&self, _: &Params, layout: &Layout) -> Result<usize> {
        Ok(layout.byte_len())
    }

    fn plans_from_values(&self, _: &Params) -> bool {
        false
    }

    fn plan(&self, _: &Params, input: &TensorView, _: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        Ok(Box::new(Verbatim(input.layout().type_ex())))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        Ok(Box::new(Verbatim(cx.layout().type_ex())))
    }
}

/// Copies elements of a type; other codecs use it for tensors that they let pass.
pub(super) struct Verbatim(pub(super) TypeEx);

impl ChunkEncoder for Verbatim {
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn max_len(&self, len: usize) -> usize {
        len * self.0.width()
    }

    fn item_width(&self) -> usize {
        self.0.width()
    }

    fn encode(&self, values: Values, out: &mut [u8], _: &mut ChunkCx) -> Result<usize> {
        out[..values.bytes().len()].copy_from_slice(values.bytes());
        Ok(values.bytes().len())
    }
}

impl ChunkDecoder for Verbatim {
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        self.check(payload, cx)?;
        update::copy(cx.isa, payload, out.bytes(), cx.store);
        Ok(())
    }

    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        let expected = self.max_len(cx.range().len());
        ensure!(
            payload.len() == expected,
            Corrupt,
            "the payload has {} bytes, not {expected}",
            payload.len()
        );
        Ok(())
    }
}
