//! Reading frames.

use super::body::{Body, Checksums};
use crate::codec::{ChunkCx, ChunkDecoder, Chunks, DecodeCx, decode_elements};
use crate::error::Result;
use crate::exec::Context;
use crate::simd::{Prefetcher, Store, prefetch_pages};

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

    pub(crate) fn chunks(&self) -> Chunks<'a> {
        self.body.header.chunks()
    }

    pub(crate) fn decoder(&self) -> &dyn ChunkDecoder {
        &*self.decoder
    }

    pub(crate) fn decode(&self, out: &mut [u8], store: Store, cx: &mut Context) -> Result<()> {
        let parts =
            out.chunks_mut(self.body.header.chunks().len * self.body.header.layout().type_ex().width());
        // Many threads need the memory's bandwidth more than they need to hide its latency.
        let may_fetch = cx.threads() == 1 || store == Store::Cached;
        self.for_each_chunk(parts, Checksums::Verify, cx, |out, payload, cx| {
            (cx.store, cx.upcoming) = (store, Prefetcher::over(if may_fetch { out } else { &[] }, 0));
            prefetch_pages(cx.isa, out);
            decode_elements(&*self.decoder, payload, out, cx)
        })
    }

    /// Fails if decoding would.
    pub(crate) fn check(&self, cx: &mut Context) -> Result<()> {
        let indices = 0..self.body.header.chunks().count();
        self.for_each_chunk(indices, Checksums::Verify, cx, |_, payload, cx| self.decoder.check(payload, cx))
    }

    /// Shows `visit` each chunk's payload as its codec wrote it.
    pub(crate) fn for_each_chunk<Job: Send>(
        &self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        checksums: Checksums,
        cx: &mut Context,
        visit: impl Fn(Job, &[u8], &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        self.body.for_each_record(jobs, checksums, cx, |job, stored, cx| {
            self.with_payload(stored, cx, |payload, cx| visit(job, payload, cx))
        })
    }

    /// Each chunk as it is stored, for a caller that walks several frames in step.
    pub(crate) fn stored_chunks(&self) -> Result<Vec<&'a [u8]>> {
        self.body.records().map(|record| Ok(record?.payload)).collect()
    }

    /// Shows `visit` the payload of a stored chunk.
    pub(crate) fn with_payload(
        &self,
        stored: &[u8],
        cx: &mut ChunkCx,
        visit: impl FnOnce(&[u8], &mut ChunkCx) -> Result<()>,
    ) -> Result<()> {
        match self.body.header.stage {
            Some(stage) => stage.with_decoded(stored, cx, visit),
            None => visit(stored, cx),
        }
    }
}
