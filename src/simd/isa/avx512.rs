//! AVX-512: a vector is one register, and a mask is 16 bits.

use std::arch::x86_64::{__m512i, _MM_FROUND_TO_NEAREST_INT, _mm512_stream_si512};

use bytemuck::cast;
pub(crate) use pulp::x86::V4 as Avx512;

use super::{LANES, Simd, avx2};

macro_rules! one_instruction {
    ($($name:ident($($operand:ident: $from:ty),+) -> $to:ty = $set:ident.$intrinsic:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: $from),+) -> $to {
            bytemuck::cast(self.$set.$intrinsic($(bytemuck::cast($operand)),+))
        }
    )*};
}
pub(super) use one_instruction;

pub(super) type Register = __m512i;

/// Narrows 64 lanes to bytes with signed saturation, or with unsigned saturation at the last step.
#[inline(always)]
fn pack_bytes<const SIGNED: bool>(simd: Avx512, a: [Register; 4]) -> [u8; 4 * LANES] {
    let x = simd.avx512bw;
    let (low, high) = (x._mm512_packs_epi32(a[0], a[1]), x._mm512_packs_epi32(a[2], a[3]));
    let bytes = if SIGNED { x._mm512_packs_epi16(low, high) } else { x._mm512_packus_epi16(low, high) };
    // Packing works within each 128-bit quarter, which interleaves groups of four.
    let order = cast([0u32, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
    cast(simd.avx512f._mm512_permutexvar_epi32(order, bytes))
}

impl Simd for Avx512 {
    type Vector = Register;
    type Mask = u16;
    const PREFETCHES_WELL: bool = true;

    one_instruction! {
        and(a: Register, b: Register) -> Register = avx512f._mm512_and_si512;
        or(a: Register, b: Register) -> Register = avx512f._mm512_or_si512;
        xor(a: Register, b: Register) -> Register = avx512f._mm512_xor_si512;
        add(a: Register, b: Register) -> Register = avx512f._mm512_add_epi32;
        sub(a: Register, b: Register) -> Register = avx512f._mm512_sub_epi32;
        mul(a: Register, b: Register) -> Register = avx512f._mm512_mullo_epi32;
        min(a: Register, b: Register) -> Register = avx512f._mm512_min_epi32;
        max(a: Register, b: Register) -> Register = avx512f._mm512_max_epi32;
        max_unsigned(a: Register, b: Register) -> Register = avx512f._mm512_max_epu32;
        shl_each(a: Register, counts: Register) -> Register = avx512f._mm512_sllv_epi32;
        greater(a: Register, b: Register) -> u16 = avx512f._mm512_cmpgt_epi32_mask;
        add_f32(a: Register, b: Register) -> Register = avx512f._mm512_add_ps;
        sub_f32(a: Register, b: Register) -> Register = avx512f._mm512_sub_ps;
        mul_f32(a: Register, b: Register) -> Register = avx512f._mm512_mul_ps;
        i32_to_f32(a: Register) -> Register = avx512f._mm512_cvtepi32_ps;
        truncate_to_i32(a: Register) -> Register = avx512f._mm512_cvttps_epi32;
        f16_to_f32(a: [u16; LANES]) -> Register = avx512f._mm512_cvtph_ps;
        narrow_u16(a: Register) -> [u16; LANES] = avx512f._mm512_cvtepi32_epi16;
        widen_u16(a: [u16; LANES]) -> Register = avx512f._mm512_cvtepu16_epi32;
        widen_u8(a: [u8; LANES]) -> Register = avx512f._mm512_cvtepu8_epi32;
    }

    #[inline(always)]
    fn shl(self, a: Register, count: u32) -> Register {
        self.avx512f._mm512_sllv_epi32(a, self.splat(count))
    }

    #[inline(always)]
    fn shr(self, a: Register, count: u32) -> Register {
        self.avx512f._mm512_srlv_epi32(a, self.splat(count))
    }

    #[inline(always)]
    fn shr_signed(self, a: Register, count: u32) -> Register {
        self.avx512f._mm512_srav_epi32(a, self.splat(count))
    }

    #[inline(always)]
    fn max_of_each(self, a: [Register; 4]) -> [i32; 4] {
        avx2::max_of_each(self.avx2, cast(a))
    }

    #[inline(always)]
    fn sum_f32(self, a: Register) -> f32 {
        avx2::sum_f32(self.avx, self.sse, cast(a))
    }

    #[inline(always)]
    fn look_up_bytes(self, table: [u8; 16], indices: Register) -> Register {
        self.avx512bw._mm512_shuffle_epi8(cast([table; 4]), indices)
    }

    #[inline(always)]
    fn f32_to_f16(self, a: Register) -> [u16; LANES] {
        cast(self.avx512f._mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(a)))
    }

    #[inline(always)]
    fn select(self, mask: u16, yes: Register, no: Register) -> Register {
        self.avx512f._mm512_mask_blend_epi32(mask, no, yes)
    }

    #[inline(always)]
    fn mask_bits(self, masks: [u16; 4]) -> u64 {
        cast(masks)
    }

    #[inline(always)]
    fn narrow_u8(self, a: [Register; 4]) -> [u8; 4 * LANES] {
        pack_bytes::<false>(self, a)
    }

    #[inline(always)]
    fn narrow_i8(self, a: [Register; 4]) -> [u8; 4 * LANES] {
        pack_bytes::<true>(self, a)
    }

    #[inline(always)]
    fn interleave<const WIDTH: usize>(self, a: Register, b: Register) -> [Register; 2] {
        match WIDTH {
            1 => [self.avx512bw._mm512_unpacklo_epi8(a, b), self.avx512bw._mm512_unpackhi_epi8(a, b)],
            2 => [self.avx512bw._mm512_unpacklo_epi16(a, b), self.avx512bw._mm512_unpackhi_epi16(a, b)],
            4 => [self.avx512f._mm512_unpacklo_epi32(a, b), self.avx512f._mm512_unpackhi_epi32(a, b)],
            _ => [self.avx512f._mm512_unpacklo_epi64(a, b), self.avx512f._mm512_unpackhi_epi64(a, b)],
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        avx2::prefetch(address);
    }

    #[inline(always)]
    unsafe fn stream(self, to: &mut [u8; 4 * LANES], a: Register) {
        let line = to.as_mut_ptr().cast::<Register>();
        // SAFETY: the token proves AVX-512, an aligned `line` is all of `to`, and the caller owes the fence.
        unsafe { if line.is_aligned() { _mm512_stream_si512(line, a) } else { avx2::stream(to, cast(a)) } }
    }

    #[inline(always)]
    fn fence(self) {
        avx2::fence();
    }
}
