//! Encoding: the chunks of each round, and what to do when a round is over.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::chunk::{self, Chunk};
use super::draft::{Draft, Goal, Verdict};
use super::plan::{Brief, framing_len};
use super::rough::Measure;
use super::{Request, Settings, coding, decode, quality};
use crate::codec::{ChunkCx, ChunkEncoder, Domain, PlanCx, Values};
use crate::codecs::noop::Verbatim;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::convert::Conversion;
use crate::tensor::TensorView;

/// A thread's buffers, for a chunk's values as they go through each stage.
#[derive(Default)]
struct Stages {
    floats: Buffer<u8>,
    rest: Buffer<f32>,
    decoded: Buffer<u8>,
}

pub(super) struct Encoder {
    goal: Goal,
    type_ex: TypeEx,
    /// `None` while the header is one of the single bytes.
    draft: Option<Draft>,
    header: Vec<u8>,
    /// The bits of each chunk's sum of squared errors, where those are measured.
    noise: Vec<AtomicU64>,
}

impl Encoder {
    pub(super) fn plan(settings: Settings, input: &TensorView, cx: &mut PlanCx) -> Result<Self> {
        let (layout, chunk_len) = (input.layout(), cx.chunk_len());
        let (type_ex, chunks) = (layout.type_ex(), layout.len().div_ceil(chunk_len));
        let goal = match settings.request {
            Request::Bits(bits) => Goal::Limit(Measure::Bytes, super::budget(bits, layout) as f64),
            Request::Snr(db) => {
                Goal::Limit(Measure::Noise, quality::energy(input, cx)? / 10f64.powf(db / 10.0))
            }
            // The margin is for those who check the bound in `f32`.
            Request::MaxError(bound) => Goal::MaxError(bound * (1.0 - 1e-6)),
        };
        let noise = std::iter::repeat_with(AtomicU64::default).take(chunks).collect();
        let mut encoder = Self { goal, type_ex, draft: None, header: Vec::new(), noise };
        let budget = if let Goal::Limit(Measure::Bytes, budget) = goal { Some(budget) } else { None };
        let stored_len = (layout.byte_len() + 1 + framing_len(chunks)) as f64;
        if layout.is_empty() || budget.is_some_and(|budget| stored_len <= budget) {
            encoder.settle_for(coding::STORED, cx);
            return Ok(encoder);
        }
        let (family, bits) = (settings.family(), settings.request.rough_bits());
        let brief = Brief {
            family,
            key: cx.random_key(),
            chunk_len,
            literal_len: type_ex.width(),
            bits,
            shrinks: false,
        };
        let draft = Draft::new(input, (goal, type_ex), brief, 0.0, cx)?;
        let mut draft = draft.or_factored(input, goal, settings.rank, cx)?.or_thinned(input, goal, cx)?;
        draft.try_signs(cx.isa(), goal)?;
        let patch_bytes = (draft.plan.survey().not_finite * (2 + type_ex.width())) as f64;
        encoder.draft = Some(draft);
        match budget.is_some_and(|budget| patch_bytes > budget / 2.0) {
            true => encoder.settle_for(coding::NOT_FINITE, cx),
            false => encoder.publish_draft(cx),
        }
        Ok(encoder)
    }

    fn drop_draft(&mut self, cx: &mut PlanCx) {
        if let Some(draft) = self.draft.take() {
            draft.plan.recycle(cx);
        }
    }

    /// Switches to a header of the one byte `mode`.
    fn settle_for(&mut self, mode: u8, cx: &mut PlanCx) {
        self.drop_draft(cx);
        self.header = vec![mode];
        self.publish(cx);
    }

    fn publish_draft(&mut self, cx: &mut PlanCx) {
        let Some(Draft { choice, factors, .. }) = &self.draft else { return };
        self.header.clear();
        choice.coding.write(if factors.is_some() { coding::HAS_FACTORS } else { 0 }, &mut self.header);
        self.header.extend(factors.iter().flat_map(|factors| &factors.stored));
        self.publish(cx);
    }

    fn publish(&self, cx: &mut PlanCx) {
        cx.side_info().clear();
        cx.side_info().extend_from_slice(&self.header[self.inline_header().len()..]);
    }

    /// A lone chunk carries the header itself, which saves the framing of side information.
    fn inline_header(&self) -> &[u8] {
        if self.noise.len() > 1 { &[] } else { &self.header }
    }

    fn encode_draft(
        &self,
        draft: &Draft,
        elements: &[u8],
        out: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let (isa, type_ex, range) = (cx.isa, self.type_ex, cx.range());
        let (coding, factors) = (&draft.choice.coding, draft.factors.as_ref());
        cx.scratch(|(chunk, stages): &mut (Chunk, Stages), cx| {
            let conversion = Conversion::keeping_finite(isa, type_ex, TypeEx::Float);
            let mut values = Values(stages.floats.converted(conversion, elements)?).floats();
            chunk.patches.clear();
            if let Some(factors) = factors {
                let rest = grown(&mut stages.rest, range.len())?;
                factors.subtract(isa, range.start, values, rest, &mut chunk.patches);
                values = rest;
            }
            chunk.code(isa, (draft.plan.survey(), &draft.choice), cx.index(), values)?;
            if !matches!(self.goal, Goal::Limit(Measure::Bytes, _)) {
                let bound = if let Goal::MaxError(bound) = self.goal { bound } else { f64::INFINITY };
                let decoded = grown(&mut stages.decoded, elements.len())?;
                decode::render(chunk, coding, factors.map(|factors| &factors.product), decoded, cx)?;
                let noise = quality::compare(isa, type_ex, (elements, decoded), bound, &mut chunk.patches);
                self.noise[cx.index()].store(noise.to_bits(), Relaxed);
            }
            Ok(chunk.write(coding, (elements, type_ex.width()), out))
        })
    }
}

impl ChunkEncoder for Encoder {
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn max_len(&self, len: usize) -> usize {
        self.inline_header().len() + chunk::max_len(len, self.type_ex)
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let (header, out) = out.split_at_mut(self.inline_header().len());
        header.copy_from_slice(self.inline_header());
        let len = match &self.draft {
            Some(draft) => self.encode_draft(draft, values.bytes(), out, cx)?,
            None if self.header == [coding::STORED] => Verbatim(self.type_ex).encode(values, out, cx)?,
            None => 0,
        };
        Ok(header.len() + len)
    }

    fn revise(&mut self, encoded_len: usize, input: &TensorView, cx: &mut PlanCx) -> Result<bool> {
        let Some(draft) = &mut self.draft else { return Ok(false) };
        let bytes = (encoded_len + framing_len(self.noise.len())) as f64;
        let (verdict, last_resort) = match self.goal {
            Goal::Limit(Measure::Bytes, limit) => {
                let blank =
                    if draft.plan.survey().not_finite > 0 { coding::NOT_FINITE } else { coding::ZEROS };
                (draft.steer(cx.isa(), Measure::Bytes, limit, bytes)?, blank)
            }
            _ if encoded_len > input.layout().byte_len() => (Verdict::GiveUp, coding::STORED),
            Goal::Limit(Measure::Noise, limit) => {
                let noise = self.noise.iter().map(|bits| f64::from_bits(bits.load(Relaxed))).sum();
                (draft.steer(cx.isa(), Measure::Noise, limit, noise)?, coding::STORED)
            }
            Goal::MaxError(_) => (Verdict::Keep, coding::STORED),
        };
        match verdict {
            Verdict::Keep => self.drop_draft(cx),
            Verdict::Again => {
                self.draft =
                    self.draft.take().map(|draft| draft.or_thinned(input, self.goal, cx)).transpose()?;
                self.publish_draft(cx);
            }
            Verdict::GiveUp => self.settle_for(last_resort, cx),
        }
        Ok(!matches!(verdict, Verdict::Keep))
    }
}
