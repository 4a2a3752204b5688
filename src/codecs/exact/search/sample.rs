//! Looking at part of a tensor, to learn what its fields hold.

use std::ops::Range;

use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::scheme::Scheme;
use crate::codecs::exact::format::sections::Sections;
use crate::codecs::exact::format::tile::{TILE_LEN, ThreadMemory, TileBuffers};
use crate::codecs::exact::kernels::exponents::Direction;
use crate::codecs::exact::kernels::joint::{GroupScale, PHASES, column_parts};
use crate::codecs::sampling::stratified;
use crate::entropy::{Histogram, bitmap};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::byte_split::{self, FieldLayout};
use crate::simd::isa::PREFETCH_DISTANCE;
use crate::simd::{Isa, prefetch};
use crate::tensor::TensorView;

/// A sample is made of runs about this long, each enough to give a row's scale.
const RUN_LEN: usize = 512;
/// The elements of a row are alike, so a sample gains more from further rows than from the rest of one.
const COUNTED_LEN: usize = 128;
/// About so many symbols of a field below the top are enough to show noise.
const LOWER_LEN: usize = 768;
/// How many times larger the second sample of a tensor is, if the first found mostly zeros.
const SECOND_LOOK: usize = 16;

/// How to take a sample.
#[derive(Clone, Copy)]
pub(super) struct SampleConfig<'a> {
    pub(super) len: usize,
    pub(super) sections: &'a Sections,
    pub(super) omits_zeros: bool,
    /// Whether to count only a few symbols of the fields below the top.
    pub(super) top_only: bool,
    /// Whether to count only a part of each run.
    pub(super) partly: bool,
    /// The sections of a joint code, if there may be one.
    pub(super) joint: Option<&'a Sections>,
    /// Whether it would flip signs.
    pub(super) flips_signs: bool,
}

pub(super) struct Sample {
    pub(super) fields: Vec<Histogram>,
    /// The top field, less what the rows predict.
    pub(super) residuals: Histogram,
    pub(super) joint: JointSample,
    /// The elements looked at, and those of them that were not left out as zeros.
    pub(super) seen: usize,
    pub(super) kept: usize,
}

/// For each phase of a row's scale, counts by a joint code's octave above the sign and two bits of mantissa.
/// Zeros follow those [`JOINT_ENTRIES`].
pub(super) type JointSample = [[u32; 256]; PHASES];
pub(super) const JOINT_ENTRIES: usize = 128;

/// Where those three bits start in the field below the top.
pub(super) fn joint_shift(field_layout: FieldLayout) -> u32 {
    field_layout.sign_bit().map_or(0, |sign| sign.trailing_zeros() - 2)
}

/// Runs start where rows do, since half a row would get a scale that fits too well.
fn run_len(sections: &Sections) -> usize {
    let row_len = sections.find(0).map_or(RUN_LEN, |(rows, _)| rows.len());
    row_len.div_ceil((row_len / RUN_LEN).max(1))
}

pub(super) struct Sampler<'a> {
    input: &'a TensorView<'a>,
    isa: Isa,
    field_layout: FieldLayout,
    buffers: TileBuffers<'a>,
    gathered: &'a mut [u8],
}

impl<'a> Sampler<'a> {
    pub(super) fn new(input: &'a TensorView, isa: Isa, memory: &'a mut ThreadMemory) -> Result<Self> {
        let (field_layout, longest) =
            (Scheme::field_layout(input.layout().type_ex()), input.layout().len().min(TILE_LEN));
        let buffers = TileBuffers::new(&mut memory.buffers, field_layout, longest)?;
        Ok(Self {
            input,
            isa,
            field_layout,
            buffers,
            gathered: grown(&mut memory.streams, longest * field_layout.width())?,
        })
    }

    /// Splits `len` elements from the `start`th on into the buffers.
    fn load(&mut self, start: usize, len: usize) {
        let width = self.field_layout.width();
        let elements = match self.input.as_bytes() {
            Some(bytes) => &bytes[start * width..][..len * width],
            None => {
                self.input.gather(self.isa, start, &mut self.gathered[..len * width]);
                &self.gathered[..len * width]
            }
        };
        byte_split::split(
            self.isa,
            self.field_layout,
            elements,
            &mut self.buffers.fields,
            &mut Default::default(),
        );
    }

    /// The same `starts` of runs of `len`, each of which is fetched a few turns early.
    pub(super) fn fetching(&self, starts: Vec<usize>, len: usize) -> impl Iterator<Item = usize> + use<'a> {
        const TURNS: usize = 3;
        let (isa, width, bytes) =
            (self.isa, self.field_layout.width(), self.input.as_bytes().unwrap_or_default());
        (0..starts.len() + TURNS).filter_map(move |turn| {
            let run = starts.get(turn).and_then(|start| bytes.get(start * width..)).unwrap_or_default();
            prefetch(isa, &run[..run.len().min(len * width).min(PREFETCH_DISTANCE)]);
            turn.checked_sub(TURNS).map(|due| starts[due])
        })
    }

    pub(super) fn isa(&self) -> Isa {
        self.isa
    }

    /// The top field of `len` elements from the `start`th on, padded. `len` is a tile's at most.
    pub(super) fn exponents(&mut self, start: usize, len: usize) -> &[u8] {
        self.load(start, len);
        self.buffers.fields[self.field_layout.field_count() - 1]
    }

    /// Whether each of `len` floats from the `start`th on is negative. `len` is a tile's at most.
    pub(super) fn signs(&mut self, start: usize, len: usize) -> impl Iterator<Item = bool> {
        self.load(start, len);
        let (below, sign) = (self.field_layout.field_count() - 2, self.field_layout.sign_bit().unwrap_or(0));
        self.buffers.fields[below][..len].iter().map(move |byte| byte & sign != 0)
    }

    pub(super) fn sample(&mut self, config: SampleConfig) -> Sample {
        let total = self.input.layout().len();
        let mut sample = Sample {
            fields: vec![Histogram::default(); self.field_layout.field_count()],
            residuals: Histogram::default(),
            joint: [[0; _]; _],
            seen: 0,
            kept: 0,
        };
        let (run_len, mut last_scale) = (run_len(config.sections), None);
        let (runs, first) =
            (total.div_ceil(run_len), if config.partly { COUNTED_LEN.min(run_len) } else { run_len });
        // A tensor that is mostly zeros gets a second, wider look.
        for (len, counted) in [(config.len, first), (SECOND_LOOK * config.len, run_len)] {
            let taken = len.div_ceil(counted).min(runs);
            let starts = stratified(0..taken, taken, runs).map(|run| run * run_len);
            for (nth, start) in self.fetching(starts.collect(), run_len).enumerate() {
                let len = run_len.min(total - start);
                self.load(start, len);
                // The parts take turns, so that all columns are seen.
                let part = |len: usize| {
                    let first = nth % (len / counted).max(1) * counted;
                    first..len.min(first + counted)
                };
                if let Some((rows, place)) = config.joint.and_then(|sections| sections.find(start)) {
                    // Half a group of a row, on average, has the scale of the row before.
                    let before = last_scale.filter(|_| nth % 2 == 1 && place.is_multiple_of(rows.len()));
                    let (rows, counts) = ((rows, config.flips_signs), &mut sample.joint);
                    last_scale = self.count_jointly(rows, (place, len), (part(len), before), counts);
                }
                // Every run gives its share, which is larger where most elements are zeros.
                let sparsity = (sample.seen + len) / (sample.kept + len);
                let lower_len = if config.top_only { LOWER_LEN * sparsity / taken + 8 } else { len };
                self.count(config, (start, len), (part, lower_len), &mut sample);
            }
            if sample.kept >= config.len / 4 || taken == runs {
                break;
            }
        }
        sample
    }

    /// Counts a `part` of the `len` loaded elements, which lie at `place` in `rows`. The part starts a group.
    /// Where groups straddle rows, the first takes the scale `before`. Returns their own, unless all are zeros.
    fn count_jointly(
        &mut self,
        (rows, flips_signs): (&Rows, bool),
        (place, len): (usize, usize),
        (part, before): (Range<usize>, Option<GroupScale>),
        counts: &mut JointSample,
    ) -> Option<GroupScale> {
        let (isa, top, shift) =
            (self.isa, self.field_layout.field_count() - 1, joint_shift(self.field_layout));
        let fields = &self.buffers.fields;
        let (scales, zeros) = rows.measure(isa, (place, len), true, fields[top]);
        if zeros == len && bitmap::count_zeros(isa, &fields[0][..len]) == len {
            return None;
        }
        let mut scales = scales.of_groups(None);
        let own = scales[0];
        if let Some(before) = before {
            // Groups are of the elements that are kept.
            let zeros = if zeros > 0 {
                self.buffers.find_zeros(isa, self.field_layout, len).all.count(isa)
            } else {
                0
            };
            if zeros > 0 || !rows.len().is_multiple_of(64) {
                scales.iter_mut().take(len / (len - zeros).max(1)).for_each(|scale| *scale = before);
            }
        }
        let flipped = self.field_layout.sign_bit().filter(|_| flips_signs).unwrap_or(0);
        for first in part.clone().step_by(64) {
            // Copies, or the compiler would not vectorise.
            let group = |bytes: &[u8]| -> [u8; 64] { bytes[first..].as_chunks().0[0] };
            let (lowest, below, scale) = (group(fields[0]), group(fields[top - 1]), scales[first / 64]);
            let columns = rows.columns_from(place).map_or([0; 64], group);
            let (exponents, mut entries) = (group(fields[top]), [0; 64]);
            for (index, entry) in entries.iter_mut().enumerate() {
                let [octaves, flips] = column_parts(columns[index], flipped);
                let octave = exponents[index].wrapping_sub(octaves).wrapping_sub(scale.first());
                let symbol = if octave < 16 { octave << 3 } else { 0 } | (below[index] ^ flips) >> shift & 7;
                // Subnormals are coded, and common among halves.
                *entry =
                    if exponents[index] | lowest[index] << 1 == 0 { JOINT_ENTRIES as u8 } else { symbol };
            }
            let counts = &mut counts[scale.phase()];
            entries[..64.min(part.end - first)].iter().for_each(|&entry| counts[usize::from(entry)] += 1);
        }
        Some(own)
    }

    /// Adds a `part` of those loaded elements that are kept to the sample, with at most `lower_len` symbols from
    /// each field below the top.
    fn count(
        &mut self,
        config: SampleConfig,
        (start, len): (usize, usize),
        (part, lower_len): (impl Fn(usize) -> Range<usize>, usize),
        sample: &mut Sample,
    ) {
        let (isa, top) = (self.isa, self.field_layout.field_count() - 1);
        let may_have_zeros =
            config.omits_zeros && self.buffers.count_zero_exponents(isa, self.field_layout, len) > 0;
        let kept =
            may_have_zeros.then(|| self.buffers.find_zeros(isa, self.field_layout, len).all.inverted());
        let count = kept.as_ref().map_or(len, |kept| kept.count(isa));
        (sample.seen, sample.kept) = (sample.seen + len, sample.kept + count);
        if count == 0 {
            return;
        }
        if let Some((rows, start)) = config.sections.find(start) {
            let TileBuffers { fields, spares: [residuals, spare] } = &mut self.buffers;
            let (scales, _) = rows.measure(isa, (start, len), false, fields[top]);
            rows.predict(isa, (start, len), &scales, Direction::Subtract, (fields[top], residuals));
            if let Some(kept) = &kept {
                bitmap::compress(isa, residuals, kept.words(), spare);
            }
            sample.residuals.add_close(isa, &(if kept.is_some() { spare } else { residuals })[part(count)]);
        }
        for (field, histogram) in sample.fields.iter_mut().enumerate() {
            if let Some(kept) = &kept {
                self.buffers.keep(isa, field, kept);
            }
            let symbols = &self.buffers.fields[field][part(count)];
            if field == top && self.field_layout.has_exponent() {
                histogram.add_close(isa, symbols);
                continue;
            }
            // Columns can lean to a sign, so the few symbols of a lower field come from all of them in turn.
            let len = symbols.len().min(lower_len);
            histogram.add(&symbols[sample.kept / count * len % (symbols.len() - len + 1)..][..len]);
        }
    }
}
