//! Reading frames.

use super::CompressionDescriptor;
use super::body::{Body, Checksums};
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, Registry, decode_elements};
use crate::element::{Element, bytes_of_mut};
use crate::error::{Result, ensure, error};
use crate::exec::Context;
use crate::simd::Store;
use crate::tensor::Tensor;

impl Registry {
    /// Decodes the frame at the start of `frame`, with the codec that it names. Later bytes are ignored.
    pub fn decompress(&self, frame: &[u8], cx: &mut Context) -> Result<Tensor> {
        let descriptor = CompressionDescriptor::read(frame)?;
        let frame = Frame::open(self.body(&descriptor, frame, cx)?, cx)?;
        let mut tensor = Tensor::zeros(descriptor.layout().clone())?;
        // The kernel clears each fresh page through the cache, so streaming past it would only cost.
        frame.decode(tensor.as_bytes_mut(), Store::Cached, cx)?;
        Ok(tensor)
    }

    /// Decodes a frame into `out`, which must hold exactly its elements: as their own type, or as bytes.
    ///
    /// A cut or foreign frame leaves `out` as it was. Chunks are checked as they are decoded, so an altered
    /// one leaves `out` all zeros, never partly decoded.
    pub fn decompress_into<T: Element>(&self, frame: &[u8], out: &mut [T], cx: &mut Context) -> Result<()> {
        let descriptor = CompressionDescriptor::read(frame)?;
        let held = descriptor.layout().type_ex();
        ensure!(
            T::TYPE == held || T::TYPE == u8::TYPE,
            InvalidInput,
            "the frame holds {held}, not {}",
            T::TYPE
        );
        let out = bytes_of_mut(out);
        descriptor.layout().check_byte_len(out.len())?;
        Frame::open(self.body(&descriptor, frame, cx)?, cx)?
            .decode(out, Store::for_output(out.len()), cx)
            .inspect_err(|_| clear(out))
    }

    pub(crate) fn body<'a>(
        &'a self,
        descriptor: &'a CompressionDescriptor,
        bytes: &'a [u8],
        cx: &Context,
    ) -> Result<Body<'a>> {
        let (name, len, most) = (descriptor.codec(), descriptor.original_len(), cx.max_bytes());
        ensure!(len as u64 <= most, Limit, "the frame decodes to {len} bytes, above the limit of {most}");
        let codec = self
            .codec(name)
            .ok_or_else(|| error!(Unsupported, "the frame's codec {name} is not registered"))?;
        Body::read(&**codec, descriptor, bytes)
    }
}

/// Leaves untouched pages so: a short, bad frame must not make its whole declared size resident.
fn clear(out: &mut [u8]) {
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
        let Body { codec, descriptor, side, .. } = body;
        let (chunks, payload_version) = (descriptor.chunks(), descriptor.payload_version());
        let decoder =
            codec.open(&DecodeCx { level: cx.level, chunks, side_info: side.payload, payload_version });
        Ok(Self { body, decoder: decoder.map_err(|error| error.about(codec.info().name()))? })
    }

    pub(crate) fn decoder(&self) -> &dyn ChunkDecoder {
        &*self.decoder
    }

    fn decode(&self, out: &mut [u8], store: Store, cx: &mut Context) -> Result<()> {
        let parts = out
            .chunks_mut(self.body.descriptor.chunks().len * self.body.descriptor.layout().type_ex().width());
        self.for_each_chunk(parts, Checksums::Verify, cx, |out, payload, cx| {
            cx.store = store;
            decode_elements(&*self.decoder, payload, out, cx)
        })
    }

    /// Fails if decoding would.
    pub(crate) fn check(&self, cx: &mut Context) -> Result<()> {
        let indices = 0..self.body.descriptor.chunks().count();
        self.for_each_chunk(indices, Checksums::Verify, cx, |_, payload, cx| self.decoder.check(payload, cx))
    }

    /// Adds `scale` times a frame that was [verified](Body::verify) to `sum`, which has its length.
    pub(crate) fn accumulate(&self, scale: f32, sum: &mut [f32], cx: &mut Context) -> Result<()> {
        self.for_each_chunk(
            sum.chunks_mut(self.body.descriptor.chunks().len),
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
        self.body.for_each_block(jobs, checksums, cx, |job, stored, cx| match self.body.descriptor.stage {
            Some(stage) => stage.with_decoded(stored, cx, |payload, cx| visit(job, payload, cx)),
            None => visit(job, stored, cx),
        })
    }
}
