//! The first pass over a tensor: how loud each block is, and which blocks can share a level.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::columns::Profile;
use super::runs::Run;
use super::scale::{Family, LEVEL, LEVELS, Log, log_of};
use crate::codec::{Domain, PlanCx};
use crate::error::Result;
use crate::simd::Level;
use crate::simd::graded::{self, BLOCK, Columns};
use crate::tensor::TensorView;

/// Blocks measured by one kernel call.
const BATCH: usize = 256;
/// Blocks above this level are never left empty: saying so would cost more than their zeros.
const QUIET_LEVEL: u8 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Block {
    /// The largest magnitude, which may be infinite or NaN.
    pub(super) peak: f32,
    /// Of the mean magnitude.
    pub(super) log: Log,
}

/// Blocks in a row that are about equally loud.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) peak: f32,
    pub(super) log: Log,
    pub(super) blocks: u32,
}

/// A step, as levels are worked out from it.
#[derive(Clone, Copy)]
pub(super) struct Grader {
    family: Family,
    log_step: i32,
    silence: f32,
}

impl Grader {
    pub(super) fn new(family: Family, step: f32) -> Self {
        Self { family, log_step: log_of(step).into(), silence: family.silence() * step }
    }

    #[inline]
    pub(super) fn level(self, stretch: &Stretch) -> u8 {
        let level = self.family.level(i32::from(stretch.log) - self.log_step);
        if stretch.peak == 0.0 || (level <= QUIET_LEVEL && stretch.peak < self.silence) { 0 } else { level }
    }

    /// Replaces `runs` with those of `stretches`.
    pub(super) fn runs(self, stretches: &[Stretch], runs: &mut Vec<Run>) {
        runs.clear();
        for stretch in stretches {
            let level = self.level(stretch);
            match runs.last_mut() {
                Some(run) if run.level == level => run.blocks += stretch.blocks,
                _ => runs.push(Run { level, blocks: stretch.blocks }),
            }
        }
    }
}

/// What one pass learnt of a tensor. Its buffers are reused from one tensor to the next.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) len: usize,
    /// A whole number of blocks, unless there is only one chunk.
    pub(super) chunk_len: usize,
    pub(super) blocks: Vec<Block>,
    pub(super) not_finite: usize,
    /// For each chunk; any beyond the last are left over.
    stretches: Vec<Vec<Stretch>>,
}

impl Survey {
    pub(super) fn chunk_count(&self) -> usize {
        self.len.div_ceil(self.chunk_len)
    }

    pub(super) fn stretches(&self) -> &[Vec<Stretch>] {
        &self.stretches[..self.chunk_count()]
    }

    pub(super) fn measure(
        &mut self,
        input: &TensorView,
        profile: &Profile,
        chunk_len: usize,
        cx: &mut PlanCx,
    ) -> Result<()> {
        (self.len, self.chunk_len) = (input.layout().len(), chunk_len);
        self.blocks.resize(self.len.div_ceil(BLOCK), Block::default());
        let (weights, not_finite) = (profile.weights(), AtomicUsize::new(0));
        let run_len = 4 * BATCH * BLOCK;
        let jobs = self.blocks.chunks_mut(run_len / BLOCK);
        cx.zip_chunks(input, Domain::Floats, run_len, jobs, |blocks, values, cx| {
            let batches = values.floats().chunks(BATCH * BLOCK).zip(blocks.chunks_mut(BATCH));
            for (start, (values, blocks)) in (cx.range().start..).step_by(BATCH * BLOCK).zip(batches) {
                not_finite.fetch_add(measure_batch(cx.level, values, &weights, start, blocks), Relaxed);
            }
            Ok(())
        })?;
        self.not_finite = not_finite.into_inner();
        Ok(())
    }

    /// Joins blocks into stretches wherever a change of level would cost more than it saves near `step`.
    pub(super) fn join(&mut self, family: Family, step: f32, cx: &mut PlanCx) -> Result<()> {
        // A block coded `d` levels off wastes about 11 d^2 bits if it is fully active, and a change takes 7.
        let tolerances: [i32; LEVELS] =
            std::array::from_fn(|level| match level as i32 > family.unit_level() {
                true => LEVEL * 4 / 5,
                false => (f64::from(LEVEL) * 0.8 / family.activity(level).sqrt()) as i32,
            });
        let floor = i32::from(log_of(step)) + (1 - family.unit_level()) * LEVEL;
        self.stretches.resize_with(self.chunk_count().max(self.stretches.len()), Vec::new);
        let jobs = self.blocks.chunks(self.chunk_len.div_ceil(BLOCK)).zip(&mut self.stretches);
        cx.context.pool.for_each(
            jobs,
            || Ok(()),
            |(blocks, stretches), (), _| {
                join_chunk(blocks, floor, &tolerances, stretches);
                Ok(())
            },
        )
    }
}

/// Measures the values from element `start` on, and returns how many are not finite.
fn measure_batch(level: Level, values: &[f32], weights: &[f32], start: usize, blocks: &mut [Block]) -> usize {
    let (whole, mut measures) = (values.as_chunks::<BLOCK>().0, [[0.0, f32::NAN]; BATCH]);
    graded::measure(level, whole, Columns::new(weights, start), &mut measures[..whole.len()]);
    let mut not_finite = 0;
    for (index, (block, [sum, peak])) in blocks.iter_mut().zip(measures).enumerate() {
        *block = Block { peak, log: log_of(sum) - log_of(BLOCK as f32) };
        // A short last block comes here too, by the NaN that it was given.
        if !(peak + sum).is_finite() {
            let values = &values[index * BLOCK..values.len().min((index + 1) * BLOCK)];
            let weights = Columns::new(weights, start + index * BLOCK).next_block();
            let finite = values.iter().zip(weights).filter(|(value, _)| value.is_finite());
            not_finite += values.len() - finite.clone().count();
            let sum: f64 = finite.map(|(&value, &weight)| f64::from(value.abs()) * f64::from(weight)).sum();
            let peak = values.iter().map(|value| value.abs().to_bits()).max().map_or(0.0, f32::from_bits);
            *block = Block { peak, log: log_of(((sum / values.len() as f64) as f32).min(f32::MAX)) };
        }
    }
    not_finite
}

/// Starts a stretch wherever a block is further from the mean so far than its level's tolerance.
/// Logarithms count as at least `floor`, that of level 1.
fn join_chunk(blocks: &[Block], floor: i32, tolerances: &[i32; LEVELS], stretches: &mut Vec<Stretch>) {
    let close = |sum: i64, blocks: i64, peak: u32| Stretch {
        peak: f32::from_bits(peak),
        log: (floor + (sum as f32 / blocks as f32 + 0.5) as i32) as Log,
        blocks: blocks as u32,
    };
    stretches.clear();
    let (mut sum, mut count, mut peak, mut last_tolerance) = (0, 0, 0, 0);
    for block in blocks {
        let height = (i32::from(block.log) - floor).max(0);
        let tolerance = tolerances[((height / LEVEL) as usize + 1).min(LEVELS - 1)];
        if (i64::from(height) * count - sum).abs() > i64::from(tolerance.min(last_tolerance)) * count {
            stretches.push(close(sum, count, peak));
            (sum, count, peak) = (0, 0, 0);
        }
        (sum, count, peak) = (sum + i64::from(height), count + 1, peak.max(block.peak.to_bits()));
        last_tolerance = tolerance;
    }
    stretches.push(close(sum, count, peak));
}
