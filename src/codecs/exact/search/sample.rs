//! Looking at part of a tensor, to learn what its fields hold.

use crate::codecs::exact::format::scheme::Scheme;
use crate::codecs::exact::format::sections::Sections;
use crate::codecs::exact::format::tile::{TILE_LEN, ThreadMemory, TileBuffers};
use crate::codecs::exact::kernels::exponents::Direction;
use crate::codecs::exact::kernels::joint::{PHASES, first_exponent};
use crate::codecs::sampling::stratified;
use crate::entropy::{Histogram, bitmap};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::Isa;
use crate::simd::byte_split::{self, FieldLayout};
use crate::tensor::TensorView;

/// A sample is made of runs about this long, each enough to give a row's scale.
const RUN_LEN: usize = 512;
/// How many times larger the second sample of a tensor is, if the first found mostly zeros.
const SECOND_LOOK: usize = 16;

/// How to take a sample.
#[derive(Clone, Copy)]
pub(super) struct SampleConfig<'a> {
    pub(super) len: usize,
    pub(super) sections: &'a Sections,
    pub(super) omits_zeros: bool,
    /// Whether to count only a few symbols of the fields below the top. That is enough to show noise.
    pub(super) top_only: bool,
}

#[derive(Default)]
pub(super) struct Sample {
    pub(super) fields: Vec<Histogram>,
    /// The top field, less what the rows predict.
    pub(super) residuals: Histogram,
    /// The elements looked at, and those of them that were not left out as zeros.
    pub(super) seen: usize,
    pub(super) kept: usize,
}

/// For each phase of a row's scale, counts by a joint code's octave above the sign and two bits of mantissa.
pub(super) type JointSample = [[u32; 128]; PHASES];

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
        byte_split::split(self.isa, self.field_layout, elements, &mut self.buffers.fields);
    }

    pub(super) fn isa(&self) -> Isa {
        self.isa
    }

    /// The top field of `len` elements from the `start`th on, padded. `len` is a tile's at most.
    pub(super) fn exponents(&mut self, start: usize, len: usize) -> &[u8] {
        self.load(start, len);
        self.buffers.fields[self.field_layout.field_count() - 1]
    }

    pub(super) fn sample(&mut self, config: SampleConfig) -> Sample {
        let total = self.input.layout().len();
        let mut sample = Sample {
            fields: vec![Histogram::default(); self.field_layout.field_count()],
            ..Sample::default()
        };
        let run_len = run_len(config.sections);
        let runs = total.div_ceil(run_len);
        // A tensor that is mostly zeros gets a second, wider look.
        for taken in
            [config.len, SECOND_LOOK * config.len].map(|elements| elements.div_ceil(run_len).min(runs))
        {
            for run in stratified(0..taken, taken, runs) {
                let len = run_len.min(total - run * run_len);
                let lower_len =
                    if config.top_only && sample.kept >= RUN_LEN { RUN_LEN / taken + 8 } else { len };
                self.count(config, (run * run_len, len), lower_len, &mut sample);
            }
            if sample.kept >= config.len / 4 || taken == runs {
                break;
            }
        }
        sample
    }

    /// Counts about `len` elements but for zeros. Their three bits start at `shift` in the field below the top.
    pub(super) fn sample_jointly(&mut self, sections: &Sections, len: usize, shift: u32) -> JointSample {
        const ZERO: u8 = 128;
        let (isa, top, total) = (self.isa, self.field_layout.field_count() - 1, self.input.layout().len());
        let (run_len, mut counts) = (run_len(sections), [[0; 256]; PHASES]);
        let (runs, taken) = (total.div_ceil(run_len), len.min(total).div_ceil(run_len));
        for start in stratified(0..taken, taken, runs).map(|run| run * run_len) {
            let len = run_len.min(total - start);
            let Some((rows, place)) = sections.find(start) else { continue };
            self.load(start, len);
            let TileBuffers { fields, spares: [spare, _] } = &mut self.buffers;
            let scales = rows.measure(isa, (place, len), true, fields[top]).of_groups(None);
            let has_columns =
                rows.predict(isa, (place, len), None, Direction::Subtract, (fields[top], spare));
            let residuals = if has_columns { &**spare } else { &*fields[top] };
            for (first, scale) in (0..len).step_by(64).zip(scales) {
                // Copies, or the compiler would not vectorise.
                let [lowest, below, exponents, residuals]: [[u8; 64]; 4] =
                    [&*fields[0], fields[top - 1], fields[top], residuals]
                        .map(|bytes| bytes[first..].as_chunks().0[0]);
                let mut entries = [0; 64];
                for (index, entry) in entries.iter_mut().enumerate() {
                    let octave = residuals[index].wrapping_sub(first_exponent(scale));
                    let symbol = if octave < 16 { octave << 3 } else { 0 } | below[index] >> shift & 7;
                    // Subnormals are coded, and common among halves.
                    *entry = if exponents[index] | lowest[index] << 1 == 0 { ZERO } else { symbol };
                }
                let counts = &mut counts[usize::from(scale) % PHASES];
                entries[..64.min(len - first)].iter().for_each(|&entry| counts[usize::from(entry)] += 1);
            }
        }
        counts.map(|counts| std::array::from_fn(|entry| counts[entry]))
    }

    /// Adds a run to the sample, with at most `lower_len` symbols from each field below the top.
    fn count(
        &mut self,
        config: SampleConfig,
        (start, len): (usize, usize),
        lower_len: usize,
        sample: &mut Sample,
    ) {
        let (isa, top) = (self.isa, self.field_layout.field_count() - 1);
        self.load(start, len);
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
            let scales = rows.measure(isa, (start, len), false, fields[top]);
            rows.predict(isa, (start, len), Some(&scales), Direction::Subtract, (fields[top], residuals));
            if let Some(kept) = &kept {
                bitmap::compress(isa, residuals, kept.words(), spare);
            }
            sample.residuals.add(&(if kept.is_some() { spare } else { residuals })[..count]);
        }
        for (field, histogram) in sample.fields.iter_mut().enumerate() {
            if let Some(kept) = &kept {
                self.buffers.keep(isa, field, kept);
            }
            histogram
                .add(&self.buffers.fields[field][..if field == top { count } else { count.min(lower_len) }]);
        }
    }
}
