//! Packed symbols, a few of which are stored again since they have bits that the others lack.
//!
//! Halves that were once `bf16` are like that: their three lowest bits are 0, except in subnormals.

use crate::entropy::bitmap::{self, set_bits};
use crate::entropy::{Bitmap, bit_planes};
use crate::error::Result;
use crate::simd::Isa;
use crate::wire::Reader;

/// Writes the first `len` of the padded `symbols` without their `rare` bits, which leaves those that are
/// `varying`. Counts the bytes, if they are fewer than `limit`.
pub(crate) fn write(
    isa: Isa,
    (symbols, len): (&[u8], usize),
    [varying, rare]: [u8; 2],
    (out, limit): (&mut [u8], usize),
    spare: &mut [u8],
) -> Option<usize> {
    let patched = Bitmap::find_zeros(isa, &[symbols], !rare, len).inverted();
    let count = patched.count(isa);
    let marks = (Bitmap::cost_bits(count as f64 / len as f64) * len as f64) as usize / 8;
    if bit_planes::packed_len(len, varying) + marks + count >= limit {
        return None;
    }
    let mut at = bit_planes::pack_with(isa, (symbols, len), [varying, symbols[0] & !(varying | rare)], out);
    at += patched.write(isa, &mut out[at..]);
    bitmap::compress(isa, symbols, patched.words(), spare);
    out[at..][..count].copy_from_slice(&spare[..count]);
    Some(at + count).filter(|&len| len < limit)
}

/// Undoes [`write`] into the padded `symbols`.
pub(crate) fn read(isa: Isa, reader: &mut Reader, len: usize, symbols: &mut [u8]) -> Result<()> {
    bit_planes::unpack(isa, reader, len, symbols)?;
    let patched = Bitmap::read(reader, len)?;
    let places = patched
        .words()
        .iter()
        .enumerate()
        .flat_map(|(group, &word)| set_bits(word).map(move |place| 64 * group + place));
    places.zip(reader.take(patched.count(isa))?).for_each(|(place, &symbol)| symbols[place] = symbol);
    Ok(())
}
