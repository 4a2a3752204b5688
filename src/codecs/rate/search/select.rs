//! Which candidates are planned for a tensor, and which of them is coded.

use super::candidate::Candidate;
use super::factors::{self, Baseline};
use super::hints::{Hints, TRUSTED_STEPS};
use super::rest::Rest;
use super::target::{SearchConfig, TensorTarget};
use crate::codec::PlanCx;
use crate::error::Result;
use crate::linalg::sides::Sides;
use crate::linalg::subspace::{self, Matrix};
use crate::tensor::TensorView;

/// The share of the bytes that factors may take. The rest is for block levels and the largest errors.
const FACTOR_SHARE: f64 = 0.9;
/// Factors are trusted for later steps if they leave less than this share of the noise without them.
const CLEAR_WIN: f64 = 0.9;

/// A tensor and what is asked of it.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    pub(super) input: &'a TensorView<'a>,
    pub(super) target: TensorTarget,
    pub(super) config: SearchConfig,
}

impl Selection<'_> {
    /// The best way to code the tensor, with up to `components` taken out first.
    pub(super) fn best(self, components: usize, cx: &mut PlanCx) -> Result<Candidate> {
        let (Self { input, target, .. }, mut hints) = (self, Hints::take(self.config.bits, cx));
        let best = match factors::usable_components(input.layout(), components) {
            0 => self.plain(&mut hints, cx)?,
            count => subspace::with_floats(input, cx, |values, cx| {
                match Matrix::new(values, Sides::of(input.layout()), cx)? {
                    Some(matrix) => self.plain_or_factored(&matrix, count, &mut hints, cx),
                    None => self.plain(&mut hints, cx),
                }
            })?,
        };
        hints.leave(cx);
        let mut best = best.or_thinned(input, target, cx)?;
        best.try_signs(cx.isa(), target)?;
        Ok(best)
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
                let (step, bytes) = (plain.choice.quantiser.step, plain.bytes());
                (Some(plain), step, budget.unwrap_or(bytes))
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
        if let Some(winner) =
            factored.as_ref().filter(|factored| is_within(factored, CLEAR_WIN * plain.choice.noise))
        {
            // A tensor that loses half of this lead, in dB, has changed too much for the comparison to hold.
            hints.trusted_noise = ((plain.choice.noise * winner.choice.noise).sqrt() / matrix.energy) as f32;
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
        let Some((transform, stored)) = factors::fit(matrix, self.input.layout(), count, baseline, cx)?
        else {
            return Ok(None);
        };
        let rest = Rest::new(self.input, transform, stored, cx)?;
        let config = SearchConfig { bias: hints.factored_bias.into(), ..self.config };
        let factored = Candidate::transformed(self.input, rest, (self.target, capacity), config, cx)?;
        if let Some(factored) = &factored {
            hints.factored_bias = Hints::smoothed(hints.factored_bias, factored.bias(self.target));
        }
        Ok(factored)
    }
}
