//! How far each escaped integer exceeds its escape.

use super::kernels::{BLOCK, Tables, symbol_of};
use super::row::excess_order;
use crate::entropy::bits::{BitReader, WordWriter};
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

/// Calls `visit` with the word and the bit of each one in `bitmap`. A word's bits come in order, and words from
/// first to last, unless `BACKWARD`.
#[inline(always)]
pub(super) fn for_each_set<const BACKWARD: bool>(bitmap: &[u64], mut visit: impl FnMut(usize, usize)) {
    let count = bitmap.len().div_ceil(64);
    for batch in (0..count).map(|step| if BACKWARD { count - 1 - step } else { step }) {
        // Few are set, and one loop over them all is mispredicted less than a test of each word.
        let (first, mut flags) = (64 * batch, [0u8; 64]);
        let words = &bitmap[first..bitmap.len().min(first + 64)];
        for (flag, &word) in flags.iter_mut().zip(words) {
            *flag = u8::from(word != 0);
        }
        let mut occupied = 0;
        for flags in flags.as_chunks().0.iter().rev() {
            // The product gathers eight flags into its top byte.
            occupied = occupied << 8 | u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        }
        occupied = if BACKWARD { occupied.reverse_bits() } else { occupied };
        // Most words have one, so the next word need not wait to learn whether this one has more.
        while occupied != 0 {
            let index = occupied.trailing_zeros() as usize ^ if BACKWARD { 63 } else { 0 };
            occupied &= occupied - 1;
            let mut left = words[index];
            while left != 0 {
                visit(first + index, left.trailing_zeros() as usize);
                left &= left - 1;
            }
        }
    }
}

/// Writes those of the integers that are `escaped` at bit `position`, from the last block on. Returns their end.
pub(super) fn write(
    isa: Isa,
    tables: &Tables,
    escaped: &[u64],
    (integers, contexts): (&[[i8; BLOCK]], &[[u8; BLOCK]]),
    (out, position): (&mut [u8], usize),
) -> usize {
    dispatch!(isa, {
        let mut writer = WordWriter::new(out, position);
        for_each_set::<true>(
            escaped,
            #[inline(always)]
            |block, i| {
                let (shift, escape) = (tables.shift(contexts[block][i]), tables.escape(contexts[block][i]));
                writer
                    .put_number((symbol_of(integers[block][i], shift) - escape).into(), excess_order(escape));
            },
        );
        writer.finish()
    })
}

/// Adds those in `bytes` to the integers that are `escaped`. Returns the bytes after them.
pub(super) fn read<'a, const BACKWARD: bool>(
    isa: Isa,
    tables: &Tables,
    escaped: &[u64],
    (integers, contexts): (&mut [[i8; BLOCK]], &[[u8; BLOCK]]),
    bytes: &'a [u8],
) -> Result<&'a [u8]> {
    let (reader, is_in_range) = dispatch!(isa, {
        let (mut reader, mut all_magnitudes) = (BitReader::new(bytes), 0);
        for_each_set::<BACKWARD>(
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
    });
    ensure!(is_in_range, Corrupt, "an entropy stream holds an integer out of range");
    reader.finish("an entropy stream")
}
