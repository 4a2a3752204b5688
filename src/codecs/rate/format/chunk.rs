//! A chunk's payload: block levels, bit planes, entropy-coded high parts, and patches.

use super::blocks::{Blocks, Cursor};
use super::header::QuantiserHeader;
use super::patches;
use super::runs::{self, Run};
use crate::codecs::rate::kernels::BLOCK;
use crate::element::TypeEx;
use crate::entropy::context_rans::{self, StreamCoder};
use crate::error::Result;
use crate::simd::{Isa, Prefetcher, Store, update};
use crate::wire::Reader;

/// The room for a payload of `len` elements, with 16 planes and a patch for each.
pub(crate) fn max_len(len: usize, type_ex: TypeEx) -> usize {
    let blocks = len.div_ceil(BLOCK);
    runs::max_len(blocks) + context_rans::max_len(blocks) + blocks * BLOCK * (4 + type_ex.width())
}

/// The room for [`Chunk::keep_symbols`].
pub(crate) fn symbols_len(len: usize) -> usize {
    BLOCK + len.next_multiple_of(BLOCK)
}

/// The chunk that is being written or read. Its buffers are reused from one to the next.
#[derive(Default)]
pub(crate) struct Chunk {
    /// The positions to patch, in any order.
    pub(crate) patches: Vec<u32>,
    pub(crate) runs: Vec<Run>,
    pub(crate) blocks: Blocks,
    pub(crate) coder: StreamCoder,
    /// Of the last that was written.
    pub(crate) stream_len: usize,
}

impl Chunk {
    /// Writes what was coded, with patches from `elements`, and returns its length.
    pub(crate) fn write(
        &mut self,
        isa: Isa,
        quantiser: &QuantiserHeader,
        (elements, width): (&[u8], usize),
        out: &mut [u8],
    ) -> usize {
        let mut at = runs::write(isa, &self.runs, self.blocks.classes.len(), out);
        for planes in self.blocks.stored_planes() {
            out[at..][..planes.len()].copy_from_slice(planes);
            at += planes.len();
        }
        self.stream_len = match self.blocks.coded.len() {
            0 => 0,
            _ => self.coder.finish(isa, quantiser.model.tables(), &mut out[at..]),
        };
        at += self.stream_len;
        at + patches::write(&mut self.patches, (elements, width), &mut out[at..])
    }

    /// Copies the high parts of the chunk that was written, after the length of their stream.
    pub(crate) fn keep_symbols(&self, isa: Isa, symbols: &mut [u8]) {
        let (head, rest) = symbols.split_at_mut(BLOCK);
        let high_parts: &[u8] = bytemuck::cast_slice(self.blocks.high_parts().as_flattened());
        head[..size_of::<usize>()].copy_from_slice(&self.stream_len.to_ne_bytes());
        update::copy(isa, high_parts, &mut rest[..high_parts.len()], Store::Streamed);
    }

    /// Reads the `len` values from element `start` on, and returns them with the bytes of their patches.
    /// `symbols` that were [kept](Self::keep_symbols) stand in for the entropy stream.
    pub(crate) fn read<'a>(
        &'a mut self,
        (isa, upcoming): (Isa, Prefetcher),
        quantiser: &'a QuantiserHeader,
        (start, len): (usize, usize),
        (payload, symbols): (&'a [u8], &'a [u8]),
    ) -> Result<(Cursor<'a>, &'a [u8])> {
        let (blocks, kept) = (&mut self.blocks, symbols.split_at_checked(BLOCK));
        let rest = runs::read(isa, payload, quantiser.mode, len.div_ceil(BLOCK), &mut self.runs)?;
        blocks.classify(isa, (&self.runs, len), quantiser.mode)?;
        let mut reader = Reader::new(rest, "a bit plane");
        for planes in blocks.stored_planes() {
            planes.copy_from_slice(reader.take(planes.len())?);
        }
        if let Some((head, high_parts)) = kept {
            reader.take(bytemuck::pod_read_unaligned(&head[..size_of::<usize>()]))?;
            let mut cursor = blocks.cursor();
            cursor.high_parts = bytemuck::cast_slice(high_parts).as_chunks().0;
            return Ok((cursor, reader.rest()));
        }
        let (tables, offsets) =
            ((quantiser.model.tables(), quantiser.layout), quantiser.profile.offsets(start));
        let patches = match blocks.prepare(isa, quantiser.mode, offsets)? {
            ([], _) => reader.rest(),
            coded => self.coder.read((isa, upcoming), tables, coded, reader.rest())?,
        };
        Ok((blocks.cursor(), patches))
    }
}
