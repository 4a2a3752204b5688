//! What the kernels know of a block.

pub(crate) use crate::entropy::context_rans::BLOCK;

/// The largest shift, at which integers still convert to `f32` exactly.
pub(crate) const MAX_SHIFT: u8 = 16;

/// One bit of every value in a block, little-endian.
pub(crate) type Plane = [u8; BLOCK / 8];

/// How one block is coded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(2))]
pub(crate) struct BlockClass {
    /// This plus a column's offset gives a value's context.
    pub(crate) base: i8,
    pub(crate) shift: u8,
}

impl BlockClass {
    /// All zeros, with no high parts, contexts or planes.
    pub(crate) const EMPTY: Self = Self { base: i8::MIN, shift: 0 };

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.base == Self::EMPTY.base
    }
}

/// A value for each column of a matrix, read a block at a time in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a, T> {
    /// One period, continued for `BLOCK - 1` more so that no block wraps.
    values: &'a [T],
    at: usize,
}

impl<'a, T> Columns<'a, T> {
    /// Starts at element `start` of the matrix. The period must be at least a block.
    pub(crate) fn new(values: &'a [T], start: usize) -> Self {
        assert!(values.len() >= 2 * BLOCK - 1);
        Self { values, at: start % (values.len() + 1 - BLOCK) }
    }

    #[inline(always)]
    pub(crate) fn next_block(&mut self) -> &'a [T; BLOCK] {
        let (at, period) = (self.at, self.values.len() + 1 - BLOCK);
        let block = self.values[at..at + BLOCK].first_chunk().expect("it is that long");
        self.at = (at + BLOCK).min((at + BLOCK).wrapping_sub(period));
        block
    }
}

#[inline(always)]
pub(super) fn bias(shift: u8) -> i32 {
    1 << shift >> 1
}
