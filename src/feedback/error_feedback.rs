//! Residuals by tensor, and steps that count as a whole or not at all.

use std::collections::BTreeMap;

use super::pass::{Pass, State};
use super::threshold::within_range;
use super::{FeedbackOptions, StepStats, ThresholdControl};
use crate::compressor::Compressor;
use crate::error::{Result, ensure};
use crate::exec::Context;
use crate::tensor::{Layout, TensorView};

/// Carries what a lossy codec drops from each gradient into the next.
///
/// A step is any number of [`compress`](Self::compress) calls, one for each tensor, and then
/// [`commit`](Self::commit) or [`abandon`](Self::abandon). To make that possible it holds two `f32` values
/// for each element, and four with momentum.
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
    options: FeedbackOptions,
    pub(super) history: History,
    /// Whether the figures in `history` are of a step that has ended.
    ended: bool,
}

/// What a checkpoint holds.
#[derive(Debug)]
pub(super) struct History {
    pub(super) steps: u64,
    /// The product of all rescalings, which applies to thresholds and the clipping norm.
    pub(super) unit: f64,
    pub(super) tensors: BTreeMap<String, Entry>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) layout: Layout,
    pub(super) committed: State,
    /// Whether `committed` came from a step, and is more than a fresh start.
    pub(super) has_history: bool,
    staged: State,
    is_staged: bool,
    stats: Option<StepStats>,
}

impl Entry {
    pub(super) fn new(layout: Layout, committed: State, has_history: bool) -> Self {
        Self { layout, committed, has_history, staged: State::default(), is_staged: false, stats: None }
    }
}

impl ErrorFeedback {
    /// Feedback around `compressor`, with no residuals yet.
    pub fn new(compressor: Compressor, options: FeedbackOptions) -> Result<Self> {
        let history = History { steps: 0, unit: 1.0, tensors: BTreeMap::new() };
        Ok(Self { options: options.settled(&compressor)?, compressor, history, ended: false })
    }

    /// The codec, whose [`max_compressed_len`](Compressor::max_compressed_len) holds here too.
    pub fn compressor(&self) -> &Compressor {
        &self.compressor
    }

    /// [`compress_into`](Self::compress_into) a new frame.
    pub fn compress(&mut self, key: &str, gradient: &TensorView, cx: &mut Context) -> Result<Vec<u8>> {
        self.compressor
            .clone()
            .allocating(gradient.layout(), |out| self.compress_into(key, gradient, out, cx))
    }

    /// Compresses `gradient` plus the residual of `key`, and stages the new residual. An error stages nothing.
    ///
    /// Random codecs draw from the context's seed, with this feedback's step and `key` as step and tensor.
    pub fn compress_into(
        &mut self,
        key: &str,
        gradient: &TensorView,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<usize> {
        let (layout, History { steps, unit, tensors }) = (gradient.layout(), &mut self.history);
        let FeedbackOptions { decay, momentum, clip, control, residual_clip } = self.options;
        self.compressor.info().check_type(layout.type_ex())?;
        ensure!(
            layout.type_ex().is_float(),
            Unsupported,
            "error feedback needs floats, not {}",
            layout.type_ex()
        );
        if std::mem::take(&mut self.ended) {
            tensors.values_mut().for_each(|entry| entry.stats = None);
        }
        let entry = match tensors.get_mut(key) {
            Some(entry) if entry.has_history || entry.is_staged || entry.layout == *layout => entry,
            _ => tensors
                .entry(key.into())
                .insert_entry(Entry::new(layout.clone(), State::default(), false))
                .into_mut(),
        };
        ensure!(
            !entry.is_staged,
            InvalidInput,
            "{key:?} was already compressed in this step; commit or abandon the step first"
        );
        let (shape, known) = (layout.shape(), entry.layout.shape());
        ensure!(
            shape == known,
            InvalidInput,
            "{key:?} has shape {shape:?}, but its residual has shape {known:?}"
        );

        let Entry { committed, staged, .. } = entry;
        for state in [&mut *committed, &mut *staged] {
            state.residual.resize(layout.len())?;
            state.velocity.resize(if momentum > 0.0 { layout.len() } else { 0 })?;
        }
        staged.memory.clone_from(&committed.memory);
        let mut control = control.map(|control| match committed.threshold {
            0.0 => control,
            threshold => control.at(threshold),
        });
        let threshold = control.map(|control| within_range(control.threshold() * *unit));
        let mut chain = self.compressor.chain.clone();
        if let Some((key, threshold)) = self.compressor.policy().threshold_key.zip(threshold) {
            chain.params.set_number(key, threshold);
        }
        let clipping = residual_clip.filter(|&(_, frequency)| *steps > 0 && steps.is_multiple_of(frequency));
        let pass = Pass {
            chain: &chain,
            gradient,
            old: committed,
            decay,
            momentum,
            clip_norm: clip.map(|norm| f64::from(norm) * *unit),
            residual_limit: clipping
                .zip(threshold)
                .map(|((multiple, _), threshold)| multiple * threshold as f32),
        };

        let seed = cx.seed;
        cx.seed = seed.step(*steps).tensor(twox_hash::XxHash3_64::oneshot(key.as_bytes()));
        let stats = cx.call(|cx| pass.run(staged, out, cx));
        cx.seed = seed;
        let stats = stats?;
        control.iter_mut().for_each(|control| control.update(stats.density()));
        staged.threshold = control.as_ref().map_or(0.0, ThresholdControl::threshold);
        (entry.is_staged, entry.stats) = (true, Some(stats));
        Ok(stats.encoded_bytes)
    }

    /// Ends the step and keeps its residuals, unless it met a value that was not finite: then it is
    /// abandoned, and this returns `false`.
    pub fn commit(&mut self) -> bool {
        let mut staged = self.history.tensors.values().filter(|entry| entry.is_staged);
        let is_finite = staged.all(|entry| entry.stats.is_some_and(|stats| stats.is_finite()));
        if is_finite {
            for entry in self.history.tensors.values_mut().filter(|entry| entry.is_staged) {
                std::mem::swap(&mut entry.committed, &mut entry.staged);
                entry.has_history = true;
            }
            self.history.steps = self.history.steps.wrapping_add(1);
        }
        self.abandon();
        is_finite
    }

    /// Ends the step as if it had not happened, as when another sender overflowed.
    pub fn abandon(&mut self) {
        self.history.tensors.values_mut().for_each(|entry| entry.is_staged = false);
        self.ended = true;
    }

    /// Drops all that is known of `key`, so that it can start again with any shape.
    pub fn forget(&mut self, key: &str) {
        self.history.tensors.remove(key);
    }

    /// Says that gradients are `factor` times as large from now on, as when the loss scale changes.
    /// Residuals, momentum, thresholds and the clipping norm follow.
    pub fn rescale(&mut self, factor: f32) -> Result<()> {
        let unit = self.history.unit * f64::from(factor);
        ensure!(
            factor > 0.0 && unit.is_normal(),
            InvalidInput,
            "cannot rescale by {factor}: it must be finite and above 0"
        );
        self.history.unit = unit;
        for Entry { committed, staged, is_staged, .. } in self.history.tensors.values_mut() {
            for state in [Some(committed), is_staged.then_some(staged)].into_iter().flatten() {
                for values in [&mut state.residual, &mut state.velocity] {
                    values.iter_mut().for_each(|value| *value = (*value * factor).clamp(f32::MIN, f32::MAX));
                }
            }
        }
        Ok(())
    }

    /// The number of committed steps.
    pub fn steps(&self) -> u64 {
        self.history.steps
    }

    /// The committed residual of `key`, in row-major order.
    pub fn residual(&self, key: &str) -> Option<&[f32]> {
        self.committed(key).map(|state| &*state.residual)
    }

    /// Under `THRESHOLD`, the threshold that the next step will use for a `key` that has a residual.
    pub fn threshold(&self, key: &str) -> Option<f64> {
        self.committed(key)
            .map(|state| state.threshold * self.history.unit)
            .filter(|&threshold| threshold > 0.0)
    }

    fn committed(&self, key: &str) -> Option<&State> {
        self.history.tensors.get(key).filter(|entry| entry.has_history).map(|entry| &entry.committed)
    }

    /// The figures of the step under way, or else of the last one, over all its tensors.
    pub fn stats(&self) -> StepStats {
        self.history.tensors.values().filter_map(|entry| entry.stats).sum()
    }

    /// As [`stats`](Self::stats), for one tensor of that step.
    pub fn tensor_stats(&self, key: &str) -> Option<StepStats> {
        self.history.tensors.get(key)?.stats
    }
}
