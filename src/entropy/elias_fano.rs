//! Ascending positions within a chunk: Elias-Fano coded, or as a bitmap where that is no longer.

use super::bits::{self, BitReader, BitWriter, first_word};
use crate::error::{Result, ensure};
use crate::wire::Reader;

/// Bytes past the end that [`write`] may scribble on.
pub(crate) const SLACK: usize = bits::SLACK;

/// The form that `count` positions below `len` take. Both sides derive it, so it is not stored.
#[derive(Clone, Copy)]
enum Form {
    /// None or all.
    Implied,
    Bitmap,
    /// Each position's `low_bits` packed, then its other bits as gaps in unary.
    EliasFano {
        low_bits: u32,
        low_len: usize,
    },
}

fn form(count: usize, len: usize) -> (Form, usize) {
    if count == 0 || count == len {
        return (Form::Implied, 0);
    }
    let low_bits = (len / count).ilog2();
    let low_len = count.saturating_mul(low_bits as usize).div_ceil(8);
    let coded_len = low_len + (count + ((len - 1) >> low_bits)).div_ceil(8);
    if coded_len < len.div_ceil(8) {
        (Form::EliasFano { low_bits, low_len }, coded_len)
    } else {
        (Form::Bitmap, len.div_ceil(8))
    }
}

/// A bound on the bytes of up to `count` positions below `len`, however they fall into `chunks` chunks.
pub(crate) fn max_len(count: usize, len: usize, chunks: usize) -> usize {
    // Each chunk picks its own best split, which beats the whole tensor's by all but rounding.
    let whole = if count == len { len.div_ceil(8) } else { form(count, len).1 };
    whole.saturating_add(3 * chunks)
}

/// Writes ascending `positions`, all below `len`, and returns the bytes that they take.
pub(crate) fn write(positions: &[u32], len: usize, out: &mut [u8]) -> usize {
    let (form, coded_len) = form(positions.len(), len);
    match form {
        Form::Implied => {}
        Form::Bitmap => write_bits(positions.iter().copied(), coded_len, out),
        Form::EliasFano { low_bits, low_len } => {
            let mut lows = BitWriter::new(out);
            positions.iter().for_each(|position| lows.put(position & ((1 << low_bits) - 1), low_bits));
            let highs = positions.iter().zip(0..).map(|(position, index)| (position >> low_bits) + index);
            write_bits(highs, coded_len - low_len, &mut out[low_len..]);
        }
    }
    coded_len
}

/// Makes the first `len` bytes of `out` a bitmap of the ascending `bits`.
fn write_bits(bits: impl Iterator<Item = u32>, len: usize, out: &mut [u8]) {
    out[..len].fill(0);
    // The current word stays in a register, since reading back each store would stall.
    let words = out.as_chunks_mut().0;
    let (mut word, mut current) = (0u64, 0);
    for bit in bits {
        word = if bit / 64 == current { word } else { 0 } | 1 << (bit % 64);
        current = bit / 64;
        words[current as usize] = word.to_le_bytes();
    }
}

/// The bytes of `count` positions below `len`. Reading them first proves that `count` is paid for.
pub(crate) fn take<'a>(reader: &mut Reader<'a>, count: usize, len: usize) -> Result<&'a [u8]> {
    ensure!(count <= len, Corrupt, "{count} entries do not fit {len} elements");
    reader.take(form(count, len).1)
}

/// Fills `positions` from what [`take`] gave for their number, and checks that they ascend below `len`.
pub(crate) fn read(coded: &[u8], len: usize, positions: &mut [u32]) -> Result<()> {
    match form(positions.len(), len).0 {
        Form::Implied => positions.iter_mut().zip(0..).for_each(|(position, index)| *position = index),
        Form::Bitmap => read_bits(coded, positions)?,
        Form::EliasFano { low_bits, low_len } => {
            read_bits(&coded[low_len..], positions)?;
            let mut lows = BitReader::new(coded);
            for (position, index) in positions.iter_mut().zip(0u32..) {
                *position = (*position - index) << low_bits | lows.get(low_bits);
            }
        }
    }
    let ascending = positions.iter().zip(positions.iter().skip(1)).fold(true, |all, (a, b)| all & (a < b));
    ensure!(
        ascending && positions.last().is_none_or(|&last| (last as usize) < len),
        Corrupt,
        "a position is out of order or range"
    );
    Ok(())
}

fn read_bits(bitmap: &[u8], positions: &mut [u32]) -> Result<()> {
    let (count, mut free) = (positions.len(), positions);
    for at in (0..bitmap.len()).step_by(8) {
        let mut word = first_word(&bitmap[at..]);
        let slots = free.split_off_mut(..word.count_ones() as usize);
        ensure!(slots.is_some(), Corrupt, "more than {count} positions are marked");
        for slot in slots.into_iter().flatten() {
            *slot = 8 * at as u32 + word.trailing_zeros();
            word &= word - 1;
        }
    }
    ensure!(free.is_empty(), Corrupt, "fewer than {count} positions are marked");
    Ok(())
}
