//! Which candidates are planned for a tensor, and which of them is coded.

use super::candidate::Candidate;
use super::factors::{self, Baseline};
use super::hints::{Hints, TRUSTED_STEPS};
use super::rest::Rest;
use super::target::{SearchConfig, TensorTarget};
use super::{offset, palette, probe, two_levels};
use crate::codec::PlanCx;
use crate::codecs::rate::format::{RoundingMode, Transform};
use crate::error::Result;
use crate::linalg::sides::Sides;
use crate::linalg::subspace::{self, Matrix};
use crate::tensor::TensorView;

/// The share of the bytes that factors may take. The rest is for block levels and the largest errors.
const FACTOR_SHARE: f64 = 0.9;
/// Factors that won stay trusted until their share of noise grows by this factor at least. A residual is mostly
/// noise, so under feedback they win by little, and yet they carry what must not wait.
const TRUSTED_GROWTH: f64 = 1.25;

/// Enough for a level in each row and a slope along it, which codecs with a scale for each block follow too.
const SMOOTH_COMPONENTS: usize = 2;

/// A tensor and what is asked of it.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    pub(super) input: &'a TensorView<'a>,
    pub(super) target: TensorTarget,
    pub(super) config: SearchConfig,
    /// The most that may be taken out first, if the descriptor says.
    pub(super) components: Option<usize>,
}

impl Selection<'_> {
    /// The best way to code the tensor.
    pub(super) fn best(self, cx: &mut PlanCx) -> Result<Candidate> {
        let (Self { input, target, config, .. }, probe) = (self, probe::read(self.input, cx)?);
        let mut best = self.best_quantised(&probe, cx)?;
        let with_palette = |best: Candidate, entries: Option<Vec<f32>>, cx: &mut PlanCx| {
            let Some(entries) = entries else { return Result::Ok(best) };
            let indexed =
                Candidate::indexed(input, Rest::new(input, Transform::palette(entries), cx)?, config, cx)?;
            Ok(best.or(Some(indexed), target, cx))
        };
        // The sample skips blocks of zeros, but under a transform it does not hold the tensor's own values.
        let sample = if best.rest.is_some() { &probe } else { best.search.sample().values() };
        let distinct = palette::distinct(input, sample, best.capacity(target), cx)?;
        let exact = distinct.as_ref().and_then(|entries| palette::fitting(entries, best.capacity(target)));
        if let (Some(budget), RoundingMode::DeadZone) = (target.budget(), config.mode) {
            let noise = best.choice.noise;
            best = match distinct.and_then(|entries| palette::merged(&entries, budget, noise)) {
                None if two_levels::BITS.contains(&config.bits) => {
                    let rival = two_levels::plan(input, &probe, (budget, noise), config, cx)?;
                    best.or(rival, target, cx)
                }
                entries => with_palette(best, entries, cx)?,
            };
        }
        with_palette(best, exact, cx)
    }

    /// The best way without a palette.
    pub(super) fn best_quantised(self, probe: &[f32], cx: &mut PlanCx) -> Result<Candidate> {
        let (Self { input, target, .. }, mut hints) = (self, Hints::take(self.config.bits, cx));
        let wanted =
            self.components.unwrap_or_else(|| if probe::is_smooth(probe) { SMOOTH_COMPONENTS } else { 0 });
        let best = match factors::usable_components(input.layout(), wanted) {
            0 => self.plain(&mut hints, cx)?,
            count => subspace::with_floats(input, cx, |values, cx| {
                match Matrix::new(values, Sides::of(input.layout()), cx)? {
                    Some(matrix) => self.plain_or_factored(&matrix, count, &mut hints, cx),
                    None => self.plain(&mut hints, cx),
                }
            })?,
        };
        hints.leave(cx);
        let centred = self.centred(probe, best.capacity(target), cx)?;
        let mut best = best.or(centred, target, cx).or_thinned(input, target, cx)?;
        best.try_signs(cx.isa(), target)?;
        Ok(best)
    }

    /// The tensor less its mean. A bound on each error gets none: its step allows for the rounding of the
    /// elements, which the values around the mean do not show.
    fn centred(self, probe: &[f32], capacity: f64, cx: &mut PlanCx) -> Result<Option<Candidate>> {
        let (TensorTarget::Limit(..), Some(offset)) = (self.target, offset::find(probe)) else {
            return Ok(None);
        };
        let rest = Rest::new(self.input, Transform::offset(offset), cx)?;
        Candidate::transformed(self.input, rest, (self.target, capacity), self.config, cx)
    }

    fn plain(self, hints: &mut Hints, cx: &mut PlanCx) -> Result<Candidate> {
        let config = SearchConfig { bias: hints.plain_bias.into(), ..self.config };
        let plain = Candidate::plain(self.input, self.target, config, cx)?;
        hints.plain_bias = Hints::smoothed(hints.plain_bias, plain.bias(self.target));
        (hints.bits, hints.trusted_steps) = (config.bits as f32, 0.0);
        Ok(plain)
    }

    fn plain_or_factored(
        self,
        matrix: &Matrix,
        count: usize,
        hints: &mut Hints,
        cx: &mut PlanCx,
    ) -> Result<Candidate> {
        let (norm, budget) = (matrix.energy.sqrt(), self.target.budget());
        let trusted_budget = budget.filter(|_| hints.trusted_steps >= 1.0 && hints.plain_step > 0.0);
        let (plain, step, capacity) = match trusted_budget {
            Some(budget) => (None, (f64::from(hints.plain_step) * norm) as f32, budget),
            None => {
                let plain = self.plain(hints, cx)?;
                let (step, capacity) = (plain.choice.quantiser.step, plain.capacity(self.target));
                (Some(plain), step, capacity)
            }
        };
        let factored = self.factored(matrix, count, (step, capacity), hints, cx)?;
        let is_within =
            |factored: &Candidate, noise: f64| factored.bytes() <= capacity && factored.choice.noise < noise;
        let (plain, factored) = match (plain, factored) {
            (None, Some(factored))
                if is_within(&factored, f64::from(hints.trusted_noise) * matrix.energy) =>
            {
                hints.trusted_steps -= 1.0;
                return Ok(factored);
            }
            (None, factored) => (self.plain(hints, cx)?, factored),
            (Some(plain), factored) => (plain, factored),
        };
        hints.plain_step = (f64::from(plain.choice.quantiser.step) / norm) as f32;
        if let Some(winner) = factored.as_ref().filter(|factored| is_within(factored, plain.choice.noise)) {
            // A tensor that loses half of this lead, in dB, has changed too much for the comparison to hold.
            let halfway = (plain.choice.noise * winner.choice.noise).sqrt();
            hints.trusted_noise = (halfway.max(TRUSTED_GROWTH * winner.choice.noise) / matrix.energy) as f32;
            hints.trusted_steps = TRUSTED_STEPS;
        }
        Ok(plain.or(factored, self.target, cx))
    }

    /// `step` is that of the tensor without factors, and `capacity` the bytes that there are to spend.
    fn factored(
        self,
        matrix: &Matrix,
        count: usize,
        (step, capacity): (f32, f64),
        hints: &mut Hints,
        cx: &mut PlanCx,
    ) -> Result<Option<Candidate>> {
        let baseline = Baseline { step, spare_bytes: FACTOR_SHARE * capacity };
        let Some(factors) = factors::fit(matrix, self.input.layout(), count, baseline, cx)? else {
            return Ok(None);
        };
        let rest = Rest::new(self.input, factors, cx)?;
        let config = SearchConfig { bias: hints.factored_bias.into(), ..self.config };
        let factored = Candidate::transformed(self.input, rest, (self.target, capacity), config, cx)?;
        if let Some(factored) = &factored {
            hints.factored_bias = Hints::smoothed(hints.factored_bias, factored.bias(self.target));
        }
        Ok(factored)
    }
}
