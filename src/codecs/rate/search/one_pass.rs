//! Coding a large matrix in one pass under error feedback.
//!
//! The plan is that of a sample, and each piece is measured and coded as it is worked out. [`Hints`] learn how far
//! frames stray from what their samples say. A frame that misses its budget is planned again from all its values.

use std::ops::Range;

use super::block_stats::{BlockClassifier, measure_batch};
use super::candidate::full_use_with_feedback;
use super::columns::sampled_rows;
use super::hints::Hints;
use super::probe;
use super::quantise::Overflows;
use super::select::Selection;
use super::step::Choice;
use super::target::{Measure, SearchConfig, Settings, TensorTarget, UserTarget, budget, framing_len};
use crate::codec::{ChunkCx, ChunkEncoder, Gather, LazyValues, PlanCx, Values};
use crate::codecs::rate::format::{Chunk, PIECE, Run, chunk};
use crate::codecs::rate::kernels::{self, BLOCK, MAX_SHIFT, Segment, Tolerances};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::linalg::sides::Sides;
use crate::simd::random::mix;
use crate::tensor::{Layout, TensorView};

/// A shorter tensor stays in cache from one pass to the next.
const LEAST_LEN: usize = 1 << 19;
/// A larger sample than one row in this many would cost what the second pass does.
const LEAST_THINNING: usize = 4;
/// The most values in a run of the sample. Longer ones are no quicker to read.
const LONGEST_RUN: usize = 4 * BLOCK;
/// The margin in standard deviations, so that about one tensor in 60 is coded twice.
const DEVIATIONS: f64 = 2.4;
/// In bits an element: how far off a usual tensor's samples are on average, and the deviation around that.
const FIRST_EXCESS: f32 = 0.04;
const FIRST_DEVIATION: f32 = 0.007;
/// A larger mean comes from one odd step.
const MAX_EXCESS: f32 = 0.1;
/// The most bits an element that a margin may cost. A plan from all values leaves about 0.02 unused.
const MAX_MARGIN: f64 = 0.03;
/// The weight of the latest frame in the hints. A variance that rules samples out fades at this rate too.
const LEARNING_RATE: f32 = 0.1;

pub(crate) struct OnePassEncoder {
    choice: Choice,
    tolerances: Tolerances,
    weights: Vec<f32>,
    bits: f64,
    budget: f64,
    /// The bytes that the sample was planned for.
    aim: f64,
}

/// A thread's buffers.
#[derive(Default)]
struct PieceBuffers {
    values: Buffer<f32>,
    runs: Vec<Run>,
    peaks: Vec<f32>,
    /// As long as the chunk, but only the values to patch are written.
    patched: Buffer<f32>,
}

impl OnePassEncoder {
    pub(crate) fn plan(
        settings: Settings,
        layout: &Layout,
        gather: Gather,
        cx: &mut PlanCx,
    ) -> Result<Option<Self>> {
        #[derive(Default)]
        struct Sampled(Buffer<f32>);

        let (sides, len) = (Sides::of(layout), layout.len());
        let rows = sampled_rows(sides.rows);
        let UserTarget::Bits(bits) = settings.target else { return Ok(None) };
        let is_large = len >= LEAST_LEN && len > cx.chunk_len() && sides.rows >= LEAST_THINNING * rows;
        if !is_large || settings.components.is_some_and(|count| count > 0) {
            return Ok(None);
        }
        // Factors need all values, and only the probe that a full plan reads can tell whether it would try them.
        if settings.components.is_none() && probe::is_smooth(&probe::gathered(len, gather, cx)?) {
            return Ok(None);
        }
        let Some(excess) = Hints::update(bits, cx, Hints::excess_to_allow) else { return Ok(None) };
        let (budget, thinning) = (budget(bits, layout) as f64, sides.rows as f64 / rows as f64);
        let aim = budget - excess * len as f64 / 8.0;
        let config = SearchConfig { thinning, ..SearchConfig::new(settings, layout, cx) };
        let candidate = cx.scratch(|Sampled(buffer), cx| {
            let values = grown(buffer, rows * sides.columns)?;
            gather(&runs(sides, rows), values, cx)?;
            let (input, target) = (
                &TensorView::new(values, &[rows, sides.columns])?,
                TensorTarget::Limit(Measure::Bytes, aim / thinning),
            );
            Selection { input, target, config, components: Some(0) }.best(cx)
        })?;
        let is_ordinary = candidate.rest.is_none()
            && candidate.search.config.mode == config.mode
            && (full_use_with_feedback(aim, len)..=aim).contains(&(thinning * candidate.bytes()));
        let choice = candidate.into_choice(cx);
        if !is_ordinary {
            return Ok(None);
        }
        choice.quantiser.write(0, cx.side_info());
        let (tolerances, weights) =
            (Tolerances::near(config.mode, choice.rounder.step), choice.quantiser.profile.weights());
        Ok(Some(Self { choice, tolerances, weights, bits, budget, aim }))
    }

    /// Takes the chunk's pieces from last to first, as the entropy coder wants them.
    fn code(
        &self,
        source: &mut dyn LazyValues,
        chunk: &mut Chunk,
        buffers: &mut PieceBuffers,
        cx: &ChunkCx,
    ) -> Result<()> {
        let (Chunk { patches, runs: all_runs, blocks, coder, .. }, Choice { quantiser, rounder, .. }) =
            (chunk, &self.choice);
        let PieceBuffers { values, runs, peaks, patched } = buffers;
        let (isa, start, len) = (cx.isa, cx.range().start, cx.range().len());
        let (count, classifier) = (len.div_ceil(BLOCK), BlockClassifier::new(*rounder));
        let (values, patched) = (grown(values, PIECE * BLOCK)?, grown(patched, len)?);
        blocks.reserve(len, count * usize::from(MAX_SHIFT))?;
        coder.start(count, self.choice.stream_size)?;
        peaks.resize(count, 0.0);
        patches.clear();
        all_runs.clear();
        let mut segments = [Segment::default(); PIECE];
        for first in (0..count).step_by(PIECE).rev() {
            let (piece, at) = (first..count.min(first + PIECE), first * BLOCK);
            let values = &mut values[..piece.len() * BLOCK];
            let (given, padding) = values.split_at_mut(values.len().min(len - at));
            source.read_back(given);
            padding.fill(0.0);

            let logs = &mut [0; PIECE][..piece.len()];
            measure_batch(isa, given, &self.weights, start + at, (&mut peaks[piece.clone()], logs));
            let joined = kernels::join(isa, &self.tolerances, (&peaks[piece.clone()], logs), &mut segments);
            classifier.runs(&segments[..joined], runs);
            blocks.classify_piece(isa, (runs, piece), quantiser.mode);
            if let Some((later, last)) =
                all_runs.last_mut().zip(runs.last()).filter(|(a, b)| a.level == b.level)
            {
                later.blocks += last.blocks;
                runs.pop();
            }
            all_runs.extend(runs.iter().rev());

            let (known, rounding) = (patches.len(), (*rounder, quantiser.profile.continued()));
            let overflows = &mut Overflows { peaks, positions: patches };
            let coded = blocks.quantise_piece(isa, rounding, (start, first, values.as_chunks().0), overflows);
            coder.prepend(isa, quantiser.model.tables(), coded, source.inputs());
            for position in patches[known..].iter().map(|&position| position as usize) {
                patched[position] = values[position - at];
            }
        }
        all_runs.reverse();
        Ok(())
    }
}

impl ChunkEncoder for OnePassEncoder {
    fn max_len(&self, len: usize) -> usize {
        chunk::max_len(len, TypeEx::Float)
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        self.encode_lazy(&mut values.floats(), out, cx)
    }

    fn encode_lazy(&self, values: &mut dyn LazyValues, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        cx.scratch(|(chunk, buffers): &mut (Chunk, PieceBuffers), cx| {
            self.code(values, chunk, buffers, cx)?;
            Ok(chunk.write(
                cx.isa,
                &self.choice.quantiser,
                (bytemuck::cast_slice(&buffers.patched), size_of::<f32>()),
                out,
            ))
        })
    }

    fn keep_symbols(&self, symbols: &mut [u8], cx: &mut ChunkCx) {
        cx.scratch(|(chunk, _): &mut (Chunk, PieceBuffers), cx| chunk.keep_symbols(cx.isa, symbols));
    }

    fn revise(&mut self, encoded_len: usize, input: &TensorView, cx: &mut PlanCx) -> Result<bool> {
        let len = input.layout().len();
        let bytes = (encoded_len + framing_len(len.div_ceil(cx.chunk_len()))) as f64;
        let excess = (8.0 * (bytes - self.aim) / len as f64) as f32;
        Hints::update(self.bits, cx, |hints| hints.learn_excess(excess));
        Ok(!(full_use_with_feedback(self.budget, len)..=self.budget).contains(&bytes))
    }
}

impl Hints {
    /// The bits an element to keep free, unless samples of this tensor have been too far off.
    fn excess_to_allow(&mut self) -> Option<f64> {
        if self.excess_variance <= 0.0 {
            self.excess_variance = FIRST_DEVIATION * FIRST_DEVIATION;
        }
        let margin = DEVIATIONS * f64::from(self.excess_variance).sqrt();
        if margin > MAX_MARGIN {
            self.excess_variance *= 1.0 - LEARNING_RATE;
            return None;
        }
        self.excess = self.excess.clamp(-MAX_EXCESS, MAX_EXCESS);
        Some(f64::from(self.excess) + margin)
    }

    fn learn_excess(&mut self, excess: f32) {
        let (error, is_first) = (excess - self.excess, self.excess == 0.0);
        self.excess += if is_first { error } else { LEARNING_RATE * error };
        let surprise = if is_first { (error.abs() - FIRST_EXCESS).max(FIRST_DEVIATION) } else { error };
        self.excess_variance += LEARNING_RATE * (surprise * surprise - self.excess_variance);
    }
}

/// A sample that is itself a matrix of `rows`. Each of its rows joins runs from a band of the tensor's rows, and
/// keeps their columns.
fn runs(sides: Sides, rows: usize) -> Vec<Range<usize>> {
    // Short enough to give each row a run, since rows differ more than their parts do.
    let run = (sides.columns * rows / sides.rows / BLOCK * BLOCK).clamp(BLOCK, LONGEST_RUN);
    let mut runs = Vec::with_capacity(rows * sides.columns.div_ceil(run));
    for index in 0..rows {
        let band = index * sides.rows / rows..(index + 1) * sides.rows / rows;
        // Rows often cycle with a short period, which an even stride would see one phase of.
        let phase = mix(index as u64) as usize % band.len();
        runs.extend((0..sides.columns).step_by(run).zip(band.cycle().skip(phase)).map(|(column, row)| {
            row * sides.columns + column..row * sides.columns + sides.columns.min(column + run)
        }));
    }
    runs
}
