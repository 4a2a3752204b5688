//! One way to code a tensor, with or without factors, and steering its step from round to round.

use super::factors::{self, Baseline, Factors};
use super::quality;
use super::step::{Choice, StepSearch};
use super::target::{ALLOWANCE, Measure, SearchConfig, SearchTarget, TensorTarget};
use crate::codec::PlanCx;
use crate::codecs::rate::format::RoundingMode;
use crate::codecs::rate::kernels::BLOCK;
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
/// The largest margin of a long tensor, as a share of its budget: with the search's tolerance, within 3%.
const MAX_MARGIN: f64 = 0.013;
/// A long tensor that takes less of its budget is coded again.
const FULL_USE: f64 = 0.972;
/// The same for its allowed noise: 0.27 dB.
const FULL_NOISE: f64 = 0.94;
/// The share of the allowed noise to aim for, since a sample knows it to about 1%.
const NOISE_AIM: f64 = 0.99;
/// The share of the bytes that factors may take. The rest is for block levels and the largest errors.
const FACTOR_SHARE: f64 = 0.9;
/// A search that fills less of its budget has met a jump in size.
const IDLE_SHARE: f64 = 0.75;
/// How far below the limit a further round aims, as a share of it, for each miss so far.
const RETRY_MARGIN: f64 = 0.004;
/// Octaves that the step moves at least after a miss, before tripling for each one.
const LEAST_MOVE: f64 = 0.001;

pub(super) struct Candidate {
    pub(super) search: StepSearch,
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

impl Candidate {
    /// Plans `input`, or the rest that `factors` leave of a tensor of `type_ex`.
    pub(super) fn new(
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
        Ok(Self { search, choice, factors: None, extra_bytes, rounds: 0, misses: 0 })
    }

    /// This candidate, or one that takes out up to `count` components first if the samples say that is better.
    pub(super) fn or_factored(
        self,
        input: &TensorView,
        target: TensorTarget,
        count: usize,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let (layout, peaks) = (input.layout(), &self.search.stats().peaks);
        let count = factors::usable_components(layout, count);
        if count == 0 || !SAFE_PEAKS.contains(&f32::from_bits(reduce::max_magnitude_bits(cx.isa(), peaks))) {
            return Ok(self);
        }
        let capacity =
            if let TensorTarget::Limit(Measure::Bytes, limit) = target { limit } else { self.bytes() };
        let nonzero = (peaks.iter().filter(|&&peak| peak != 0.0).count() * BLOCK).min(layout.len());
        let baseline =
            Baseline { step: self.choice.quantiser.step, nonzero, spare_bytes: FACTOR_SHARE * capacity };
        let factors =
            subspace::with_floats(input, cx, |values, cx| Factors::fit(values, layout, count, baseline, cx))?;
        let Some(factors) = factors else { return Ok(self) };
        let rival = factors.with_rest(input, cx, |rest, zeros, cx| {
            let extra_bytes = (factors.stored.len() + 2 * zeros) as f64;
            let bits = self.search.config.bits * (1.0 - extra_bytes / capacity);
            let config = SearchConfig { bits, ..self.search.config };
            let candidate = |cx| Self::new(rest, (target, layout.type_ex()), config, extra_bytes, cx);
            (extra_bytes < capacity).then(|| candidate(cx)).transpose()
        })?;
        let Some(rival) = rival else { return Ok(self) };
        let rival = Self { factors: Some(factors), ..rival };
        let wins = match target {
            TensorTarget::Limit(Measure::Bytes, limit) => {
                rival.bytes() <= limit && rival.choice.noise < self.choice.noise
            }
            _ => rival.bytes() < self.bytes(),
        };
        Ok(self.or(rival, wins, cx))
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
        let config = SearchConfig { mode: RoundingMode::Stochastic, shrinks: true, ..self.search.config };
        let rival = Self::new(input, (target, input.layout().type_ex()), config, 0.0, cx)?;
        let wins = rival.bytes() <= limit && rival.choice.noise < self.choice.noise;
        Ok(self.or(rival, wins, cx))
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

    fn or(self, rival: Self, rival_wins: bool, cx: &mut PlanCx) -> Self {
        let (winner, loser) = if rival_wins { (rival, self) } else { (self, rival) };
        loser.search.recycle(cx);
        winner
    }

    fn bytes(&self) -> f64 {
        self.choice.bytes + self.extra_bytes
    }

    /// Judges a round that came to `amount`, and moves the step if there is to be another.
    pub(super) fn steer(&mut self, isa: Isa, measure: Measure, limit: f64, amount: f64) -> Result<Verdict> {
        let (extra, expected, safer, enough) = match measure {
            Measure::Bytes => (self.extra_bytes, self.choice.bytes, 1.0, FULL_USE * limit - ALLOWANCE as f64),
            Measure::Noise => (0.0, self.choice.noise, -1.0, FULL_NOISE * limit),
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
            && (!could_use_more || self.rounds > GREEDY_ROUNDS || self.search.stats().len < FULL_USE_LEN)
        {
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
