//! Writing the records of a planned tensor.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::header::Fields;
use super::output::Output;
use super::record::{self, PREFIX_LEN};
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, DecodeCx, Domain, Params, PlanCx, RECORD_OVERHEAD, Values,
};
use crate::codecs::byte_stage::{self, Stage};
use crate::error::{Result, ensure};
use crate::exec::{Buffer, Context, grown, lock};
use crate::simd::{Isa, OutBytes, Prefetcher};
use crate::tensor::TensorView;

/// What a frame adds to each chunk's payload.
pub(super) fn chunk_overhead(has_stage: bool) -> usize {
    RECORD_OVERHEAD + if has_stage { byte_stage::OVERHEAD } else { 0 }
}

/// A tensor that a codec has planned.
pub(crate) struct FrameWriter<'a> {
    pub(super) codec: &'a dyn Codec,
    pub(super) stage: Option<&'a (Stage, Params)>,
    pub(super) fields: Fields<'a>,
    pub(crate) encoder: Box<dyn ChunkEncoder>,
    pub(super) side_info: &'a mut Vec<u8>,
    pub(super) memory: Option<&'a mut Vec<f32>>,
}

pub(crate) struct Written {
    /// More than the buffer's length if the frame did not fit.
    pub(super) frame_len: usize,
    /// The codec's own bytes, before any byte stage.
    pub(super) encoded_len: usize,
}

impl FrameWriter<'_> {
    /// The decoder that a receiver of this plan's frame will open.
    pub(crate) fn decoder(&self, isa: Isa) -> Result<Box<dyn ChunkDecoder + '_>> {
        let (codec, chunks) = (self.codec, self.fields.chunks);
        codec.open(&DecodeCx {
            isa,
            chunks,
            side_info: self.side_info,
            payload_version: codec.info().payload_version(),
        })
    }

    /// Whether the encoder wants another round than the one that was `written`.
    pub(crate) fn revise(
        &mut self,
        written: &Written,
        input: &TensorView,
        context: &mut Context,
    ) -> Result<bool> {
        let mut cx = PlanCx {
            context,
            chunk_len: self.fields.chunks.len,
            side_info: self.side_info,
            memory: self.memory.as_deref_mut(),
        };
        self.encoder.revise(written.encoded_len, input, &mut cx)
    }

    /// As [`write`](Self::write), and keeps the `symbols` if there is room for them.
    pub(crate) fn write_keeping(
        &self,
        input: &TensorView,
        domain: Domain,
        (out, symbols): (OutBytes, &mut [u8]),
        cx: &mut Context,
        encode: impl Fn(Values, &mut [u8], &mut ChunkCx) -> Result<usize> + Sync,
    ) -> Result<Written> {
        let each = self.codec.symbols_len(self.fields.chunks.len).max(1);
        let symbols: Vec<_> = symbols.chunks_mut(each).map(Mutex::new).collect();
        self.write(input, domain, out, cx, |values, out, cx| {
            let len = encode(values, out, cx)?;
            if let Some(symbols) = symbols.get(cx.index()) {
                self.encoder.keep_symbols(&mut lock(symbols), cx);
            }
            Ok(len)
        })
    }

    /// Writes the side information and every chunk behind the header's place in `out`, as far as they fit.
    /// `encode` gets each chunk of `input` in `domain`, and has the encoder write its payload.
    pub(crate) fn write(
        &self,
        input: &TensorView,
        domain: Domain,
        mut out: OutBytes,
        cx: &mut Context,
        encode: impl Fn(Values, &mut [u8], &mut ChunkCx) -> Result<usize> + Sync,
    ) -> Result<Written> {
        #[derive(Default)]
        struct Staging(Buffer<u8>);

        let (mut start, mut side_checksum) = (self.fields.len(), 0);
        if !self.side_info.is_empty() {
            let len = self.side_info.len();
            if let Some(record) = out.skip(start).first(len + RECORD_OVERHEAD) {
                record[PREFIX_LEN..][..len].copy_from_slice(self.side_info);
                record::seal(record, len, 0, (cx.isa, Prefetcher::default()))?;
                side_checksum = bytemuck::pod_read_unaligned(&record[PREFIX_LEN + len..]);
            }
            start += len + RECORD_OVERHEAD;
        }
        let (count, is_alone) = (self.fields.chunks.count(), cx.threads() == 1);
        let output = Output::new(out.skip(start), cx.isa);
        let encoded_len = AtomicUsize::new(self.side_info.len());
        self.fields.chunks.zip(input, domain, output.turns(count), cx, |turn, values, cx| {
            let (index, room) = (cx.index(), self.encoder.max_len(cx.range().len()));
            cx.scratch(|Staging(staging), cx| {
                turn.append(room + chunk_overhead(self.stage.is_some()), staging, |record| {
                    let len = self.through_stage(room, &mut record[PREFIX_LEN..], cx, |out, cx| {
                        let len = encode(values, out, cx)?;
                        ensure!(
                            len <= room,
                            InvalidInput,
                            "{} wrote more than it had room for",
                            self.codec.info().name()
                        );
                        encoded_len.fetch_add(len, Relaxed);
                        Ok(len)
                    })?;
                    // With more threads, the next chunk is another's.
                    let upcoming = if is_alone { cx.upcoming } else { Prefetcher::default() };
                    record::seal(record, len, record::chunk_salt(side_checksum, index), (cx.isa, upcoming))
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
        struct Payload(Buffer<u8>);

        let Some((stage, params)) = self.stage else { return encode(&mut out[..room], cx) };
        cx.scratch(|Payload(buffer), cx| {
            let payload = grown(buffer, room)?;
            let len = encode(payload, cx)?;
            let effort = params.integer("level").unwrap_or_default() as i32;
            stage.encode(effort, &payload[..len], self.encoder.item_width(), out, cx)
        })
    }
}
