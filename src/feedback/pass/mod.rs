//! One tensor's step of error feedback: add the residual, compress, and subtract what will be decoded.
//!
//! Subtracting goes through the codec's own decoder, so the residual is exactly what the receiver misses.

mod lazy;

use std::sync::Mutex;

use super::{Settlement, State, Step, StepStats};
use crate::codec::{ChunkCx, ChunkDecoder, Chunks, Domain, Fused, with_decoded_floats};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context, grown, lock};
use crate::frame::body::{Body, Checksums};
use crate::frame::decode::Frame;
use crate::frame::{Chain, CompressionDescriptor, Room};
use crate::simd::convert::Conversion;
use crate::simd::update::balanced::{self, Lead, Scales};
use crate::simd::update::{self, Corrected};
use crate::simd::{Batch, INFINITY, OutBytes, Store, reduce};
use crate::tensor::{Layout, TensorView};

pub(super) struct Pass<'a> {
    step: Step<'a>,
    /// The step's, with this pass's threshold.
    chain: Chain,
    /// Of the frame.
    layout: Layout,
    old: &'a State,
    /// The factors on the gradient, the old residual and the old velocity.
    gain: f32,
    decay: f32,
    momentum: f32,
    /// The share of the gradient that is sent ahead.
    lead: f32,
    residual_limit: Option<f32>,
}

/// How far [`Pass::begin`] came.
pub(super) struct Begun {
    pub(super) stats: StepStats,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The residual is added.
    Corrected,
    Written,
    Subtracted,
}

/// Scratch for values in the frame's type.
#[derive(Default)]
struct Converted(Buffer<u8>);

/// One chunk of the new state.
struct Part<'a> {
    residual: &'a mut [f32],
    velocity: &'a mut [f32],
    stats: StepStats,
}

impl<'a> Pass<'a> {
    /// A pass that first shrinks the `old` state by `factor`.
    pub(super) fn new(
        step: Step<'a>,
        (old, factor): (&'a State, f32),
        lead: f32,
        threshold: Option<f64>,
        cx: &mut Context,
    ) -> Result<Self> {
        let (Step { settings, clock, gradient, .. }, mut chain) = (step, step.chain.clone());
        if let Some((key, threshold)) = chain.codec.policy(&chain.params).threshold_key.zip(threshold) {
            chain.params.set_number(key, threshold);
        }
        let is_due = |&(_, frequency): &(f32, u64)| clock.steps > 0 && clock.steps.is_multiple_of(frequency);
        let clipping = settings.residual_clip.filter(is_due).zip(threshold);
        let mut pass = Self {
            step,
            chain,
            layout: Layout::new(step.frame_type, gradient.layout().shape())?,
            old,
            gain: 1.0,
            decay: settings.decay * factor,
            momentum: settings.momentum * factor,
            lead,
            residual_limit: clipping.map(|((multiple, _), threshold)| multiple * threshold as f32),
        };
        if let Some(most) = settings.clip {
            pass.gain = pass.clipping_gain(f64::from(most) * clock.unit, cx)?;
        }
        Ok(pass)
    }

    /// Reads the gradient, and goes on as far as it can without reading it again. `new`'s buffers are as long as the old ones.
    pub(super) fn begin(
        &self,
        new: &mut State,
        reshaped: &mut Buffer<f32>,
        out: &mut Room,
        cx: &mut Context,
    ) -> Result<Begun> {
        let (chain, chunks) = (&self.chain, self.chain.chunks(&self.layout)?);
        let State { residual, velocity, memory, .. } = new;
        memory.clone_from(&self.old.memory);
        let parts = split([residual, velocity], chunks);
        let (stage, encoded_bytes) =
            if !chain.info().is_lossy() && self.gain == 1.0 && self.step.settings.momentum == 0.0 {
                (Stage::Subtracted, self.pass_through(&parts, chunks, out.frame.reborrow(), cx)?)
            } else if !chain.codec.plans_from_values(&chain.params) && self.step.reshaping().is_none() {
                (Stage::Subtracted, self.compress_fused(&parts, memory, out.frame.reborrow(), cx)?)
            } else if let Some(len) = self.compress_lazily(&parts, memory, out, cx)? {
                (Stage::Written, len)
            } else {
                self.correct_whole(&parts, chunks, reshaped, cx)?;
                (Stage::Corrected, 0)
            };
        let (elements, input_bytes) = (self.layout.len(), self.step.gradient.layout().byte_len());
        Ok(Begun { stats: StepStats { elements, input_bytes, encoded_bytes, ..total(&parts) }, stage })
    }

    /// Writes the frame if it is not written yet. Also says whether it was subtracted, or is left to the caller.
    pub(super) fn finish(
        &self,
        begun: Begun,
        new: &mut State,
        reshaped: &[f32],
        out: &mut Room,
        cx: &mut Context,
    ) -> Result<(StepStats, bool)> {
        let Begun { mut stats, stage } = begun;
        if stage == Stage::Subtracted {
            return Ok((stats, true));
        }
        if stage == Stage::Corrected {
            let input =
                if self.step.reshaping().is_some() { &reshaped[..stats.elements] } else { &new.residual };
            stats.encoded_bytes = self.compress_whole(input, &mut new.memory, out, cx)?;
        }
        // Steering needs the count of what was sent now.
        let is_steered = self.step.settings.control.is_some_and(|control| control.is_steered());
        let is_left = self.step.settlement.is_some();
        if is_left && !is_steered {
            return Ok((stats, false));
        }
        let bytes = out.frame.initialised();
        let header = CompressionDescriptor::read(bytes)?;
        let frame = Frame::open(Body::read(&*self.chain.codec, &header, bytes)?, cx)?;
        let parts = split([&mut new.residual, &mut []], header.chunks());
        frame.for_each_chunk(parts.iter(), Checksums::Trust, cx, |part, payload, cx| match is_left {
            true => with_decoded_floats(frame.decoder(), payload, cx, |values| {
                lock(part).stats.sent = count_sent(values)
            }),
            false => self.subtract(frame.decoder(), payload, &mut lock(part), cx),
        })?;
        Ok(([stats, total(&parts)].into_iter().sum(), !is_left))
    }

    /// The factor that brings the gradient's norm down to `most`.
    fn clipping_gain(&self, most: f64, cx: &mut Context) -> Result<f32> {
        let chunks = self.chain.chunks(&self.layout)?;
        let squares = Mutex::new(vec![0.0; chunks.count()]);
        self.for_each_chunk(chunks, cx, |values, cx| {
            lock(&squares)[cx.index()] = reduce::sum_of_squares(cx.isa, values);
        })?;
        // A norm that is not finite must pass, for the receiver to see.
        let norm = lock(&squares).iter().sum::<f64>().sqrt();
        Ok(if norm.is_finite() && norm > most { (most / norm) as f32 } else { 1.0 })
    }

    /// A lossless codec leaves nothing over, and must not have its input rounded to `f32` on the way.
    fn pass_through(
        &self,
        parts: &[Mutex<Part>],
        chunks: Chunks,
        out: OutBytes,
        cx: &mut Context,
    ) -> Result<usize> {
        self.for_each_chunk(chunks, cx, |values, cx| {
            let Part { residual, stats, .. } = &mut *lock(&parts[cx.index()]);
            residual.copy_from_slice(&self.old.residual[cx.range()]);
            stats.sent = count_sent(values);
            stats.residual_squares = reduce::sum_of_squares(cx.isa, residual);
            if reduce::max_magnitude_bits(cx.isa, values) >= INFINITY {
                stats.error_squares = f64::NAN;
            }
        })?;
        self.chain.encode(self.step.gradient, None, out, cx)
    }

    /// For a codec whose plan needs no values: each chunk goes through the whole step while it is in cache.
    fn compress_fused(
        &self,
        parts: &[Mutex<Part>],
        memory: &mut Vec<f32>,
        out: OutBytes,
        cx: &mut Context,
    ) -> Result<usize> {
        let blank = self.blank()?;
        let alone = Store::for_output(self.layout.len().saturating_mul(size_of::<f32>()));
        let store = self.step.settlement.map_or(alone, |settlement| settlement.store);
        self.chain.with_plan(&blank, Some(memory), out, cx, |plan, out, cx| {
            let decoder = plan.decoder(cx.isa)?;
            let to = plan.encoder.domain().type_for(&self.layout);
            plan.write(self.step.gradient, Domain::Floats, out, cx, |gradient, out, cx| {
                let part = &mut *lock(&parts[cx.index()]);
                let values = self.corrected(gradient.floats(), part.velocity, cx);
                cx.store = store;
                if self.residual_limit.is_none()
                    && let Some(fused) = plan.encoder.encode_fused(values, part.residual, out, cx)
                {
                    let Fused { len, sent, mut squares, gradient_squares } = fused?;
                    if !reduce::are_accurate(squares) {
                        squares =
                            reduce::squares_and_distance(cx.isa, part.residual, values.residual, self.decay);
                    }
                    [part.stats.residual_squares, part.stats.error_squares] = squares;
                    (part.stats.sent, part.stats.gradient_squares) =
                        (sent, self.squares_of(gradient.floats(), gradient_squares, cx));
                    return Ok(len);
                }
                cx.store = Store::Cached;
                part.stats.gradient_squares =
                    self.add(gradient.floats(), values, [part.residual, &mut []], cx);
                let floats = (bytemuck::cast_slice(part.residual), TypeEx::Float);
                let len = cx.read_as(floats, to, |values, cx| plan.encoder.encode(values, out, cx))?;
                self.subtract(&*decoder, &out[..len], part, cx).map(|()| len)
            })
        })
    }

    /// For a plan that needs only the layout: one zero stands for every element.
    fn blank(&self) -> Result<TensorView<'static>> {
        let strides = vec![0; self.layout.rank()];
        TensorView::strided(&[0; 8], self.layout.type_ex(), self.layout.shape(), &strides, 0)
    }

    /// For a codec that plans from all values: leaves them in the residual or else in `reshaped`.
    fn correct_whole(
        &self,
        parts: &[Mutex<Part>],
        chunks: Chunks,
        reshaped: &mut Buffer<f32>,
        cx: &mut Context,
    ) -> Result<()> {
        let len = self.step.reshaping().map_or(0, |_| self.layout.len());
        let mut reshaped = grown(reshaped, len)?.chunks_mut(chunks.len);
        let jobs = parts.iter().map(|part| (part, reshaped.next().unwrap_or_default()));
        chunks.zip(self.step.gradient, Domain::Floats, jobs, cx, |(part, reshaped), gradient, cx| {
            let (Part { residual, velocity, stats }, gradient) = (&mut *lock(part), gradient.floats());
            stats.gradient_squares =
                self.add(gradient, self.corrected(gradient, velocity, cx), [residual, reshaped], cx);
            Ok(())
        })
    }

    fn for_each_chunk(
        &self,
        chunks: Chunks,
        cx: &mut Context,
        visit: impl Fn(&[f32], &ChunkCx) + Sync,
    ) -> Result<()> {
        chunks.zip(self.step.gradient, Domain::Floats, 0..chunks.count(), cx, |_, values, cx| {
            visit(values.floats(), cx);
            Ok(())
        })
    }

    /// Compresses `values` as a tensor of the frame's type.
    fn compress_whole(
        &self,
        values: &[f32],
        memory: &mut Vec<f32>,
        out: &mut Room,
        cx: &mut Context,
    ) -> Result<usize> {
        let layout = &self.layout;
        let conversion = Conversion::keeping_finite(cx.isa, TypeEx::Float, layout.type_ex());
        cx.with_scratch(|Converted(buffer), cx| {
            let bytes = buffer.converted(conversion, bytemuck::cast_slice(values))?;
            let view = TensorView::from_bytes(bytes, layout.type_ex(), layout.shape())?;
            self.chain.encode_into(&view, Some(memory), out, cx)
        })
    }

    /// What is to be sent: the gradient, or with momentum the new `velocity`, plus the old residual.
    fn corrected<'s>(&'s self, gradient: &'s [f32], velocity: &'s mut [f32], cx: &ChunkCx) -> Corrected<'s> {
        let values = Corrected {
            gradient,
            gain: self.gain,
            residual: &self.old.residual[cx.range()],
            decay: self.decay,
        };
        if velocity.is_empty() {
            return values;
        }
        update::weighted_sum(
            cx.isa,
            (gradient, self.gain),
            (&self.old.velocity[cx.range()], self.momentum),
            velocity,
        );
        Corrected { gradient: velocity, gain: 1.0, ..values }
    }

    fn scales(&self) -> Scales<'_> {
        self.step.settlement.and_then(|settlement| settlement.scales).unwrap_or(Scales::ONES)
    }

    /// Leaves `values` in `due`, and in `reshaped` if the codec is to get them otherwise. Returns the
    /// [squares](Self::squares_of) of `gradient`.
    fn add(
        &self,
        gradient: &[f32],
        values: Corrected,
        [due, reshaped]: [&mut [f32]; 2],
        cx: &ChunkCx,
    ) -> f64 {
        let scales = self.scales().skip(cx.range().start);
        let squares = match self.step.reshaping() {
            Some(Settlement { store, .. }) => {
                let lead = Lead { share: self.lead, due, batch: &Batch::new(cx.isa, store), store };
                balanced::correct(cx.isa, values, Some(lead), scales, reshaped)
            }
            None => balanced::correct(cx.isa, values, None, scales, due),
        };
        self.squares_of(gradient, Some(squares), cx)
    }

    /// The sum of squares of `gradient` after clipping, unless those that a kernel `found` will do.
    fn squares_of(&self, gradient: &[f32], found: Option<f64>, cx: &ChunkCx) -> f64 {
        let is_as_given = self.gain == 1.0 && self.step.settings.momentum == 0.0;
        found
            .filter(|&squares| is_as_given && reduce::are_accurate([squares, 0.0]))
            .unwrap_or_else(|| reduce::sum_of_squares(cx.isa, gradient) * f64::from(self.gain).powi(2))
    }

    fn subtract(
        &self,
        decoder: &dyn ChunkDecoder,
        payload: &[u8],
        part: &mut Part,
        cx: &mut ChunkCx,
    ) -> Result<()> {
        let Part { residual, stats, .. } = part;
        stats.sent = decoder.accumulate(payload, -1.0, residual, cx)?;
        // What the residual gained is what this step's gradient lost.
        [stats.residual_squares, stats.error_squares] =
            reduce::squares_and_distance(cx.isa, residual, &self.old.residual[cx.range()], self.decay);
        if let Some(limit) = self.residual_limit {
            residual.iter_mut().for_each(|value| *value = value.clamp(-limit, limit));
            stats.residual_squares = reduce::sum_of_squares(cx.isa, residual);
        }
        Ok(())
    }
}

fn split<'a>([residual, velocity]: [&'a mut [f32]; 2], chunks: Chunks) -> Vec<Mutex<Part<'a>>> {
    let mut velocities = velocity.chunks_mut(chunks.len);
    let part = |residual| Part {
        residual,
        velocity: velocities.next().unwrap_or_default(),
        stats: StepStats::default(),
    };
    residual.chunks_mut(chunks.len).map(part).map(Mutex::new).collect()
}

/// Summed in chunk order, so that the thread count does not show.
fn total(parts: &[Mutex<Part>]) -> StepStats {
    parts.iter().map(|part| lock(part).stats).sum()
}

fn count_sent(decoded: &[f32]) -> usize {
    decoded.iter().filter(|&&value| value != 0.0).count()
}
