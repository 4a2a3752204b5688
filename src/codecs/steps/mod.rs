//! Elements as steps from those of a base, which is how a lossless codec codes against one.
//! `docs/format/base.md` has the layout.
//!
//! An optimiser moves all weights by about as much, while a float's codes lie twice as far apart with each
//! exponent. So the old exponent says both how likely a value is to change and how large its step is.

mod format;
pub(crate) mod kernels;
mod search;

use std::ops::Range;

pub(crate) use format::decode::{Changes, DecodeMemory, decode};
pub(crate) use search::encode::{encode, max_len};

/// The payload version that is written.
pub(crate) const VERSION: u8 = 2;
/// Long, since a chunk has tables of its own and few of its elements may have changed.
pub(crate) const CHUNK_LEN: usize = 1 << 18;
/// The elements that a coder reads at a time, and shows its caller while they are in cache.
pub(crate) const PIECE_LEN: usize = 1 << 14;

/// A chunk of `len` elements in pieces, each with its groups of 64.
fn pieces(len: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let piece = move |start: usize| start..len.min(start + PIECE_LEN);
    (0..len)
        .step_by(PIECE_LEN)
        .map(piece)
        .map(|piece| (piece.clone(), piece.start / 64..piece.end.div_ceil(64)))
}
