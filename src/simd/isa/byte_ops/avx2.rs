//! Coding operations on AVX2.

use std::arch::asm;
use std::arch::x86_64::{__m128i, __m256i};

use bytemuck::{cast, pod_read_unaligned};
use pulp::core_arch::x86;

use super::{
    BYTES, ByteOps, CARRY_SUMS, COMPRESS_BYTES, CompressExpand, EVEN_THEN_ODD, PULL_U16, PULL_WORDS,
    PUSH_WORDS, quarter_sources,
};
use crate::simd::isa::avx2::{Pair, pair};
use crate::simd::isa::{Avx2, Narrow, Simd};

impl Avx2 {
    #[inline(always)]
    fn lane_bits(self, mask: __m256i) -> usize {
        self.avx._mm256_movemask_ps(cast(mask)) as usize
    }

    /// The bits of each eight 16-bit lanes of a mask.
    #[inline(always)]
    fn word_bits(self, mask: Pair) -> [usize; 4] {
        let bits = self.avx2._mm256_movemask_epi8(self.avx2._mm256_packs_epi16(mask[0], mask[1]));
        let [a, c, b, d] = bits.to_le_bytes();
        [a.into(), b.into(), c.into(), d.into()]
    }

    /// The low halves of both registers, and the high halves.
    #[inline(always)]
    fn transpose_halves(self, [a, b]: Pair) -> Pair {
        [self.avx2._mm256_permute2x128_si256::<0x20>(a, b), self.avx2._mm256_permute2x128_si256::<0x31>(a, b)]
    }

    /// 16 in each marked lane.
    #[inline(always)]
    fn word_shifts(self, mask: __m256i) -> __m256i {
        self.avx2._mm256_and_si256(mask, cast([16u32; 8]))
    }
}

impl CompressExpand for Avx2 {
    type Simd = Self;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn compress_u8(self, from: &[u8; BYTES], keep: u64, to: &mut [u8; BYTES]) {
        let (masks, mut at) = (keep.to_le_bytes(), 0);
        for (&bytes, &[low, high]) in from.as_chunks::<16>().0.iter().zip(masks.as_chunks().0) {
            let order = cast([COMPRESS_BYTES.0[usize::from(low)], COMPRESS_BYTES.0[usize::from(high)]]);
            let order = self.sse2._mm_or_si128(order, cast([[0u8; 8], [8; 8]]));
            let kept: [[u8; 8]; 2] = cast(self.ssse3._mm_shuffle_epi8(cast(bytes), order));
            for (kept, mask) in kept.iter().zip([low, high]) {
                to[at..][..8].copy_from_slice(kept);
                at += mask.count_ones() as usize;
            }
        }
    }

    #[inline(always)]
    fn expand_u8(self, from: &[u8; BYTES], keep: u64, spread: Pair) -> Pair {
        let mut ranks = self.mul(self.and(spread, self.splat_u8(1)), self.splat_u8(1));
        for carry in CARRY_SUMS {
            ranks = self.add_u8(ranks, pair!(|i| self.avx2._mm256_shuffle_epi8(ranks[i], cast([carry; 2]))));
        }
        let order = self.sub_u8(self.and(ranks, spread), self.splat_u8(1));
        let sources = quarter_sources(from, keep);
        let sources = pair!(|i| self.avx._mm256_set_m128i(cast(*sources[2 * i + 1]), cast(*sources[2 * i])));
        pair!(|i| self.avx2._mm256_shuffle_epi8(sources[i], order[i]))
    }

    #[inline(always)]
    fn look_up_64(self, table: &[u8; BYTES], columns: Pair, rows: Pair, shift: u32) -> Pair {
        let ([a, b, c, d], x) = (cast::<_, [[u8; 16]; 4]>(*table), self.avx2);
        // Shuffles ignore bits 4 to 6 of an index, and selections read only the top bit.
        let (is_odd, is_later) = (self.shl(rows, 7 - shift), self.shl(rows, 6 - shift));
        let first = pair!(|i| x._mm256_blendv_epi8(
            self.look_up_bytes(a, columns)[i],
            self.look_up_bytes(b, columns)[i],
            is_odd[i]
        ));
        let later = pair!(|i| x._mm256_blendv_epi8(
            self.look_up_bytes(c, columns)[i],
            self.look_up_bytes(d, columns)[i],
            is_odd[i]
        ));
        pair!(|i| x._mm256_blendv_epi8(first[i], later[i], is_later[i]))
    }

    #[inline(always)]
    fn push_u16(self, a: Pair, mask: Pair, to: &mut [u8; BYTES]) -> usize {
        let (bits, mut written) = (self.word_bits(mask), 0);
        for i in [1, 0] {
            let order = cast([PUSH_WORDS.0[bits[2 * i]], PUSH_WORDS.0[bits[2 * i + 1]]]);
            let packed: [[u8; 16]; 2] = cast(self.avx2._mm256_shuffle_epi8(a[i], order));
            for half in [1, 0] {
                to[BYTES - 16 - written..][..16].copy_from_slice(&packed[half]);
                written += 2 * bits[2 * i + half].count_ones() as usize;
            }
        }
        written
    }

    #[inline(always)]
    fn pull_u16(self, a: Pair, mask: Pair, from: &[u8; BYTES]) -> (Pair, usize) {
        let (bits, mut taken) = (self.word_bits(mask), 0);
        let words = pair!(|i| {
            let mut next = [[0u8; 16]; 2];
            for half in [0, 1] {
                next[half].copy_from_slice(&from[taken..][..16]);
                taken += 2 * bits[2 * i + half].count_ones() as usize;
            }
            let order =
                self.avx._mm256_set_m128i(cast(PULL_U16.0[bits[2 * i + 1]]), cast(PULL_U16.0[bits[2 * i]]));
            self.avx2._mm256_shuffle_epi8(self.avx._mm256_set_m128i(cast(next[1]), cast(next[0])), order)
        });
        (self.select(mask, words, a), taken)
    }
}

/// The sum of the even lanes, and that of the odd ones.
#[inline(always)]
pub(super) fn sum_pairs(avx2: x86::Avx2, sse2: x86::Sse2, a: Pair) -> [u32; 2] {
    let eight = avx2._mm256_add_epi32(a[0], a[1]);
    let four =
        sse2._mm_add_epi32(cast::<_, [__m128i; 2]>(eight)[0], avx2._mm256_extracti128_si256::<1>(eight));
    cast(cast::<_, [u64; 2]>(sse2._mm_add_epi32(four, sse2._mm_unpackhi_epi64(four, four)))[0])
}

impl ByteOps for Avx2 {
    #[inline(always)]
    fn splat_u8(self, value: u8) -> Pair {
        [self.avx._mm256_set1_epi8(value as i8); 2]
    }

    #[inline(always)]
    fn sum_of_each(self, a: Pair, b: Pair) -> [u32; 2] {
        let [low, high] = self.interleave::<4>(a, b);
        sum_pairs(self.avx2, self.sse2, self.add(low, high))
    }

    #[inline(always)]
    fn add_u8(self, a: Pair, b: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_add_epi8(a[i], b[i]))
    }

    #[inline(always)]
    fn sub_u8(self, a: Pair, b: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_sub_epi8(a[i], b[i]))
    }

    #[inline(always)]
    fn equal_u8(self, a: Pair, b: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_cmpeq_epi8(a[i], b[i]))
    }

    #[inline(always)]
    fn sum_u8(self, a: Pair) -> Pair {
        pair!(|i| self.avx2._mm256_sad_epu8(a[i], cast([0u8; 32])))
    }

    #[inline(always)]
    fn top_bits_u8(self, a: Pair) -> u64 {
        let [low, high] = pair!(|i| u64::from(self.avx2._mm256_movemask_epi8(a[i]) as u32));
        low | high << 32
    }

    #[inline(always)]
    fn spread_bits_u8(self, bits: u64) -> Pair {
        let (copies, bit) = (self.avx._mm256_set1_epi64x(bits as i64), cast([0x8040_2010_0804_0201u64; 8]));
        let owners: Pair = cast([[0u8; 8], [1; 8], [2; 8], [3; 8], [4; 8], [5; 8], [6; 8], [7; 8]]);
        self.equal_u8(self.and(pair!(|i| self.avx2._mm256_shuffle_epi8(copies, owners[i])), bit), bit)
    }

    #[inline(always)]
    fn look_up_u8(self, table: [u8; 16], indices: Pair) -> Pair {
        // The addition sets the top bit of an index above 15.
        let indices = pair!(|i| self.avx2._mm256_adds_epu8(indices[i], cast([0x70u8; 32])));
        pair!(|i| self.avx2._mm256_shuffle_epi8(cast([table; 2]), indices[i]))
    }

    #[inline(always)]
    fn unzip_u8(self, a: Pair, b: Pair) -> [Pair; 2] {
        let a = pair!(|i| self.avx2._mm256_shuffle_epi8(a[i], cast([EVEN_THEN_ODD; 2])));
        let b = pair!(|i| self.avx2._mm256_shuffle_epi8(b[i], cast([EVEN_THEN_ODD; 2])));
        [
            pair!(|i| self.avx2._mm256_unpacklo_epi64(a[i], b[i])),
            pair!(|i| self.avx2._mm256_unpackhi_epi64(a[i], b[i])),
        ]
    }

    #[inline(always)]
    fn zip_u8(self, even: Pair, odd: Pair) -> [Pair; 2] {
        [
            pair!(|i| self.avx2._mm256_unpacklo_epi8(even[i], odd[i])),
            pair!(|i| self.avx2._mm256_unpackhi_epi8(even[i], odd[i])),
        ]
    }

    #[inline(always)]
    fn unzip_quarters(self, a: Pair, b: Pair) -> [Pair; 2] {
        let ([even_a, odd_a], [even_b, odd_b]) = (self.transpose_halves(a), self.transpose_halves(b));
        [[even_a, even_b], [odd_a, odd_b]]
    }

    #[inline(always)]
    fn zip_quarters(self, even: Pair, odd: Pair) -> [Pair; 2] {
        pair!(|i| self.transpose_halves([even[i], odd[i]]))
    }

    #[inline(always)]
    fn div_f32(self, a: Pair, b: Pair) -> Pair {
        pair!(|i| cast(self.avx._mm256_div_ps(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn u32_to_f32(self, a: Pair) -> Pair {
        // Each half is exact as a mantissa, so only their sum rounds.
        const LOW_UNIT: f32 = (1 << 23) as f32;
        const HIGH_UNIT: f32 = 65536.0 * LOW_UNIT;
        let high = self.alternate_u16(self.shr(a, 16), self.splat_f32(HIGH_UNIT));
        let low = self.alternate_u16(a, self.splat_f32(LOW_UNIT));
        self.add_f32(self.sub_f32(high, self.splat_f32(HIGH_UNIT + LOW_UNIT)), low)
    }

    #[inline(always)]
    fn pull_words(self, a: Pair, mask: Pair, words: &[u8; 32]) -> (Pair, usize) {
        let mut taken = 0;
        let filled = pair!(|i| {
            let bits = self.lane_bits(mask[i]);
            let next = self.avx2._mm256_broadcastsi128_si256(pod_read_unaligned(&words[taken..][..16]));
            taken += 2 * bits.count_ones() as usize;
            let shifted = self.avx2._mm256_sllv_epi32(a[i], self.word_shifts(mask[i]));
            self.avx2._mm256_or_si256(shifted, self.avx2._mm256_shuffle_epi8(next, cast(PULL_WORDS.0[bits])))
        });
        (filled, taken)
    }

    #[inline(always)]
    fn push_words(self, a: Pair, mask: Pair, words: &mut [u8; 32]) -> (Pair, usize) {
        let low_halves: [__m128i; 2] = cast(self.narrow_u16(self.and(a, self.splat(0xFFFF))));
        let mut written = 0;
        for i in [1, 0] {
            let bits = self.lane_bits(mask[i]);
            let packed = self.ssse3._mm_shuffle_epi8(low_halves[i], cast(PUSH_WORDS.0[bits]));
            words[16 - written..][..16].copy_from_slice(bytemuck::bytes_of(&packed));
            written += 2 * bits.count_ones() as usize;
        }
        (pair!(|i| self.avx2._mm256_srlv_epi32(a[i], self.word_shifts(mask[i]))), written)
    }

    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: &Pair) -> Pair {
        // SAFETY: the token proves AVX2, and the caller vouches for the indices.
        pair!(|i| unsafe { gather(table, &indices[i]) })
    }
}

/// Broadcasts and blends, which outrun the gather instruction on AMD and on patched Intel CPUs. Given as
/// intrinsics, they are turned into a chain of inserts that takes half as long again.
///
/// # Safety
/// As [`ByteOps::gather`].
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn gather(table: &[u32], indices: &__m256i) -> __m256i {
    let entries;
    // SAFETY: this reads `indices` and the entries that they name, for which the caller vouches.
    unsafe {
        asm!(
            "mov {index:e}, [{indices}]",
            "vpbroadcastd {entries}, [{table} + 4 * {index}]",
            ".irp lane, 1, 2, 3, 4, 5, 6, 7",
            r"mov {index:e}, [{indices} + 4 * \lane]",
            "vpbroadcastd {copies}, [{table} + 4 * {index}]",
            r"vpblendd {entries}, {entries}, {copies}, 1 << \lane",
            ".endr",
            table = in(reg) table.as_ptr(),
            indices = in(reg) indices,
            index = out(reg) _,
            copies = out(ymm_reg) _,
            entries = out(ymm_reg) entries,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    entries
}
