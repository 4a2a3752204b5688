//! The values of a chunk that was coded or read, made a piece at a time so that each stays in cache.

use std::ops::Range;

use super::blocks::Cursor;
use super::chunk::Chunk;
use super::header::QuantiserHeader;
use super::patches::Patches;
use super::transform::Transform;
use crate::codec::ChunkCx;
use crate::codecs::rate::kernels::BLOCK;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::{Store, update};

/// 16 KiB, which leaves half of L1 for what streams past.
const PIECE: usize = 4096;

#[derive(Default)]
struct PieceBuffers {
    dequantised: Buffer<f32>,
    transformed: Buffer<f32>,
}

#[derive(Clone, Copy)]
pub(crate) struct ChunkValues<'a> {
    pub(crate) chunk: &'a Chunk,
    pub(crate) quantiser: &'a QuantiserHeader,
    pub(crate) transform: Option<&'a Transform>,
}

impl ChunkValues<'_> {
    /// Cuts the elements in `range` after whole blocks, and counts from its start.
    fn pieces(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let len = match self.transform {
            Some(Transform::Factors(product)) => product.piece_len(PIECE),
            _ => PIECE,
        };
        // A piece that ends within a row slows the rows around it, so such pieces are longer.
        let len = if len.is_multiple_of(BLOCK) { len } else { 8 * len };
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, cut) = (end, (range.start + end + 1).next_multiple_of(len) - range.start);
            end = cut.next_multiple_of(BLOCK).min(range.len());
            (start < end).then_some(start..end)
        })
    }

    /// Writes the elements as they are before their patches.
    pub(crate) fn write(self, out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
        let (Self { chunk, quantiser, transform }, isa, range) = (self, cx.isa, cx.range());
        cx.write_as(TypeEx::Float, out, |floats, cx| {
            let (floats, mut cursor, store) = (floats.floats(), Cursor::default(), cx.store);
            let Some(transform) = transform else {
                chunk.dequantise(isa, quantiser, &mut cursor, floats, store);
                return Ok(());
            };
            cx.scratch(|buffers: &mut PieceBuffers, _| {
                for piece in self.pieces(range.clone()) {
                    let values = grown(&mut buffers.dequantised, piece.len())?;
                    chunk.dequantise(isa, quantiser, &mut cursor, values, Store::Cached);
                    transform.apply(isa, range.start + piece.start, values, &mut floats[piece], store);
                }
                Ok(())
            })
        })
    }

    /// Adds `scale` times the patched elements of an `f32` tensor to `sum`, and counts those that are not zero.
    pub(super) fn accumulate(
        self,
        patches: &[u8],
        scale: f32,
        sum: &mut [f32],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let (Self { chunk, quantiser, transform }, isa, range) = (self, cx.isa, cx.range());
        let (mut patches, mut cursor, mut nonzero) =
            (Patches::new(patches, range.len(), 4), Cursor::default(), 0);
        let mut patch = patches.read()?;
        cx.scratch(|buffers: &mut PieceBuffers, _| {
            for piece in self.pieces(range.clone()) {
                let mut values = grown(&mut buffers.dequantised, piece.len())?;
                chunk.dequantise(isa, quantiser, &mut cursor, values, Store::Cached);
                if let Some(transform) = transform {
                    let out = grown(&mut buffers.transformed, piece.len())?;
                    transform.apply(isa, range.start + piece.start, values, out, Store::Cached);
                    values = out;
                }
                while let Some((position, element)) = patch.filter(|&(position, _)| position < piece.end) {
                    values[position - piece.start] = bytemuck::pod_read_unaligned(element);
                    patch = patches.read()?;
                }
                nonzero += update::add_scaled(isa, values, scale, &mut sum[piece]);
            }
            Ok(nonzero)
        })
    }
}
