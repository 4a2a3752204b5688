//! One way to code a tensor, with or without a transform, and steering its step from round to round.

use super::quality;
use super::rest::Rest;
use super::step::{Choice, StepSearch};
use super::target::{ALLOWANCE, Measure, SearchConfig, SearchTarget, TensorTarget};
use crate::codec::PlanCx;
use crate::codecs::rate::format::{RoundingMode, Transform};
use crate::element::TypeEx;
use crate::error::Result;
use crate::simd::{Isa, reduce};
use crate::tensor::TensorView;

/// From this many elements on, a frame that leaves more than 3% of its budget unused is coded again.
const FULL_USE_LEN: usize = 1 << 16;
/// Rounds that may be spent on using more of what is allowed.
const GREEDY_ROUNDS: u32 = 4;
/// Rounds that may miss the limit. By the last, the step has moved through the whole range of `f32`.
const MAX_MISSES: u32 = 11;
/// The largest margin of a long tensor, as a share of its budget: with the search's tolerance, within 3%.
const MAX_MARGIN: f64 = 0.013;
/// A long tensor that takes less of its budget is coded again.
const FULL_USE: f64 = 0.972;
/// The same under error feedback, where a later step sends what this one leaves, and time counts for more.
const FULL_USE_WITH_FEEDBACK: f64 = 0.95;
/// It may then leave no more bits an element, since at high rates that share is several decibels.
const MAX_UNUSED_BITS: f64 = 0.075;
/// A long tensor that has less of its allowed noise is coded again too: 0.27 dB.
const FULL_NOISE: f64 = 0.94;
/// The share of the allowed noise to aim for, since a sample knows it to about 1%.
const NOISE_AIM: f64 = 0.99;
/// A search that fills less of its budget has met a jump in size.
const IDLE_SHARE: f64 = 0.75;
/// How far below the limit a further round aims, as a share of it, for each miss so far.
const RETRY_MARGIN: f64 = 0.004;
/// Octaves that the step moves at least after a miss, before tripling for each one.
const LEAST_MOVE: f64 = 0.001;

/// The bytes of `budget` that `len` elements should take under error feedback.
pub(super) fn full_use_with_feedback(budget: f64, len: usize) -> f64 {
    (FULL_USE_WITH_FEEDBACK * budget).max(budget - MAX_UNUSED_BITS * len as f64 / 8.0)
}

pub(super) struct Candidate {
    pub(super) search: StepSearch,
    pub(super) choice: Choice,
    pub(super) rest: Option<Rest>,
    /// What the transform takes.
    extra_bytes: f64,
    rounds: u32,
    misses: u32,
}

/// What to do after a round.
pub(super) enum Verdict {
    Keep,
    Again,
    /// The step of a palette cannot move, so another candidate must take over.
    Replace,
    GiveUp,
}

impl Candidate {
    /// Plans `input` as it is.
    pub(super) fn plain(
        input: &TensorView,
        target: TensorTarget,
        config: SearchConfig,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        Self::new(input, (target, input.layout().type_ex()), config, 0.0, cx)
    }

    /// Plans the `rest` of `input`, unless its transform alone takes `capacity` bytes.
    pub(super) fn transformed(
        input: &TensorView,
        rest: Rest,
        (target, capacity): (TensorTarget, f64),
        config: SearchConfig,
        cx: &mut PlanCx,
    ) -> Result<Option<Self>> {
        let (layout, extra_bytes) = (input.layout(), rest.extra_bytes());
        if extra_bytes >= capacity {
            rest.recycle(cx);
            return Ok(None);
        }
        let config = SearchConfig { bits: config.bits * (1.0 - extra_bytes / capacity), ..config };
        let values = TensorView::new(rest.values(), layout.shape())?;
        let candidate = Self::new(&values, (target, layout.type_ex()), config, extra_bytes, cx)?;
        Ok(Some(Self { rest: Some(rest), ..candidate }))
    }

    /// Plans the integers of a palette, which are coded as they are.
    pub(super) fn indexed(
        input: &TensorView,
        rest: Rest,
        config: SearchConfig,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let (config, step) =
            (SearchConfig { mode: RoundingMode::Nearest, ..config }, SearchTarget::Step(1.0));
        let mut search =
            StepSearch::new(&TensorView::new(rest.values(), input.layout().shape())?, config, step, cx)?;
        let choice = search.choose(cx.isa(), step)?;
        Ok(Self { search, choice, extra_bytes: rest.extra_bytes(), rest: Some(rest), rounds: 0, misses: 0 })
    }

    fn has_palette(&self) -> bool {
        self.rest.as_ref().is_some_and(|rest| matches!(rest.transform, Transform::Palette(_)))
    }

    /// Plans `input`, which stands for a tensor of `type_ex`.
    fn new(
        input: &TensorView,
        (target, type_ex): (TensorTarget, TypeEx),
        config: SearchConfig,
        extra_bytes: f64,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let aim = |search: Option<&StepSearch>| match target {
            TensorTarget::Limit(Measure::Bytes, limit) => {
                let size_margin = search.map_or(0.0, |search| search.size_margin(limit - extra_bytes));
                let most = if input.layout().len() < FULL_USE_LEN {
                    size_margin
                } else {
                    MAX_MARGIN * limit + ALLOWANCE as f64
                };
                SearchTarget::Limit(Measure::Bytes, limit - extra_bytes - size_margin.min(most))
            }
            TensorTarget::Limit(Measure::Noise, limit) => {
                SearchTarget::Limit(Measure::Noise, NOISE_AIM * limit)
            }
            TensorTarget::MaxError(bound) => {
                let sample = search.map_or(&[][..], |search| search.sample().values());
                SearchTarget::Step(quality::step_within(bound, config.mode, type_ex, sample))
            }
        };
        let mut search = StepSearch::new(input, config, aim(None), cx)?;
        let choice = search.choose(cx.isa(), aim(Some(&search)))?;
        Ok(Self { search, choice, rest: None, extra_bytes, rounds: 0, misses: 0 })
    }

    /// This candidate, or one that sends a random share of the values if that is better.
    ///
    /// Values of one magnitude all pass the dead zone or none does, so a budget too small for all goes unused.
    pub(super) fn or_thinned(
        self,
        input: &TensorView,
        target: TensorTarget,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let (TensorTarget::Limit(Measure::Bytes, limit), RoundingMode::DeadZone) =
            (target, self.search.config.mode)
        else {
            return Ok(self);
        };
        let is_idle = self.bytes() < IDLE_SHARE * limit - 8.0 || self.search.sample().is_erased();
        let peak = || reduce::max_finite_magnitude(cx.isa(), &self.search.stats().peaks);
        if !(is_idle && self.choice.noise > f64::from(peak()).powi(2)) {
            return Ok(self);
        }
        let config =
            SearchConfig { mode: RoundingMode::Stochastic, shrinks: true, bias: 0.0, ..self.search.config };
        let rival = Self::plain(input, target, config, cx)?;
        Ok(self.or(Some(rival), target, cx))
    }

    /// Takes the mean magnitude as the step, if all values lie near it and that fits with less error.
    ///
    /// Size then rises and falls as the step moves, so a search for a size can end on a poor step.
    pub(super) fn try_signs(&mut self, isa: Isa, target: TensorTarget) -> Result<()> {
        let (TensorTarget::Limit(Measure::Bytes, limit), RoundingMode::DeadZone) =
            (target, self.search.config.mode)
        else {
            return Ok(());
        };
        let Some(step) = self.search.sample().common_magnitude() else { return Ok(()) };
        let choice = self.search.choose(isa, SearchTarget::Step(step))?;
        if choice.bytes + self.extra_bytes <= limit && choice.noise < self.choice.noise {
            self.choice = choice;
        }
        Ok(())
    }

    /// This candidate, or `rival` if the samples say that it meets `target` better.
    pub(super) fn or(self, rival: Option<Self>, target: TensorTarget, cx: &mut PlanCx) -> Self {
        let Some(rival) = rival else { return self };
        let rival_wins = match target {
            TensorTarget::Limit(Measure::Bytes, limit) => {
                // A palette is planned only if it leaves less noise, which its integers do not show.
                rival.bytes() <= limit && (rival.has_palette() || rival.choice.noise < self.choice.noise)
            }
            _ => rival.bytes() < self.bytes(),
        };
        let (winner, loser) = if rival_wins { (rival, self) } else { (self, rival) };
        loser.recycle(cx);
        winner
    }

    /// Hands the buffers back for the next tensor.
    pub(super) fn recycle(self, cx: &mut PlanCx) {
        self.into_choice(cx);
    }

    /// The same, but for the choice.
    pub(super) fn into_choice(self, cx: &mut PlanCx) -> Choice {
        self.search.recycle(cx);
        self.rest.into_iter().for_each(|rest| rest.recycle(cx));
        self.choice
    }

    /// The same, but for what a transform left.
    pub(super) fn into_rest(self, cx: &mut PlanCx) -> Option<Rest> {
        self.search.recycle(cx);
        self.rest
    }

    /// The bias to start the next step's search with.
    pub(super) fn bias(&self, target: TensorTarget) -> f32 {
        let TensorTarget::Limit(measure, _) = target else { return 0.0 };
        self.search.bias(measure, &self.choice) as f32
    }

    /// The bytes that a rival has to spend: the budget, or else what this candidate takes.
    pub(super) fn capacity(&self, target: TensorTarget) -> f64 {
        target.budget().unwrap_or(self.bytes())
    }

    pub(super) fn bytes(&self) -> f64 {
        self.choice.bytes + self.extra_bytes
    }

    /// Judges a round that came to `amount`, and moves the step if there is to be another.
    pub(super) fn steer(
        &mut self,
        measure: Measure,
        limit: f64,
        amount: f64,
        cx: &mut PlanCx,
    ) -> Result<Verdict> {
        let (isa, len) = (cx.isa(), self.search.stats().len);
        let full_use = match self.search.config.has_feedback {
            true => full_use_with_feedback(limit, len),
            false => FULL_USE * limit,
        };
        let (extra, expected, safer, enough) = match measure {
            Measure::Bytes => (self.extra_bytes, self.choice.bytes, 1.0, full_use - ALLOWANCE as f64),
            Measure::Noise => (0.0, self.choice.noise, -1.0, FULL_NOISE * limit),
        };
        let missed = amount > limit || amount.is_nan();
        if self.has_palette() {
            return Ok(if missed { Verdict::Replace } else { Verdict::Keep });
        }
        self.rounds += 1;
        self.misses += u32::from(missed);
        if self.misses > MAX_MISSES {
            return Ok(Verdict::GiveUp);
        }
        // If the search itself fell short, no step does better.
        let could_use_more = amount < enough && (expected + extra >= enough || self.rounds > 1);
        if !missed && (!could_use_more || self.rounds > GREEDY_ROUNDS || len < FULL_USE_LEN) {
            return Ok(Verdict::Keep);
        }
        // The sample errs by about the same factor at a nearby step.
        let margin = (RETRY_MARGIN * limit + if measure == Measure::Bytes { 2.0 } else { 0.0 })
            * f64::from(self.misses.max(1));
        let correction = expected / (amount - extra);
        let correction = if correction.is_nan() { 1.0 } else { correction.clamp(1e-3, 1e3) };
        let mut choice =
            self.search.choose(isa, SearchTarget::Limit(measure, (limit - margin - extra) * correction))?;
        let old_step = f64::from(self.choice.rounder.step);
        let moved = safer * (f64::from(choice.rounder.step) / old_step).log2();
        if !missed && moved >= 0.0 {
            return Ok(Verdict::Keep);
        }
        // Whatever the sample says, each miss moves the step three times as far as the last had to.
        let least = LEAST_MOVE * 3f64.powi(self.misses as i32);
        if missed && moved < least {
            let step = ((old_step * (safer * least).exp2()) as f32).clamp(f32::from_bits(1), f32::MAX);
            choice = self.search.choose(isa, SearchTarget::Step(step))?;
        }
        self.choice = choice;
        Ok(Verdict::Again)
    }
}
