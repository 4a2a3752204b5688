//! How far each escaped integer exceeds its escape.

use super::kernels::{BLOCK, Tables, symbol_of};
use super::row::excess_order;
use crate::entropy::bits::{BitReader, BitWriter};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

/// Calls `visit` with the word and the bit of each one in `bitmap`, in order.
#[inline(always)]
pub(super) fn for_each_set(bitmap: &[u64], mut visit: impl FnMut(usize, usize)) {
    for (first, words) in (0..).step_by(64).zip(bitmap.chunks(64)) {
        // Few are set, and one loop over them all is mispredicted less than a test of each word.
        let mut flags = [0u8; 64];
        for (flag, &word) in flags.iter_mut().zip(words) {
            *flag = u8::from(word != 0);
        }
        let mut occupied = 0;
        for flags in flags.as_chunks().0.iter().rev() {
            // The product gathers eight flags into its top byte.
            occupied = occupied << 8 | u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        }
        let mut visited = 0;
        while occupied != 0 {
            let index = occupied.trailing_zeros() as usize;
            let left = words[index] & !visited;
            visit(first + index, left.trailing_zeros() as usize);
            let is_last = u64::from(left & (left - 1) == 0);
            visited = (left ^ (left - 1)) & is_last.wrapping_sub(1);
            occupied &= occupied - is_last;
        }
    }
}

/// Writes those of the integers that are `escaped`, and returns their length.
pub(super) fn write(
    isa: Isa,
    tables: &Tables,
    escaped: &[u64],
    (integers, contexts): (&[[i8; BLOCK]], &[[u8; BLOCK]]),
    out: &mut [u8],
) -> usize {
    dispatch!(isa, {
        let mut writer = BitWriter::new(out);
        for_each_set(
            escaped,
            #[inline(always)]
            |block, i| {
                let (shift, escape) = (tables.shift(contexts[block][i]), tables.escape(contexts[block][i]));
                writer
                    .put_number((symbol_of(integers[block][i], shift) - escape).into(), excess_order(escape));
            },
        );
        writer.len()
    })
}

/// Adds those in `bytes` to the integers that are `escaped`. Also tells whether all stay in range.
pub(super) fn read<'a>(
    isa: Isa,
    tables: &Tables,
    escaped: &[u64],
    (integers, contexts): (&mut [[i8; BLOCK]], &[[u8; BLOCK]]),
    bytes: &'a [u8],
) -> (BitReader<'a>, bool) {
    dispatch!(isa, {
        let (mut reader, mut all_magnitudes) = (BitReader::new(bytes), 0);
        for_each_set(
            escaped,
            #[inline(always)]
            |block, i| {
                let (integer, context) = (&mut integers[block][i], contexts[block][i]);
                let excess = reader.get_number(excess_order(tables.escape(context))) << tables.shift(context);
                all_magnitudes |= u32::from(integer.unsigned_abs()) + excess;
                *integer = integer.wrapping_add(integer.signum().wrapping_mul(excess as i8));
            },
        );
        (reader, all_magnitudes <= i8::MAX as u32)
    })
}
