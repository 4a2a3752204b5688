//! What entropy coders need beyond [`Simd`]: byte lanes, table look-ups and compress and expand.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Vbmi2;

use super::{LANES, Narrow, Simd};

/// Bytes in a vector. A `u64` has a bit for each.
pub(crate) const BYTES: usize = 4 * LANES;

/// Operations named `_u8` read a vector as 64 bytes, which lie in four quarters of 16.
pub(crate) trait ByteOps: Simd {
    fn splat_u8(self, value: u8) -> Self::Vector;
    fn add_u8(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub_u8(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// 255 where equal, and 0 elsewhere.
    fn equal_u8(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Lanes whose sum is that of the bytes. Each is at most 2040.
    fn sum_u8(self, a: Self::Vector) -> Self::Vector;
    /// The sum of each vector's lanes, which wraps.
    fn sum_of_each(self, a: Self::Vector, b: Self::Vector) -> [u32; 2];
    /// The top bit of each byte.
    fn top_bits_u8(self, a: Self::Vector) -> u64;
    /// 255 for each set bit, and 0 elsewhere.
    fn spread_bits_u8(self, bits: u64) -> Self::Vector;
    /// `table[index]`, or 0 for an index above 15.
    fn look_up_u8(self, table: [u8; 16], indices: Self::Vector) -> Self::Vector;
    /// Within each quarter: the even bytes of `a` and then of `b`, and the odd ones likewise.
    fn unzip_u8(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Undoes [`Self::unzip_u8`].
    fn zip_u8(self, even: Self::Vector, odd: Self::Vector) -> [Self::Vector; 2];
    /// The even quarters of `a` and then of `b`, and the odd ones likewise.
    fn unzip_quarters(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Undoes [`Self::unzip_quarters`].
    fn zip_quarters(self, even: Self::Vector, odd: Self::Vector) -> [Self::Vector; 2];

    fn div_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn u32_to_f32(self, a: Self::Vector) -> Self::Vector;
    /// Shifts a 16-bit word from the front of `words` into each selected lane, and counts the bytes taken.
    fn pull_words(self, a: Self::Vector, mask: Self::Mask, words: &[u8; 32]) -> (Self::Vector, usize);
    /// Undoes [`Self::pull_words`], writing to the back of `words`, whose rest is left undefined.
    fn push_words(self, a: Self::Vector, mask: Self::Mask, words: &mut [u8; 32]) -> (Self::Vector, usize);

    /// # Safety
    /// Every index must lie within `table`.
    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: &Self::Vector) -> Self::Vector {
        let mut entries = [0; LANES];
        for (entry, index) in entries.iter_mut().zip(self.lanes(*indices)) {
            // SAFETY: the caller's promise.
            *entry = unsafe { *table.get_unchecked(index as usize) };
        }
        self.load(&entries)
    }

    /// Bit `i` tells whether byte `i` is `value`.
    #[inline(always)]
    fn find_u8(self, a: Self::Vector, value: u8) -> u64 {
        self.top_bits_u8(self.equal_u8(a, self.splat_u8(value)))
    }
}

/// Moving bytes under a mask. Kernels that need it go through `dispatch_compress_expand!`.
pub(crate) trait CompressExpand: Copy {
    type Simd: Narrow;
    /// Whether all CPUs with these instructions run `pext` and `pdep` quickly.
    const HAS_QUICK_BIT_MOVES: bool = false;

    fn simd(self) -> Self::Simd;
    /// Moves the bytes that `keep` selects to the front of `to`, whose rest is left undefined.
    fn compress_u8(self, from: &[u8; BYTES], keep: u64, to: &mut [u8; BYTES]);
    /// Undoes [`Self::compress_u8`], with 0 in the other places. `spread` is `keep`, spread.
    fn expand_u8(self, from: &[u8; BYTES], keep: u64, spread: Vector<Self>) -> Vector<Self>;
    /// Moves the selected 16-bit lanes to the back of `to`, whose rest is left undefined, and counts their bytes.
    fn push_u16(self, a: Vector<Self>, mask: WordMask<Self>, to: &mut [u8; BYTES]) -> usize;
    /// Replaces the selected 16-bit lanes with words from the front of `from`, and counts their bytes.
    fn pull_u16(self, a: Vector<Self>, mask: WordMask<Self>, from: &[u8; BYTES]) -> (Vector<Self>, usize);
    /// `table[16 * row + column]`. A column is the low four bits of a byte below 128, and a row the two bits of
    /// any byte from `shift` on, which is at most 6.
    fn look_up_64(
        self,
        table: &[u8; BYTES],
        columns: Vector<Self>,
        rows: Vector<Self>,
        shift: u32,
    ) -> Vector<Self>;

    /// `table[index]`, if this CPU can do that in a few instructions.
    #[inline(always)]
    fn look_up_256(self, _table: &[u8; 4 * BYTES], _indices: Vector<Self>) -> Option<Vector<Self>> {
        None
    }
}

type Vector<M> = <<M as CompressExpand>::Simd as Simd>::Vector;
type WordMask<M> = <<M as CompressExpand>::Simd as Narrow>::WordMask;

/// Byte shuffles, by default one for each mask of eight lanes. An index of 128 or more gives 0.
#[repr(align(64))]
struct Shuffles<const LEN: usize, const COUNT: usize = 256>([[u8; LEN]; COUNT]);

/// Builds [`Shuffles`] from a statement about the `$nth`th set bit, `$lane`, of a mask with `$count` set.
macro_rules! shuffles {
    (|$row:ident, $lane:ident, $nth:ident, $count:pat_param| $place:expr) => {{
        let mut rows = [[0x80; _]; 256];
        let mut mask = 0usize;
        while mask < 256 {
            let ($row, $count, mut left) = (&mut rows[mask], mask.count_ones() as usize, mask);
            while left != 0 {
                let ($lane, $nth) = (left.trailing_zeros() as usize, (mask ^ left).count_ones() as usize);
                $place;
                left &= left - 1;
            }
            mask += 1;
        }
        Shuffles(rows)
    }};
}

/// Selected bytes move to the front.
static COMPRESS_BYTES: Shuffles<8> = shuffles!(|row, lane, nth, _| row[nth] = lane as u8);

/// Selected 16-bit lanes move to the back.
static PUSH_WORDS: Shuffles<16> = shuffles!(|row, lane, nth, count| {
    row[2 * (8 - count + nth)] = 2 * lane as u8;
    row[2 * (8 - count + nth) + 1] = 2 * lane as u8 + 1;
});

/// Leading 16-bit words move to the selected 16-bit lanes.
static PULL_U16: Shuffles<16> = shuffles!(|row, lane, nth, _| {
    row[2 * lane] = 2 * nth as u8;
    row[2 * lane + 1] = 2 * nth as u8 + 1;
});

/// Leading 16-bit words move to the selected 32-bit lanes.
static PULL_WORDS: Shuffles<32> = shuffles!(|row, lane, nth, _| {
    row[4 * lane] = 2 * nth as u8;
    row[4 * lane + 1] = 2 * nth as u8 + 1;
});

/// Within a quarter, the even bytes and then the odd ones.
#[cfg(target_arch = "x86_64")]
const EVEN_THEN_ODD: [u8; 16] = [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15];

/// Shuffles that carry running sums of four bytes on to eight, and of eight on to sixteen.
const CARRY_SUMS: [[u32; 4]; 2] = [[!0, 0x0303_0303, !0, 0x0B0B_0B0B], [!0, !0, 0x0707_0707, 0x0707_0707]];

/// For each quarter of an expanded vector, the 16 bytes of `from` that begin with its first.
#[inline(always)]
fn quarter_sources(from: &[u8; BYTES], keep: u64) -> [&[u8; 16]; 4] {
    let after =
        |earlier: u64| from[earlier.count_ones() as usize..].first_chunk().expect("48 bytes precede at most");
    [after(0), after(keep & 0xFFFF), after(keep & 0xFFFF_FFFF), after(keep & 0xFFFF_FFFF_FFFF)]
}
