//! Rounding a run of values into its blocks.

use crate::codecs::rate::format::{Blocks, PIECE, RoundingMode};
use crate::codecs::rate::kernels::{self, BLOCK, BlockClass, Codes, Quantiser};
use crate::simd::Isa;

/// How to round a run of values.
#[derive(Clone, Copy)]
pub(super) struct Rounder {
    pub(super) mode: RoundingMode,
    pub(super) step: f32,
    /// Of the step that blocks get their levels from, which is this one or close to it.
    pub(super) log_step: i32,
    pub(super) key: u64,
}

impl Rounder {
    /// The quantiser of the values from element `start` on.
    pub(super) fn at(self, start: usize) -> Quantiser {
        Quantiser::new(self.step, self.mode.rounding(self.key, start))
    }
}

impl Blocks {
    /// Quantises `values`, the first of which is element `start` of its tensor, in pieces from last to first.
    ///
    /// `visit` gets each piece's high parts and contexts while they are in cache, and the values of the next piece.
    pub(super) fn quantise(
        &mut self,
        isa: Isa,
        rounder: Rounder,
        (start, values): (usize, &[f32]),
        mut overflows: Overflows,
        mut visit: impl FnMut((&[[i8; BLOCK]], &[[u8; BLOCK]]), &[f32]),
    ) {
        let ((whole, tail), mut padded) = (values.as_chunks::<BLOCK>(), [[0.0; BLOCK]]);
        padded[0][..tail.len()].copy_from_slice(tail);
        let short = (!tail.is_empty()).then_some((whole.len(), &padded[..]));
        let pieces =
            whole.chunks(PIECE).enumerate().map(|(index, blocks)| (index * PIECE, blocks)).chain(short);
        let mut places = (self.coded.end, self.coded_planes.end);
        for (first, blocks) in pieces.rev() {
            let classes = &self.classes[first..][..blocks.len()];
            places.0 -= classes.iter().map(|class| u32::from(!class.is_empty())).sum::<u32>() as usize;
            places.1 -= classes.iter().map(|class| u32::from(class.shift)).sum::<u32>() as usize;
            let quantiser = rounder.at(start + first * BLOCK);
            let coded = self.quantise_piece(isa, &quantiser, (first, blocks), places, &mut overflows);
            visit(coded, whole[first.saturating_sub(PIECE)..first].as_flattened());
        }
    }

    /// Quantises `blocks`, from the `first` on, into the buffers from these places on. Returns their high parts and contexts.
    pub(super) fn quantise_piece(
        &mut self,
        isa: Isa,
        quantiser: &Quantiser,
        (first, blocks): (usize, &[[f32; BLOCK]]),
        (coded, plane): (usize, usize),
        overflows: &mut Overflows,
    ) -> (&[[i8; BLOCK]], &[[u8; BLOCK]]) {
        let classes = &self.classes[first..][..blocks.len()];
        let count = classes.iter().map(|class| u32::from(!class.is_empty())).sum::<u32>() as usize;
        let contexts = &self.contexts.as_chunks().0[coded..][..count];
        let high_parts = &mut self.high_parts.as_chunks_mut().0[coded..][..count];
        let planes = &mut self.planes.as_chunks_mut().0[plane..];
        kernels::quantise(isa, quantiser, blocks, classes, contexts, Codes { high_parts, planes });
        overflows.take(quantiser, (first, blocks), classes, high_parts);
        (high_parts, contexts)
    }
}

/// Collects the values that are too large for their blocks.
pub(super) struct Overflows<'a> {
    /// Of each block, unless it is known that none overflows.
    pub(super) peaks: Option<&'a [f32]>,
    pub(super) positions: &'a mut Vec<u32>,
}

impl Overflows<'_> {
    /// Looks through blocks from the `first` on, and makes the high part of each overflow zero.
    fn take(
        &mut self,
        quantiser: &Quantiser,
        (first, blocks): (usize, &[[f32; BLOCK]]),
        classes: &[BlockClass],
        high_parts: &mut [[i8; BLOCK]],
    ) {
        let Some(peaks) = self.peaks else { return };
        let coded = (first..).zip(blocks).zip(classes).filter(|(_, class)| !class.is_empty());
        for (((index, values), class), high_parts) in coded.zip(high_parts) {
            let overflows =
                |value: f32| quantiser.steps(value).to_bits() > kernels::capacity(class.shift).to_bits();
            if overflows(peaks[index]) {
                for i in (0..BLOCK).filter(|&i| overflows(values[i])) {
                    high_parts[i] = 0;
                    self.positions.push((index * BLOCK + i) as u32);
                }
            }
        }
    }
}
