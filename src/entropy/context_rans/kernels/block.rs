//! The sizes of a block, and what the kernels take for each.

use crate::simd::isa::{BYTES, LANES, Narrow};

pub(crate) const BLOCK: usize = BYTES;
pub(crate) const CONTEXTS: usize = 16;
pub(crate) const SYMBOLS: usize = 16;
/// With the sign, four integers' details fill a word.
pub(crate) const MAX_SHIFT: u8 = 3;
/// The least that a state can be between steps.
pub(crate) const LEAST_STATE: u32 = 1 << 16;
pub(crate) const MAX_STATES: usize = 2 * BLOCK_STATES;
/// Vector kernels need this many. With fewer, scalar twins take the steps.
pub(super) const BLOCK_STATES: usize = 2 * LANES;
/// Blocks that go through one stage before the next. Short loops keep more steps in flight than a long one.
pub(super) const TILE: usize = 32;
/// The most bytes of words that a block takes.
pub(crate) const BLOCK_BYTES: usize = 2 * 3 * LANES;

/// The low and the high 16 bits of each lane.
#[inline(always)]
pub(super) fn halves<S: Narrow>(s: S, lanes: S::Vector) -> [S::Vector; 2] {
    [s.and(lanes, s.splat(0xFFFF)), s.shr(lanes, 16)]
}

/// The blocks of a stream, or of a part of it.
pub(crate) struct Blocks<'a, Integers> {
    pub(crate) integers: Integers,
    /// Each is below [`CONTEXTS`].
    pub(crate) contexts: &'a [[u8; BLOCK]],
    /// Gets a bit for each integer that takes the escape.
    pub(crate) escaped: &'a mut [u64],
}
