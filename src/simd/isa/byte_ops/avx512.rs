//! Coding operations on AVX-512.

use std::arch::x86_64::{
    __m512i, _mm512_i32gather_epi32, _mm512_mask_compress_epi8, _mm512_mask_compress_epi16,
    _mm512_mask_expand_epi8, _mm512_mask_expand_epi16, _mm512_permutex2var_epi8, _mm512_permutexvar_epi8,
};

use bytemuck::cast;

use super::avx2::sum_pairs;
use super::{BYTES, ByteOps, CompressExpand, EVEN_THEN_ODD, Shuffles};
use crate::simd::isa::{Avx512, Simd};

type Register = __m512i;

/// For each count of leading lanes, the permute that puts their low words at the back of sixteen.
static TO_THE_BACK: [[u16; 16]; 17] = {
    let (mut orders, mut index) = ([[0; 16]; 17], 0);
    while index < 17 * 16 {
        orders[index / 16][index % 16] = 2 * ((index / 16 + index % 16) % 16) as u16;
        index += 1;
    }
    orders
};

/// For each count of leading 16-bit lanes, the permute that puts them at the back.
static ROTATIONS: Shuffles<64, 33> = {
    let (mut orders, mut index) = ([[0; 64]; 33], 0);
    while index < 33 * 32 {
        orders[index / 32][2 * (index % 32)] = (index / 32 + index % 32) as u8;
        index += 1;
    }
    Shuffles(orders)
};

/// The proof of AVX-512 with VBMI and VBMI2, which its first CPUs lack.
#[derive(Clone, Copy)]
pub(crate) struct Vbmi2(Avx512);

impl Vbmi2 {
    pub(crate) fn try_new(simd: Avx512) -> Option<Self> {
        (is_x86_feature_detected!("avx512vbmi") && is_x86_feature_detected!("avx512vbmi2"))
            .then_some(Self(simd))
    }

    #[inline(always)]
    pub(crate) fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(
            enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,bmi1,bmi2,lzcnt,popcnt"
        )]
        fn run<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the token proves these features.
        unsafe { run(kernel) }
    }
}

// Both moves stay within registers: their forms for memory are microcoded on Zen 4. They merge, since a
// move that zeroes waits there for whatever its destination held before.
impl CompressExpand for Vbmi2 {
    type Simd = Avx512;

    const HAS_QUICK_BIT_MOVES: bool = true;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn compress_u8(self, from: &[u8; BYTES], keep: u64, to: &mut [u8; BYTES]) {
        // SAFETY: the token proves VBMI2.
        *to = cast(unsafe { _mm512_mask_compress_epi8(cast(*from), keep, cast(*from)) });
    }

    #[inline(always)]
    fn expand_u8(self, from: &[u8; BYTES], keep: u64, spread: Register) -> Register {
        // SAFETY: the token proves VBMI2.
        unsafe { _mm512_mask_expand_epi8(spread, keep, cast(*from)) }
    }

    #[inline(always)]
    fn push_u16(self, a: Register, mask: u32, to: &mut [u8; BYTES]) -> usize {
        // SAFETY: the token proves VBMI2.
        let front = unsafe { _mm512_mask_compress_epi16(a, mask, a) };
        let count = mask.count_ones() as usize;
        *to = cast(self.0.avx512bw._mm512_permutexvar_epi16(cast(ROTATIONS.0[count]), front));
        2 * count
    }

    #[inline(always)]
    fn pull_u16(self, a: Register, mask: u32, from: &[u8; BYTES]) -> (Register, usize) {
        // SAFETY: the token proves VBMI2.
        (unsafe { _mm512_mask_expand_epi16(a, mask, cast(*from)) }, 2 * mask.count_ones() as usize)
    }

    #[inline(always)]
    fn look_up_256(self, table: &[u8; 4 * BYTES], indices: Register) -> Option<Register> {
        let [a, b, c, d]: [Register; 4] = cast(*table);
        // SAFETY: the token proves VBMI.
        let (low, high) =
            unsafe { (_mm512_permutex2var_epi8(a, indices, b), _mm512_permutex2var_epi8(c, indices, d)) };
        Some(self.0.avx512bw._mm512_mask_blend_epi8(self.0.top_bits_u8(indices), low, high))
    }

    #[inline(always)]
    fn look_up_64(self, table: &[u8; BYTES], columns: Register, rows: Register, shift: u32) -> Register {
        let s = self.0;
        let rows = s.avx512f._mm512_rolv_epi32(rows, s.splat(4u32.wrapping_sub(shift)));
        let indices = s.xor(rows, s.and(s.xor(rows, columns), s.splat_u8(15)));
        // SAFETY: the token proves VBMI.
        unsafe { _mm512_permutexvar_epi8(indices, cast(*table)) }
    }
}

impl ByteOps for Avx512 {
    #[inline(always)]
    fn splat_u8(self, value: u8) -> Register {
        self.avx512f._mm512_set1_epi8(value as i8)
    }

    #[inline(always)]
    fn sum_of_each(self, a: Register, b: Register) -> [u32; 2] {
        let [low, high] = self.interleave::<4>(a, b);
        sum_pairs(self.avx2, self.sse2, cast(self.add(low, high)))
    }

    #[inline(always)]
    fn add_u8(self, a: Register, b: Register) -> Register {
        self.avx512bw._mm512_add_epi8(a, b)
    }

    #[inline(always)]
    fn sub_u8(self, a: Register, b: Register) -> Register {
        self.avx512bw._mm512_sub_epi8(a, b)
    }

    #[inline(always)]
    fn equal_u8(self, a: Register, b: Register) -> Register {
        self.spread_bits_u8(self.avx512bw._mm512_cmpeq_epi8_mask(a, b))
    }

    #[inline(always)]
    fn sum_u8(self, a: Register) -> Register {
        self.avx512bw._mm512_sad_epu8(a, self.splat(0))
    }

    #[inline(always)]
    fn top_bits_u8(self, a: Register) -> u64 {
        self.avx512bw._mm512_movepi8_mask(a)
    }

    #[inline(always)]
    fn spread_bits_u8(self, bits: u64) -> Register {
        self.avx512bw._mm512_movm_epi8(bits)
    }

    #[inline(always)]
    fn look_up_u8(self, table: [u8; 16], indices: Register) -> Register {
        let within = self.avx512bw._mm512_cmplt_epu8_mask(indices, self.splat_u8(16));
        self.avx512bw._mm512_maskz_shuffle_epi8(within, cast([table; 4]), indices)
    }

    #[inline(always)]
    fn unzip_u8(self, a: Register, b: Register) -> [Register; 2] {
        let a = self.avx512bw._mm512_shuffle_epi8(a, cast([EVEN_THEN_ODD; 4]));
        let b = self.avx512bw._mm512_shuffle_epi8(b, cast([EVEN_THEN_ODD; 4]));
        [self.avx512f._mm512_unpacklo_epi64(a, b), self.avx512f._mm512_unpackhi_epi64(a, b)]
    }

    #[inline(always)]
    fn zip_u8(self, even: Register, odd: Register) -> [Register; 2] {
        [self.avx512bw._mm512_unpacklo_epi8(even, odd), self.avx512bw._mm512_unpackhi_epi8(even, odd)]
    }

    #[inline(always)]
    fn unzip_quarters(self, a: Register, b: Register) -> [Register; 2] {
        [self.avx512f._mm512_shuffle_i64x2::<0x88>(a, b), self.avx512f._mm512_shuffle_i64x2::<0xDD>(a, b)]
    }

    #[inline(always)]
    fn zip_quarters(self, even: Register, odd: Register) -> [Register; 2] {
        [
            self.avx512f._mm512_permutex2var_epi64(even, cast([0u64, 1, 8, 9, 2, 3, 10, 11]), odd),
            self.avx512f._mm512_permutex2var_epi64(even, cast([4u64, 5, 12, 13, 6, 7, 14, 15]), odd),
        ]
    }

    #[inline(always)]
    fn div_f32(self, a: Register, b: Register) -> Register {
        cast(self.avx512f._mm512_div_ps(cast(a), cast(b)))
    }

    #[inline(always)]
    fn u32_to_f32(self, a: Register) -> Register {
        cast(self.avx512f._mm512_cvtepu32_ps(a))
    }

    #[inline(always)]
    fn pull_words(self, a: Register, mask: u16, words: &[u8; 32]) -> (Register, usize) {
        let words = self.widen_u16(cast(*words));
        let placed = self.avx512f._mm512_mask_expand_epi32(words, mask, words);
        (self.select(mask, self.or(self.shl(a, 16), placed), a), 2 * mask.count_ones() as usize)
    }

    #[inline(always)]
    fn push_words(self, a: Register, mask: u16, words: &mut [u8; 32]) -> (Register, usize) {
        let count = mask.count_ones();
        // Merging rather than zeroing spares Zen a false dependency, and one permute moves and narrows.
        let front = self.avx512f._mm512_mask_compress_epi32(a, mask, a);
        let order = cast([TO_THE_BACK[count as usize], [0; 16]]);
        *words = cast::<_, [[u8; 32]; 2]>(self.avx512bw._mm512_permutexvar_epi16(order, front))[0];
        (self.select(mask, self.shr(a, 16), a), 2 * count as usize)
    }

    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: &Register) -> Register {
        // SAFETY: the token proves AVX-512, and the caller vouches for the indices.
        unsafe { _mm512_i32gather_epi32::<4>(*indices, table.as_ptr().cast()) }
    }
}
