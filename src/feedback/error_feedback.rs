//! Residuals by tensor, and steps that count as a whole or not at all.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoint::Checkpoint;
use super::{Clock, FeedbackOptions, Settings, State, Step, StepStats, Tracker};
use crate::compressor::Compressor;
use crate::error::{Result, ensure};
use crate::exec::{Context, Seed};
use crate::frame::Room;
use crate::simd::OutBytes;
use crate::simd::with_standard_floats;
use crate::tensor::{Layout, TensorView};

/// Carries what a lossy codec drops from each gradient into the next.
///
/// A step is any number of [`compress`](Self::compress) calls, one for each tensor, and then
/// [`commit`](Self::commit) or [`abandon`](Self::abandon). To make that possible it holds two `f32` values
/// for each element, and four with momentum. When a gradient is suddenly far smaller than those before it, as after
/// a spike or a fall of the loss scale, its residual shrinks in proportion.
///
/// ```
/// use gradpack::{Context, ErrorFeedback, FeedbackOptions, Registry, TensorView};
///
/// let (registry, mut cx) = (Registry::new(), Context::new()?);
/// let mut feedback = ErrorFeedback::new(registry.compressor("TOPK:k=1")?, FeedbackOptions::default())?;
/// let mut received = [0.0; 2];
/// for _ in 0..2 {
///     let frame = feedback.compress("bias", &TensorView::from_slice(&[3.0f32, 2.0]), &mut cx)?;
///     feedback.commit();
///     registry.accumulate(&frame, &mut received, 1.0, &mut cx)?;
/// }
/// assert_eq!((received, feedback.residual("bias")), ([3.0, 4.0], Some(&[3.0, 0.0][..])));
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Debug)]
pub struct ErrorFeedback {
    compressor: Compressor,
    settings: Settings,
    clock: Clock,
    /// What random codecs draw from if the context has no seed. A state of version 1 brings none.
    run: Option<u64>,
    tensors: BTreeMap<String, (Layout, Tracker)>,
    /// The keys of the step under way, or of the last one if that has `ended`.
    step_keys: BTreeSet<String>,
    ended: bool,
}

impl ErrorFeedback {
    /// Feedback around `compressor`, with no residuals yet.
    pub fn new(compressor: Compressor, options: FeedbackOptions) -> Result<Self> {
        let run = compressor.policy().random.then(Seed::fresh_run);
        let (settings, tensors, step_keys) =
            (options.settled(&compressor)?, BTreeMap::new(), BTreeSet::new());
        Ok(Self { compressor, settings, clock: Clock::default(), run, tensors, step_keys, ended: false })
    }

    /// The codec, whose [`max_compressed_len`](Compressor::max_compressed_len) holds here too.
    pub fn compressor(&self) -> &Compressor {
        &self.compressor
    }

    /// [`compress_into`](Self::compress_into) a new frame.
    pub fn compress(&mut self, key: &str, gradient: &TensorView, cx: &mut Context) -> Result<Vec<u8>> {
        let bound = self.compressor.max_compressed_len(gradient.layout())?;
        OutBytes::collect(bound, |out| self.compress_to(key, gradient, out, cx))
    }

    /// Compresses `gradient` plus the residual of `key`, and stages the new residual. An error stages nothing.
    ///
    /// Random codecs draw from the context's seed, or from this feedback's own if it has none, with the step and `key`.
    pub fn compress_into(
        &mut self,
        key: &str,
        gradient: &TensorView,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        self.compress_to(key, gradient, out.into(), cx)
    }

    /// For bindings, whose frames lie in memory that their own language allocates.
    #[doc(hidden)]
    pub fn compress_to(
        &mut self,
        key: &str,
        gradient: &TensorView,
        out: OutBytes,
        cx: &mut Context,
    ) -> Result<usize> {
        let (layout, chain) = (gradient.layout(), &self.compressor.chain);
        let frame_type = layout.type_ex();
        chain.info().check_type(frame_type)?;
        ensure!(frame_type.is_float(), Unsupported, "error feedback needs floats, not {frame_type}");
        if std::mem::take(&mut self.ended) {
            self.step_keys.clear();
        }
        let (known, tracker) =
            self.tensors.entry(key.into()).or_insert_with(|| (layout.clone(), Tracker::default()));
        ensure!(
            !tracker.is_in_step(),
            InvalidInput,
            "{key:?} was already compressed in this step; commit or abandon the step first"
        );
        if tracker.committed.is_none() {
            known.clone_from(layout);
        }
        let (shape, known) = (layout.shape(), known.shape());
        ensure!(
            shape == known,
            InvalidInput,
            "{key:?} has shape {shape:?}, but its residual has shape {known:?}"
        );

        let is_random = self.compressor.policy().random;
        let own_seed =
            || Seed::new(if is_random { *self.run.get_or_insert_with(Seed::fresh_run) } else { 0 });
        let seed = cx
            .seed
            .unwrap_or_else(own_seed)
            .step(self.clock.steps)
            .tensor(twox_hash::XxHash3_64::oneshot(key.as_bytes()));
        let (settings, clock) = (&self.settings, self.clock);
        let step = Step { chain, settings, clock, gradient, frame_type, settlement: None };
        let len = cx.call(|cx| {
            if chain.info().is_lossy() || settings.momentum > 0.0 || settings.clip.is_some() {
                chain.check_range(gradient, cx)?;
            }
            cx.with_seed(seed, |cx| tracker.step(step, &mut Room::for_frame(out), cx))
        })?;
        self.step_keys.insert(key.into());
        Ok(len)
    }

    /// Ends the step and keeps its residuals, unless it met a value that was not finite: then it is
    /// abandoned, and this returns `false`.
    pub fn commit(&mut self) -> bool {
        let is_finite = self.ended || self.step_trackers().all(Tracker::is_finite);
        self.end_step(is_finite);
        is_finite
    }

    /// Ends the step as if it had not happened, as when another sender overflowed.
    pub fn abandon(&mut self) {
        self.end_step(false);
    }

    fn end_step(&mut self, counts: bool) {
        if !std::mem::replace(&mut self.ended, true) {
            for key in &self.step_keys {
                self.tensors
                    .get_mut(key)
                    .into_iter()
                    .for_each(|(_, tracker)| tracker.end_step(counts, self.clock));
            }
        }
        let count = if counts { &mut self.clock.steps } else { &mut self.clock.overflows };
        *count = count.wrapping_add(1);
    }

    fn step_trackers(&self) -> impl Iterator<Item = &Tracker> {
        self.step_keys.iter().map(|key| &self.tensors[key].1)
    }

    /// Drops all that is known of `key`, so that it can start again with any shape.
    pub fn forget(&mut self, key: &str) {
        self.tensors.remove(key);
        self.step_keys.remove(key);
    }

    /// Says that gradients are `factor` times as large from now on, as when the loss scale changes.
    /// Residuals, momentum, thresholds and the clipping norm follow.
    pub fn rescale(&mut self, factor: f32) -> Result<()> {
        with_standard_floats(|| {
            let unit = self.clock.unit * f64::from(factor);
            ensure!(
                factor > 0.0 && unit.is_normal(),
                InvalidInput,
                "cannot rescale by {factor}: it must be finite and above 0"
            );
            self.clock.unit = unit;
            self.tensors.values_mut().for_each(|(_, tracker)| tracker.rescale(factor, self.clock));
            Ok(())
        })
    }

    /// The number of committed steps.
    pub fn steps(&self) -> u64 {
        self.clock.steps
    }

    /// The committed residual of `key`, in row-major order.
    pub fn residual(&self, key: &str) -> Option<&[f32]> {
        self.committed(key).map(|state| &*state.residual)
    }

    /// Under `THRESHOLD`, the threshold that the next step will use for a `key` that has a residual.
    pub fn threshold(&self, key: &str) -> Option<f64> {
        let (state, control) = self.committed(key).zip(self.settings.control)?;
        Some(
            self.clock.unit
                * if control.is_steered() && state.threshold > 0.0 {
                    state.threshold
                } else {
                    control.threshold()
                },
        )
    }

    fn committed(&self, key: &str) -> Option<&State> {
        self.tensors.get(key)?.1.committed.as_ref()
    }

    /// The figures of the step under way, or else of the last one, over all its tensors.
    pub fn stats(&self) -> StepStats {
        self.step_trackers().filter_map(|tracker| tracker.stats).sum()
    }

    /// As [`stats`](Self::stats), for one tensor of that step.
    pub fn tensor_stats(&self, key: &str) -> Option<StepStats> {
        self.tensors.get(self.step_keys.get(key)?)?.1.stats
    }

    /// The committed state. With the same codec and options, a restored run continues bit for bit.
    pub fn save(&self) -> Vec<u8> {
        let states = self.tensors.iter().filter_map(|(key, (layout, tracker))| {
            Some((&**key, (layout.clone(), tracker.committed.as_ref()?)))
        });
        Checkpoint { clock: self.clock, run: self.run, tensors: states.collect() }.write()
    }

    /// Replaces the state, and any step under way, with a [saved](Self::save) one. An error changes nothing.
    pub fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let Checkpoint { clock, run, tensors } = with_standard_floats(|| Checkpoint::read(saved))?;
        let restored = |(key, (layout, state)): (&str, (Layout, State))| {
            (key.to_owned(), (layout, Tracker::restored(state)))
        };
        (self.clock, self.run, self.tensors) = (clock, run, tensors.into_iter().map(restored).collect());
        self.step_keys.clear();
        Ok(())
    }
}
