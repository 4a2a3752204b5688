//! A sample of blocks, coded for real at each step that a search tries.
//!
//! Blocks are drawn level by level, those that take more bits more often, and each stands for its share of its level.

use super::block_stats::{BlockClassifier, BlockStats};
use super::log::{Log, log_of};
use super::quantise::{Overflows, Rounder};
use super::rate_distortion::RateDistortionModel;
use crate::codec::PlanCx;
use crate::codecs::rate::format::{Binning, Blocks, LEVELS, Model, Profile, RoundingMode, Run};
use crate::codecs::rate::kernels::{self, BLOCK, BlockClass, Dequantiser, Segment};
use crate::entropy::context_rans::{Counts, SYMBOLS};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::dispatch::dispatch;
use crate::simd::random::mix;
use crate::simd::{Isa, Store};
use crate::tensor::TensorView;

/// The variance of the bits that a fully active block takes, among blocks of its level.
const BLOCK_VARIANCE: f64 = 3.0 * BLOCK as f64;

/// The high parts in a block that may pass the last symbol before shifts save more time than they take.
const MAX_LARGE: f64 = 0.25;

#[derive(Clone, Copy)]
struct Pick {
    index: usize,
    segment: Segment,
    stratum: u8,
}

/// What the whole tensor would take.
pub(super) struct Cost {
    pub(super) model: Model,
    /// With the model.
    pub(super) stream_bits: f64,
    /// Those that are not empty.
    pub(super) blocks: f64,
    pub(super) plane_bits: f64,
    pub(super) overflows: f64,
}

/// Its buffers are reused from one tensor to the next.
#[derive(Default)]
pub(super) struct Sample {
    picks: Vec<Pick>,
    /// The blocks that each pick stands for.
    weights: Vec<f32>,
    peaks: Vec<f32>,
    /// Whether no block was passed over that could take any bits.
    is_whole: bool,
    /// Of the bits that the sample gives for the whole tensor.
    pub(super) variance: f64,
    tensor_len: usize,
    len: usize,
    values: Buffer<f32>,
    decoded: Buffer<f32>,
    offsets: Vec<i8>,
    runs: Vec<Run>,
    blocks: Blocks,
    /// In the places of the high parts.
    contexts: Buffer<u8>,
    overflows: Vec<u32>,
    /// The weights of the picks that are not empty, as integers.
    coded_weights: Vec<u32>,
}

/// For each level near `step`, the blocks that one pick stands for, so that about `wanted` values are picked.
fn strides(
    stats: &BlockStats,
    estimate: &RateDistortionModel,
    mode: RoundingMode,
    step: f32,
    wanted: usize,
) -> [usize; LEVELS] {
    let level = |log: Log| usize::from(mode.level(i32::from(log) - i32::from(log_of(step))));
    let importance = |level: usize| mode.activity(level).sqrt();
    // Blocks without a finite value are not in the histogram, yet they are picked from, at the lowest level.
    let histogram = estimate.histogram().chain([(log_of(0.0), stats.not_finite as f64)]);
    let all: f64 = histogram.map(|(log, elements)| elements * importance(level(log))).sum();
    std::array::from_fn(|level| (all / (wanted as f64 * importance(level))).round().max(1.0) as usize)
}

/// The weighted count of the high parts that only a shift keeps from escaping. The compiler vectorises this.
#[inline(always)]
fn count_large(high_parts: &[[i8; BLOCK]], weights: &[u32]) -> u64 {
    let mut count = 0;
    for (block, &weight) in high_parts.iter().zip(weights) {
        let mut large = 0u8;
        for high in block {
            large += u8::from(high.unsigned_abs() >= SYMBOLS as u8 - 1);
        }
        count += u64::from(weight) * u64::from(large);
    }
    count
}

impl Sample {
    pub(super) fn values(&self) -> &[f32] {
        &self.values[..self.len]
    }

    /// The mean magnitude, if none is far from the first. On a gradient this stops after a few values.
    pub(super) fn common_magnitude(&self) -> Option<f32> {
        let first = self.values().first().filter(|first| first.is_normal())?.abs();
        let near =
            |value: &f32| (0.25..4.0).contains(&(value.abs() / first)).then_some(f64::from(value.abs()));
        self.values().iter().map(near).sum::<Option<f64>>().map(|sum| (sum / self.len as f64) as f32)
    }

    /// Picks about `wanted` values, given that the step will be near `step`.
    pub(super) fn pick(
        &mut self,
        stats: &BlockStats,
        estimate: &RateDistortionModel,
        mode: RoundingMode,
        step: f32,
        wanted: usize,
    ) {
        let strides =
            if stats.len <= wanted { [1; LEVELS] } else { strides(stats, estimate, mode, step, wanted) };
        // `next` is the place of a level's next pick among its blocks: anywhere in its next stride.
        let (mut seen, mut picked, mut next) = ([0; LEVELS], [0; LEVELS], [0; LEVELS]);
        let (mut first, log_step) = (0, i32::from(log_of(step)));
        self.picks.clear();
        for &segment in stats.segments().iter().flatten() {
            let stratum = mode.level(i32::from(segment.log) - log_step);
            let (level, blocks) = (usize::from(stratum), segment.blocks as usize);
            if segment.peak != 0.0 {
                while next[level] < seen[level] + blocks {
                    let index = first + next[level] - seen[level];
                    self.picks.push(Pick { index, segment, stratum });
                    picked[level] += 1;
                    next[level] =
                        picked[level] * strides[level] + mix(index as u64) as usize % strides[level];
                }
                seen[level] += blocks;
            }
            first += blocks;
        }
        self.is_whole = seen == picked;
        let unseen =
            |level: usize| seen[level] as f64 * (seen[level] - picked[level]) as f64 / picked[level] as f64;
        let strata = (0..LEVELS).filter(|&level| picked[level] > 0);
        self.variance = strata.map(|level| BLOCK_VARIANCE * mode.activity(level) * unseen(level)).sum();
        self.tensor_len = stats.len;
        self.peaks.clear();
        self.peaks.extend(self.picks.iter().map(|pick| stats.peaks[pick.index]));
        self.weights.clear();
        let weight = |stratum: usize| seen[stratum] as f32 / picked[stratum] as f32;
        self.weights.extend(self.picks.iter().map(|pick| weight(pick.stratum.into())));
    }

    /// Copies the picked blocks.
    pub(super) fn gather(&mut self, input: &TensorView, profile: &Profile, cx: &PlanCx) -> Result<()> {
        let values = grown(&mut self.values, self.picks.len() * BLOCK)?;
        if let Some(bytes) = input.as_bytes().filter(|_| !self.is_whole) {
            // Touching every cache line first lets their misses overlap.
            let block_len = BLOCK * input.layout().type_ex().width();
            let lines = self
                .picks
                .iter()
                .flat_map(|pick| bytes[pick.index * block_len..].iter().take(block_len).step_by(64));
            std::hint::black_box(lines.fold(0, |all, byte| all | byte));
        }
        self.len = 0;
        self.offsets.clear();
        for picks in self.picks.chunk_by(|a, b| a.index + 1 == b.index) {
            let start = picks[0].index * BLOCK;
            let len = (picks.len() * BLOCK).min(self.tensor_len - start);
            cx.read(input, start, &mut values[self.len..][..len])?;
            self.len += len;
            let mut offsets = profile.offsets(start);
            picks.iter().for_each(|_| self.offsets.extend_from_slice(offsets.next_block()));
        }
        values[self.len..].fill(0.0);
        self.offsets.resize(self.offsets.len() + 2 * BLOCK, 0);
        Ok(())
    }

    /// Quantises the sample, for [`Self::cost`] and [`Self::errors`] to look at.
    pub(super) fn quantise(&mut self, isa: Isa, rounder: Rounder) -> Result<()> {
        let values = &self.values[..self.len];
        let classifier = BlockClassifier::new(rounder);
        self.runs.clear();
        self.runs
            .extend(self.picks.iter().map(|pick| Run { level: classifier.level(&pick.segment), blocks: 1 }));
        self.overflows.clear();
        let overflows = Overflows { peaks: &self.peaks, positions: &mut self.overflows };
        let mut contexts = grown(&mut self.contexts, self.picks.len() * BLOCK)?.as_chunks_mut().0;
        // Other draws than the encoder's: a step that depended on those would bias them.
        let rounding = (Rounder { key: !rounder.key, ..rounder }, &self.offsets[..]);
        self.blocks.quantise(isa, rounding, (&self.runs, 0, values), overflows, |(_, piece), _| {
            let rest = contexts.len() - piece.len();
            contexts.split_off_mut(rest..).expect("there is room").copy_from_slice(piece);
        })
    }

    pub(super) fn cost(&mut self, isa: Isa, mode: RoundingMode) -> Cost {
        // In these units, a whole tensor's values count up to 2^30.
        let unit = if self.is_whole { 1.0 } else { self.tensor_len as f32 / (1 << 30) as f32 };
        let (mut planes, mut blocks) = (0.0, 0.0);
        self.coded_weights.clear();
        for (&weight, &class) in self.weights.iter().zip(&self.blocks.classes) {
            if class != BlockClass::EMPTY {
                self.coded_weights.push((weight * (1.0 / unit) + 0.5) as u32);
                planes += f64::from(weight * f32::from(class.shift));
                blocks += f64::from(weight);
            }
        }
        let (high_parts, weights) = (self.blocks.high_parts(), &self.coded_weights);
        let has_few_large = || {
            dispatch!(isa, count_large(high_parts, weights)) as f64 * f64::from(unit) <= MAX_LARGE * blocks
        };
        let binning = if mode == RoundingMode::DeadZone && has_few_large() {
            Binning::Unshifted
        } else {
            Binning::Shifted(mode)
        };
        let counts = Counts::new(
            isa,
            binning.context_shifts(),
            (high_parts, &self.contexts.as_chunks().0[self.blocks.coded.clone()]),
            &self.coded_weights,
            unit.into(),
        );
        let (model, symbol_bits) =
            Model::fit(binning, &counts, blocks / self.coded_weights.len().max(1) as f64);
        let unstored = self
            .blocks
            .classes
            .last()
            .map_or(0, |&class| usize::from(class.shift) * (self.len.wrapping_neg() % BLOCK / 8));
        let overflows =
            self.overflows.iter().map(|&position| f64::from(self.weights[position as usize / BLOCK]));
        Cost {
            model,
            stream_bits: symbol_bits + counts.fixed_bits,
            blocks,
            plane_bits: planes * BLOCK as f64 - 8.0 * unstored as f64,
            overflows: overflows.sum(),
        }
    }

    /// The best centroid, where the rounding mode may have one, and the sum of squared errors of the whole tensor with it.
    pub(super) fn errors(&mut self, isa: Isa, rounder: Rounder) -> Result<(i8, f64)> {
        let padded = self.picks.len() * BLOCK;
        let integers = grown(&mut self.decoded, padded)?;
        integers[self.len..].fill(0.0);
        let unit = Dequantiser { step: 1.0, offset: 0.0 };
        self.blocks.cursor().dequantise(isa, unit, &mut integers[..self.len], Store::Cached);
        let (values, integers) = (self.values[..padded].as_chunks().0, integers.as_chunks().0);
        let [squares, outward, sent] = kernels::misses(isa, &rounder.at(0), values, integers, &self.weights);
        let centred = rounder.mode == RoundingMode::DeadZone;
        let centroid = if centred && sent > 0.0 { (256.0 * outward / sent).round() as i8 } else { 0 };
        let offset = f64::from(centroid) / 256.0;
        let noise = (squares - 2.0 * offset * outward + offset * offset * sent).max(0.0);
        Ok((centroid, noise * f64::from(rounder.step).powi(2)))
    }

    /// After [`Self::errors`]: whether every integer is zero.
    pub(super) fn is_erased(&self) -> bool {
        self.decoded[..self.len].iter().all(|&integer| integer == 0.0)
    }

    /// After [`Self::errors`]: the step to decode stochastic integers with that leaves the least noise, and that noise.
    ///
    /// Both are taken over all draws, since the encoder's are not the sample's, and a small sample may draw nothing.
    pub(super) fn best_step(&self, rounder: Rounder) -> (f32, f64) {
        let (step, [mut energy, mut variance]) = (f64::from(rounder.step), [0.0; 2]);
        for (i, (&value, &integer)) in self.values().iter().zip(&*self.decoded).enumerate() {
            let (value, integer) = (f64::from(value) / step, f64::from(integer));
            // The others are patched.
            if (value - integer).abs() <= 1.0 {
                let (weight, chance) = (f64::from(self.weights[i / BLOCK]), value.abs().fract());
                energy += weight * value * value;
                variance += weight * chance * (1.0 - chance);
            }
        }
        let gain = if variance > 0.0 { energy / (energy + variance) } else { 1.0 };
        let best = ((gain * step) as f32).clamp(f32::from_bits(1), f32::MAX);
        (best, gain * variance * step * step)
    }
}
