//! From a codec, its parameters and a byte stage to a frame.

use std::fmt;
use std::sync::Arc;

use super::encode::{FrameWriter, Written, chunk_overhead};
use super::header::{self, Fields, MAX_FRAME_LEN};
use super::range;
use crate::codec::{ChunkEncoder, Chunks, Codec, CodecInfo, MAX_CHUNK_LEN, Params, PlanCx, RECORD_OVERHEAD};
use crate::codecs::byte_stage::Stage;
use crate::codecs::noop;
use crate::error::{Result, ensure, error};
use crate::exec::Context;
use crate::simd::OutBytes;
use crate::tensor::{Layout, TensorView};

/// Stops a codec that revises its plan for ever.
const MAX_ROUNDS: usize = 100;

/// Where an encoder writes.
pub(crate) struct Room<'a> {
    pub(crate) frame: OutBytes<'a>,
    /// Empty, or for each chunk's [symbols](crate::ChunkEncoder::keep_symbols) in turn.
    pub(crate) symbols: &'a mut [u8],
}

impl<'a> Room<'a> {
    pub(crate) fn for_frame(frame: OutBytes<'a>) -> Self {
        Self { frame, symbols: &mut [] }
    }
}

/// All that a descriptor string names.
#[derive(Clone)]
pub(crate) struct Chain {
    pub(crate) codec: Arc<dyn Codec>,
    pub(crate) params: Params,
    pub(crate) stage: Option<(Stage, Params)>,
    /// In place of the codec's choice, where a reader expects that of other parameters.
    pub(crate) chunk_len: Option<usize>,
}

impl Chain {
    pub(crate) fn info(&self) -> &CodecInfo {
        self.codec.info()
    }

    /// The most bytes that a frame of any tensor of this layout takes.
    pub(crate) fn max_frame_len(&self, layout: &Layout) -> Result<usize> {
        let chunks = self.chunks(layout)?;
        let framing = chunks
            .count()
            .saturating_mul(chunk_overhead(self.stage.is_some()))
            .saturating_add(RECORD_OVERHEAD);
        let len = self.codec.max_encoded_len(&self.params, layout)?;
        let len = len.saturating_add(framing).saturating_add(self.fields(chunks).len());
        ensure!(
            len as u64 <= MAX_FRAME_LEN,
            Limit,
            "a frame of {} elements could pass the limit of 256 TiB",
            layout.len()
        );
        Ok(len)
    }

    /// Writes a frame at the start of `out`. `memory` is what the codec keeps from step to step.
    pub(crate) fn encode(
        &self,
        input: &TensorView,
        memory: Option<&mut Vec<f32>>,
        out: OutBytes,
        cx: &mut Context,
    ) -> Result<usize> {
        self.encode_into(input, memory, &mut Room::for_frame(out), cx)
    }

    /// The bytes of a frame's [`Room::symbols`], of which each chunk has an equal part.
    pub(crate) fn symbols_len(&self, layout: &Layout) -> Result<usize> {
        self.chunks(layout).map(|chunks| chunks.count() * self.codec.symbols_len(chunks.len))
    }

    /// As [`encode`](Self::encode), and keeps the symbols if there is room for them.
    pub(crate) fn encode_into(
        &self,
        input: &TensorView,
        memory: Option<&mut Vec<f32>>,
        Room { frame: out, symbols }: &mut Room,
        cx: &mut Context,
    ) -> Result<usize> {
        header::erase(out);
        if self.info().is_lossy() && self.codec.policy(&self.params).error_bound.is_none() {
            self.check_range(input, cx)?;
        }
        self.with_plan(input, memory, out.reborrow(), cx, |plan, mut out, cx| {
            for _ in 0..MAX_ROUNDS {
                let encoder = &plan.encoder;
                let written = plan.write_keeping(
                    input,
                    encoder.domain(),
                    (out.reborrow(), symbols),
                    cx,
                    |values, out, cx| encoder.encode(values, out, cx),
                )?;
                if !plan.revise(&written, input, cx)? {
                    return Ok(written);
                }
            }
            Err(error!(Limit, "{self} did not settle on an encoding in {MAX_ROUNDS} rounds"))
        })
    }

    /// Refuses doubles that would come out wrong on their way through `f32`.
    pub(crate) fn check_range(&self, input: &TensorView, cx: &mut Context) -> Result<()> {
        range::peak_outside_f32(input, cx)?.map_or(Ok(()), |peak| {
            Err(error!(
                InvalidInput,
                "the largest magnitude, {peak:e}, is outside the range of f32, in which {self} works; \
                 scale the tensor, or use a lossless codec"
            ))
        })
    }

    /// Plans `input`, has `write` lay out the records, and only then makes `out` a frame by adding the header.
    pub(crate) fn with_plan(
        &self,
        input: &TensorView,
        memory: Option<&mut Vec<f32>>,
        out: OutBytes,
        cx: &mut Context,
        write: impl FnOnce(&mut FrameWriter, OutBytes, &mut Context) -> Result<Written>,
    ) -> Result<usize> {
        let plan = |cx: &mut PlanCx| self.codec.plan(&self.params, input, cx).map(Some);
        let len = self.try_plan(input.layout(), memory, out, cx, plan, |plan, out, cx| {
            write(plan, out, cx).map(Some)
        })?;
        Ok(len.expect("neither part gives up"))
    }

    /// As [`with_plan`](Self::with_plan), but leaves no frame if `plan` or `write` gives up.
    pub(crate) fn try_plan(
        &self,
        layout: &Layout,
        mut memory: Option<&mut Vec<f32>>,
        mut out: OutBytes,
        cx: &mut Context,
        plan: impl FnOnce(&mut PlanCx) -> Result<Option<Box<dyn ChunkEncoder>>>,
        write: impl FnOnce(&mut FrameWriter, OutBytes, &mut Context) -> Result<Option<Written>>,
    ) -> Result<Option<usize>> {
        #[derive(Default)]
        struct SideInfo(Vec<u8>);

        header::erase(&mut out);
        self.max_frame_len(layout)?;
        let chunks = self.chunks(layout)?;
        cx.with_scratch(|SideInfo(side_info), cx| {
            side_info.clear();
            let mut plan_cx =
                PlanCx { context: cx, chunk_len: chunks.len, side_info, memory: memory.as_deref_mut() };
            let Some(encoder) = plan(&mut plan_cx)? else { return Ok(None) };
            let (codec, stage, fields) = (&*self.codec, self.stage.as_ref(), self.fields(chunks));
            let mut writer = FrameWriter { codec, stage, fields, encoder, side_info, memory };
            let Some(Written { frame_len, .. }) = write(&mut writer, out.reborrow(), cx)? else {
                return Ok(None);
            };
            writer.fields.write(out, !writer.side_info.is_empty(), frame_len).map(Some)
        })
    }

    pub(crate) fn chunks<'a>(&self, layout: &'a Layout) -> Result<Chunks<'a>> {
        self.info().check_type(layout.type_ex())?;
        let len = self.chunk_len.unwrap_or_else(|| self.codec.chunk_len(&self.params, layout));
        ensure!(
            len <= MAX_CHUNK_LEN,
            Limit,
            "{self} asks for chunks of {len} elements, above the limit of {MAX_CHUNK_LEN}"
        );
        Ok(Chunks::new(layout, len))
    }

    pub(super) fn fields<'a>(&'a self, chunks: Chunks<'a>) -> Fields<'a> {
        Fields {
            info: self.info(),
            stage: self.stage.as_ref().map(|(stage, _)| *stage),
            chunks,
            against: None,
        }
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codec = format!("{}{}", self.info().name(), self.params);
        match &self.stage {
            None => f.pad(&codec),
            Some((stage, params)) if codec == noop::NAME => f.pad(&format!("{}{params}", stage.name())),
            Some((stage, params)) => f.pad(&format!("{codec}+{}{params}", stage.name())),
        }
    }
}
