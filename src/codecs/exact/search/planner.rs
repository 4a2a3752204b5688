//! Choosing a tensor's [`Scheme`] from a sample of it.

use super::columns::{self, Matrix};
use super::encode::{Encoder, EncoderPlan};
use super::repeats::Reach;
use super::sample::{JointSample, Sample, SampleConfig, Sampler, joint_shift};
use super::{joint, patterns, periods, signs};
use crate::codec::{PlanCx, RECORD_OVERHEAD};
use crate::codecs::exact::format::joint::JointCode;
use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::scheme::{FieldCoder, Scheme};
use crate::codecs::exact::format::sections::Sections;
use crate::codecs::exact::format::tile::ThreadMemory;
use crate::entropy::byte_rans::Model;
use crate::entropy::{Bitmap, Histogram, PrefixCode};
use crate::error::Result;
use crate::simd::byte_split::{FieldLayout, MAX_FIELDS};
use crate::tensor::{Layout, TensorView};

/// Floats that are fewer than this gain less from a scheme of their own than it takes to store one.
const MIN_PLANNED_FLOATS: usize = 2048;
const MIN_PLANNED_OTHERS: usize = 64;
/// The fast effort samples one element in so many, within bounds that keep planning to a tenth of the time.
const ELEMENTS_PER_SAMPLED: usize = 64;
const FAST_SAMPLE_LENS: (usize, usize) = (1 << 11, 1 << 14);
const SMALL_SAMPLE_LEN: usize = 1 << 18;
/// Leaving out the zeros of integers must bring the size below this share, to pay for its time.
const WITHOUT_ZEROS_SHARE: f64 = 0.99;
/// Miller and Madow's correction: a sample's entropy is low by `1 / (2 ln 2)` bit for each symbol in it.
const BIAS_BITS_PER_SYMBOL: f64 = 0.72;
/// What the states of rANS streams add to each symbol.
const RANS_STATE_BITS: f64 = 0.01;
/// Exponents hold fewer bits, and a prefix code suits those better than patches could.
const MOST_EXPONENT_BITS: f64 = 3.5;
/// In shorter tensors a pattern saves too little to be looked for.
const MIN_PATTERN_LEN: usize = 256;
/// What a coder of whole elements gains over one of their exponents, on a bell curve and after its tables.
const MANTISSA_GAIN_BITS: f64 = 0.08;
/// About what a joint code's tables take, and what a row's scale takes under it.
const JOINT_TABLE_BITS: f64 = 700.0;
const JOINT_ROW_BITS: f64 = 3.0;
/// With fewer elements, fitting a joint code takes too large a share of the fast effort's time.
const MIN_FAST_JOINT_LEN: usize = 1 << 16;
/// In such a tensor of floats, it counts one element in so many.
const FLOATS_PER_COUNTED: usize = 256;
/// A code of the high byte alone comes closest on halves, so theirs must fit best.
const MIN_HALF_SAMPLE_LEN: usize = 1 << 12;
/// What a joint code must save over a prefix code, which is quicker, and may lose to rANS, which is slower.
const FAST_JOINT_MARGIN_BITS: f64 = 0.03;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    Fast,
    Small,
}

impl Effort {
    /// The share of a tensor's coded size that a slower coder has to save.
    fn least_gain(self) -> f64 {
        if self == Self::Fast { 0.02 } else { 0.0005 }
    }
}

/// A scheme that would take more is not used.
pub(crate) fn max_side_info_len(layout: &Layout) -> usize {
    (layout.byte_len() / 4).min(4096 + layout.len() / 16).min(1 << 19)
}

/// Chooses a scheme and writes it to the side information, unless it is the standard one.
pub(crate) fn plan(input: &TensorView, effort: Effort, cx: &mut PlanCx) -> Result<Encoder> {
    let (layout, isa) = (input.layout(), cx.isa());
    let field_layout = Scheme::field_layout(layout.type_ex());
    let has_rows = field_layout.has_exponent() && layout.len() >= MIN_PLANNED_FLOATS;
    if has_rows || layout.len() >= MIN_PLANNED_OTHERS && !field_layout.has_exponent() {
        let sections = if has_rows { fit_sections(input, effort, cx)? } else { Sections::default() };
        let plan = cx.scratch(|memory: &mut ThreadMemory, _| {
            Sampler::new(input, isa, memory)
                .map(|sampler| Planner { sampler, layout, field_layout, effort }.fit(sections))
        })?;
        let mut encoder = Encoder::new(plan);
        encoder.patterns = patterns::find(input, &encoder, cx)?;
        *encoder.tile_bytes.get_mut() = 0;
        if effort == Effort::Fast && row_len(layout).is_some() {
            encoder.reach = Reach::Rows;
        }
        encoder.excess_bytes =
            (effort == Effort::Fast && layout.len() > FAST_SAMPLE_LENS.0).then(Default::default);
        if encoder.scheme().is_standard() {
            return Ok(encoder);
        }
        encoder.scheme().write(cx.side_info());
        if cx.side_info().len() <= max_side_info_len(layout) {
            return Ok(encoder);
        }
        cx.side_info().clear();
    }
    let mut encoder = Encoder::new(EncoderPlan::standard(field_layout));
    if layout.len() >= MIN_PATTERN_LEN {
        encoder.patterns = patterns::find(input, &encoder, cx)?;
    }
    Ok(encoder)
}

fn fit_sections(input: &TensorView, effort: Effort, cx: &mut PlanCx) -> Result<Sections> {
    let (len, isa) = (input.layout().len(), cx.isa());
    let (matrices, least_rows) = match row_len(input.layout()) {
        Some(row_len) => {
            // The usual rows would be half of such a matrix, and take too long.
            let is_short = effort == Effort::Fast && len / row_len <= 4 * columns::FEW_ROWS;
            (vec![Matrix { range: 0..len, row_len }], if is_short { 1 } else { 2 } * columns::FEW_ROWS)
        }
        None => {
            let found = cx.scratch(|memory: &mut ThreadMemory, _| {
                Sampler::new(input, isa, memory).map(|mut sampler| periods::find_matrices(&mut sampler, len))
            })?;
            (found, columns::FEW_ROWS)
        }
    };
    let rows = columns::fit(input, &matrices, (least_rows, effort == Effort::Fast), cx)?;
    Ok(Sections::with_gaps(matrices.into_iter().map(|matrix| matrix.range).zip(rows), len))
}

/// The length of a matrix's rows: the fewest last dimensions that make a row worth a scale, or else
/// several short rows together.
pub(super) fn row_len(layout: &Layout) -> Option<usize> {
    let sizes = layout.shape().iter().rev().scan(1, |size, dimension| {
        *size *= dimension;
        Some(*size)
    });
    let sizes = sizes.take_while(|size| size <= Rows::LENS.end() && *size < layout.len());
    let len = sizes.reduce(|fewer, more| if Rows::LENS.contains(&fewer) { fewer } else { more })?;
    (len > 1).then(|| if Rows::LENS.contains(&len) { len } else { Rows::FLAT_LEN.next_multiple_of(len) })
}

struct Planner<'a> {
    sampler: Sampler<'a>,
    layout: &'a Layout,
    field_layout: FieldLayout,
    effort: Effort,
}

impl Planner<'_> {
    fn fit(mut self, sections: Sections) -> EncoderPlan {
        if self.field_layout.has_exponent() {
            return self.fit_with(sections, true).0;
        }
        // An integer's zero may well cost less than its place in a bitmap would.
        let whole = self.fit_with(Sections::default(), false);
        let without_zeros = (self.field_layout.width() > 1).then(|| self.fit_with(Sections::default(), true));
        without_zeros.filter(|(_, bits)| *bits < WITHOUT_ZEROS_SHARE * whole.1).unwrap_or(whole).0
    }

    /// A plan, and the bits that it should spend on an element.
    fn fit_with(&mut self, mut sections: Sections, omits_zeros: bool) -> (EncoderPlan, f64) {
        let (total, fast) = (self.layout.len(), self.effort == Effort::Fast);
        let top_only = fast && self.field_layout.has_exponent();
        let partly = top_only && total >= MIN_FAST_JOINT_LEN;
        let len = match (fast, partly) {
            (true, true) => {
                let least = if self.field_layout == FieldLayout::Half {
                    MIN_HALF_SAMPLE_LEN
                } else {
                    FAST_SAMPLE_LENS.0
                };
                (total / FLOATS_PER_COUNTED).clamp(least, FAST_SAMPLE_LENS.1)
            }
            (true, false) => (total / ELEMENTS_PER_SAMPLED).clamp(FAST_SAMPLE_LENS.0, FAST_SAMPLE_LENS.1),
            (false, _) => SMALL_SAMPLE_LEN,
        };
        let may_be_joint =
            (!fast || partly) && matches!(self.field_layout, FieldLayout::Float(2 | 4) | FieldLayout::Half);
        let rows = sections.find(0).map(|(rows, _)| rows).filter(|_| may_be_joint);
        let matrix = rows.filter(|_| row_len(self.layout).is_some());
        let flipped = matrix.and_then(|rows| signs::flipped(&mut self.sampler, rows, total, fast));
        let flips_signs = flipped.is_some();
        let joint_sections = flipped.map(Sections::whole).or_else(|| {
            rows.filter(|rows| !(fast && columns::differ_widely(rows)))?;
            Some(sections.map(|rows| columns::in_octaves(rows, total)))
        });
        let config = SampleConfig {
            len,
            sections: &sections,
            omits_zeros,
            top_only,
            partly,
            joint: joint_sections.as_ref(),
            flips_signs,
        };
        let Sample { mut fields, residuals, joint, seen, kept } = self.sampler.sample(config);
        if kept == 0 {
            return (EncoderPlan { omits_zeros, ..EncoderPlan::standard(self.field_layout) }, 0.0);
        }
        let top = self.field_layout.field_count() - 1;
        let counted = fields[top].total() as f64;
        let (exponent_bits, mut row_bits) = (fields[top].entropy_bits() / counted, 0.0);
        if let (Some((rows, _)), Some(exponents)) = (sections.find(0), fields.last_mut()) {
            // A row costs a bit even if it is all zeros, and about three if not.
            let row_count = seen as f64 / rows.len() as f64;
            let scale_bits = (row_count + 2.0 * row_count.min(kept as f64)) / kept as f64;
            match residuals.entropy_bits() / counted + scale_bits < exponent_bits {
                true => (*exponents, row_bits) = (residuals, scale_bits),
                false => sections = Sections::default(),
            }
        }
        let share = kept as f64 / seen as f64;
        let symbol_count = ((total as f64 * share) as usize).max(1);
        let floors: Vec<f64> = fields.iter().map(|field| least_bits(field, symbol_count)).collect();
        let least_gain = self.effort.least_gain() * floors.iter().sum::<f64>();
        let (mut coders, mut coded_bits) = (Vec::new(), [0.0; MAX_FIELDS]);
        for ((field, floor), coded_bits) in fields.iter().zip(floors).zip(&mut coded_bits) {
            let (coder, bits) = choose_coder(field, floor, symbol_count, least_gain);
            coders.push(coder);
            *coded_bits = bits as f32;
        }
        // Where rows and columns explain much, as in gradients, the quicker code is already smaller than one
        // for whole elements could be.
        let top_bits = f64::from(coded_bits[top]) + row_bits;
        let is_open = !fast
            || flips_signs
            || symbol_count >= MIN_FAST_JOINT_LEN
                && top_bits
                    > exponent_bits
                        - MANTISSA_GAIN_BITS
                        - sign_gain(&fields[top.saturating_sub(1)], self.field_layout);
        if let Some(rows) = joint_sections.filter(|_| is_open) {
            let has_rans = coders[top - 1..].iter().any(|coder| matches!(coder, FieldCoder::Rans(_)));
            let margin = if !fast {
                0.0
            } else if has_rans {
                FAST_JOINT_MARGIN_BITS
            } else {
                -FAST_JOINT_MARGIN_BITS
            };
            // The fast sample has signs from too few rows to trust, and a joint code gains on them as well.
            let trusts_signs = !fast || matches!(coders[top - 1], FieldCoder::None);
            let sign_bits = if trusts_signs { 0.0 } else { sign_gain(&fields[top - 1], self.field_layout) };
            let to_beat = top_bits + f64::from(coded_bits[top - 1]) + sign_bits + margin;
            let fitted = self.fit_joint(&rows, (&joint, flips_signs), &fields[top - 1], share);
            if let Some((code, [below, own])) = fitted.filter(|(_, bits)| bits[0] + bits[1] < to_beat) {
                (coders[top - 1], coders[top], sections) =
                    (FieldCoder::None, FieldCoder::Joint(Box::new(code)), rows);
                (coded_bits[top - 1], coded_bits[top]) = (below as f32, own as f32);
            }
        }
        let bits = Bitmap::cost_bits(share) + share * f64::from(coded_bits.iter().sum::<f32>());
        (
            EncoderPlan {
                scheme: Scheme { field_layout: self.field_layout, sections, coders },
                omits_zeros,
                coded_bits,
            },
            bits,
        )
    }

    /// A joint code, and the bits of the two top fields under it. `below` counts the lower one, in a `sample`
    /// of which this `share` were not zeros.
    fn fit_joint(
        &self,
        sections: &Sections,
        (sample, flipped): (&JointSample, bool),
        below: &Histogram,
        share: f64,
    ) -> Option<(JointCode, [f64; 2])> {
        let total = self.layout.len();
        let joint::Fitted { code, shift, bits } =
            joint::fit(sample, joint_shift(self.field_layout), flipped)?;
        let stored =
            (JOINT_TABLE_BITS / total as f64 + JOINT_ROW_BITS / sections.find(0)?.0.len() as f64) / share;
        let below_bits = (varying_bits(present(below)) | 3 << shift).count_ones();
        Some((code, [below_bits.into(), bits + stored]))
    }
}

fn present(histogram: &Histogram) -> impl Iterator<Item = u8> + Clone {
    (0..=255u8).filter(|&symbol| histogram.0[usize::from(symbol)] > 0)
}

/// What an ideal coder would spend on each of the `symbol_count` symbols that `histogram` samples.
fn least_bits(histogram: &Histogram, symbol_count: usize) -> f64 {
    let counted = histogram.total().max(1) as f64;
    let bits = histogram.entropy_bits() / counted;
    if counted >= symbol_count as f64 {
        return bits;
    }
    // A sample looks less random than its source, and far less if many of its symbols came only once.
    let lone_share = histogram.0.iter().filter(|&&count| count == 1).count() as f64 / counted;
    bits + BIAS_BITS_PER_SYMBOL * present(histogram).count() as f64 / counted + 8.0 * lone_share * lone_share
}

/// What an ideal coder saves on each sign in this field, where one sign is commoner but both occur.
fn sign_gain(below: &Histogram, field_layout: FieldLayout) -> f64 {
    let sign = usize::from(field_layout.sign_bit().unwrap_or(0x80));
    let negative: u32 =
        below.0.chunks(sign).skip(1).step_by(2).map(|counts| counts.iter().sum::<u32>()).sum();
    let share = f64::from(negative) / below.total() as f64;
    if share > 0.0 && share < 1.0 {
        1.0 + share * share.log2() + (1.0 - share) * (1.0 - share).log2()
    } else {
        0.0
    }
}

fn varying_bits(symbols: impl Iterator<Item = u8>) -> u8 {
    let (any, all) = symbols.fold((0, 0xFF), |(any, all), symbol| (any | symbol, all & symbol));
    any & !all
}

/// What a symbol costs without a coder: packed, or sparse.
fn plain_bits(histogram: &Histogram) -> f64 {
    let width = |least: u8| {
        f64::from(varying_bits(present(histogram).filter(|&symbol| symbol >= least)).count_ones())
    };
    let filled = 1.0 - f64::from(histogram.0[0]) / histogram.total().max(1) as f64;
    // Tiles try the sparse mode only where zeros come in runs.
    if filled < 0.125 { width(0).min(Bitmap::cost_bits(filled) + filled * width(1)) } else { width(0) }
}

/// What a symbol costs if the bits that few have are patched in.
fn patched_bits(histogram: &Histogram) -> f64 {
    /// A tile finds such a bit in about two cases of three, and a rarer one in more.
    const SYMBOLS_PER_RARE: u64 = 32;
    let having = |bits: u8| -> u64 {
        present(histogram)
            .filter(|symbol| symbol & bits != 0)
            .map(|symbol| u64::from(histogram.0[usize::from(symbol)]))
            .sum()
    };
    let total = histogram.total();
    let rare = (0..8).map(|bit| 1 << bit).filter(|&bit| having(bit) * SYMBOLS_PER_RARE < total).sum::<u8>();
    let share = having(rare) as f64 / total.max(1) as f64;
    f64::from((varying_bits(present(histogram)) & !rare).count_ones())
        + Bitmap::cost_bits(share)
        + 8.0 * share
}

/// The fastest coder that no slower one beats by `least_gain` bits a symbol, and what it spends on one.
fn choose_coder(
    histogram: &Histogram,
    floor: f64,
    symbol_count: usize,
    least_gain: f64,
) -> (FieldCoder, f64) {
    let stored = |bytes: usize| 8.0 * (RECORD_OVERHEAD + bytes) as f64 / symbol_count as f64;
    let (mut coder, mut best) = (FieldCoder::None, plain_bits(histogram));
    if floor + least_gain < best && floor > MOST_EXPONENT_BITS {
        best = best.min(patched_bits(histogram));
    }
    if floor + least_gain < best {
        let code = PrefixCode::fit(histogram);
        let cost = code.cost_bits(histogram) / histogram.total() as f64 + stored(8);
        if cost + least_gain < best {
            (coder, best) = (FieldCoder::PrefixCode(code), cost);
        }
    }
    let cost = floor + stored(16 + present(histogram).count()) + RANS_STATE_BITS;
    if cost + least_gain < best {
        (coder, best) = (FieldCoder::Rans(Model::fit(histogram, symbol_count)), cost);
    }
    (coder, best)
}
