//! Looking at part of a tensor, to learn what its fields hold.

use std::ops::Range;

use super::block::{BLOCK_LEN, Buffers, Memory};
use super::rows::Rows;
use super::scheme::Scheme;
use super::sections::Sections;
use crate::entropy::{Histogram, bitmap};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::Isa;
use crate::simd::byte_split::{self, FieldLayout};
use crate::simd::random::Random;
use crate::tensor::TensorView;

/// A sample is made of runs about this long, each enough to give a row's scale.
const RUN_LEN: usize = 512;

/// How to take a sample.
#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub(super) len: usize,
    pub(super) sections: &'a Sections,
    pub(super) omits_zeros: bool,
    /// Whether to count only a few symbols of the fields below the top. That is enough to show noise.
    pub(super) brief: bool,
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

pub(super) struct Sampler<'a> {
    input: &'a TensorView<'a>,
    isa: Isa,
    cut: FieldLayout,
    buffers: Buffers<'a>,
    gathered: &'a mut [u8],
}

impl<'a> Sampler<'a> {
    pub(super) fn new(input: &'a TensorView, isa: Isa, memory: &'a mut Memory) -> Result<Self> {
        let (cut, longest) = (Scheme::cut(input.layout().type_ex()), input.layout().len().min(BLOCK_LEN));
        let buffers = Buffers::new(&mut memory.buffers, cut, longest)?;
        Ok(Self { input, isa, cut, buffers, gathered: grown(&mut memory.streams, longest * cut.width())? })
    }

    /// Cuts `len` elements from the `start`th on into the buffers.
    fn load(&mut self, start: usize, len: usize) {
        let width = self.cut.width();
        let elements = match self.input.as_bytes() {
            Some(bytes) => &bytes[start * width..][..len * width],
            None => {
                self.input.gather(self.isa, start, &mut self.gathered[..len * width]);
                &self.gathered[..len * width]
            }
        };
        byte_split::split(self.isa, self.cut, elements, &mut self.buffers.fields);
    }

    pub(super) fn isa(&self) -> Isa {
        self.isa
    }

    /// The top field of `len` elements from the `start`th on, padded. `len` is a block's at most.
    pub(super) fn exponents(&mut self, start: usize, len: usize) -> &[u8] {
        self.load(start, len);
        self.buffers.fields[self.cut.field_count() - 1]
    }

    pub(super) fn sample(&mut self, survey: Survey) -> Sample {
        let total = self.input.layout().len();
        let mut sample =
            Sample { fields: vec![Histogram::default(); self.cut.field_count()], ..Sample::default() };
        // Runs start where rows do, since a row cut in two would get a scale that fits too well.
        let row_len = survey.sections.find(0).map_or(RUN_LEN, |(rows, _)| rows.len());
        let run_len = row_len.div_ceil((row_len / RUN_LEN).max(1));
        let runs = total.div_ceil(run_len);
        // A tensor that is mostly zeros gets a second, wider look.
        for taken in [survey.len, 16 * survey.len].map(|elements| elements.div_ceil(run_len).min(runs)) {
            for run in spread(0..taken, taken, runs) {
                let len = run_len.min(total - run * run_len);
                let lower_len =
                    if survey.brief && sample.kept >= RUN_LEN { RUN_LEN / taken + 8 } else { len };
                self.count(survey, (run * run_len, len), lower_len, &mut sample);
            }
            if sample.kept >= survey.len / 4 || taken == runs {
                break;
            }
        }
        sample
    }

    /// Adds a run to the sample, with at most `lower_len` symbols from each field below the top.
    fn count(&mut self, survey: Survey, (start, len): (usize, usize), lower_len: usize, sample: &mut Sample) {
        let (isa, top) = (self.isa, self.cut.field_count() - 1);
        self.load(start, len);
        let suspected = survey.omits_zeros && self.buffers.count_suspects(isa, self.cut, len) > 0;
        let kept = suspected.then(|| self.buffers.find_zeros(isa, self.cut, len).all.inverted());
        let count = kept.as_ref().map_or(len, |kept| kept.count(isa));
        (sample.seen, sample.kept) = (sample.seen + len, sample.kept + count);
        if count == 0 {
            return;
        }
        if let Some((rows, start)) = survey.sections.find(start) {
            let Buffers { fields, spares: [residuals, spare] } = &mut self.buffers;
            rows.subtract(isa, (start, len), fields[top], residuals, &mut [0; Rows::SCALES_ROOM]);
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

/// One index from each of these of `taken` equal `parts` of `0..count`, at a place that no period of the data can match.
pub(super) fn spread(parts: Range<usize>, taken: usize, count: usize) -> impl Iterator<Item = usize> {
    let (random, edge) =
        (Random::new(0, 0), move |part: usize| (part as u128 * count as u128 / taken as u128) as usize);
    parts.map(move |part| edge(part) + random.bits(part) as usize % (edge(part + 1) - edge(part)))
}
