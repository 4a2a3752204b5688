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
        let may_overflow = BlockClassifier::new(choice.rounder).runs(&stats.segments()[index], runs);
        blocks.prepare(isa, (runs, values.len()), quantiser.mode, quantiser.profile.offsets(start))?;
        coder.start(blocks.high_parts().0.len(), choice.stream_size)?;
        let overflows =
            Overflows { peaks: may_overflow.then(|| &stats.peaks[start / BLOCK..]), positions: patches };
        blocks.quantise(isa, choice.rounder, (start, values), overflows, |high_parts, upcoming| {
            coder.prepend(isa, quantiser.model.tables(), high_parts, [upcoming, &[]]);
        });
        Ok(())
    }
}
