//! Reading frames.

use super::CompressionDescriptor;
use super::block::{self, Block};
use crate::codec::{ChunkCx, ChunkDecoder, Codec, DecodeCx, Registry, decode_elements};
use crate::element::Element;
use crate::error::{Result, ensure, error};
use crate::exec::Context;
use crate::simd::Store;
use crate::tensor::{Layout, Tensor};
use crate::wire::Reader;

impl Registry {
    /// Decodes the frame at the start of `frame`, with the codec that it names. Later bytes are ignored.
    pub fn decompress(&self, frame: &[u8], cx: &mut Context) -> Result<Tensor> {
        let descriptor = CompressionDescriptor::read(frame)?;
        let frame = self.open(&descriptor, frame, cx)?;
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
        let out: &mut [u8] = bytemuck::cast_slice_mut(out);
        descriptor.layout().check_byte_len(out.len())?;
        self.open(&descriptor, frame, cx)?
            .decode(out, Store::for_output(out.len()), cx)
            .inspect_err(|_| out.fill(0))
    }

    pub(crate) fn open<'a>(
        &self,
        descriptor: &'a CompressionDescriptor,
        bytes: &'a [u8],
        cx: &Context,
    ) -> Result<Frame<'a>> {
        let (name, len, most) = (descriptor.codec(), descriptor.original_len(), cx.max_bytes());
        ensure!(len as u64 <= most, Limit, "the frame decodes to {len} bytes, above the limit of {most}");
        let codec = self
            .codec(name)
            .ok_or_else(|| error!(Unsupported, "the frame's codec {name} is not registered"))?;
        Frame::open(&**codec, descriptor, bytes, cx)
    }
}

/// Whether a pass over a frame's chunks checks their checksums.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checksums {
    Verify,
    Trust,
}

/// A frame whose header and side information are sound and whose blocks are all there.
pub(crate) struct Frame<'a> {
    descriptor: &'a CompressionDescriptor,
    decoder: Box<dyn ChunkDecoder + 'a>,
    side_checksum: u64,
    blocks: Reader<'a>,
}

impl<'a> Frame<'a> {
    pub(crate) fn open(
        codec: &dyn Codec,
        descriptor: &'a CompressionDescriptor,
        bytes: &'a [u8],
        cx: &Context,
    ) -> Result<Self> {
        let (info, payload_version, len) =
            (codec.info(), descriptor.payload_version(), descriptor.compressed_len());
        ensure!(
            (1..=info.payload_version()).contains(&payload_version),
            Unsupported,
            "the frame has {} payload version {payload_version}; this build reads up to {}",
            info.name(),
            info.payload_version()
        );
        info.check_type(descriptor.layout().type_ex())?;
        ensure!(
            len <= bytes.len(),
            Corrupt,
            "the frame is cut short: {} of its {len} bytes are here",
            bytes.len()
        );
        let mut blocks = Reader::new(&bytes[descriptor.header_len..len], "the frame's chunk list");
        let mut side = Block::default();
        if descriptor.has_side_info() {
            side = Block::read(&mut blocks)?;
            side.verify(0).map_err(|error| error.about("the frame's side information"))?;
        }
        let (chunks, mut walk) = (descriptor.chunks(), blocks.clone());
        (0..chunks.count()).try_for_each(|_| Block::read(&mut walk).map(drop))?;
        walk.finish()?;
        let decoder =
            codec.open(&DecodeCx { level: cx.level, chunks, side_info: side.payload, payload_version });
        Ok(Self {
            descriptor,
            decoder: decoder.map_err(|error| error.about(info.name()))?,
            side_checksum: side.checksum,
            blocks,
        })
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.descriptor.layout()
    }

    pub(crate) fn decoder(&self) -> &dyn ChunkDecoder {
        &*self.decoder
    }

    fn decode(&self, out: &mut [u8], store: Store, cx: &mut Context) -> Result<()> {
        let parts = out.chunks_mut(self.descriptor.chunks().len * self.layout().type_ex().width());
        self.for_each_chunk(parts, Checksums::Verify, cx, |out, payload, cx| {
            cx.store = store;
            decode_elements(&*self.decoder, payload, out, cx)
        })
    }

    /// Fails if a chunk was altered.
    pub(crate) fn verify(&self, cx: &mut Context) -> Result<()> {
        self.for_each_block(0..self.descriptor.chunks().count(), Checksums::Verify, cx, |_, _, _| Ok(()))
    }

    /// Fails if decoding would.
    pub(crate) fn check(&self, cx: &mut Context) -> Result<()> {
        let indices = 0..self.descriptor.chunks().count();
        self.for_each_chunk(indices, Checksums::Verify, cx, |_, payload, cx| self.decoder.check(payload, cx))
    }

    /// Adds `scale` times a frame that was [verified](Self::verify) to `sum`, which has its length.
    pub(crate) fn accumulate(&self, scale: f32, sum: &mut [f32], cx: &mut Context) -> Result<()> {
        self.for_each_chunk(
            sum.chunks_mut(self.descriptor.chunks().len),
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
        self.for_each_block(jobs, checksums, cx, |job, stored, cx| match self.descriptor.stage {
            Some(stage) => stage.with_decoded(stored, cx, |payload, cx| visit(job, payload, cx)),
            None => visit(job, stored, cx),
        })
    }

    fn for_each_block<Job: Send>(
        &self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        checksums: Checksums,
        cx: &mut Context,
        visit: impl Fn(Job, &[u8], &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        let (chunks, level, mut blocks) = (self.descriptor.chunks(), cx.level, self.blocks.clone());
        let jobs = jobs.enumerate().map(|(index, job)| (index, job, Block::read(&mut blocks)));
        cx.pool.for_each(
            jobs,
            || Ok(()),
            |(index, job, block), (), scratch| {
                let visited = block.and_then(|block| {
                    if checksums == Checksums::Verify {
                        block.verify(block::chunk_salt(self.side_checksum, index))?;
                    }
                    visit(job, block.payload, &mut chunks.cx(index, level, scratch))
                });
                visited.map_err(|error| {
                    error.about(format_args!("chunk {index} of the {} frame", self.descriptor.codec()))
                })
            },
        )
    }
}
