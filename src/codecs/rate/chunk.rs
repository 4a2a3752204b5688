//! A chunk's payload: block levels, bit planes, entropy-coded tops, and patches.
//!
//! A patch overrides one decoded element, with zero or with an element of the tensor's own type.

use super::blocks::{Blocks, Overflows};
use super::coding::Coding;
use super::kernels::BLOCK;
use super::plan::Choice;
use super::runs::{self, Run};
use super::survey::{Grader, Survey};
use crate::element::TypeEx;
use crate::entropy::context_rans::{self, Coder};
use crate::error::{Result, ensure};
use crate::simd::{Isa, Store};
use crate::wire::{Reader, write_varint};

/// Steps up to this cannot carry an integer past the largest `f32`.
const SAFE_STEP: f32 = 1e30;

/// The room for a payload of `len` elements, with 16 planes and a patch for each.
pub(super) fn max_len(len: usize, type_ex: TypeEx) -> usize {
    let blocks = len.div_ceil(BLOCK);
    runs::max_len(blocks) + context_rans::max_len(blocks) + blocks * BLOCK * (4 + type_ex.width())
}

/// The chunk that is being written or read. Its buffers are reused from one to the next.
#[derive(Default)]
pub(super) struct Chunk {
    /// The positions to patch, in any order.
    pub(super) patches: Vec<u32>,
    runs: Vec<Run>,
    blocks: Blocks,
    coder: Coder,
}

impl Chunk {
    /// Codes chunk `index` of a planned tensor, and adds to the patches what does not fit.
    pub(super) fn code(
        &mut self,
        isa: Isa,
        (survey, choice): (&Survey, &Choice),
        index: usize,
        values: &[f32],
    ) -> Result<()> {
        let (Self { patches, runs, blocks, coder }, coding) = (self, &choice.coding);
        let start = index * survey.chunk_len;
        let may_overflow = Grader::new(choice.rounder).runs(&survey.stretches()[index], runs);
        blocks.prepare(isa, (runs, values.len()), coding.family, coding.profile.offsets(start))?;
        coder.start(blocks.tops().0.len(), choice.stream_bytes)?;
        let overflows =
            Overflows { peaks: may_overflow.then(|| &survey.peaks[start / BLOCK..]), positions: patches };
        blocks.quantise(isa, choice.rounder, (start, values), overflows, |tops, upcoming| {
            coder.prepend(isa, coding.model.tables(), tops, upcoming);
        });
        Ok(())
    }

    /// Writes what was coded, with patches from `elements`, and returns its length.
    pub(super) fn write(
        &mut self,
        coding: &Coding,
        (elements, width): (&[u8], usize),
        out: &mut [u8],
    ) -> usize {
        let mut at = runs::write(&self.runs, self.blocks.grades.len(), out);
        for planes in self.blocks.stored_planes() {
            out[at..][..planes.len()].copy_from_slice(planes);
            at += planes.len();
        }
        if !self.blocks.tops().0.is_empty() {
            at += self.coder.finish(coding.model.tables(), self.blocks.tops(), &mut out[at..]);
        }
        self.patches.sort_unstable();
        self.patches.dedup();
        let mut next = 0;
        for &position in &self.patches {
            let element = &elements[position as usize * width..][..width];
            let literal = element.iter().any(|&byte| byte != 0);
            at += write_varint(&mut out[at..], u64::from(position - next) << 1 | u64::from(literal));
            if literal {
                out[at..][..width].copy_from_slice(element);
                at += width;
            }
            next = position + 1;
        }
        at
    }

    /// Reads the `len` values from element `start` on, and returns the bytes of their patches.
    pub(super) fn read<'a>(
        &mut self,
        isa: Isa,
        coding: &'a Coding,
        (start, len): (usize, usize),
        payload: &'a [u8],
    ) -> Result<&'a [u8]> {
        let blocks = &mut self.blocks;
        let rest = runs::read(payload, coding.family, len.div_ceil(BLOCK), &mut self.runs)?;
        blocks.prepare(isa, (&self.runs, len), coding.family, coding.profile.offsets(start))?;
        let mut reader = Reader::new(rest, "a bit plane");
        for planes in blocks.stored_planes() {
            planes.copy_from_slice(reader.take(planes.len())?);
        }
        if blocks.tops().0.is_empty() {
            return Ok(reader.rest());
        }
        self.coder.read(isa, coding.model.tables(), blocks.tops_mut(), reader.rest())
    }

    /// Writes the values that were coded or read, before their patches.
    pub(super) fn dequantise(&self, isa: Isa, coding: &Coding, out: &mut [f32], store: Store) {
        self.blocks.dequantise(isa, coding.dequantiser(), out, store);
        if coding.step > SAFE_STEP {
            out.iter_mut().for_each(|value| *value = value.clamp(f32::MIN, f32::MAX));
        }
    }
}

/// Applies stored patches to `elements` of `width` bytes.
pub(super) fn patch(patches: &[u8], elements: &mut [u8], width: usize) -> Result<()> {
    for_each_patch(patches, elements.len() / width, width, |position, element| {
        elements[position * width..][..width].copy_from_slice(element);
    })
}

/// Shows `visit` the position and the bytes of each stored patch to `len` elements.
pub(super) fn for_each_patch(
    patches: &[u8],
    len: usize,
    width: usize,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let (mut reader, mut next) = (Reader::new(patches, "a patch"), 0);
    while !reader.rest().is_empty() {
        let code = reader.varint()?;
        ensure!(code >> 1 < len - next, Corrupt, "a patch lies past the chunk's {len} elements");
        next += (code >> 1) + 1;
        visit(next - 1, if code & 1 == 1 { reader.take(width)? } else { &[0; 8][..width] });
    }
    Ok(())
}
