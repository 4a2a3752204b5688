//! One way to code a tensor, with or without factors, and steering its step from round to round.

use super::factors::{self, Baseline, Factors};
use super::kernels::BLOCK;
use super::plan::{Aim, Brief, Choice, Plan};
use super::quality;
use super::rough::Measure;
use super::scale::Family;
use crate::codec::PlanCx;
use crate::element::TypeEx;
use crate::error::Result;
use crate::linalg::subspace::{self, SAFE_PEAKS};
use crate::simd::{Isa, reduce};
use crate::tensor::TensorView;

/// From this many elements on, a frame that leaves more than 3% of its budget unused is coded again.
const FULL_USE_LEN: usize = 1 << 16;
/// Rounds that may be spent on using more of what is allowed.
const GREEDY_ROUNDS: u32 = 4;
/// Rounds that may miss the limit. By the last, the step has moved through the whole range of `f32`.
const MAX_MISSES: u32 = 11;

/// What was asked for, in the terms of one tensor.
#[derive(Clone, Copy, Debug)]
pub(super) enum Goal {
    Limit(Measure, f64),
    MaxError(f64),
}

pub(super) struct Draft {
    pub(super) plan: Plan,
    pub(super) choice: Choice,
    pub(super) factors: Option<Factors>,
    /// What the factors and the zeros that they disturb take.
    extra_bytes: f64,
    rounds: u32,
    misses: u32,
}

/// What to do after a round.
pub(super) enum Verdict {
    Keep,
    Again,
    GiveUp,
}

impl Draft {
    /// Plans `input`, or the rest that `factors` leave of a tensor of `type_ex`.
    pub(super) fn new(
        input: &TensorView,
        (goal, type_ex): (Goal, TypeEx),
        brief: Brief,
        extra_bytes: f64,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let aim = |plan: Option<&Plan>| match goal {
            Goal::Limit(Measure::Bytes, limit) => {
                let doubt = plan.map_or(0.0, |plan| plan.doubt(limit - extra_bytes));
                let most = if input.layout().len() < FULL_USE_LEN { doubt } else { 0.013 * limit + 12.0 };
                Aim::Limit(Measure::Bytes, limit - extra_bytes - doubt.min(most))
            }
            Goal::Limit(Measure::Noise, limit) => Aim::Limit(Measure::Noise, 0.99 * limit),
            Goal::MaxError(bound) => {
                let sample = plan.map_or(&[][..], |plan| plan.sample().values());
                Aim::Step(quality::step_within(bound, brief.family, type_ex, sample))
            }
        };
        let mut plan = Plan::new(input, brief, aim(None), cx)?;
        let choice = plan.choose(cx.isa(), aim(Some(&plan)))?;
        Ok(Self { plan, choice, factors: None, extra_bytes, rounds: 0, misses: 0 })
    }

    /// This draft, or one that takes out up to `rank` components first if the samples say that is better.
    pub(super) fn or_factored(
        self,
        input: &TensorView,
        goal: Goal,
        rank: usize,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let (layout, peaks) = (input.layout(), &self.plan.survey().peaks);
        let rank = factors::usable_rank(layout, rank);
        if rank == 0 || !SAFE_PEAKS.contains(&f32::from_bits(reduce::max_magnitude_bits(cx.isa(), peaks))) {
            return Ok(self);
        }
        let room = if let Goal::Limit(Measure::Bytes, limit) = goal { limit } else { self.bytes() };
        let heard = (peaks.iter().filter(|&&peak| peak != 0.0).count() * BLOCK).min(layout.len());
        let baseline = Baseline { step: self.choice.coding.step, heard, spare_bytes: 0.9 * room };
        let factors =
            subspace::with_floats(input, cx, |values, cx| Factors::fit(values, layout, rank, baseline, cx))?;
        let Some(factors) = factors else { return Ok(self) };
        let rival = factors.with_rest(input, cx, |rest, zeros, cx| {
            let extra_bytes = (factors.stored.len() + 2 * zeros) as f64;
            let bits = self.plan.brief.bits * (1.0 - extra_bytes / room);
            let brief = Brief { bits, ..self.plan.brief };
            let draft = |cx| Self::new(rest, (goal, layout.type_ex()), brief, extra_bytes, cx);
            (extra_bytes < room).then(|| draft(cx)).transpose()
        })?;
        let Some(rival) = rival else { return Ok(self) };
        let rival = Self { factors: Some(factors), ..rival };
        let wins = match goal {
            Goal::Limit(Measure::Bytes, limit) => {
                rival.bytes() <= limit && rival.choice.noise < self.choice.noise
            }
            _ => rival.bytes() < self.bytes(),
        };
        Ok(self.or(rival, wins, cx))
    }

    /// This draft, or one that sends a random share of the values if that is better.
    ///
    /// Values of one magnitude all pass the dead zone or none does, so a budget too small for all goes unused.
    pub(super) fn or_thinned(self, input: &TensorView, goal: Goal, cx: &mut PlanCx) -> Result<Self> {
        let (Goal::Limit(Measure::Bytes, limit), Family::DeadZone) = (goal, self.plan.brief.family) else {
            return Ok(self);
        };
        let is_idle = self.bytes() < 0.75 * limit - 8.0 || self.plan.sample().is_erased();
        let peak = || reduce::max_finite_magnitude(cx.isa(), &self.plan.survey().peaks);
        if !(is_idle && self.choice.noise > f64::from(peak()).powi(2)) {
            return Ok(self);
        }
        let brief = Brief { family: Family::Stochastic, shrinks: true, ..self.plan.brief };
        let rival = Self::new(input, (goal, input.layout().type_ex()), brief, 0.0, cx)?;
        let wins = rival.bytes() <= limit && rival.choice.noise < self.choice.noise;
        Ok(self.or(rival, wins, cx))
    }

    /// Takes the mean magnitude as the step, if all values lie near it and that fits with less error.
    ///
    /// Size then rises and falls as the step moves, so a search for a size can end on a poor step.
    pub(super) fn try_signs(&mut self, isa: Isa, goal: Goal) -> Result<()> {
        let (Goal::Limit(Measure::Bytes, limit), Family::DeadZone) = (goal, self.plan.brief.family) else {
            return Ok(());
        };
        let Some(step) = self.plan.sample().common_magnitude() else { return Ok(()) };
        let choice = self.plan.choose(isa, Aim::Step(step))?;
        if choice.bytes + self.extra_bytes <= limit && choice.noise < self.choice.noise {
            self.choice = choice;
        }
        Ok(())
    }

    fn or(self, rival: Self, rival_wins: bool, cx: &mut PlanCx) -> Self {
        let (winner, loser) = if rival_wins { (rival, self) } else { (self, rival) };
        loser.plan.recycle(cx);
        winner
    }

    fn bytes(&self) -> f64 {
        self.choice.bytes + self.extra_bytes
    }

    /// Judges a round that came to `amount`, and moves the step if there is to be another.
    pub(super) fn steer(&mut self, isa: Isa, measure: Measure, limit: f64, amount: f64) -> Result<Verdict> {
        let (extra, expected, safer, enough) = match measure {
            Measure::Bytes => (self.extra_bytes, self.choice.bytes, 1.0, 0.972 * limit - 12.0),
            Measure::Noise => (0.0, self.choice.noise, -1.0, 0.94 * limit),
        };
        let missed = amount > limit || amount.is_nan();
        self.rounds += 1;
        self.misses += u32::from(missed);
        if self.misses > MAX_MISSES {
            return Ok(Verdict::GiveUp);
        }
        // If the search itself fell short, no step does better.
        let could_use_more = amount < enough && (expected + extra >= enough || self.rounds > 1);
        if !missed
            && (!could_use_more || self.rounds > GREEDY_ROUNDS || self.plan.survey().len < FULL_USE_LEN)
        {
            return Ok(Verdict::Keep);
        }
        // The sample errs by about the same factor at a nearby step.
        let margin = (0.004 * limit + if measure == Measure::Bytes { 2.0 } else { 0.0 })
            * f64::from(self.misses.max(1));
        let correction = expected / (amount - extra);
        let correction = if correction.is_nan() { 1.0 } else { correction.clamp(1e-3, 1e3) };
        let mut choice = self.plan.choose(isa, Aim::Limit(measure, (limit - margin - extra) * correction))?;
        let old_step = f64::from(self.choice.rounder.step);
        let moved = safer * (f64::from(choice.rounder.step) / old_step).log2();
        if !missed && moved >= 0.0 {
            return Ok(Verdict::Keep);
        }
        // Whatever the sample says, each miss moves the step three times as far as the last had to.
        let least = 0.001 * 3f64.powi(self.misses as i32);
        if missed && moved < least {
            let step = ((old_step * (safer * least).exp2()) as f32).clamp(f32::from_bits(1), f32::MAX);
            choice = self.plan.choose(isa, Aim::Step(step))?;
        }
        self.choice = choice;
        Ok(Verdict::Again)
    }
}
