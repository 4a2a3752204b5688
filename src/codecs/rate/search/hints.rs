//! What one step of error feedback tells the next about a tensor.
//!
//! Hints save time and promise nothing: every step is still measured, tried and checked. None depends on the
//! tensor's scale. They follow any warm start in [`PlanCx::memory`].

use crate::codec::PlanCx;

/// Ends a memory that has hints. One saved before there were any ends with a part of its warm start.
const MARK: f32 = -7.654_321e33;
/// Hints hold while the bits an element stay within this factor.
const BITS_REACH: f64 = 1.3;
/// A model that was more octaves off met odd data, which says little of the next step.
const MAX_BIAS: f32 = 2.0;
/// The most steps in a row that take factors without planning the tensor as it is.
pub(super) const TRUSTED_STEPS: f32 = 15.0;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Hints {
    /// The octaves by which the step lay above the model's, without factors and with them.
    pub(super) plain_bias: f32,
    pub(super) factored_bias: f32,
    /// The step without factors, over the tensor's norm.
    pub(super) plain_step: f32,
    /// Factors need no rival while their noise, over the tensor's energy, stays below this.
    pub(super) trusted_noise: f32,
    /// The steps for which those two may still stand in for a plan.
    pub(super) trusted_steps: f32,
    /// The bits an element when they were measured.
    pub(super) bits: f32,
    /// The bits an element by which frames exceed what their samples say: the mean, and the variance around it.
    pub(super) excess: f32,
    pub(super) excess_variance: f32,
}

const LEN: usize = size_of::<Hints>() / size_of::<f32>();

impl Hints {
    /// Removes any hints from the memory, and returns them if they suit `bits`.
    pub(super) fn take(bits: f64, cx: &mut PlanCx) -> Self {
        let Some(memory) = cx.memory() else { return Self::default() };
        let Some(&[fields @ .., MARK]) = memory.last_chunk::<{ LEN + 1 }>() else { return Self::default() };
        memory.truncate(memory.len() - LEN - 1);
        let hints: Self = bytemuck::cast(fields);
        let is_sound = fields.iter().all(|field| field.is_finite())
            && hints.plain_bias.abs().max(hints.factored_bias.abs()) <= MAX_BIAS
            && hints.trusted_steps <= TRUSTED_STEPS
            && (1.0 / BITS_REACH..BITS_REACH).contains(&(f64::from(hints.bits) / bits));
        if is_sound { hints } else { Self::default() }
    }

    /// Lends `work` the hints for `bits`.
    pub(super) fn update<R>(bits: f64, cx: &mut PlanCx, work: impl FnOnce(&mut Self) -> R) -> R {
        let mut hints = Self { bits: bits as f32, ..Self::take(bits, cx) };
        let result = work(&mut hints);
        hints.leave(cx);
        result
    }

    /// The mean of the bias that was `hinted` and the one that was `found`, since a single step's is noisy.
    pub(super) fn smoothed(hinted: f32, found: f32) -> f32 {
        if hinted == 0.0 { found } else { hinted.midpoint(found) }
    }

    pub(super) fn leave(self, cx: &mut PlanCx) {
        let fields: [f32; LEN] = bytemuck::cast(self);
        if let Some(memory) = cx.memory().filter(|_| fields.iter().all(|field| field.is_finite())) {
            memory.extend(fields.into_iter().chain([MARK]));
        }
    }
}
