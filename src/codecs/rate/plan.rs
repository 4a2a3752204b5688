//! Finding the step at which a tensor takes so many bytes, or has so much noise.

use super::blocks::Rounder;
use super::coding::{self, Coding};
use super::columns::Profile;
use super::kernels::BLOCK;
use super::rough::{Measure, Rough};
use super::runs::{self, Run};
use super::sample::{Cost, Sample};
use super::scale::{Family, LEVEL, log_of};
use super::survey::{Grader, Survey};
use crate::codec::{PlanCx, RECORD_OVERHEAD};
use crate::entropy::context_rans;
use crate::error::Result;
use crate::simd::Isa;
use crate::tensor::TensorView;

const MAX_TRIALS: usize = 24;
/// The most stretches whose runs are written out to see what they take.
const PRICED_STRETCHES: usize = 4096;

/// What a plan aims for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Aim {
    /// Just under this amount.
    Limit(Measure, f64),
    Step(f32),
}

/// What stays the same however the step moves.
#[derive(Clone, Copy)]
pub(super) struct Brief {
    pub(super) family: Family,
    pub(super) key: u64,
    pub(super) chunk_len: usize,
    /// The bytes of a value that is sent exactly.
    pub(super) literal_len: usize,
    /// About how many bits an element will take.
    pub(super) bits: f64,
    /// Whether the stored step is shrunk to give the least error. Stochastic rounding then sends a random
    /// share of the values, at about their true size.
    pub(super) shrinks: bool,
}

/// The buffers of a [`Plan`], which each thread keeps from one tensor to the next.
#[derive(Default)]
struct Buffers {
    survey: Survey,
    sample: Sample,
    runs: Vec<Run>,
    run_bytes: Vec<u8>,
}

#[derive(Default)]
struct Spares(Vec<Buffers>);

/// A surveyed and sampled tensor, which can tell what any step would make of it.
pub(super) struct Plan {
    pub(super) brief: Brief,
    profile: Profile,
    rough: Rough,
    /// The bytes of the header without any fitted tables, and of the framing that the budget pays for.
    fixed_bytes: f64,
    /// Steps near this one keep its block levels. A change of level moves the dead zone, and on even data
    /// would do so everywhere at once, leaving sizes that no step gives.
    anchor: Option<i32>,
    buffers: Buffers,
}

/// A step, and what the sample says of it.
pub(super) struct Choice {
    pub(super) coding: Coding,
    pub(super) rounder: Rounder,
    /// About what a whole chunk's entropy stream takes.
    pub(super) stream_bytes: usize,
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

impl Plan {
    /// Reads `input`, which is not empty, once.
    pub(super) fn new(input: &TensorView, brief: Brief, aim: Aim, cx: &mut PlanCx) -> Result<Self> {
        let mut buffers = cx.scratch(|Spares(spares), _| spares.pop().unwrap_or_default());
        let (Buffers { survey, sample, .. }, family) = (&mut buffers, brief.family);
        let profile = Profile::fit(input, brief.bits, cx)?;
        survey.measure(input, &profile, brief.chunk_len, cx)?;
        let rough = Rough::new(survey, family);
        let step = match aim {
            Aim::Limit(measure, amount) => rough.solve(measure, amount).exp2() as f32,
            Aim::Step(step) => step,
        };
        survey.join(family, step, cx)?;
        sample.pick(survey, &rough, family, step, sample_len(brief.bits));
        sample.gather(input, &profile, cx)?;

        let mut stored = Vec::new();
        if !profile.is_flat() {
            profile.write(&mut stored);
        }
        let fixed_bytes = coding::SHORTEST_LEN + stored.len() + framing_len(survey.chunk_count());
        Ok(Self { brief, profile, rough, fixed_bytes: fixed_bytes as f64, anchor: None, buffers })
    }

    /// Hands the buffers back for the next plan.
    pub(super) fn recycle(self, cx: &mut PlanCx) {
        cx.scratch(|Spares(spares), _| spares.push(self.buffers));
    }

    pub(super) fn survey(&self) -> &Survey {
        &self.buffers.survey
    }

    pub(super) fn sample(&self) -> &Sample {
        &self.buffers.sample
    }

    /// How far above its estimate the size of about `bytes` could well come out.
    pub(super) fn doubt(&self, bytes: f64) -> f64 {
        let (survey, sample) = (self.survey(), self.sample());
        let (len, bits) = (survey.len as f64, 8.0 * bytes / survey.len as f64);
        // Streams end on whole bytes, and rANS rounds.
        let mut variance = 0.3 * survey.chunk_count() as f64 + bytes / 2000.0 + sample.variance / 64.0;
        if self.brief.family == Family::Stochastic {
            variance += (14.0 * bits).min(3.0) * len / 64.0;
        }
        (2.5 * variance.sqrt()).min(bytes / 3.0) + 0.001 * len / 8.0 * bits.min(1.0)
    }

    /// A whole chunk's share of `stream_bits`.
    fn stream_bytes(&self, stream_bits: f64) -> usize {
        (stream_bits / 8.0 * self.survey().chunk_len as f64 / self.survey().len as f64) as usize
    }

    pub(super) fn choose(&mut self, isa: Isa, aim: Aim) -> Result<Choice> {
        let Trial { rounder, step, cost: Cost { model, stream_bits, .. }, bytes } = match aim {
            Aim::Limit(measure, amount) => self.search(isa, measure, amount)?,
            Aim::Step(step) => self.try_step(isa, step)?,
        };
        let (centroid, noise) = self.buffers.sample.errors(isa, rounder)?;
        let (stored, noise) = match self.brief.shrinks {
            true => self.sample().best_step(rounder),
            false => (step, noise * self.rough.noise_ratio(rounder.step, step)),
        };
        let coding =
            Coding { family: rounder.family, step: stored, centroid, profile: self.profile.clone(), model };
        let (rounder, stream_bytes) = (Rounder { step, ..rounder }, self.stream_bytes(stream_bits));
        Ok(Choice { coding, rounder, stream_bytes, bytes, noise })
    }

    /// The step that comes closest to `limit` from below, or else the safest that was tried.
    fn search(&mut self, isa: Isa, measure: Measure, limit: f64) -> Result<Trial> {
        let (fixed, tolerance, safer) = match measure {
            Measure::Bytes => {
                (self.fixed_bytes, (0.006 * limit).min(0.001 * self.survey().len as f64).max(2.0), 1.0)
            }
            Measure::Noise => (0.0, 0.01 * limit, -1.0),
        };
        let (finest, coarsest) = self.rough.log_steps();
        // Seen through the rough model's inverse, either measure is nearly the step itself.
        let goal = self.rough.solve(measure, limit - tolerance / 2.0 - fixed);
        let (mut log_step, mut last) = (goal, None::<(f64, f64)>);
        // The latest trials on each side of the limit, with their anchors, and the closest within it.
        let (mut within, mut beyond, mut best) = (None, None, None);
        for count in 1..=MAX_TRIALS {
            let is_guess = count == 1 && self.anchor.is_none();
            let trial = self.try_step(isa, log_step.exp2() as f32)?;
            let amount = match measure {
                Measure::Bytes => trial.bytes,
                Measure::Noise => self.buffers.sample.errors(isa, trial.rounder)?.1,
            };
            if (limit - tolerance..=limit).contains(&amount) {
                return Ok(trial);
            }
            let seen = self.rough.solve(measure, amount - fixed);
            let slope =
                last.map_or(1.0, |(last_step, last_seen)| (seen - last_seen) / (log_step - last_step));
            // Where the model foretold the last stride well, a short one needs no trial.
            let is_near = (amount - limit).abs() < 4.0 * tolerance && tolerance > 8.0;
            if measure == Measure::Bytes && count > 1 && is_near && (0.75..1.33).contains(&slope) {
                let step = (log_step + (goal - seen) / slope).clamp(finest, coarsest).exp2() as f32;
                return Ok(Trial { step, bytes: limit - tolerance / 2.0, ..trial });
            }
            let side = if amount <= limit { &mut within } else { &mut beyond };
            *side = Some((log_step, self.anchor));
            self.anchor = self.anchor.filter(|_| !is_guess);
            if amount <= limit && best.is_none_or(|(most, _)| amount > most) {
                best = Some((amount, *side));
            }
            let direction = if amount <= limit { -safer } else { safer };
            let stride = ((goal - seen) / slope.clamp(0.25, 4.0)).abs();
            let next = match (within, beyond) {
                // Trials with other levels lie on another curve, so close ones bracket nothing.
                (Some((a, a_anchor)), Some((b, b_anchor))) if a_anchor != b_anchor && (a - b).abs() < 0.3 => {
                    log_step + direction * stride.clamp(0.004, 0.08)
                }
                (Some((a, _)), Some((b, _))) if (a - b).abs() < 0.0005 => break,
                (Some((a, _)), Some((b, _))) => {
                    let next = log_step + direction * stride;
                    if count <= 4 && (next - a) * (next - b) < 0.0 { next } else { a.midpoint(b) }
                }
                // Where the amount does not answer, as on constants, strides grow until it does.
                _ => {
                    let miss = 0.08 * (amount / limit).ln().abs();
                    let least = f64::from(1 << count.saturating_sub(3))
                        * if miss > 0.002 { miss.min(1.0) } else { 0.002 };
                    log_step + direction * stride.max(least).min(least + 4.0)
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
        let (Brief { family, key, .. }, own) = (self.brief, i32::from(log_of(step)));
        let log_step = self.anchor.filter(|anchor| (anchor - own).abs() <= LEVEL / 2).unwrap_or(own);
        self.anchor = Some(log_step);
        let rounder = Rounder { family, step, log_step, key };
        self.buffers.sample.quantise(isa, rounder)?;
        let cost = self.buffers.sample.cost(isa, family);
        let streams = if cost.stream_bits > 0.0 { self.survey().chunk_count() as f64 } else { 0.0 };
        let overhead = streams * context_rans::overhead(self.stream_bytes(cost.stream_bits));
        let patches = cost.overflows * (2 + self.brief.literal_len) as f64;
        let coded = (cost.stream_bits + cost.plane_bits) / 8.0;
        let bytes = self.fixed_bytes + self.run_bytes(Grader::new(rounder)) + coded + overhead + patches;
        Ok(Trial { rounder, step, cost, bytes })
    }

    /// What the block levels take, from all of them or from the start of each chunk.
    fn run_bytes(&mut self, grader: Grader) -> f64 {
        let Buffers { survey, runs, run_bytes, .. } = &mut self.buffers;
        let share = PRICED_STRETCHES.div_ceil(survey.chunk_count());
        let chunks = survey.stretches().iter().map(|stretches| {
            let priced = &stretches[..stretches.len().min(share.max(BLOCK))];
            grader.runs(priced, runs);
            run_bytes.resize(run_bytes.len().max(runs::max_len(runs.len())), 0);
            let bytes = runs::write(runs, runs.iter().map(|run| run.blocks as usize).sum(), run_bytes);
            // The first level and the count are there once, however many runs follow.
            let once = if priced.len() < stretches.len() { 3.0 } else { 0.0 };
            once + (bytes as f64 - once).max(0.0) * stretches.len() as f64 / priced.len() as f64
        });
        chunks.sum()
    }
}

/// The values to sample so that the size is known to a few parts in a thousand.
fn sample_len(bits: f64) -> usize {
    (65_536.0 * (2.0 / bits).sqrt()).clamp(65_536.0, 262_144.0) as usize
}

/// What a frame of `chunks` chunks adds to one of a single chunk, which needs no side information.
pub(super) fn framing_len(chunks: usize) -> usize {
    if chunks > 1 { chunks * RECORD_OVERHEAD } else { 0 }
}
