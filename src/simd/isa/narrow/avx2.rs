//! Narrow lanes on AVX2.

use bytemuck::cast;

use super::Narrow;
use crate::simd::isa::avx2::{Pair, on_both_registers, pair};
use crate::simd::isa::{Avx2, ByteOps, LANES, Simd};

impl Narrow for Avx2 {
    type ByteMask = Pair;
    type WordMask = Pair;

    on_both_registers! {
        greater_i8(a, b) = avx2._mm256_cmpgt_epi8;
        abs_i8(a) = avx2._mm256_abs_epi8;
        min_u8(a, b) = avx2._mm256_min_epu8;
        mul_u16(a, b) = avx2._mm256_mullo_epi16;
        mul_high_u16(a, b) = avx2._mm256_mulhi_epu16;
        add_u16(a, b) = avx2._mm256_add_epi16;
        sub_u16(a, b) = avx2._mm256_sub_epi16;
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

    #[inline(always)]
    fn spread_sign_u16(self, a: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_srai_epi16::<15>(a[i]))
    }

    #[inline(always)]
    fn at_least_u16(self, a: Pair, b: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_cmpeq_epi16(self.avx2._mm256_max_epu16(a[i], b[i]), a[i]))
    }

    #[inline(always)]
    fn select_u16(self, mask: Pair, yes: Pair, no: Pair) -> Pair {
        self.select(mask, yes, no)
    }

    #[inline(always)]
    fn alternate_u16(self, even: Pair, odd: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_blend_epi16::<0xAA>(even[i], odd[i]))
    }
}
