//! Finding the step at which a tensor takes so many bytes, or has so much noise.

use std::ops::Range;

use super::block_stats::{BlockClassifier, BlockStats};
use super::log::{LEVEL, log_of};
use super::quantise::Rounder;
use super::rate_distortion::RateDistortionModel;
use super::sample::{Cost, Sample};
use super::target::{Measure, SearchConfig, SearchTarget, framing_len};
use crate::codec::PlanCx;
use crate::codecs::rate::format::{Profile, QuantiserHeader, RoundingMode, Run, header, runs};
use crate::codecs::rate::kernels::BLOCK;
use crate::entropy::context_rans::{StreamLayout, StreamSize};
use crate::error::Result;
use crate::simd::Isa;
use crate::tensor::TensorView;

/// Enough for strides that double to cross the whole range of steps, and then to bisect.
const MAX_TRIALS: usize = 24;
/// A size may fall short of its limit by this share, which costs 0.04 dB for each bit a value.
const SIZE_TOLERANCE: f64 = 0.006;
/// The same under error feedback.
const FEEDBACK_TOLERANCE: f64 = 0.012;
/// At high rates it may fall short by at most this many bytes a value, or 0.05 dB.
const SIZE_TOLERANCE_EACH: f64 = 0.001;
/// From these bits on, time counts for less than the last bytes, each hundredth of a bit being 0.06 dB.
const HIGH_RATE: f64 = 3.5;
/// Noise may fall short of its limit by this share, or 0.04 dB.
const NOISE_TOLERANCE: f64 = 0.01;
/// Within this many tolerances of the limit, the step can move without another trial.
const NEAR_TOLERANCES: f64 = 4.0;
/// The same after one trial, when nothing has tested the model's slope.
const FIRST_NEAR_TOLERANCES: f64 = 3.0;
/// Slopes of measured against modelled change at which the model is trusted for such a move.
const TRUSTED_SLOPES: Range<f64> = 0.75..1.33;
/// Keeps one odd pair of trials from making the next stride far too long or short.
const MAX_SLOPE: f64 = 4.0;
/// A residual crowds up to the edge of the dead zone, so at low rates the size falls faster than the model says.
const FEEDBACK_SLOPE: f64 = 1.5;
const LOW_RATE: f64 = 0.9;
/// Octaves within which a difference of block levels can outweigh that of the step.
const ANCHOR_REACH: f64 = 0.3;
/// The least and the most octaves of a stride between such trials.
const SHORT_STRIDES: [f64; 2] = [0.004, 0.08];
/// A bracket of fewer octaves holds a jump in the amount, so no step in it meets the limit.
const NARROWEST_BRACKET: f64 = 0.0005;
/// Trials after which a bracket is bisected, since the model has not found the step.
const MODELLED_TRIALS: usize = 4;
/// Without a bracket, a stride is at least this many octaves for each factor of e that a trial missed by.
const STRIDE_PER_MISS: f64 = 0.08;
/// It is also at least this many octaves, and at most the second more than its least.
const OPEN_STRIDES: [f64; 2] = [0.002, 4.0];
/// The values sampled at 2 bits and above, which give the size to a few parts in a thousand.
const SAMPLE_LEN: f64 = 65_536.0;
/// The most segments whose runs are written out to see what they take.
const PRICED_SEGMENTS: usize = 1024;

/// The buffers of a [`StepSearch`], which each thread keeps from one tensor to the next.
#[derive(Default)]
struct SearchBuffers {
    stats: BlockStats,
    sample: Sample,
    runs: Vec<Run>,
    run_bytes: Vec<u8>,
}

#[derive(Default)]
struct SpareSearchBuffers(Vec<SearchBuffers>);

/// A measured and sampled tensor, which can tell what any step would make of it.
pub(super) struct StepSearch {
    pub(super) config: SearchConfig,
    profile: Profile,
    estimate: RateDistortionModel,
    /// The bytes of the header without any fitted tables, and of the framing that the budget pays for.
    fixed_bytes: f64,
    /// Steps near this one keep its block levels. A change of level moves the dead zone, and on even data
    /// would do so everywhere at once, leaving sizes that no step gives.
    anchor: Option<i32>,
    buffers: SearchBuffers,
}

/// A step, and what the sample says of it.
pub(super) struct Choice {
    pub(super) quantiser: QuantiserHeader,
    pub(super) rounder: Rounder,
    /// About what a whole chunk's entropy stream takes.
    pub(super) stream_size: StreamSize,
    pub(super) bytes: f64,
    pub(super) noise: f64,
}

struct Trial {
    /// What the sample was quantised with.
    rounder: Rounder,
    /// The rounder's, unless a search has moved it and `bytes` a little.
    step: f32,
    cost: Cost,
    bytes: f64,
}

impl StepSearch {
    /// Reads `input`, which is not empty, once.
    pub(super) fn new(
        input: &TensorView,
        config: SearchConfig,
        aim: SearchTarget,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let mut buffers = cx.scratch(|SpareSearchBuffers(spares), _| spares.pop().unwrap_or_default());
        let (SearchBuffers { stats, sample, .. }, mode) = (&mut buffers, config.mode);
        let profile = Profile::fit(input, config, cx)?;
        stats.measure(input, &profile, config.chunk_len, cx)?;
        let estimate = RateDistortionModel::new(stats, mode);
        let step = match aim {
            SearchTarget::Limit(measure, amount) => {
                estimate.biased(estimate.solve(measure, amount), config.bias).exp2() as f32
            }
            SearchTarget::Step(step) => step,
        };
        stats.join(mode, step, cx)?;
        sample.pick(stats, &estimate, mode, step, sample_len(config.bits));
        sample.gather(input, &profile, cx)?;

        let fixed_bytes = header::SHORTEST_LEN + profile.stored_len() + framing_len(stats.chunk_count());
        let fixed_bytes = fixed_bytes as f64 / config.thinning;
        Ok(Self { config, profile, estimate, fixed_bytes, anchor: None, buffers })
    }

    /// Hands the buffers back for the next search.
    pub(super) fn recycle(self, cx: &mut PlanCx) {
        cx.scratch(|SpareSearchBuffers(spares), _| spares.push(self.buffers));
    }

    pub(super) fn stats(&self) -> &BlockStats {
        &self.buffers.stats
    }

    pub(super) fn sample(&self) -> &Sample {
        &self.buffers.sample
    }

    /// How far above its estimate the size of about `bytes` could well come out.
    pub(super) fn size_margin(&self, bytes: f64) -> f64 {
        /// Standard deviations, so that about one tensor in 160 is coded twice.
        const DEVIATIONS: f64 = 2.5;
        /// The variance, in squared bytes, of a stream's padding, and of rANS's rounding for each byte.
        const STREAM_VARIANCE: [f64; 2] = [0.3, 1.0 / 2000.0];
        /// The variance in squared bits that the draws give a value: for each of its bits, and at most.
        const DRAW_VARIANCE: [f64; 2] = [14.0, 3.0];
        /// The bits a value by which estimates tend to fall short.
        const BIAS: f64 = 0.001;
        let (stats, sample) = (self.stats(), self.sample());
        let (len, bits) = (stats.len as f64, 8.0 * bytes / stats.len as f64);
        let mut variance = STREAM_VARIANCE[0] * stats.chunk_count() as f64
            + STREAM_VARIANCE[1] * bytes
            + sample.variance / 64.0;
        if self.config.mode == RoundingMode::Stochastic {
            variance += (DRAW_VARIANCE[0] * bits).min(DRAW_VARIANCE[1]) * len / 64.0;
        }
        (DEVIATIONS * variance.sqrt()).min(bytes / 3.0) + BIAS * len / 8.0 * bits.min(1.0)
    }

    /// The octaves by which the step of `choice` lies above the one at which the model gives its amount.
    pub(super) fn bias(&self, measure: Measure, choice: &Choice) -> f64 {
        let amount = if measure == Measure::Bytes { choice.bytes - self.fixed_bytes } else { choice.noise };
        f64::from(choice.rounder.step).log2() - self.estimate.solve(measure, amount)
    }

    /// A whole chunk's share of `cost`.
    fn stream_size(&self, cost: &Cost) -> StreamSize {
        let share = self.stats().chunk_len as f64 / self.stats().len as f64;
        StreamSize {
            bytes: (share * cost.stream_bits / 8.0) as usize,
            blocks: (share * cost.blocks) as usize,
        }
    }

    pub(super) fn choose(&mut self, isa: Isa, aim: SearchTarget) -> Result<Choice> {
        let Trial { rounder, step, cost, bytes } = match aim {
            SearchTarget::Limit(measure, amount) => self.search(isa, measure, amount)?,
            SearchTarget::Step(step) => self.try_step(isa, step)?,
        };
        let stream_size = self.stream_size(&cost);
        let (centroid, noise) = self.buffers.sample.errors(isa, rounder)?;
        let (stored, noise) = match self.config.shrinks {
            true => self.sample().best_step(rounder),
            false => (step, noise * self.estimate.noise_ratio(rounder.step, step)),
        };
        let quantiser = QuantiserHeader {
            mode: rounder.mode,
            step: stored,
            centroid,
            profile: self.profile.clone(),
            model: cost.model,
            layout: StreamLayout::Split,
        };
        Ok(Choice { quantiser, rounder: Rounder { step, ..rounder }, stream_size, bytes, noise })
    }

    /// The step that comes closest to `limit` from below, or else the safest that was tried.
    fn search(&mut self, isa: Isa, measure: Measure, limit: f64) -> Result<Trial> {
        let SearchConfig { has_feedback, bits, .. } = self.config;
        let share = if has_feedback { FEEDBACK_TOLERANCE } else { SIZE_TOLERANCE };
        let first_slope = if has_feedback && bits < LOW_RATE { FEEDBACK_SLOPE } else { 1.0 };
        let (fixed, tolerance, safer) = match measure {
            Measure::Bytes => (
                self.fixed_bytes,
                (share * limit).min(SIZE_TOLERANCE_EACH * self.stats().len as f64 / care(bits)).max(2.0),
                1.0,
            ),
            Measure::Noise => (0.0, NOISE_TOLERANCE * limit, -1.0),
        };
        let (finest, coarsest) = self.estimate.log_steps();
        // Each amount is mapped to the step at which the model gives it. That is nearly linear in the true
        // step, so the secant method converges in few trials.
        let target = self.estimate.solve(measure, limit - tolerance / 2.0 - fixed);
        let (mut log_step, mut last) = (self.estimate.biased(target, self.config.bias), None::<(f64, f64)>);
        // The latest trials on each side of the limit, with their anchors, and the closest within it.
        let (mut within, mut beyond, mut best) = (None, None, None);
        for count in 1..=MAX_TRIALS {
            // Under feedback the guess is close, and new levels would put the next trial on another curve.
            let is_guess = count == 1 && self.anchor.is_none() && !has_feedback;
            let trial = self.try_step(isa, log_step.exp2() as f32)?;
            let amount = match measure {
                Measure::Bytes => trial.bytes,
                Measure::Noise => self.buffers.sample.errors(isa, trial.rounder)?.1,
            };
            if (limit - tolerance..=limit).contains(&amount) {
                return Ok(trial);
            }
            let seen = self.estimate.solve(measure, amount - fixed);
            let slope = last
                .map_or(first_slope, |(last_step, last_seen)| (seen - last_seen) / (log_step - last_step));
            // A short stride needs no trial, unless the model has just predicted one badly.
            let near = if count == 1 { FIRST_NEAR_TOLERANCES } else { NEAR_TOLERANCES };
            let is_near = (amount - (limit - tolerance / 2.0)).abs() < near * tolerance && tolerance > 8.0;
            let slopes = if has_feedback { TRUSTED_SLOPES.start..MAX_SLOPE } else { TRUSTED_SLOPES };
            // Values of one magnitude have no slope, but a jump.
            let is_smooth = || slopes.contains(&slope) && self.sample().common_magnitude().is_none();
            if measure == Measure::Bytes && is_near && is_smooth() {
                let step = (log_step + (target - seen) / slope).clamp(finest, coarsest).exp2() as f32;
                return Ok(Trial { step, bytes: limit - tolerance / 2.0, ..trial });
            }
            let side = if amount <= limit { &mut within } else { &mut beyond };
            *side = Some((log_step, self.anchor));
            self.anchor = self.anchor.filter(|_| !is_guess);
            if amount <= limit && best.is_none_or(|(most, _)| amount > most) {
                best = Some((amount, *side));
            }
            let direction = if amount <= limit { -safer } else { safer };
            let stride = ((target - seen) / slope.clamp(1.0 / MAX_SLOPE, MAX_SLOPE)).abs();
            let next = match (within, beyond) {
                // Trials with other levels lie on another curve, so close ones bracket nothing.
                (Some((a, a_anchor)), Some((b, b_anchor)))
                    if a_anchor != b_anchor && (a - b).abs() < ANCHOR_REACH =>
                {
                    log_step + direction * stride.clamp(SHORT_STRIDES[0], SHORT_STRIDES[1])
                }
                (Some((a, _)), Some((b, _))) if (a - b).abs() < NARROWEST_BRACKET => break,
                (Some((a, _)), Some((b, _))) => {
                    let next = log_step + direction * stride;
                    if count <= MODELLED_TRIALS && (next - a) * (next - b) < 0.0 {
                        next
                    } else {
                        a.midpoint(b)
                    }
                }
                // Where the amount does not change, as on constants, strides grow until it does.
                _ => {
                    let miss = STRIDE_PER_MISS * (amount / limit).ln().abs();
                    let least = f64::from(1 << count.saturating_sub(3))
                        * if miss > OPEN_STRIDES[0] { miss.min(1.0) } else { OPEN_STRIDES[0] };
                    log_step + direction * stride.max(least).min(least + OPEN_STRIDES[1])
                }
            };
            let next = next.clamp(finest, coarsest);
            last = Some((log_step, seen));
            if std::mem::replace(&mut log_step, next) == next {
                break;
            }
        }
        (log_step, self.anchor) = best.map_or(beyond, |(_, trial)| trial).expect("a trial was made");
        self.try_step(isa, log_step.exp2() as f32)
    }

    fn try_step(&mut self, isa: Isa, step: f32) -> Result<Trial> {
        let (SearchConfig { mode, key, .. }, own) = (self.config, i32::from(log_of(step)));
        let log_step = self.anchor.filter(|anchor| (anchor - own).abs() <= LEVEL / 2).unwrap_or(own);
        self.anchor = Some(log_step);
        let rounder = Rounder { mode, step, log_step, key };
        self.buffers.sample.quantise(isa, rounder)?;
        let cost = self.buffers.sample.cost(isa, mode);
        let streams = if cost.stream_bits > 0.0 { self.stats().chunk_count() as f64 } else { 0.0 };
        let overhead = streams * self.stream_size(&cost).overhead();
        let patches = cost.overflows * (2 + self.config.literal_len) as f64;
        let coded = (cost.stream_bits + cost.plane_bits) / 8.0;
        let bytes = self.fixed_bytes
            + self.run_bytes(isa, BlockClassifier::new(rounder))
            + coded
            + overhead
            + patches;
        Ok(Trial { rounder, step, cost, bytes })
    }

    /// What the block levels take, from all of them or from the start of each chunk.
    fn run_bytes(&mut self, isa: Isa, classifier: BlockClassifier) -> f64 {
        let SearchBuffers { stats, runs, run_bytes, .. } = &mut self.buffers;
        let share = PRICED_SEGMENTS.div_ceil(stats.chunk_count());
        let chunks = stats.segments().iter().map(|segments| {
            let priced = &segments[..segments.len().min(share.max(BLOCK))];
            classifier.runs(priced, runs);
            run_bytes.resize(run_bytes.len().max(runs::max_len(runs.len())), 0);
            let bytes = runs::write(isa, runs, runs.iter().map(|run| run.blocks as usize).sum(), run_bytes);
            // The first level and the count are there once, however many runs follow.
            let once = if priced.len() < segments.len() { 3.0 } else { 0.0 };
            once + (bytes as f64 - once).max(0.0) * segments.len() as f64 / priced.len() as f64
        });
        chunks.sum()
    }
}

/// The values to sample. At low rates fewer of them take any bits, so up to four times as many are needed.
fn sample_len(bits: f64) -> usize {
    (SAMPLE_LEN * (2.0 / bits).sqrt().clamp(1.0, 4.0) * care(bits)) as usize
}

/// The factor on the sample's length and on the search's precision.
fn care(bits: f64) -> f64 {
    if bits >= HIGH_RATE { 2.0 } else { 1.0 }
}
