//! One tensor's step of error feedback: add the residual, compress, and subtract what will be decoded.
//!
//! Subtracting goes through the codec's own decoder, so the residual is exactly what the receiver misses.

use std::sync::Mutex;

use super::StepStats;
use crate::codec::sparse::threshold::{Taken, encode_leaving_residual};
use crate::codec::{ChunkCx, ChunkDecoder, Chunks, Compressor, Domain, Values};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Context, grown, lock};
use crate::frame::CompressionDescriptor;
use crate::frame::body::{Body, Checksums};
use crate::frame::decode::Frame;
use crate::simd::convert::Conversion;
use crate::simd::threshold::Corrected;
use crate::simd::{INFINITY, Level, reduce, update};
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
    pub(super) compressor: &'a Compressor,
    pub(super) gradient: &'a TensorView<'a>,
    pub(super) old: &'a State,
    pub(super) decay: f32,
    pub(super) momentum: f32,
    pub(super) clip_norm: Option<f64>,
    /// Set for `THRESHOLD`, which has a kernel for the whole step.
    pub(super) threshold: Option<f32>,
    pub(super) residual_limit: Option<f32>,
}

/// Scratch for values in the gradient's own type.
#[derive(Default)]
struct Converted(Storage<u8>);

/// One chunk of the new state.
struct Part<'a> {
    residual: &'a mut [f32],
    velocity: &'a mut [f32],
    stats: StepStats,
}

impl Pass<'_> {
    /// Writes the frame to `out` and the next state to `new`, whose buffers are as long as the old ones.
    pub(super) fn run(&self, new: &mut State, out: &mut [u8], cx: &mut Context) -> Result<StepStats> {
        let (layout, compressor) = (self.gradient.layout(), self.compressor);
        let chunks = compressor.chunks(layout)?;
        let gain = self.gain(chunks, cx)?;
        let State { residual, velocity, memory, .. } = new;
        let mut parts = split(residual, velocity, chunks);
        let encoded_bytes = if !compressor.is_lossy() && gain == 1.0 && self.momentum == 0.0 {
            self.pass_through(&parts, chunks, out, cx)?
        } else if compressor.codec.plans_from_values(&compressor.params) {
            self.for_each_chunk(chunks, cx, |values, cx| {
                self.add(values, gain, &mut lock(&parts[cx.index()]), cx)
            })?;
            let len = self.compress_whole(residual, memory, out, cx)?;
            parts = split(residual, velocity, chunks);
            let descriptor = CompressionDescriptor::read(out)?;
            let frame = Frame::open(Body::read(&*compressor.codec, &descriptor, out)?, cx)?;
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
            lock(&squares)[cx.index()] = reduce::sum_of_squares(cx.level, values);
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
            stats.residual_squares = reduce::sum_of_squares(cx.level, residual);
            if reduce::max_magnitude_bits(cx.level, values) >= INFINITY {
                stats.error_squares = f64::NAN;
            }
        })?;
        self.compressor.compress_into(self.gradient, out, cx)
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
        self.compressor.with_plan(self.gradient, Some(memory), out, cx, |plan, out, cx| {
            let decoder = plan.decoder(cx.level)?;
            let to = plan.encoder.domain().type_for(self.gradient.layout());
            plan.write(self.gradient, Domain::Floats, out, cx, |gradient, out, cx| {
                let part = &mut *lock(&parts[cx.index()]);
                if let (Some(threshold), None) = (self.threshold, self.residual_limit) {
                    return self.take_threshold(threshold, gradient.floats(), gain, part, out, cx);
                }
                self.add(gradient.floats(), gain, part, cx);
                let len = cx.scratch(|Converted(buffer), cx| {
                    let values = Values(as_elements(part.residual, to, buffer, cx.level)?);
                    plan.encoder.encode(values, out, cx)
                })?;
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
        let mut converted = cx.pool.scratch().take::<Converted>();
        let bytes = as_elements(values, layout.type_ex(), &mut converted.0, cx.level)?;
        let view = TensorView::from_bytes(bytes, layout.type_ex(), layout.shape())?;
        let len = self.compressor.compress_remembering(&view, Some(memory), out, cx);
        cx.pool.scratch().put(converted);
        len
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
            cx.level,
            (gradient, gain),
            (&self.old.velocity[cx.range()], self.momentum),
            velocity,
        );
        Corrected { gradient: velocity, gain: 1.0, ..values }
    }

    /// Leaves what is to be sent in the part's residual.
    fn add(&self, gradient: &[f32], gain: f32, part: &mut Part, cx: &ChunkCx) {
        let Corrected { gradient, gain, residual, decay } = self.corrected(gradient, gain, part.velocity, cx);
        update::weighted_sum(cx.level, (gradient, gain), (residual, decay), part.residual);
    }

    /// [`add`](Self::add), encoding and [`subtract`](Self::subtract) at once.
    fn take_threshold(
        &self,
        threshold: f32,
        gradient: &[f32],
        gain: f32,
        part: &mut Part,
        out: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let values = self.corrected(gradient, gain, part.velocity, cx);
        let Taken { len, entries, mut squares } =
            encode_leaving_residual(threshold, values, part.residual, out, cx)?;
        if !reduce::are_accurate(squares) {
            squares = reduce::squares_and_distance(cx.level, part.residual, values.residual, self.decay);
        }
        part.stats = StepStats {
            sent: entries,
            residual_squares: squares[0],
            error_squares: squares[1],
            ..part.stats
        };
        Ok(len)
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
            reduce::squares_and_distance(cx.level, residual, &self.old.residual[cx.range()], self.decay);
        if let Some(limit) = self.residual_limit {
            residual.iter_mut().for_each(|value| *value = value.clamp(-limit, limit));
            stats.residual_squares = reduce::sum_of_squares(cx.level, residual);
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

fn as_elements<'a>(
    values: &'a [f32],
    to: TypeEx,
    buffer: &'a mut Storage<u8>,
    level: Level,
) -> Result<&'a [u8]> {
    if to == TypeEx::Float {
        return Ok(bytemuck::cast_slice(values));
    }
    let elements = grown(buffer, values.len() * to.width())?;
    Conversion::keeping_finite(level, TypeEx::Float, to).run(bytemuck::cast_slice(values), elements);
    Ok(elements)
}
