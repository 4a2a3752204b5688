//! One tensor's step of error feedback: add the residual, compress, and subtract what will be decoded.
//!
//! Subtracting goes through the codec's own decoder, so the residual is exactly what the receiver misses.

use std::sync::Mutex;

use super::StepStats;
use crate::codec::{ChunkCx, ChunkDecoder, Chunks, Domain, Fused};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context, lock};
use crate::frame::body::{Body, Checksums};
use crate::frame::decode::Frame;
use crate::frame::{Chain, CompressionDescriptor};
use crate::simd::convert::Conversion;
use crate::simd::update::{self, Corrected};
use crate::simd::{INFINITY, reduce};
use crate::tensor::{Storage, TensorView};

/// What error feedback keeps for one tensor.
#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) residual: Storage<f32>,
    /// Empty without momentum.
    pub(super) velocity: Storage<f32>,
    /// The codec's own.
    pub(super) memory: Vec<f32>,
    /// In the units that held before any rescaling; 0 for codecs without one.
    pub(super) threshold: f64,
}

pub(super) struct Pass<'a> {
    pub(super) chain: &'a Chain,
    pub(super) gradient: &'a TensorView<'a>,
    pub(super) old: &'a State,
    pub(super) decay: f32,
    pub(super) momentum: f32,
    pub(super) clip_norm: Option<f64>,
    pub(super) residual_limit: Option<f32>,
}

/// Scratch for values in the gradient's own type.
#[derive(Default)]
struct Converted(Buffer<u8>);

/// One chunk of the new state.
struct Part<'a> {
    residual: &'a mut [f32],
    velocity: &'a mut [f32],
    stats: StepStats,
}

impl Pass<'_> {
    /// Writes the frame to `out` and the next state to `new`, whose buffers are as long as the old ones.
    pub(super) fn run(&self, new: &mut State, out: &mut [u8], cx: &mut Context) -> Result<StepStats> {
        let (layout, chain) = (self.gradient.layout(), self.chain);
        let chunks = chain.chunks(layout)?;
        let gain = self.gain(chunks, cx)?;
        let State { residual, velocity, memory, .. } = new;
        let mut parts = split(residual, velocity, chunks);
        let encoded_bytes = if !chain.info().is_lossy() && gain == 1.0 && self.momentum == 0.0 {
            self.pass_through(&parts, chunks, out, cx)?
        } else if chain.codec.plans_from_values(&chain.params) {
            self.for_each_chunk(chunks, cx, |values, cx| {
                let part = &mut *lock(&parts[cx.index()]);
                self.corrected(values, gain, part.velocity, cx).write(cx.isa, part.residual);
            })?;
            let len = self.compress_whole(residual, memory, out, cx)?;
            parts = split(residual, velocity, chunks);
            let header = CompressionDescriptor::read(out)?;
            let frame = Frame::open(Body::read(&*chain.codec, &header, out)?, cx)?;
            frame.for_each_chunk(parts.iter(), Checksums::Trust, cx, |part, payload, cx| {
                self.subtract(frame.decoder(), payload, &mut lock(part), cx)
            })?;
            len
        } else {
            self.compress_fused(gain, &parts, memory, out, cx)?
        };
        // Summed in chunk order, so that the thread count does not show.
        let stats = parts.iter().map(|part| lock(part).stats).sum();
        Ok(StepStats { elements: layout.len(), input_bytes: layout.byte_len(), encoded_bytes, ..stats })
    }

    /// The factor that clips the gradient.
    fn gain(&self, chunks: Chunks, cx: &mut Context) -> Result<f32> {
        let Some(most) = self.clip_norm else { return Ok(1.0) };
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
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        self.for_each_chunk(chunks, cx, |values, cx| {
            let Part { residual, stats, .. } = &mut *lock(&parts[cx.index()]);
            residual.copy_from_slice(&self.old.residual[cx.range()]);
            stats.sent = values.iter().filter(|&&value| value != 0.0).count();
            stats.residual_squares = reduce::sum_of_squares(cx.isa, residual);
            if reduce::max_magnitude_bits(cx.isa, values) >= INFINITY {
                stats.error_squares = f64::NAN;
            }
        })?;
        self.chain.encode(self.gradient, None, out, cx)
    }

    /// For a codec whose plan needs no values: each chunk goes through the whole step while it is in cache.
    fn compress_fused(
        &self,
        gain: f32,
        parts: &[Mutex<Part>],
        memory: &mut Vec<f32>,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        self.chain.with_plan(self.gradient, Some(memory), out, cx, |plan, out, cx| {
            let decoder = plan.decoder(cx.isa)?;
            let to = plan.encoder.domain().type_for(self.gradient.layout());
            plan.write(self.gradient, Domain::Floats, out, cx, |gradient, out, cx| {
                let part = &mut *lock(&parts[cx.index()]);
                let values = self.corrected(gradient.floats(), gain, part.velocity, cx);
                if self.residual_limit.is_none()
                    && let Some(fused) = plan.encoder.encode_fused(values, part.residual, out, cx)
                {
                    let Fused { len, sent, mut squares } = fused?;
                    if !reduce::are_accurate(squares) {
                        squares =
                            reduce::squares_and_distance(cx.isa, part.residual, values.residual, self.decay);
                    }
                    [part.stats.residual_squares, part.stats.error_squares] = squares;
                    part.stats.sent = sent;
                    return Ok(len);
                }
                values.write(cx.isa, part.residual);
                let floats = (bytemuck::cast_slice(part.residual), TypeEx::Float);
                let len = cx.read_as(floats, to, |values, cx| plan.encoder.encode(values, out, cx))?;
                self.subtract(&*decoder, &out[..len], part, cx).map(|()| len)
            })
        })
    }

    fn for_each_chunk(
        &self,
        chunks: Chunks,
        cx: &mut Context,
        visit: impl Fn(&[f32], &ChunkCx) + Sync,
    ) -> Result<()> {
        chunks.zip(self.gradient, Domain::Floats, 0..chunks.count(), cx, |_, values, cx| {
            visit(values.floats(), cx);
            Ok(())
        })
    }

    /// Compresses `values` as a tensor of the gradient's own type.
    fn compress_whole(
        &self,
        values: &[f32],
        memory: &mut Vec<f32>,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        let layout = self.gradient.layout();
        let conversion = Conversion::keeping_finite(cx.isa, TypeEx::Float, layout.type_ex());
        cx.with_scratch(|Converted(buffer), cx| {
            let bytes = buffer.converted(conversion, bytemuck::cast_slice(values))?;
            let view = TensorView::from_bytes(bytes, layout.type_ex(), layout.shape())?;
            self.chain.encode(&view, Some(memory), out, cx)
        })
    }

    /// What is to be sent: the gradient, or with momentum the new `velocity`, plus the old residual.
    fn corrected<'s>(
        &'s self,
        gradient: &'s [f32],
        gain: f32,
        velocity: &'s mut [f32],
        cx: &ChunkCx,
    ) -> Corrected<'s> {
        let values =
            Corrected { gradient, gain, residual: &self.old.residual[cx.range()], decay: self.decay };
        if self.momentum == 0.0 {
            return values;
        }
        update::weighted_sum(
            cx.isa,
            (gradient, gain),
            (&self.old.velocity[cx.range()], self.momentum),
            velocity,
        );
        Corrected { gradient: velocity, gain: 1.0, ..values }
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

fn split<'a>(residual: &'a mut [f32], velocity: &'a mut [f32], chunks: Chunks) -> Vec<Mutex<Part<'a>>> {
    let mut velocities = velocity.chunks_mut(chunks.len);
    let part = |residual| Part {
        residual,
        velocity: velocities.next().unwrap_or_default(),
        stats: StepStats::default(),
    };
    residual.chunks_mut(chunks.len).map(part).map(Mutex::new).collect()
}
