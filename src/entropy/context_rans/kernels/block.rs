//! The sizes of a block and of the states that code it.

use crate::simd::isa::BYTES;

pub(crate) const BLOCK: usize = BYTES;
pub(crate) const CONTEXTS: usize = 16;
pub(crate) const SYMBOLS: usize = 16;
/// The last symbol then covers all magnitudes to 120.
pub(crate) const MAX_SHIFT: u8 = 3;
/// The least that a state can be between steps.
pub(crate) const LEAST_STATE: u32 = 1 << 16;
/// Four blocks in flight hide the time that a step takes.
pub(crate) const MAX_STATES: usize = 4 * BLOCK_STATES;
/// Vector kernels need this many. With fewer, scalar twins take the steps.
pub(crate) const BLOCK_STATES: usize = BLOCK / 2;
/// The most bytes of words that a block takes.
pub(crate) const BLOCK_BYTES: usize = 2 * BLOCK_STATES;
/// The most bytes of details that it takes.
pub(crate) const DETAIL_BYTES: usize = (1 + MAX_SHIFT as usize) * BLOCK / 8;

/// Integers and their contexts.
pub(crate) struct Blocks<'a, Integers> {
    pub(crate) integers: Integers,
    /// Each is below [`CONTEXTS`].
    pub(crate) contexts: &'a [[u8; BLOCK]],
    /// Gets a bit for each integer that takes the escape.
    pub(crate) escaped: &'a mut [u64],
}
