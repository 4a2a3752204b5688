//! Coding operations on NEON.

use std::arch::aarch64::{uint8x8_t, uint8x16_t, uint8x16x4_t, uint16x8_t, uint32x4_t};

use bytemuck::{cast, pod_read_unaligned};

use super::{
    BYTES, ByteOps, CARRY_SUMS, COMPRESS_BYTES, CompressExpand, PULL_U16, PULL_WORDS, PUSH_WORDS,
    quarter_sources,
};
use crate::simd::isa::neon::quad;
use crate::simd::isa::{Neon, Simd};

type Quad = [uint32x4_t; 4];

/// Each byte's bit within its group of eight.
const BIT_OF_BYTE: [u64; 2] = [0x8040_2010_0804_0201; 2];

/// The bits of a mask's first and second eight lanes.
#[inline(always)]
fn lane_bits(simd: Neon, mask: Quad) -> [usize; 2] {
    let weights: Quad = cast([[1u32, 2, 4, 8, 16, 32, 64, 128]; 2]);
    let [a, b, c, d] = simd.and(mask, weights);
    let (low, high) = (simd.neon.vorrq_u32(a, b), simd.neon.vorrq_u32(c, d));
    [simd.neon.vaddvq_u32(low) as usize & 0xFF, simd.neon.vaddvq_u32(high) as usize & 0xFF]
}

/// The bits of a mask of eight 16-bit lanes.
#[inline(always)]
fn word_bits(simd: Neon, mask: uint32x4_t) -> usize {
    simd.neon.vaddvq_u16(simd.neon.vandq_u16(cast(mask), cast([1u16, 2, 4, 8, 16, 32, 64, 128]))) as usize
        & 0xFF
}

impl CompressExpand for Neon {
    type Simd = Self;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn look_up_64(self, table: &[u8; BYTES], columns: Quad, rows: Quad, shift: u32) -> Quad {
        let rows = self.shl(self.and(self.shr(rows, shift), self.splat_u8(3)), 4);
        let (indices, [a, b, c, d]) = (self.or(rows, self.and(columns, self.splat_u8(15))), cast(*table));
        quad!(|i| cast(self.neon.vqtbl4q_u8(uint8x16x4_t(a, b, c, d), cast(indices[i]))))
    }

    #[inline(always)]
    fn push_u16(self, a: Quad, mask: Quad, to: &mut [u8; BYTES]) -> usize {
        let mut written = 0;
        for i in [3, 2, 1, 0] {
            let bits = word_bits(self, mask[i]);
            let packed = self.neon.vqtbl1q_u8(cast(a[i]), cast(PUSH_WORDS.0[bits]));
            to[BYTES - 16 - written..][..16].copy_from_slice(bytemuck::bytes_of(&packed));
            written += 2 * bits.count_ones() as usize;
        }
        written
    }

    #[inline(always)]
    fn pull_u16(self, a: Quad, mask: Quad, from: &[u8; BYTES]) -> (Quad, usize) {
        let mut taken = 0;
        let words = quad!(|i| {
            let (bits, next) = (word_bits(self, mask[i]), pod_read_unaligned(&from[taken..][..16]));
            taken += 2 * bits.count_ones() as usize;
            cast(self.neon.vqtbl1q_u8(next, cast(PULL_U16.0[bits])))
        });
        (self.select(mask, words, a), taken)
    }

    #[inline(always)]
    fn compress_u8(self, from: &[u8; BYTES], keep: u64, to: &mut [u8; BYTES]) {
        // One vector count and one multiplication give every eighth its place.
        let counts: u64 = cast(self.neon.vcnt_u8(cast(keep)));
        let places = counts.wrapping_mul(0x0101_0101_0101_0100).to_le_bytes();
        for ((&bytes, mask), at) in from.as_chunks::<8>().0.iter().zip(keep.to_le_bytes()).zip(places) {
            let kept: uint8x8_t = self.neon.vtbl1_u8(cast(bytes), cast(COMPRESS_BYTES.0[usize::from(mask)]));
            to[usize::from(at)..][..8].copy_from_slice(bytemuck::bytes_of(&kept));
        }
    }

    #[inline(always)]
    fn expand_u8(self, from: &[u8; BYTES], keep: u64, spread: Quad) -> Quad {
        let one = self.splat_u8(1);
        let mut ranks = self.mul(self.and(spread, one), one);
        for carry in CARRY_SUMS {
            ranks = self.add_u8(ranks, quad!(|i| cast(self.neon.vqtbl1q_u8(cast(ranks[i]), cast(carry)))));
        }
        let (order, sources) = (self.sub_u8(self.and(ranks, spread), one), quarter_sources(from, keep));
        quad!(|i| cast(self.neon.vqtbl1q_u8(cast(*sources[i]), cast(order[i]))))
    }
}

impl ByteOps for Neon {
    #[inline(always)]
    fn splat_u8(self, value: u8) -> Quad {
        cast([self.neon.vdupq_n_u8(value); 4])
    }

    #[inline(always)]
    fn sum_of_each(self, a: Quad, b: Quad) -> [u32; 2] {
        let x = self.neon;
        let a = x.vaddq_u32(x.vaddq_u32(a[0], a[1]), x.vaddq_u32(a[2], a[3]));
        let b = x.vaddq_u32(x.vaddq_u32(b[0], b[1]), x.vaddq_u32(b[2], b[3]));
        [x.vaddvq_u32(a), x.vaddvq_u32(b)]
    }

    #[inline(always)]
    fn add_u8(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vaddq_u8(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn sub_u8(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vsubq_u8(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn equal_u8(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vceqq_u8(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn sum_u8(self, a: Quad) -> Quad {
        quad!(|i| self.neon.vpaddlq_u16(self.neon.vpaddlq_u8(cast(a[i]))))
    }

    #[inline(always)]
    fn top_bits_u8(self, a: Quad) -> u64 {
        let [a, b, c, d] = quad!(|i| self
            .neon
            .vandq_u8(self.neon.vtstq_u8(cast(a[i]), cast([0x80u8; 16])), cast(BIT_OF_BYTE)));
        let fours = self.neon.vpaddq_u8(self.neon.vpaddq_u8(a, b), self.neon.vpaddq_u8(c, d));
        cast::<_, [u64; 2]>(self.neon.vpaddq_u8(fours, fours))[0]
    }

    #[inline(always)]
    fn spread_bits_u8(self, bits: u64) -> Quad {
        let copies = cast(self.neon.vdupq_n_u64(bits));
        let owners: [uint8x16_t; 4] =
            cast([[0u8; 8], [1; 8], [2; 8], [3; 8], [4; 8], [5; 8], [6; 8], [7; 8]]);
        quad!(|i| cast(self.neon.vtstq_u8(self.neon.vqtbl1q_u8(copies, owners[i]), cast(BIT_OF_BYTE))))
    }

    #[inline(always)]
    fn look_up_u8(self, table: [u8; 16], indices: Quad) -> Quad {
        quad!(|i| cast(self.neon.vqtbl1q_u8(cast(table), cast(indices[i]))))
    }

    #[inline(always)]
    fn unzip_u8(self, a: Quad, b: Quad) -> [Quad; 2] {
        [
            quad!(|i| cast(self.neon.vuzp1q_u8(cast(a[i]), cast(b[i])))),
            quad!(|i| cast(self.neon.vuzp2q_u8(cast(a[i]), cast(b[i])))),
        ]
    }

    #[inline(always)]
    fn zip_u8(self, even: Quad, odd: Quad) -> [Quad; 2] {
        [
            quad!(|i| cast(self.neon.vzip1q_u8(cast(even[i]), cast(odd[i])))),
            quad!(|i| cast(self.neon.vzip2q_u8(cast(even[i]), cast(odd[i])))),
        ]
    }

    #[inline(always)]
    fn unzip_quarters(self, a: Quad, b: Quad) -> [Quad; 2] {
        [[a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]]
    }

    #[inline(always)]
    fn zip_quarters(self, even: Quad, odd: Quad) -> [Quad; 2] {
        [[even[0], odd[0], even[1], odd[1]], [even[2], odd[2], even[3], odd[3]]]
    }

    #[inline(always)]
    fn div_f32(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vdivq_f32(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn u32_to_f32(self, a: Quad) -> Quad {
        quad!(|i| cast(self.neon.vcvtq_f32_u32(a[i])))
    }

    #[inline(always)]
    fn pull_words(self, a: Quad, mask: Quad, words: &[u8; 32]) -> (Quad, usize) {
        let (mut placed, mut taken) = ([[a[0]; 2]; 2], 0);
        for (eight, bits) in placed.iter_mut().zip(lane_bits(self, mask)) {
            let next = pod_read_unaligned(&words[taken..][..16]);
            let [low, high]: [uint8x16_t; 2] = cast(PULL_WORDS.0[bits]);
            *eight = cast([self.neon.vqtbl1q_u8(next, low), self.neon.vqtbl1q_u8(next, high)]);
            taken += 2 * bits.count_ones() as usize;
        }
        (self.select(mask, self.or(self.shl(a, 16), cast(placed)), a), taken)
    }

    #[inline(always)]
    fn push_words(self, a: Quad, mask: Quad, words: &mut [u8; 32]) -> (Quad, usize) {
        let low_halves: [uint16x8_t; 2] = cast(self.narrow_u16(self.and(a, self.splat(0xFFFF))));
        let mut written = 0;
        for (eight, bits) in low_halves.into_iter().zip(lane_bits(self, mask)).rev() {
            let packed = self.neon.vqtbl1q_u8(cast(eight), cast(PUSH_WORDS.0[bits]));
            words[16 - written..][..16].copy_from_slice(bytemuck::bytes_of(&packed));
            written += 2 * bits.count_ones() as usize;
        }
        (self.select(mask, self.shr(a, 16), a), written)
    }
}
