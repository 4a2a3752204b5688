//! One tensor's state, and the step that may replace it.

use super::pass::Pass;
use super::threshold::within_range;
use super::{Settings, State, StepStats, lead, scale_guard};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context};
use crate::frame::{Chain, Room};
use crate::simd::Store;
use crate::simd::update::balanced::Scales;
use crate::tensor::TensorView;

/// A first threshold in root-mean-square values. It sends about 5% of a normal gradient.
const FIRST_THRESHOLD: f64 = 2.0;
/// A threshold sends itself at most, so gradients this many times as large would only pile up in the residual.
const OUTGROWN: f64 = 4.0;

/// What all of a sender's tensors have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// The steps that counted.
    pub(crate) steps: u64,
    /// The steps that were dropped, with no word on the loss scale since.
    pub(crate) overflows: u64,
    /// What gradients are multiplied by, which applies to thresholds and the clipping norm too.
    pub(crate) unit: f64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { steps: 0, overflows: 0, unit: 1.0 }
    }
}

/// What to do with one gradient.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub(crate) chain: &'a Chain,
    pub(crate) settings: &'a Settings,
    pub(crate) clock: Clock,
    pub(crate) gradient: &'a TensorView<'a>,
    /// The element type that the frame holds.
    pub(crate) frame_type: TypeEx,
    /// Given if the caller decodes the frame anyway, and so would rather [settle](Tracker::settle) the step.
    pub(crate) settlement: Option<Settlement<'a>>,
}

/// What a caller that subtracts the frame itself can ask for.
#[derive(Clone, Copy)]
pub(crate) struct Settlement<'a> {
    /// What values are multiplied by on their way to the codec.
    pub(crate) scales: Option<Scales<'a>>,
    /// The most of the gradient that is sent [ahead](lead).
    pub(crate) lead: f32,
    /// How to write the residual, which is not read until then.
    pub(crate) store: Store,
}

impl Step<'_> {
    /// The settlement, if the codec is to get other values than the residual keeps.
    pub(super) fn reshaping(&self) -> Option<Settlement<'_>> {
        self.settlement.filter(|settlement| settlement.scales.is_some() || settlement.lead > 0.0)
    }
}

/// It holds a second state, so that a step can be abandoned after a later tensor overflows.
#[derive(Debug, Default)]
pub(crate) struct Tracker {
    /// `None` until a step has counted.
    pub(crate) committed: Option<State>,
    /// [`Clock::overflows`] when that step was taken.
    overflows: u64,
    staged: State,
    /// Zeros that stand for the committed state until there is one, and then take the next step.
    initial: State,
    progress: Progress,
    /// Of the latest step, whether it counted or not.
    pub(crate) stats: Option<StepStats>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Progress {
    #[default]
    Idle,
    /// The staged residual still holds all that was due.
    Encoded,
    Staged,
}

impl Tracker {
    pub(crate) fn restored(state: State) -> Self {
        Self { committed: Some(state), ..Self::default() }
    }

    pub(crate) fn is_in_step(&self) -> bool {
        self.progress != Progress::Idle
    }

    /// Writes the frame of the gradient plus the residual, and stages the next state. An error stages nothing.
    pub(crate) fn step(&mut self, step: Step, out: &mut Room, cx: &mut Context) -> Result<usize> {
        #[derive(Default)]
        struct Reshaped(Buffer<f32>);

        cx.with_scratch(|Reshaped(buffer), cx| self.step_through(step, buffer, out, cx))
    }

    /// `reshaped` is for the codec's input, if that must be kept and is not the staged residual.
    fn step_through(
        &mut self,
        step: Step,
        reshaped: &mut Buffer<f32>,
        out: &mut Room,
        cx: &mut Context,
    ) -> Result<usize> {
        let (Step { settings, clock, .. }, len) = (step, step.gradient.layout().len());
        let (old, new) = (self.committed.as_mut().unwrap_or(&mut self.initial), &mut self.staged);
        for state in [&mut *old, &mut *new] {
            state.residual.resize(len)?;
            state.velocity.resize(if settings.momentum > 0.0 { len } else { 0 })?;
        }
        let (old, after_overflow) = (&*old, clock.overflows > self.overflows);
        let is_remembered =
            old.threshold > 0.0 && settings.control.is_some_and(|control| control.is_steered());
        let mut control =
            settings.control.map(|control| if is_remembered { control.at(old.threshold) } else { control });
        let threshold = control.map(|control| within_range(control.threshold() * clock.unit));
        let lead = lead::share(old, step.settlement.map_or(0.0, |settlement| settlement.lead));
        let mut pass = Pass::new(step, (old, 1.0), lead, threshold, cx)?;
        let mut begun = pass.begin(new, reshaped, out, cx)?;

        // The gradient's norm comes out of that pass for free, and seldom says that it must be run again.
        let norm = begun.stats.gradient_squares.sqrt();
        let factor = scale_guard::shrink_factor(old, norm, after_overflow);
        let root_mean_square =
            Some(norm / (len as f64).sqrt()).filter(|size| size.is_normal()).unwrap_or(0.0);
        let moved = match threshold {
            Some(_) if settings.starts_from_gradient && !is_remembered && root_mean_square > 0.0 => {
                Some(FIRST_THRESHOLD * root_mean_square)
            }
            Some(threshold) if settings.has_open_threshold && root_mean_square > OUTGROWN * threshold => {
                Some(root_mean_square)
            }
            Some(threshold) if is_remembered && after_overflow => Some(threshold * factor),
            _ => threshold,
        };
        let kept_lead = if lead::is_spike(old, norm) { 0.0 } else { lead };
        if factor != 1.0 || moved != threshold || kept_lead != lead {
            control = control.zip(moved).map(|(control, moved)| control.at(within_range(moved / clock.unit)));
            pass = Pass::new(step, (old, factor as f32), kept_lead, moved.map(within_range), cx)?;
            begun = pass.begin(new, reshaped, out, cx)?;
        }
        let (stats, is_subtracted) = pass.finish(begun, new, reshaped, out, cx)?;
        let mut steered = control.filter(|control| {
            control.is_steered() && (is_remembered || !settings.starts_from_gradient || norm > 0.0)
        });
        steered.iter_mut().for_each(|control| control.update(stats.density()));
        new.threshold = steered.map_or(0.0, |control| control.threshold());
        (new.squares, new.gradient_norm) =
            (stats.residual_squares, scale_guard::blend(old, factor, settings.decay, norm));
        self.progress = if is_subtracted { Progress::Staged } else { Progress::Encoded };
        self.stats = Some(stats);
        Ok(stats.encoded_bytes)
    }

    /// What was due, if the frame is still to be subtracted from it.
    pub(crate) fn unsettled(&mut self) -> Option<&mut [f32]> {
        (self.progress == Progress::Encoded).then_some(&mut *self.staged.residual)
    }

    /// Says that the frame, with `sent` values other than zero, was subtracted and left these `squares`.
    pub(crate) fn settle(&mut self, squares: f64, sent: usize) {
        self.stats = self.stats.map(|stats| StepStats { residual_squares: squares, sent, ..stats });
        (self.staged.squares, self.progress) = (squares, Progress::Staged);
    }

    /// Whether the step under way, if any, met only finite values.
    pub(crate) fn is_finite(&self) -> bool {
        !self.is_in_step() || self.stats.is_some_and(|stats| stats.is_finite())
    }

    /// Ends the step under way, if any, and keeps its state if it `counts`.
    pub(crate) fn end_step(&mut self, counts: bool, clock: Clock) {
        if counts && self.progress == Progress::Staged && self.is_finite() {
            let old = self.committed.get_or_insert_with(|| std::mem::take(&mut self.initial));
            std::mem::swap(old, &mut self.staged);
            self.overflows = clock.overflows;
        }
        self.progress = Progress::Idle;
    }

    /// Follows an announced change of scale, which leaves nothing to guess after the overflows so far.
    pub(crate) fn rescale(&mut self, factor: f32, clock: Clock) {
        let staged = (self.progress != Progress::Idle).then_some(&mut self.staged);
        self.committed.iter_mut().chain(staged).for_each(|state| state.rescale(factor));
        self.overflows = clock.overflows;
    }
}
