//! Reading frames.

use super::body::{Body, Checksums};
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, decode_elements};
use crate::error::Result;
use crate::exec::Context;
use crate::simd::Store;

/// Leaves untouched pages so: a short, bad frame must not make its whole declared size resident.
pub(crate) fn clear(out: &mut [u8]) {
    let is_written = |page: &&mut [u8]| page.iter().fold(0, |any, byte| any | byte) != 0;
    out.chunks_mut(4096).filter(is_written).for_each(|page| page.fill(0));
}

/// A frame with its decoder, which may hold as much memory as the tensor.
pub(crate) struct Frame<'a> {
    body: Body<'a>,
    decoder: Box<dyn ChunkDecoder + 'a>,
}

impl<'a> Frame<'a> {
    pub(crate) fn open(body: Body<'a>, cx: &Context) -> Result<Self> {
        let Body { codec, header, side, .. } = body;
        let (chunks, payload_version) = (header.chunks(), header.payload_version());
        let decoder = codec.open(&DecodeCx { isa: cx.isa, chunks, side_info: side.payload, payload_version });
        Ok(Self { body, decoder: decoder.map_err(|error| error.about(codec.info().name()))? })
    }

    pub(crate) fn decoder(&self) -> &dyn ChunkDecoder {
        &*self.decoder
    }

    pub(crate) fn decode(&self, out: &mut [u8], store: Store, cx: &mut Context) -> Result<()> {
        let parts =
            out.chunks_mut(self.body.header.chunks().len * self.body.header.layout().type_ex().width());
        self.for_each_chunk(parts, Checksums::Verify, cx, |out, payload, cx| {
            cx.store = store;
            decode_elements(&*self.decoder, payload, out, cx)
        })
    }

    /// Fails if decoding would.
    pub(crate) fn check(&self, cx: &mut Context) -> Result<()> {
        let indices = 0..self.body.header.chunks().count();
        self.for_each_chunk(indices, Checksums::Verify, cx, |_, payload, cx| self.decoder.check(payload, cx))
    }

    /// Adds `scale` times a frame that was [verified](Body::verify) to `sum`, which has its length.
    pub(crate) fn accumulate(&self, scale: f32, sum: &mut [f32], cx: &mut Context) -> Result<()> {
        self.for_each_chunk(
            sum.chunks_mut(self.body.header.chunks().len),
            Checksums::Trust,
            cx,
            |sum, payload, cx| self.decoder.accumulate(payload, scale, sum, cx).map(drop),
        )
    }

    /// Shows `visit` each chunk's payload as its codec wrote it.
    pub(crate) fn for_each_chunk<Job: Send>(
        &self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        checksums: Checksums,
        cx: &mut Context,
        visit: impl Fn(Job, &[u8], &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        self.body.for_each_record(jobs, checksums, cx, |job, stored, cx| match self.body.header.stage {
            Some(stage) => stage.with_decoded(stored, cx, |payload, cx| visit(job, payload, cx)),
            None => visit(job, stored, cx),
        })
    }
}
