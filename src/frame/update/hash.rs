//! The hash by which a frame names its base and its result.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::codec::{ChunkCx, Chunks, DEFAULT_CHUNK_LEN, Domain};
use crate::codecs::steps::PIECE_LEN;
use crate::error::Result;
use crate::exec::Context;
use crate::tensor::TensorView;

/// A sum over pieces, which any thread can add to while it has one in cache.
#[derive(Default)]
pub(super) struct TensorHash(AtomicU64);

impl TensorHash {
    pub(super) fn of(tensor: &TensorView, cx: &mut Context) -> Result<u64> {
        let (hash, chunks) = (Self::default(), Chunks::new(tensor.layout(), DEFAULT_CHUNK_LEN));
        chunks.zip(tensor, Domain::Elements, 0..chunks.count(), cx, |_, values, cx| {
            hash.add_chunk(values.bytes(), cx);
            Ok(())
        })?;
        Ok(hash.finish())
    }

    /// What adds a piece of the current chunk, given the range of its elements.
    pub(super) fn adder<'a>(&'a self, chunk: &'a [u8], cx: &ChunkCx) -> impl Fn(Range<usize>) + use<'a> {
        let (start, width) = (cx.range().start, cx.layout().type_ex().width());
        move |piece| {
            let hash = twox_hash::XxHash3_64::oneshot(&chunk[piece.start * width..piece.end * width]);
            // Odd, so that no bit of the piece's hash is lost.
            let factor = 2 * ((start + piece.start) / PIECE_LEN) as u64 + 1;
            self.0.fetch_add(hash.wrapping_mul(factor), Relaxed);
        }
    }

    pub(super) fn add_chunk(&self, chunk: &[u8], cx: &ChunkCx) {
        let (len, add) = (cx.range().len(), self.adder(chunk, cx));
        (0..len).step_by(PIECE_LEN).for_each(|start| add(start..len.min(start + PIECE_LEN)));
    }

    pub(super) fn finish(self) -> u64 {
        self.0.into_inner()
    }
}
