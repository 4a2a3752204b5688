//! Rounding a run of values into its blocks.

use crate::codecs::rate::format::{Blocks, PIECE, RoundingMode, Run};
use crate::codecs::rate::kernels::{self, BLOCK, BlockClass, Codes, Columns, Quantiser};
use crate::error::Result;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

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

/// A piece's high parts, and the context of each.
pub(super) type Coded<'a> = (&'a [[i8; BLOCK]], &'a [[u8; BLOCK]]);

impl Blocks {
    /// Classifies `values` as `runs` say, and quantises them in pieces from last to first. The first is element
    /// `start` of its tensor.
    ///
    /// `visit` gets each piece while it is in cache, and the values of the next.
    pub(super) fn quantise(
        &mut self,
        isa: Isa,
        (rounder, offsets): (Rounder, &[i8]),
        (runs, start, values): (&[Run], usize, &[f32]),
        mut overflows: Overflows,
        mut visit: impl FnMut(Coded, &[f32]),
    ) -> Result<()> {
        self.classify(isa, (runs, values.len()), rounder.mode)?;
        self.reserve(values.len(), self.coded_planes.end)?;
        let ((whole, tail), mut padded) = (values.as_chunks::<BLOCK>(), [[0.0; BLOCK]]);
        padded[0][..tail.len()].copy_from_slice(tail);
        let short = (!tail.is_empty()).then_some((whole.len(), &padded[..]));
        let pieces =
            whole.chunks(PIECE).enumerate().map(|(index, blocks)| (index * PIECE, blocks)).chain(short);
        for (first, blocks) in pieces.rev() {
            let coded = self.quantise_piece(isa, (rounder, offsets), (start, first, blocks), &mut overflows);
            visit(coded, whole[first.saturating_sub(PIECE)..first].as_flattened());
        }
        Ok(())
    }

    /// Quantises classified `blocks`, from the `first` on, which come just before those so far.
    pub(super) fn quantise_piece(
        &mut self,
        isa: Isa,
        (rounder, offsets): (Rounder, &[i8]),
        (start, first, blocks): (usize, usize, &[[f32; BLOCK]]),
        overflows: &mut Overflows,
    ) -> Coded<'_> {
        let (piece, start) = (first..first + blocks.len(), start + first * BLOCK);
        let (count, planes) =
            self.find_contexts(isa, piece.clone(), rounder.mode, Columns::new(offsets, start));
        self.coded.start -= count;
        self.coded_planes.start -= planes;
        let (quantiser, classes) = (&rounder.at(start), &self.classes[piece]);
        let contexts = &self.contexts.as_chunks().0[..count];
        let high_parts = &mut self.high_parts.as_chunks_mut().0[self.coded.start..][..count];
        let planes = &mut self.planes.as_chunks_mut().0[self.coded_planes.start..];
        kernels::quantise(isa, quantiser, blocks, classes, contexts, Codes { high_parts, planes });
        overflows.take(isa, quantiser, (first, blocks), classes, high_parts);
        (high_parts, contexts)
    }
}

/// Collects the values that are too large for their blocks.
pub(super) struct Overflows<'a> {
    /// Of each block.
    pub(super) peaks: &'a [f32],
    pub(super) positions: &'a mut Vec<u32>,
}

impl Overflows<'_> {
    /// Looks through blocks from the `first` on, and makes the high part of each overflow zero.
    fn take(
        &mut self,
        isa: Isa,
        quantiser: &Quantiser,
        (first, blocks): (usize, &[[f32; BLOCK]]),
        classes: &[BlockClass],
        high_parts: &mut [[i8; BLOCK]],
    ) {
        let peaks = &self.peaks[first..][..blocks.len()];
        if !dispatch!(isa, any_overflows(quantiser, peaks, classes)) {
            return;
        }
        let coded = (first..).zip(blocks).zip(classes).filter(|(_, class)| !class.is_empty());
        for (((index, values), &class), high_parts) in coded.zip(high_parts) {
            if overflows(quantiser, self.peaks[index], class) {
                for i in (0..BLOCK).filter(|&i| overflows(quantiser, values[i], class)) {
                    high_parts[i] = 0;
                    self.positions.push((index * BLOCK + i) as u32);
                }
            }
        }
    }
}

#[inline(always)]
fn overflows(quantiser: &Quantiser, value: f32, class: BlockClass) -> bool {
    quantiser.steps(value).to_bits() > kernels::capacity(class.shift).to_bits()
}

/// The compiler vectorises this.
#[inline(always)]
fn any_overflows(quantiser: &Quantiser, peaks: &[f32], classes: &[BlockClass]) -> bool {
    let mut any = 0;
    for (&peak, &class) in peaks.iter().zip(classes) {
        any |= u32::from(overflows(quantiser, peak, class));
    }
    any != 0
}
