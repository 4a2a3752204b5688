//! The first pass over a tensor: the magnitude of each block, and which blocks can share a level.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::log::{LEVEL, Log, log_of};
use super::quantise::Rounder;
use crate::codec::{Domain, PlanCx};
use crate::codecs::rate::format::{LEVELS, Profile, RoundingMode, Run};
use crate::codecs::rate::kernels::{self, BLOCK, Columns};
use crate::entropy::bitmap::set_bits;
use crate::error::Result;
use crate::simd::Isa;
use crate::tensor::TensorView;

/// Blocks measured by one kernel call.
const BATCH: usize = 256;
/// Blocks above this level are never left empty: saying so would cost more than their zeros.
const MAX_EMPTY_LEVEL: u8 = 3;
/// The levels by which a block may differ from its segment. One that is coded `d` levels off wastes about
/// 11 d^2 bits if it is fully active. A change of level takes 6, and often a second one to change back.
const JOIN_TOLERANCE: f64 = 1.1;

/// Blocks in a row of about the same magnitude.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Segment {
    pub(super) peak: f32,
    pub(super) log: Log,
    pub(super) blocks: u32,
}

/// A step, as levels are worked out from it.
#[derive(Clone, Copy)]
pub(super) struct BlockClassifier {
    mode: RoundingMode,
    log_step: i32,
    empty_below: f32,
    /// The bits of a magnitude that any unshifted block holds.
    safe_peak: u32,
}

impl BlockClassifier {
    pub(super) fn new(Rounder { mode, step, log_step, .. }: Rounder) -> Self {
        let safe_peak = (0.99 * kernels::capacity(0) * step).min(f32::MAX).to_bits();
        Self { mode, log_step, empty_below: mode.empty_below() * step, safe_peak }
    }

    #[inline]
    pub(super) fn level(self, segment: &Segment) -> u8 {
        let level = self.mode.level(i32::from(segment.log) - self.log_step);
        let is_empty = (segment.peak == 0.0) | (level <= MAX_EMPTY_LEVEL) & (segment.peak < self.empty_below);
        select_unpredictable(is_empty, 0, level)
    }

    /// Replaces `runs` with those of `segments`, and tells whether a value could overflow its block.
    pub(super) fn runs(self, segments: &[Segment], runs: &mut Vec<Run>) -> bool {
        runs.resize(segments.len(), Run::default());
        let (mut count, mut run, mut may_overflow) = (0, Run { level: u8::MAX, blocks: 0 }, false);
        for segment in segments {
            let level = self.level(segment);
            count += usize::from(level != run.level);
            run = Run {
                level,
                blocks: select_unpredictable(level == run.level, run.blocks, 0) + segment.blocks,
            };
            runs[count - 1] = run;
            if segment.peak.to_bits() > self.safe_peak {
                let capacity = f32::from_bits(self.safe_peak) * (1 << self.mode.class(level).shift) as f32;
                may_overflow |= segment.peak.to_bits() > capacity.min(f32::MAX).to_bits();
            }
        }
        runs.truncate(count);
        may_overflow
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
        let joiner = Joiner::new(mode, step);
        self.segments.resize_with(self.chunk_count().max(self.segments.len()), Vec::new);
        let count = self.chunk_len.div_ceil(BLOCK);
        let jobs = self.peaks.chunks(count).zip(self.logs.chunks(count)).zip(&mut self.segments);
        cx.context.for_each(
            jobs,
            || Ok(()),
            |((peaks, logs), segments), (), _| {
                joiner.join(peaks, logs, segments);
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
    let mut all_finite = true;
    for (log, &sum) in logs.iter_mut().zip(&*sums) {
        *log = log_of(sum).wrapping_sub(log_of(BLOCK as f32));
        all_finite &= sum.is_finite();
    }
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

/// Joins blocks into segments for a step.
pub(super) struct Joiner {
    /// Logarithms count as at least this, that of level 1.
    floor: i32,
    tolerances: [i32; LEVELS],
}

impl Joiner {
    pub(super) fn new(mode: RoundingMode, step: f32) -> Self {
        let tolerance = |level| (f64::from(LEVEL) * JOIN_TOLERANCE / mode.activity(level).sqrt()) as i32;
        let floor = i32::from(log_of(step)) + (1 - mode.unit_level()) * LEVEL;
        Self { floor, tolerances: std::array::from_fn(tolerance) }
    }

    /// Starts a segment wherever a block is further from the mean so far than its level's tolerance.
    pub(super) fn join(&self, peaks: &[f32], logs: &[Log], segments: &mut Vec<Segment>) {
        const PIECE: usize = 64;
        /// A segment so far: the sum of its heights above the floor, its blocks, and the bits of its peak.
        type Open = (i64, i64, u32);
        let (floor, tolerances) = (self.floor, &self.tolerances);
        let close = |&(sum, blocks, peak): &Open| Segment {
            peak: f32::from_bits(peak),
            log: (floor + (sum as f32 / blocks as f32 + 0.5) as i32) as Log,
            blocks: blocks as u32,
        };
        segments.clear();
        let (mut sum, mut blocks, mut peak) = Open::default();
        let (mut before, mut heights, mut allowances) =
            ([Open::default(); PIECE], [0; PIECE + 1], [0; PIECE]);
        for (peaks, logs) in peaks.chunks(PIECE).zip(logs.chunks(PIECE)) {
            heights[0] = heights[PIECE];
            for (height, log) in heights[1..].iter_mut().zip(logs) {
                *height = log.saturating_sub(floor as Log).max(0);
            }
            // The larger of two neighbours sets the tolerance between them.
            for (i, allowance) in allowances.iter_mut().enumerate() {
                let level = ((heights[i].max(heights[i + 1]) >> LEVEL.ilog2()) + 1).min(LEVELS as Log - 1);
                *allowance = tolerances[level as usize % LEVELS];
            }
            // Where segments end is as good as random, so no branch or address in this loop depends on it.
            let mut ends = 0u64;
            for (index, block_peak) in peaks.iter().enumerate().take(PIECE) {
                let (height, allowance) = (i64::from(heights[index + 1]), i64::from(allowances[index]));
                let is_end = (sum > (height + allowance) * blocks) | (sum < (height - allowance) * blocks);
                before[index] = (sum, blocks, peak);
                ends |= u64::from(is_end) << index;
                let own = (height, 1, block_peak.to_bits());
                sum = select_unpredictable(is_end, own.0, sum + height);
                blocks = select_unpredictable(is_end, own.1, blocks + 1);
                peak = select_unpredictable(is_end, own.2, peak.max(own.2));
            }
            segments.extend(set_bits(ends).map(|index| close(&before[index % PIECE])));
        }
        segments.push(close(&(sum, blocks, peak)));
    }
}
