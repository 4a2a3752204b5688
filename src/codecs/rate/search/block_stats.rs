//! The first pass over a tensor: the magnitude of each block, and which blocks can share a level.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::log::{LEVEL, Log, log_of};
use super::quantise::Rounder;
use crate::codec::{Domain, PlanCx};
use crate::codecs::rate::format::{Profile, RoundingMode, Run};
use crate::codecs::rate::kernels::{self, BLOCK, Columns, JOINED, Segment, Tolerances};
use crate::error::Result;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::tensor::TensorView;

/// Blocks measured by one kernel call.
const BATCH: usize = 256;
/// Blocks above this level are never left empty: saying so would cost more than their zeros.
const MAX_EMPTY_LEVEL: u8 = 3;
/// The levels by which a block may differ from its segment. One that is coded `d` levels off wastes about
/// 11 d^2 bits if it is fully active. A change of level takes 6, and often a second one to change back.
const JOIN_TOLERANCE: f64 = 1.1;

/// A step, as levels are worked out from it.
#[derive(Clone, Copy)]
pub(super) struct BlockClassifier {
    mode: RoundingMode,
    log_step: i32,
    empty_below: f32,
}

impl BlockClassifier {
    pub(super) fn new(Rounder { mode, step, log_step, .. }: Rounder) -> Self {
        Self { mode, log_step, empty_below: mode.empty_below() * step }
    }

    #[inline]
    pub(super) fn level(self, segment: &Segment) -> u8 {
        let level = self.mode.level(i32::from(segment.log) - self.log_step);
        let is_empty = (segment.peak == 0.0) | (level <= MAX_EMPTY_LEVEL) & (segment.peak < self.empty_below);
        select_unpredictable(is_empty, 0, level)
    }

    /// Replaces `runs` with those of `segments`.
    pub(super) fn runs(self, segments: &[Segment], runs: &mut Vec<Run>) {
        runs.resize(segments.len(), Run::default());
        let (mut count, mut run) = (0, Run { level: u8::MAX, blocks: 0 });
        for segment in segments {
            let level = self.level(segment);
            count += usize::from(level != run.level);
            run = Run {
                level,
                blocks: select_unpredictable(level == run.level, run.blocks, 0) + u32::from(segment.blocks),
            };
            runs[count - 1] = run;
        }
        runs.truncate(count);
    }
}

/// What one pass learnt of a tensor. Its buffers are reused from one tensor to the next.
#[derive(Default)]
pub(super) struct BlockStats {
    pub(super) len: usize,
    /// A whole number of blocks, unless there is only one chunk.
    pub(super) chunk_len: usize,
    /// Each block's largest magnitude, which may be infinite or NaN.
    pub(super) peaks: Vec<f32>,
    /// Of each block's mean magnitude.
    pub(super) logs: Vec<Log>,
    pub(super) not_finite: usize,
    /// For each chunk; any beyond the last are left over.
    segments: Vec<Vec<Segment>>,
}

impl BlockStats {
    pub(super) fn chunk_count(&self) -> usize {
        self.len.div_ceil(self.chunk_len)
    }

    pub(super) fn segments(&self) -> &[Vec<Segment>] {
        &self.segments[..self.chunk_count()]
    }

    pub(super) fn measure(
        &mut self,
        input: &TensorView,
        profile: &Profile,
        chunk_len: usize,
        cx: &mut PlanCx,
    ) -> Result<()> {
        (self.len, self.chunk_len) = (input.layout().len(), chunk_len);
        self.peaks.resize(self.len.div_ceil(BLOCK), 0.0);
        self.logs.resize(self.peaks.len(), 0);
        let (weights, not_finite) = (profile.weights(), AtomicUsize::new(0));
        let run_len = 4 * BATCH * BLOCK;
        let jobs = self.peaks.chunks_mut(run_len / BLOCK).zip(self.logs.chunks_mut(run_len / BLOCK));
        cx.zip_chunks(input, Domain::Floats, run_len, jobs, |(peaks, logs), values, cx| {
            let batches = values
                .floats()
                .chunks(BATCH * BLOCK)
                .zip(peaks.chunks_mut(BATCH).zip(logs.chunks_mut(BATCH)));
            for (start, (values, blocks)) in (cx.range().start..).step_by(BATCH * BLOCK).zip(batches) {
                not_finite.fetch_add(measure_batch(cx.isa, values, &weights, start, blocks), Relaxed);
            }
            Ok(())
        })?;
        self.not_finite = not_finite.into_inner();
        Ok(())
    }

    /// Joins blocks into segments wherever a change of level would cost more than it saves near `step`.
    pub(super) fn join(&mut self, mode: RoundingMode, step: f32, cx: &mut PlanCx) -> Result<()> {
        let (isa, tolerances) = (cx.isa(), Tolerances::near(mode, step));
        self.segments.resize_with(self.chunk_count().max(self.segments.len()), Vec::new);
        let count = self.chunk_len.div_ceil(BLOCK);
        let jobs = self.peaks.chunks(count).zip(self.logs.chunks(count)).zip(&mut self.segments);
        cx.context.for_each(
            jobs,
            || Ok(vec![Segment::default(); self.peaks.len().min(JOINED)]),
            |((peaks, logs), segments), joined, _| {
                segments.clear();
                for blocks in peaks.chunks(JOINED).zip(logs.chunks(JOINED)) {
                    let count = kernels::join(isa, &tolerances, blocks, joined);
                    segments.extend_from_slice(&joined[..count]);
                }
                Ok(())
            },
        )
    }
}

/// Measures the values from element `start` on, and returns how many are not finite.
pub(super) fn measure_batch(
    isa: Isa,
    values: &[f32],
    weights: &[f32],
    start: usize,
    (peaks, logs): (&mut [f32], &mut [Log]),
) -> usize {
    // A short last block keeps its NaN.
    let (whole, sums) = (values.as_chunks::<BLOCK>().0, &mut [f32::NAN; BATCH][..peaks.len()]);
    kernels::measure(
        isa,
        whole,
        Columns::new(weights, start),
        &mut sums[..whole.len()],
        &mut peaks[..whole.len()],
    );
    let (all_sums, all_logs) = (&*sums, &mut *logs);
    let all_finite = dispatch!(isa, mean_logs(all_sums, all_logs));
    let mut not_finite = 0;
    for index in (0..if all_finite { 0 } else { sums.len() }).filter(|&index| !sums[index].is_finite()) {
        let values = &values[index * BLOCK..values.len().min((index + 1) * BLOCK)];
        let weights = Columns::new(weights, start + index * BLOCK).next_block();
        let finite = values.iter().zip(weights).filter(|(value, _)| value.is_finite());
        not_finite += values.len() - finite.clone().count();
        let sum: f64 = finite.map(|(&value, &weight)| f64::from(value.abs()) * f64::from(weight)).sum();
        peaks[index] = values.iter().map(|value| value.abs().to_bits()).max().map_or(0.0, f32::from_bits);
        logs[index] = log_of(((sum / values.len() as f64) as f32).min(f32::MAX));
    }
    not_finite
}

/// Also tells whether all sums are finite.
#[inline(always)]
fn mean_logs(sums: &[f32], logs: &mut [Log]) -> bool {
    let mut all_finite = true;
    for (log, &sum) in logs.iter_mut().zip(sums) {
        *log = log_of(sum).wrapping_sub(log_of(BLOCK as f32));
        all_finite &= sum.is_finite();
    }
    all_finite
}

impl Tolerances {
    /// Those at which a change of level starts to save more than it costs near `step`.
    pub(super) fn near(mode: RoundingMode, step: f32) -> Self {
        let levels = 1 + usize::from(mode.is_coarse());
        let tolerance = |place| f64::from(LEVEL) * JOIN_TOLERANCE / mode.activity(1 + levels * place).sqrt();
        Self {
            floor: log_of(step) + ((1 - mode.unit_level()) * LEVEL) as Log,
            by_height: std::array::from_fn(|place| tolerance(place) as u8),
            shift: (levels * LEVEL as usize).ilog2(),
        }
    }
}
