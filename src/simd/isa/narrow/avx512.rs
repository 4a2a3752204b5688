//! Narrow lanes on AVX-512.

use super::Narrow;
use crate::simd::isa::avx512::{Register, one_instruction};
use crate::simd::isa::{Avx512, LANES};

impl Narrow for Avx512 {
    type ByteMask = u64;

    one_instruction! {
        greater_i8(a: Register, b: Register) -> u64 = avx512bw._mm512_cmpgt_epi8_mask;
        abs_i8(a: Register) -> Register = avx512bw._mm512_abs_epi8;
        min_u8(a: Register, b: Register) -> Register = avx512bw._mm512_min_epu8;
        widen_i8(a: [i8; LANES]) -> Register = avx512f._mm512_cvtepi8_epi32;
        mul_u16(a: Register, b: Register) -> Register = avx512bw._mm512_mullo_epi16;
        shift_down_each(a: Register, counts: Register) -> Register = avx512f._mm512_srlv_epi32;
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
}
