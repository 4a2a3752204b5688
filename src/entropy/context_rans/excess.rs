//! How far each escaped integer exceeds its escape.

use super::kernels::{BLOCK, Tables, symbol_of};
use super::row::excess_order;
use crate::entropy::bitmap::for_each_set;
use crate::entropy::bits::{BitReader, WordWriter};
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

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
