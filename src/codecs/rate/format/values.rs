//! The values of a chunk that was coded or read, made a piece at a time so that each stays in cache.

use std::ops::Range;

use super::blocks::Cursor;
use super::header::QuantiserHeader;
use super::patches::Patches;
use super::transform::Transform;
use crate::codec::{ChunkCx, PIECE_LEN, PieceWork, Pieces};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Store};

#[derive(Default)]
struct PieceBuffers {
    dequantised: Buffer<f32>,
    transformed: Buffer<f32>,
}

pub(crate) struct ChunkValues<'a> {
    pub(crate) cursor: Cursor<'a>,
    pub(crate) quantiser: &'a QuantiserHeader,
    pub(crate) transform: Option<&'a Transform>,
}

impl ChunkValues<'_> {
    fn piece_len(&self) -> usize {
        match self.transform {
            Some(Transform::Factors(product)) => product.piece_len(PIECE_LEN),
            _ => PIECE_LEN,
        }
    }

    /// Writes the elements as they are before their patches.
    pub(crate) fn write(self, out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
        let (piece_len, Self { mut cursor, quantiser, transform }) = (self.piece_len(), self);
        let (isa, range, dequantiser) = (cx.isa, cx.range(), quantiser.dequantiser());
        cx.write_as(TypeEx::Float, out, |floats, cx| {
            let (floats, store) = (floats.floats(), cx.store);
            let Some(transform) = transform else {
                cursor.dequantise(isa, dequantiser, floats, store);
                return Ok(());
            };
            cx.with_spare(|buffers: &mut PieceBuffers, cx| {
                for piece in cx.pieces(piece_len) {
                    let values = grown(&mut buffers.dequantised, piece.len())?;
                    cursor.dequantise(isa, dequantiser, values, Store::Cached);
                    transform.apply(isa, range.start + piece.start, values, &mut floats[piece], store);
                }
                Ok(())
            })
        })
    }

    /// Lends `work` the patched elements of an `f32` tensor.
    pub(super) fn in_pieces(self, patches: &[u8], cx: &mut ChunkCx, work: PieceWork) -> Result<()> {
        let mut patches = Patches::new(patches, cx.range().len(), size_of::<f32>());
        let (patch, isa, start) = (patches.read()?, cx.isa, cx.range().start);
        cx.with_spare(|buffers, cx| {
            work(&mut PatchedPieces { values: self, isa, start, patches, patch, buffers }, cx)
        })
    }
}

struct PatchedPieces<'a> {
    values: ChunkValues<'a>,
    isa: Isa,
    /// The chunk's first element.
    start: usize,
    patches: Patches<'a>,
    /// The next one.
    patch: Option<(usize, &'a [u8])>,
    buffers: &'a mut PieceBuffers,
}

impl Pieces for PatchedPieces<'_> {
    fn piece_len(&self) -> usize {
        self.values.piece_len()
    }

    fn read(&mut self, piece: Range<usize>) -> Result<&[f32]> {
        let (ChunkValues { cursor, quantiser, transform }, isa) = (&mut self.values, self.isa);
        let mut values = grown(&mut self.buffers.dequantised, piece.len())?;
        cursor.dequantise(isa, quantiser.dequantiser(), values, Store::Cached);
        if let Some(transform) = transform {
            let out = grown(&mut self.buffers.transformed, piece.len())?;
            transform.apply(isa, self.start + piece.start, values, out, Store::Cached);
            values = out;
        }
        while let Some((position, element)) = self.patch.filter(|&(position, _)| position < piece.end) {
            values[position - piece.start] = bytemuck::pod_read_unaligned(element);
            self.patch = self.patches.read()?;
        }
        Ok(values)
    }
}
