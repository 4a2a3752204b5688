//! Coding one chunk with a chosen step.

use super::block_stats::{BlockClassifier, BlockStats};
use super::quantise::Overflows;
use super::step::Choice;
use crate::codecs::rate::format::Chunk;
use crate::codecs::rate::kernels::BLOCK;
use crate::error::Result;
use crate::simd::Isa;

impl Chunk {
    /// Codes chunk `index` of a planned tensor, and adds to the patches what does not fit.
    pub(super) fn code(
        &mut self,
        isa: Isa,
        (stats, choice): (&BlockStats, &Choice),
        index: usize,
        values: &[f32],
    ) -> Result<()> {
        let (Self { patches, runs, blocks, coder, .. }, quantiser) = (self, &choice.quantiser);
        let start = index * stats.chunk_len;
        BlockClassifier::new(choice.rounder).runs(&stats.segments()[index], runs);
        coder.start(values.len().div_ceil(BLOCK), choice.stream_size)?;
        let overflows = Overflows { peaks: &stats.peaks[start / BLOCK..], positions: patches };
        let rounding = (choice.rounder, quantiser.profile.continued());
        blocks.quantise(isa, rounding, (runs, start, values), overflows, |coded, upcoming| {
            coder.prepend(isa, quantiser.model.tables(), coded, [upcoming, &[]]);
        })
    }
}
