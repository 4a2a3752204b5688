//! The vector operations that kernels are written in, and their form on each instruction set.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bit_moves;
mod byte_ops;
mod narrow;
#[cfg(target_arch = "aarch64")]
mod neon;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512;
pub(crate) use bit_moves::BitMoves;
#[cfg(target_arch = "x86_64")]
pub(crate) use byte_ops::Vbmi2;
pub(crate) use byte_ops::{BYTES, ByteOps, CompressExpand};
use bytemuck::Pod;
pub(crate) use narrow::Narrow;
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;

use super::{INFINITY, MAGNITUDE};

/// Lanes in a vector on every instruction set, so that sums are taken in one order everywhere.
pub(crate) const LANES: usize = 16;

/// How far ahead of a streaming read to prefetch, in bytes.
pub(crate) const PREFETCH_DISTANCE: usize = 2048;

/// Operations on 16 lanes of 32 bits. A lane has no type: the operation says how to read it.
///
/// Only operations that agree bit for bit on every CPU are here, which rules out FMA and float min and max.
pub(crate) trait Simd: Copy {
    type Vector: Pod;
    type Mask: Copy;
    /// Whether CPUs with this instruction set, left alone, prefetch fast enough for a kernel that reads steadily.
    const PREFETCHES_WELL: bool = false;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Integer arithmetic wraps.
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Of signed integers.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Of signed integers.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn max_unsigned(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The largest lane of each vector, as signed integers.
    fn max_of_each(self, a: [Self::Vector; 4]) -> [i32; 4];
    /// `count` is below 32.
    fn shl(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// Shifts in zeros; `count` is below 32.
    fn shr(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// Shifts in copies of the sign; `count` is below 32.
    fn shr_signed(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// Every lane of `counts` is below 32.
    fn shl_each(self, a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// Replaces each of the 64 bytes of `indices`, all below 16, by that entry of `table`.
    fn look_up_bytes(self, table: [u8; 16], indices: Self::Vector) -> Self::Vector;

    fn add_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Adds the upper half of the lanes to the lower, again and again.
    fn sum_f32(self, a: Self::Vector) -> f32;
    fn i32_to_f32(self, a: Self::Vector) -> Self::Vector;
    /// Toward zero. CPUs disagree on NaN and on values outside `i32`, so clamp first.
    fn truncate_to_i32(self, a: Self::Vector) -> Self::Vector;
    fn f32_to_f16(self, a: Self::Vector) -> [u16; LANES];
    fn f16_to_f32(self, a: [u16; LANES]) -> Self::Vector;

    /// Of signed integers.
    fn greater(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn select(self, mask: Self::Mask, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    /// Lane `i` of mask `m` becomes bit `16 * m + i`.
    fn mask_bits(self, masks: [Self::Mask; 4]) -> u64;

    /// Every lane is in `0..=65535`.
    fn narrow_u16(self, a: Self::Vector) -> [u16; LANES];
    /// Every lane is in `0..=255`.
    fn narrow_u8(self, a: [Self::Vector; 4]) -> [u8; 4 * LANES];
    /// Saturates signed lanes.
    fn narrow_i8(self, a: [Self::Vector; 4]) -> [u8; 4 * LANES];
    fn widen_u16(self, a: [u16; LANES]) -> Self::Vector;
    fn widen_u8(self, a: [u8; LANES]) -> Self::Vector;

    /// Within each 16 bytes, elements of `WIDTH` bytes taken from `a` and `b` in turn: the first vector has
    /// those of the low 8 bytes, the second those of the high 8.
    fn interleave<const WIDTH: usize>(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch(self, address: *const u8);

    /// Stores past the cache if the CPU can and `to` is aligned for it.
    ///
    /// # Safety
    /// This thread must call [`Self::fence`] before anything else touches `to`.
    #[inline(always)]
    unsafe fn stream(self, to: &mut [u8; 4 * LANES], a: Self::Vector) {
        self.store(to, a);
    }

    #[inline(always)]
    fn fence(self) {}

    /// Reads any 64-byte array, at any alignment.
    #[inline(always)]
    fn load<T: Pod>(self, from: &T) -> Self::Vector {
        bytemuck::cast(*from)
    }

    /// Writes any 64-byte array, at any alignment.
    #[inline(always)]
    fn store<T: Pod>(self, to: &mut T, a: Self::Vector) {
        *to = bytemuck::cast(a);
    }

    /// [`Self::load`] for a walk through memory that may be out of cache.
    #[inline(always)]
    fn load_ahead<T: Pod>(self, from: &T) -> Self::Vector {
        self.prefetch_ahead(from);
        self.load(from)
    }

    #[inline(always)]
    fn prefetch_ahead<T>(self, of: &T) {
        self.prefetch_beyond(of, PREFETCH_DISTANCE);
    }

    #[inline(always)]
    fn prefetch_beyond<T>(self, of: &T, distance: usize) {
        self.prefetch(std::ptr::from_ref(of).cast::<u8>().wrapping_add(distance));
    }

    /// [`Self::prefetch_beyond`], for a kernel with little to do between its loads.
    /// Asking speeds such a kernel up on Zen 3, which has AVX2, and slows it on Zen 4, which has AVX-512.
    #[inline(always)]
    fn prefetch_if_helpful<T>(self, of: &T, distance: usize) {
        if !Self::PREFETCHES_WELL {
            self.prefetch_beyond(of, distance);
        }
    }

    #[inline(always)]
    fn lanes(self, a: Self::Vector) -> [u32; LANES] {
        bytemuck::cast(a)
    }

    #[inline(always)]
    fn splat(self, value: u32) -> Self::Vector {
        bytemuck::cast([value; LANES])
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> Self::Vector {
        self.splat(value.to_bits())
    }

    #[inline(always)]
    fn magnitude(self, a: Self::Vector) -> Self::Vector {
        self.and(a, self.splat(MAGNITUDE))
    }

    #[inline(always)]
    fn sign(self, a: Self::Vector) -> Self::Vector {
        self.and(a, self.splat(!MAGNITUDE))
    }

    #[inline(always)]
    fn is_nan(self, magnitude: Self::Vector) -> Self::Mask {
        self.greater(magnitude, self.splat(INFINITY))
    }

    #[inline(always)]
    fn is_not_finite(self, magnitude: Self::Vector) -> Self::Mask {
        self.greater(magnitude, self.splat(INFINITY - 1))
    }
}
