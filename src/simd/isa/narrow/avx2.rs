//! Narrow lanes on AVX2.

use bytemuck::cast;

use super::Narrow;
use crate::simd::isa::avx2::{Pair, on_both_registers};
use crate::simd::isa::{Avx2, ByteOps, LANES, Simd};

impl Narrow for Avx2 {
    type ByteMask = Pair;

    on_both_registers! {
        greater_i8(a, b) = avx2._mm256_cmpgt_epi8;
        abs_i8(a) = avx2._mm256_abs_epi8;
        min_u8(a, b) = avx2._mm256_min_epu8;
        mul_u16(a, b) = avx2._mm256_mullo_epi16;
        shift_down_each(a, counts) = avx2._mm256_srlv_epi32;
    }

    #[inline(always)]
    fn select_u8(self, mask: Pair, yes: Pair, no: Pair) -> Pair {
        self.select(mask, yes, no)
    }

    #[inline(always)]
    fn byte_mask_bits(self, mask: Pair) -> u64 {
        self.top_bits_u8(mask)
    }

    #[inline(always)]
    fn widen_i8(self, a: [i8; LANES]) -> Pair {
        let [low, high]: [u64; 2] = cast(a);
        [self.avx2._mm256_cvtepi8_epi32(cast([low, 0])), self.avx2._mm256_cvtepi8_epi32(cast([high, 0]))]
    }

    #[inline(always)]
    fn high_of_u16(self, a: Pair) -> Pair {
        [self.avx2._mm256_srli_epi16::<8>(a[0]), self.avx2._mm256_srli_epi16::<8>(a[1])]
    }
}
