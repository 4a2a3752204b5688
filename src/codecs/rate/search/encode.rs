//! Encoding: the chunks of each round, and what to do when a round is over.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::candidate::{Candidate, Verdict};
use super::select::Selection;
use super::target::{Measure, SearchConfig, Settings, TensorTarget, UserTarget, budget, framing_len};
use super::{probe, quality};
use crate::codec::{ChunkCx, ChunkEncoder, Domain, PlanCx, Values};
use crate::codecs::noop::Verbatim;
use crate::codecs::rate::format::{Chunk, ChunkValues, chunk, header};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::convert::Conversion;
use crate::tensor::TensorView;

/// A thread's buffers, for a chunk's values as they go through each stage.
#[derive(Default)]
struct Stages {
    floats: Buffer<u8>,
    decoded: Buffer<u8>,
}

pub(crate) struct Encoder {
    target: TensorTarget,
    config: SearchConfig,
    components: Option<usize>,
    type_ex: TypeEx,
    /// `None` while the header is one of the single bytes.
    candidate: Option<Candidate>,
    header: Vec<u8>,
    /// The bits of each chunk's sum of squared errors, where those are measured.
    noise: Vec<AtomicU64>,
}

impl Encoder {
    pub(crate) fn plan(settings: Settings, input: &TensorView, cx: &mut PlanCx) -> Result<Self> {
        let (layout, chunk_len) = (input.layout(), cx.chunk_len());
        let (type_ex, chunks) = (layout.type_ex(), layout.len().div_ceil(chunk_len));
        let target = match settings.target {
            UserTarget::Bits(bits) => TensorTarget::Limit(Measure::Bytes, budget(bits, layout) as f64),
            UserTarget::Snr(db) => {
                TensorTarget::Limit(Measure::Noise, quality::energy(input, cx)? / 10f64.powf(db / 10.0))
            }
            // The margin is for those who check the bound in `f32`.
            UserTarget::MaxError(bound) => TensorTarget::MaxError(bound * (1.0 - 1e-6)),
        };
        let noise = std::iter::repeat_with(AtomicU64::default).take(chunks).collect();
        let config = SearchConfig::new(settings, layout, cx);
        let components = settings.components;
        let mut encoder =
            Self { target, config, components, type_ex, candidate: None, header: Vec::new(), noise };
        let budget = target.budget();
        let stored_len = (layout.byte_len() + 1 + framing_len(chunks)) as f64;
        if layout.is_empty() || budget.is_some_and(|budget| stored_len <= budget) {
            encoder.settle_for(header::STORED, cx);
            return Ok(encoder);
        }
        let candidate = Selection { input, target, config, components }.best(cx)?;
        let patch_bytes = (candidate.search.stats().not_finite * (2 + type_ex.width())) as f64;
        encoder.candidate = Some(candidate);
        match budget.is_some_and(|budget| patch_bytes > budget / 2.0) {
            true => encoder.settle_for(header::NOT_FINITE, cx),
            false => encoder.publish_candidate(cx),
        }
        Ok(encoder)
    }

    fn drop_candidate(&mut self, cx: &mut PlanCx) {
        if let Some(candidate) = self.candidate.take() {
            candidate.recycle(cx);
        }
    }

    /// Switches to a header of the one byte `mode`.
    fn settle_for(&mut self, mode: u8, cx: &mut PlanCx) {
        self.drop_candidate(cx);
        self.header = vec![mode];
        self.publish(cx);
    }

    fn publish_candidate(&mut self, cx: &mut PlanCx) {
        let Some(Candidate { choice, rest, .. }) = &self.candidate else { return };
        self.header.clear();
        match rest {
            Some(rest) => rest.write_header(&choice.quantiser, &mut self.header),
            None => choice.quantiser.write(0, &mut self.header),
        }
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

    fn encode_candidate(
        &self,
        candidate: &Candidate,
        elements: &[u8],
        out: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let (isa, type_ex, range) = (cx.isa, self.type_ex, cx.range());
        let (quantiser, rest) = (&candidate.choice.quantiser, candidate.rest.as_ref());
        cx.scratch(|(chunk, stages): &mut (Chunk, Stages), cx| {
            chunk.patches.clear();
            let values = match rest {
                Some(rest) => {
                    chunk.patches.extend_from_slice(&rest.zeros[cx.index()]);
                    &rest.values()[range]
                }
                None => {
                    let conversion = Conversion::keeping_finite(isa, type_ex, TypeEx::Float);
                    Values(stages.floats.converted(conversion, elements)?).floats()
                }
            };
            chunk.code(isa, (candidate.search.stats(), &candidate.choice), cx.index(), values)?;
            if self.target.budget().is_none() {
                let bound =
                    if let TensorTarget::MaxError(bound) = self.target { bound } else { f64::INFINITY };
                let decoded = grown(&mut stages.decoded, elements.len())?;
                ChunkValues {
                    cursor: chunk.blocks.cursor(),
                    quantiser,
                    transform: rest.map(|rest| &rest.transform),
                }
                .write(decoded, cx)?;
                let noise = quality::compare(isa, type_ex, (elements, decoded), bound, &mut chunk.patches);
                self.noise[cx.index()].store(noise.to_bits(), Relaxed);
            }
            Ok(chunk.write(isa, quantiser, (elements, type_ex.width()), out))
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
        let len = match &self.candidate {
            Some(candidate) => self.encode_candidate(candidate, values.bytes(), out, cx)?,
            None if self.header == [header::STORED] => Verbatim(self.type_ex).encode(values, out, cx)?,
            None => 0,
        };
        Ok(header.len() + len)
    }

    fn keep_symbols(&self, symbols: &mut [u8], cx: &mut ChunkCx) {
        if self.candidate.is_some() {
            cx.scratch(|(chunk, _): &mut (Chunk, Stages), cx| chunk.keep_symbols(cx.isa, symbols));
        }
    }

    fn revise(&mut self, encoded_len: usize, input: &TensorView, cx: &mut PlanCx) -> Result<bool> {
        let Some(candidate) = &mut self.candidate else { return Ok(false) };
        let bytes = (encoded_len + framing_len(self.noise.len())) as f64;
        let (verdict, last_resort) = match self.target {
            TensorTarget::Limit(Measure::Bytes, limit) => {
                let blank =
                    if candidate.search.stats().not_finite > 0 { header::NOT_FINITE } else { header::ZEROS };
                (candidate.steer(Measure::Bytes, limit, bytes, cx)?, blank)
            }
            _ if encoded_len > input.layout().byte_len() => (Verdict::GiveUp, header::STORED),
            TensorTarget::Limit(Measure::Noise, limit) => {
                let noise = self.noise.iter().map(|bits| f64::from_bits(bits.load(Relaxed))).sum();
                (candidate.steer(Measure::Noise, limit, noise, cx)?, header::STORED)
            }
            TensorTarget::MaxError(_) => (Verdict::Keep, header::STORED),
        };
        match verdict {
            Verdict::Keep => self.drop_candidate(cx),
            Verdict::Again => {
                self.candidate = self
                    .candidate
                    .take()
                    .map(|candidate| candidate.or_thinned(input, self.target, cx))
                    .transpose()?;
                self.publish_candidate(cx);
            }
            Verdict::Replace => {
                self.drop_candidate(cx);
                let Self { target, config, components, .. } = *self;
                self.candidate = Some(
                    Selection { input, target, config, components }
                        .best_quantised(&probe::read(input, cx)?, cx)?,
                );
                self.publish_candidate(cx);
            }
            Verdict::GiveUp => self.settle_for(last_resort, cx),
        }
        Ok(!matches!(verdict, Verdict::Keep))
    }
}
