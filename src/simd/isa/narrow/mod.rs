//! Comparing, choosing and multiplying in lanes narrower than 32 bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;

use super::{ByteOps, LANES};

/// Operations named `_u8` or `_i8` read a vector as 64 bytes, and those named `_u16` as 32 pairs of them.
pub(crate) trait Narrow: ByteOps {
    type ByteMask: Copy;
    type WordMask: Copy;

    fn greater_i8(self, a: Self::Vector, b: Self::Vector) -> Self::ByteMask;
    fn select_u8(self, mask: Self::ByteMask, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    fn byte_mask_bits(self, mask: Self::ByteMask) -> u64;
    fn abs_i8(self, a: Self::Vector) -> Self::Vector;
    fn min_u8(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn widen_i8(self, a: [i8; LANES]) -> Self::Vector;
    /// The low 16 bits of each product.
    fn mul_u16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The high byte of each pair, moved down.
    fn high_of_u16(self, a: Self::Vector) -> Self::Vector;
    /// The high 16 bits of each product.
    fn mul_high_u16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add_u16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub_u16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// All ones where the top bit is set, and 0 elsewhere.
    fn spread_sign_u16(self, a: Self::Vector) -> Self::Vector;
    fn at_least_u16(self, a: Self::Vector, b: Self::Vector) -> Self::WordMask;
    fn select_u16(self, mask: Self::WordMask, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    /// The even pairs of `even`, and the odd ones of `odd`.
    fn alternate_u16(self, even: Self::Vector, odd: Self::Vector) -> Self::Vector;

    /// The low byte of each pair.
    #[inline(always)]
    fn low_of_u16(self, a: Self::Vector) -> Self::Vector {
        self.and(a, self.splat(0x00FF_00FF))
    }
}
