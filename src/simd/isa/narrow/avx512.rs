//! Narrow lanes on AVX-512.

use super::Narrow;
use crate::simd::isa::avx512::{Register, one_instruction};
use crate::simd::isa::{Avx512, LANES};

impl Narrow for Avx512 {
    type ByteMask = u64;
    type WordMask = u32;

    one_instruction! {
        greater_i8(a: Register, b: Register) -> u64 = avx512bw._mm512_cmpgt_epi8_mask;
        abs_i8(a: Register) -> Register = avx512bw._mm512_abs_epi8;
        min_u8(a: Register, b: Register) -> Register = avx512bw._mm512_min_epu8;
        widen_i8(a: [i8; LANES]) -> Register = avx512f._mm512_cvtepi8_epi32;
        mul_u16(a: Register, b: Register) -> Register = avx512bw._mm512_mullo_epi16;
        mul_high_u16(a: Register, b: Register) -> Register = avx512bw._mm512_mulhi_epu16;
        add_u16(a: Register, b: Register) -> Register = avx512bw._mm512_add_epi16;
        sub_u16(a: Register, b: Register) -> Register = avx512bw._mm512_sub_epi16;
        at_least_u16(a: Register, b: Register) -> u32 = avx512bw._mm512_cmpge_epu16_mask;
    }

    #[inline(always)]
    fn select_u8(self, mask: u64, yes: Register, no: Register) -> Register {
        self.avx512bw._mm512_mask_blend_epi8(mask, no, yes)
    }

    #[inline(always)]
    fn byte_mask_bits(self, mask: u64) -> u64 {
        mask
    }

    #[inline(always)]
    fn high_of_u16(self, a: Register) -> Register {
        self.avx512bw._mm512_srli_epi16::<8>(a)
    }

    #[inline(always)]
    fn spread_sign_u16(self, a: Register) -> Register {
        self.avx512bw._mm512_srai_epi16::<15>(a)
    }

    #[inline(always)]
    fn select_u16(self, mask: u32, yes: Register, no: Register) -> Register {
        self.avx512bw._mm512_mask_blend_epi16(mask, no, yes)
    }

    #[inline(always)]
    fn alternate_u16(self, even: Register, odd: Register) -> Register {
        self.select_u16(0xAAAA_AAAA, odd, even)
    }
}
