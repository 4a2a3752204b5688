//! A chunk's payload: block levels, bit planes, entropy-coded high parts, and patches.

use super::blocks::{Blocks, Cursor};
use super::header::QuantiserHeader;
use super::patches;
use super::runs::{self, Run};
use crate::codecs::rate::kernels::BLOCK;
use crate::element::TypeEx;
use crate::entropy::context_rans::{self, StreamCoder};
use crate::error::Result;
use crate::simd::{Isa, Store};
use crate::wire::Reader;

/// Steps up to this cannot carry an integer past the largest `f32`.
const SAFE_STEP: f32 = 1e30;

/// The room for a payload of `len` elements, with 16 planes and a patch for each.
pub(crate) fn max_len(len: usize, type_ex: TypeEx) -> usize {
    let blocks = len.div_ceil(BLOCK);
    runs::max_len(blocks) + context_rans::max_len(blocks) + blocks * BLOCK * (4 + type_ex.width())
}

/// The chunk that is being written or read. Its buffers are reused from one to the next.
#[derive(Default)]
pub(crate) struct Chunk {
    /// The positions to patch, in any order.
    pub(crate) patches: Vec<u32>,
    pub(crate) runs: Vec<Run>,
    pub(crate) blocks: Blocks,
    pub(crate) coder: StreamCoder,
}

impl Chunk {
    /// Writes what was coded, with patches from `elements`, and returns its length.
    pub(crate) fn write(
        &mut self,
        quantiser: &QuantiserHeader,
        (elements, width): (&[u8], usize),
        out: &mut [u8],
    ) -> usize {
        let mut at = runs::write(&self.runs, self.blocks.classes.len(), out);
        for planes in self.blocks.stored_planes() {
            out[at..][..planes.len()].copy_from_slice(planes);
            at += planes.len();
        }
        if !self.blocks.high_parts().0.is_empty() {
            at += self.coder.finish(quantiser.model.tables(), self.blocks.high_parts(), &mut out[at..]);
        }
        at + patches::write(&mut self.patches, (elements, width), &mut out[at..])
    }

    /// Reads the `len` values from element `start` on, and returns the bytes of their patches.
    pub(crate) fn read<'a>(
        &mut self,
        isa: Isa,
        quantiser: &'a QuantiserHeader,
        (start, len): (usize, usize),
        payload: &'a [u8],
    ) -> Result<&'a [u8]> {
        let blocks = &mut self.blocks;
        let rest = runs::read(payload, quantiser.mode, len.div_ceil(BLOCK), &mut self.runs)?;
        blocks.prepare(isa, (&self.runs, len), quantiser.mode, quantiser.profile.offsets(start))?;
        let mut reader = Reader::new(rest, "a bit plane");
        for planes in blocks.stored_planes() {
            planes.copy_from_slice(reader.take(planes.len())?);
        }
        if blocks.high_parts().0.is_empty() {
            return Ok(reader.rest());
        }
        self.coder.read(isa, quantiser.model.tables(), blocks.high_parts_mut(), reader.rest())
    }

    /// Writes the next values that were coded or read, before any transform or patch.
    pub(crate) fn dequantise(
        &self,
        isa: Isa,
        quantiser: &QuantiserHeader,
        cursor: &mut Cursor,
        out: &mut [f32],
        store: Store,
    ) {
        self.blocks.dequantise(isa, quantiser.dequantiser(), cursor, out, store);
        if quantiser.step > SAFE_STEP {
            out.iter_mut().for_each(|value| *value = value.clamp(f32::MIN, f32::MAX));
        }
    }
}
