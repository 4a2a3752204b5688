//! Writing frames.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::block::{self, PREFIX_LEN};
use super::header::{self, MAX_FRAME_LEN};
use super::output::Output;
use crate::codec::{
    BLOCK_OVERHEAD, ChunkCx, ChunkDecoder, ChunkEncoder, Chunks, Compressor, DecodeCx, Domain, MAX_CHUNK_LEN,
    PlanCx, Registry, Values, stage,
};
use crate::error::{Result, ensure, error};
use crate::exec::{Context, grown};
use crate::simd::Level;
use crate::tensor::{Layout, Storage, TensorView};

/// Stops a codec that is never content.
const MAX_ROUNDS: usize = 100;

impl Registry {
    /// Compresses `input` as `descriptor` says. In a loop, keep a [`Compressor`] instead.
    pub fn compress(&self, input: &TensorView, descriptor: &str, cx: &mut Context) -> Result<Vec<u8>> {
        self.compressor(descriptor)?.compress(input, cx)
    }

    /// Compresses `input` with the [default codec](Self::default_codec).
    pub fn compress_default(&self, input: &TensorView, cx: &mut Context) -> Result<Vec<u8>> {
        self.compress(input, self.default_codec(), cx)
    }
}

impl Compressor {
    /// The most bytes that a frame of any tensor of this layout takes.
    pub fn max_compressed_len(&self, layout: &Layout) -> Result<usize> {
        let chunks = self.chunks(layout)?;
        let framing = chunks.count().saturating_mul(self.chunk_overhead()).saturating_add(BLOCK_OVERHEAD);
        let len = self.codec.max_encoded_len(&self.params, layout)?;
        let len = len.saturating_add(framing).saturating_add(header::len(self, chunks));
        ensure!(
            len as u64 <= MAX_FRAME_LEN,
            Limit,
            "a frame of {} elements could pass the limit of 256 TiB",
            layout.len()
        );
        Ok(len)
    }

    /// Compresses `input` into a new frame.
    pub fn compress(&self, input: &TensorView, cx: &mut Context) -> Result<Vec<u8>> {
        self.allocating(input.layout(), |out| self.compress_into(input, out, cx))
    }

    /// Writes a frame at the start of `out` and returns its length.
    ///
    /// [`max_compressed_len`](Self::max_compressed_len) bytes always suffice; fewer do if the frame fits.
    /// The rest of `out` is used as scratch. After an error `out` holds no frame.
    ///
    /// ```
    /// use gradpack::{Context, Registry, TensorView};
    ///
    /// let (registry, mut cx) = (Registry::new(), Context::new()?);
    /// let compressor = registry.compressor("FLOAT16:scale=auto")?;
    /// let gradient = TensorView::from_slice(&[1e-9f32; 1000]);
    /// let mut buffer = vec![0; compressor.max_compressed_len(gradient.layout())?];
    /// let len = compressor.compress_into(&gradient, &mut buffer, &mut cx)?;
    /// assert!(len < 2050);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn compress_into(&self, input: &TensorView, out: &mut [u8], cx: &mut Context) -> Result<usize> {
        self.compress_remembering(input, None, out, cx)
    }

    /// Lets `write` fill a buffer that is long enough for any frame of `layout`, and trims it.
    pub(crate) fn allocating(
        &self,
        layout: &Layout,
        write: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<Vec<u8>> {
        let bound = self.max_compressed_len(layout)?;
        let mut frame = bytemuck::try_zeroed_vec(bound)
            .map_err(|()| error!(Limit, "out of memory for a frame of {bound} bytes"))?;
        let len = write(&mut frame)?;
        frame.truncate(len);
        frame.shrink_to_fit();
        Ok(frame)
    }

    /// [`compress_into`](Self::compress_into), with what the codec keeps from step to step.
    pub(crate) fn compress_remembering(
        &self,
        input: &TensorView,
        memory: Option<&mut Vec<f32>>,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        self.with_plan(input, memory, out, cx, |plan, out, cx| {
            for _ in 0..MAX_ROUNDS {
                let encoder = &plan.encoder;
                let written = plan.write(input, encoder.domain(), out, cx, |values, out, cx| {
                    encoder.encode(values, out, cx)
                })?;
                let (encoder, mut plan_cx) = plan.reopen(cx);
                if !encoder.revise(written.encoded_len, input, &mut plan_cx)? {
                    return Ok(written);
                }
            }
            Err(error!(Limit, "{self} did not settle on an encoding in {MAX_ROUNDS} rounds"))
        })
    }

    /// Plans `input`, has `write` lay out the blocks, and only then makes `out` a frame by adding the header.
    pub(crate) fn with_plan(
        &self,
        input: &TensorView,
        mut memory: Option<&mut Vec<f32>>,
        out: &mut [u8],
        cx: &mut Context,
        write: impl FnOnce(&mut Plan, &mut [u8], &mut Context) -> Result<Written>,
    ) -> Result<usize> {
        #[derive(Default)]
        struct SideInfo(Vec<u8>);

        out.iter_mut().take(1).for_each(|magic| *magic = 0);
        self.max_compressed_len(input.layout())?;
        let chunks = self.chunks(input.layout())?;
        let mut kept = cx.pool.scratch().take::<SideInfo>();
        let side_info = &mut kept.0;
        side_info.clear();
        let mut plan_cx =
            PlanCx { context: cx, chunk_len: chunks.len, side_info, memory: memory.as_deref_mut() };
        let encoder = self.codec.plan(&self.params, input, &mut plan_cx)?;
        let Written { frame_len, .. } =
            write(&mut Plan { compressor: self, chunks, encoder, side_info, memory }, out, cx)?;
        ensure!(
            frame_len <= out.len(),
            InvalidInput,
            "the frame takes {frame_len} bytes, but the buffer has {}",
            out.len()
        );
        header::write(&mut out[..header::len(self, chunks)], self, chunks, !side_info.is_empty(), frame_len);
        cx.pool.scratch().put(kept);
        Ok(frame_len)
    }

    pub(crate) fn chunks<'a>(&self, layout: &'a Layout) -> Result<Chunks<'a>> {
        self.info().check_type(layout.type_ex())?;
        let len = self.codec.chunk_len(&self.params, layout);
        ensure!(
            len <= MAX_CHUNK_LEN,
            Limit,
            "{self} asks for chunks of {len} elements, above the limit of {MAX_CHUNK_LEN}"
        );
        Ok(Chunks::new(layout, len))
    }

    fn chunk_overhead(&self) -> usize {
        BLOCK_OVERHEAD + if self.stage.is_some() { stage::OVERHEAD } else { 0 }
    }
}

/// A tensor that a codec has planned.
pub(crate) struct Plan<'a> {
    compressor: &'a Compressor,
    chunks: Chunks<'a>,
    pub(crate) encoder: Box<dyn ChunkEncoder>,
    side_info: &'a mut Vec<u8>,
    memory: Option<&'a mut Vec<f32>>,
}

pub(crate) struct Written {
    /// More than the buffer's length if the frame did not fit.
    frame_len: usize,
    /// The codec's own bytes, before any byte stage.
    encoded_len: usize,
}

impl Plan<'_> {
    /// The decoder that a receiver of this plan's frame will open.
    pub(crate) fn decoder(&self, level: Level) -> Result<Box<dyn ChunkDecoder + '_>> {
        let (codec, chunks) = (&self.compressor.codec, self.chunks);
        codec.open(&DecodeCx {
            level,
            chunks,
            side_info: self.side_info,
            payload_version: codec.info().payload_version(),
        })
    }

    fn reopen<'a>(&'a mut self, context: &'a mut Context) -> (&'a mut dyn ChunkEncoder, PlanCx<'a>) {
        let cx = PlanCx {
            context,
            chunk_len: self.chunks.len,
            side_info: self.side_info,
            memory: self.memory.as_deref_mut(),
        };
        (&mut *self.encoder, cx)
    }

    /// Writes the side information and every chunk behind the header's place in `out`, as far as they fit.
    /// `encode` gets each chunk of `input` in `domain`, and has the encoder write its payload.
    pub(crate) fn write(
        &self,
        input: &TensorView,
        domain: Domain,
        out: &mut [u8],
        cx: &mut Context,
        encode: impl Fn(Values, &mut [u8], &mut ChunkCx) -> Result<usize> + Sync,
    ) -> Result<Written> {
        #[derive(Default)]
        struct Staging(Storage<u8>);

        let (mut start, mut side_checksum) = (header::len(self.compressor, self.chunks), 0);
        if !self.side_info.is_empty() {
            let len = self.side_info.len();
            if let Some(block) = out.get_mut(start..start + len + BLOCK_OVERHEAD) {
                block[PREFIX_LEN..][..len].copy_from_slice(self.side_info);
                block::seal(block, len, 0)?;
                side_checksum = bytemuck::pod_read_unaligned(&block[PREFIX_LEN + len..]);
            }
            start += len + BLOCK_OVERHEAD;
        }
        let count = self.chunks.count();
        let output =
            Output::new(out.get_mut(start..).unwrap_or_default(), cx.threads().min(count) <= 1, cx.level);
        let encoded_len = AtomicUsize::new(self.side_info.len());
        self.chunks.zip(input, domain, 0..count, cx, |index, values, cx| {
            let room = self.encoder.max_len(cx.range().len());
            cx.scratch(|Staging(staging), cx| {
                output.append(index, room + self.compressor.chunk_overhead(), staging, |block| {
                    let len = self.through_stage(room, &mut block[PREFIX_LEN..], cx, |out, cx| {
                        let len = encode(values, out, cx)?;
                        ensure!(
                            len <= room,
                            InvalidInput,
                            "{} wrote more than it had room for",
                            self.compressor
                        );
                        encoded_len.fetch_add(len, Relaxed);
                        Ok(len)
                    })?;
                    block::seal(block, len, block::chunk_salt(side_checksum, index))
                })
            })
        })?;
        Ok(Written { frame_len: start + output.len(), encoded_len: encoded_len.into_inner() })
    }

    /// Has `encode` fill `room` bytes, and leaves them in `out` as the byte stage, if any, packs them.
    fn through_stage(
        &self,
        room: usize,
        out: &mut [u8],
        cx: &mut ChunkCx,
        encode: impl FnOnce(&mut [u8], &mut ChunkCx) -> Result<usize>,
    ) -> Result<usize> {
        #[derive(Default)]
        struct Payload(Storage<u8>);

        let Some((stage, params)) = &self.compressor.stage else { return encode(&mut out[..room], cx) };
        cx.scratch(|Payload(buffer), cx| {
            let payload = grown(buffer, room)?;
            let len = encode(payload, cx)?;
            let effort = params.integer("level").unwrap_or_default() as i32;
            stage.encode(effort, &payload[..len], self.encoder.item_width(), out, cx)
        })
    }
}
