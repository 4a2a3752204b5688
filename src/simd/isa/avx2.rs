//! AVX2: a vector is two 256-bit registers.

use std::arch::x86_64::{
    __m128i, __m256i, _MM_FROUND_TO_NEAREST_INT, _MM_HINT_T0, _mm_prefetch, _mm_stream_si128,
    _mm256_cvtph_ps, _mm256_cvtps_ph, _mm256_stream_si256,
};

use bytemuck::cast;

use super::{LANES, Simd};

// pulp's own V3 token leaves out F16C.
pulp::simd_type! {
    pub(crate) struct Avx2 {
        pub(crate) sse: "sse",
        pub(crate) sse2: "sse2",
        pub(crate) ssse3: "ssse3",
        pub(crate) sse4_1: "sse4.1",
        pub(crate) popcnt: "popcnt",
        pub(crate) avx: "avx",
        pub(crate) avx2: "avx2",
        pub(crate) bmi1: "bmi1",
        pub(crate) bmi2: "bmi2",
        pub(crate) fma: "fma",
        pub(crate) lzcnt: "lzcnt",
        pub(crate) f16c: "f16c",
    }
}

pub(super) type Pair = [__m256i; 2];

macro_rules! on_both_registers {
    ($($name:ident($($operand:ident),+) = $set:ident.$intrinsic:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: Pair),+) -> Pair {
            [cast(self.$set.$intrinsic($(cast($operand[0])),+)), cast(self.$set.$intrinsic($(cast($operand[1])),+))]
        }
    )*};
}
pub(super) use on_both_registers;

/// Builds two registers from an expression in the register's index.
macro_rules! pair {
    (|$index:ident| $register:expr) => {
        [pair!(@ $index = 0, $register), pair!(@ $index = 1, $register)]
    };
    (@ $index:ident = $value:literal, $register:expr) => {{
        let $index = $value;
        $register
    }};
}
pub(super) use pair;

impl Avx2 {
    /// Narrows 32 lanes to bytes with signed saturation, or with unsigned saturation at the last step.
    #[inline(always)]
    fn pack_bytes<const SIGNED: bool>(self, a: Pair, b: Pair) -> __m256i {
        let (a, b) = (self.avx2._mm256_packs_epi32(a[0], a[1]), self.avx2._mm256_packs_epi32(b[0], b[1]));
        let bytes =
            if SIGNED { self.avx2._mm256_packs_epi16(a, b) } else { self.avx2._mm256_packus_epi16(a, b) };
        // Packing works within each 128-bit half, which interleaves groups of four.
        self.avx2._mm256_permutevar8x32_epi32(bytes, cast([0u32, 4, 1, 5, 2, 6, 3, 7]))
    }
}

impl Simd for Avx2 {
    type Vector = Pair;
    type Mask = Pair;

    on_both_registers! {
        and(a, b) = avx2._mm256_and_si256;
        or(a, b) = avx2._mm256_or_si256;
        xor(a, b) = avx2._mm256_xor_si256;
        add(a, b) = avx2._mm256_add_epi32;
        sub(a, b) = avx2._mm256_sub_epi32;
        mul(a, b) = avx2._mm256_mullo_epi32;
        min(a, b) = avx2._mm256_min_epi32;
        max(a, b) = avx2._mm256_max_epi32;
        max_unsigned(a, b) = avx2._mm256_max_epu32;
        shl_each(a, counts) = avx2._mm256_sllv_epi32;
        greater(a, b) = avx2._mm256_cmpgt_epi32;
        add_f32(a, b) = avx._mm256_add_ps;
        sub_f32(a, b) = avx._mm256_sub_ps;
        mul_f32(a, b) = avx._mm256_mul_ps;
        i32_to_f32(a) = avx._mm256_cvtepi32_ps;
        truncate_to_i32(a) = avx._mm256_cvttps_epi32;
    }

    #[inline(always)]
    fn shl(self, a: Pair, count: u32) -> Pair {
        let count = cast([count; 8]);
        [self.avx2._mm256_sllv_epi32(a[0], count), self.avx2._mm256_sllv_epi32(a[1], count)]
    }

    #[inline(always)]
    fn shr(self, a: Pair, count: u32) -> Pair {
        let count = cast([count; 8]);
        [self.avx2._mm256_srlv_epi32(a[0], count), self.avx2._mm256_srlv_epi32(a[1], count)]
    }

    #[inline(always)]
    fn shr_signed(self, a: Pair, count: u32) -> Pair {
        let count = cast([count; 8]);
        [self.avx2._mm256_srav_epi32(a[0], count), self.avx2._mm256_srav_epi32(a[1], count)]
    }

    #[inline(always)]
    fn max_of_each(self, a: [Pair; 4]) -> [i32; 4] {
        max_of_each(self.avx2, a)
    }

    #[inline(always)]
    fn sum_f32(self, a: Pair) -> f32 {
        sum_f32(self.avx, self.sse, a)
    }

    #[inline(always)]
    fn look_up_bytes(self, table: [u8; 16], indices: Pair) -> Pair {
        let table = self.avx2._mm256_broadcastsi128_si256(cast(table));
        [self.avx2._mm256_shuffle_epi8(table, indices[0]), self.avx2._mm256_shuffle_epi8(table, indices[1])]
    }

    #[inline(always)]
    fn f32_to_f16(self, a: Pair) -> [u16; LANES] {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        // SAFETY: the token proves F16C.
        cast(unsafe { [_mm256_cvtps_ph::<NEAREST>(cast(a[0])), _mm256_cvtps_ph::<NEAREST>(cast(a[1]))] })
    }

    #[inline(always)]
    fn f16_to_f32(self, a: [u16; LANES]) -> Pair {
        let [low, high]: [__m128i; 2] = cast(a);
        // SAFETY: the token proves F16C.
        cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] })
    }

    #[inline(always)]
    fn select(self, mask: Pair, yes: Pair, no: Pair) -> Pair {
        [
            self.avx2._mm256_blendv_epi8(no[0], yes[0], mask[0]),
            self.avx2._mm256_blendv_epi8(no[1], yes[1], mask[1]),
        ]
    }

    #[inline(always)]
    fn mask_bits(self, masks: [Pair; 4]) -> u64 {
        let low = self.avx2._mm256_movemask_epi8(self.pack_bytes::<true>(masks[0], masks[1])) as u32;
        let high = self.avx2._mm256_movemask_epi8(self.pack_bytes::<true>(masks[2], masks[3])) as u32;
        u64::from(low) | u64::from(high) << 32
    }

    #[inline(always)]
    fn narrow_u16(self, a: Pair) -> [u16; LANES] {
        cast(self.avx2._mm256_permute4x64_epi64::<0b11_01_10_00>(self.avx2._mm256_packus_epi32(a[0], a[1])))
    }

    #[inline(always)]
    fn narrow_u8(self, a: [Pair; 4]) -> [u8; 4 * LANES] {
        cast([self.pack_bytes::<false>(a[0], a[1]), self.pack_bytes::<false>(a[2], a[3])])
    }

    #[inline(always)]
    fn narrow_i8(self, a: [Pair; 4]) -> [u8; 4 * LANES] {
        cast([self.pack_bytes::<true>(a[0], a[1]), self.pack_bytes::<true>(a[2], a[3])])
    }

    #[inline(always)]
    fn widen_u16(self, a: [u16; LANES]) -> Pair {
        let [low, high]: [__m128i; 2] = cast(a);
        [self.avx2._mm256_cvtepu16_epi32(low), self.avx2._mm256_cvtepu16_epi32(high)]
    }

    #[inline(always)]
    fn widen_u8(self, a: [u8; LANES]) -> Pair {
        let [low, high]: [u64; 2] = cast(a);
        [self.avx2._mm256_cvtepu8_epi32(cast([low, 0])), self.avx2._mm256_cvtepu8_epi32(cast([high, 0]))]
    }

    #[inline(always)]
    fn interleave<const WIDTH: usize>(self, a: Pair, b: Pair) -> [Pair; 2] {
        macro_rules! with {
            ($($unpack:ident),*) => { [$([self.avx2.$unpack(a[0], b[0]), self.avx2.$unpack(a[1], b[1])]),*] };
        }
        match WIDTH {
            1 => with!(_mm256_unpacklo_epi8, _mm256_unpackhi_epi8),
            2 => with!(_mm256_unpacklo_epi16, _mm256_unpackhi_epi16),
            4 => with!(_mm256_unpacklo_epi32, _mm256_unpackhi_epi32),
            _ => with!(_mm256_unpacklo_epi64, _mm256_unpackhi_epi64),
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        prefetch(address);
    }

    #[inline(always)]
    unsafe fn stream(self, to: &mut [u8; 4 * LANES], a: Pair) {
        let first = to.as_mut_ptr().cast::<__m256i>();
        // SAFETY: the token proves AVX, both halves lie within `to`, and the caller owes the fence.
        unsafe {
            if first.is_aligned() {
                _mm256_stream_si256(first, a[0]);
                _mm256_stream_si256(first.add(1), a[1]);
            } else {
                stream(to, cast(a));
            }
        }
    }

    #[inline(always)]
    fn fence(self) {
        fence();
    }
}

/// Transposes while it reduces, so that four vectors cost little more than one.
#[inline(always)]
pub(super) fn max_of_each(x: pulp::core_arch::x86::Avx2, [a, b, c, d]: [Pair; 4]) -> [i32; 4] {
    let (a, b) = (x._mm256_max_epi32(a[0], a[1]), x._mm256_max_epi32(b[0], b[1]));
    let (c, d) = (x._mm256_max_epi32(c[0], c[1]), x._mm256_max_epi32(d[0], d[1]));
    let ab = x._mm256_max_epi32(x._mm256_unpacklo_epi32(a, b), x._mm256_unpackhi_epi32(a, b));
    let cd = x._mm256_max_epi32(x._mm256_unpacklo_epi32(c, d), x._mm256_unpackhi_epi32(c, d));
    let halves = x._mm256_max_epi32(x._mm256_unpacklo_epi64(ab, cd), x._mm256_unpackhi_epi64(ab, cd));
    cast::<_, [[i32; 4]; 2]>(x._mm256_max_epi32(halves, x._mm256_permute2x128_si256::<1>(halves, halves)))[0]
}

#[inline(always)]
pub(super) fn sum_f32(avx: pulp::core_arch::x86::Avx, sse: pulp::core_arch::x86::Sse, a: Pair) -> f32 {
    let [low, high] = cast(avx._mm256_add_ps(cast(a[0]), cast(a[1])));
    let four = sse._mm_add_ps(low, high);
    let [first, second, ..]: [f32; 4] = cast(sse._mm_add_ps(four, sse._mm_movehl_ps(four, four)));
    first + second
}

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// Streams in 16-byte parts, since that is all the alignment that `malloc`, and so numpy, gives.
///
/// # Safety
/// As [`Simd::stream`].
#[inline(always)]
pub(super) unsafe fn stream(to: &mut [u8; 4 * LANES], parts: [__m128i; 4]) {
    let first = to.as_mut_ptr().cast::<__m128i>();
    if !first.is_aligned() {
        *to = cast(parts);
        return;
    }
    for (index, part) in parts.into_iter().enumerate() {
        // SAFETY: every x86-64 CPU has SSE2, the four parts lie aligned within `to`, and the caller fences.
        unsafe { _mm_stream_si128(first.add(index), part) }
    }
}

#[inline(always)]
pub(super) fn fence() {
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { std::arch::x86_64::_mm_sfence() }
}
