//! Quick looks at floats. They are mostly noise, and too quick to code for a trial of a pattern to be worth its time.

use crate::codecs::exact::format::transform::{self, MAX_PALETTE};
use crate::element::TypeEx;
use crate::entropy::bits::first_word;
use crate::entropy::{Bitmap, Histogram};

/// The elements that the quickest looks take.
const LOOKED_AT: usize = 128;
/// The least that Zstandard adds to a chunk, and to each plane that it shrinks.
const CHUNK_BYTES: usize = 20;
const PLANE_BYTES: usize = 12;
/// What its table takes for each symbol, once it has told which are present.
const TABLE_BITS: f64 = 2.0;
/// Only matches take it below a bit a symbol, and they take at least so many times the entropy.
const LOW_ENTROPY_FACTOR: f64 = 1.5;
/// Entropies, and the least that it loses on a symbol below each, to matches that are there by chance.
const MATCHES_LOSS_BITS: [(f64, f64); 4] = [(0.5, 0.05), (2.5, 0.55), (3.0, 0.3), (4.0, 0.15)];

pub(super) enum Evidence {
    None,
    /// They cluster, which may or may not be more than tiles can use.
    Clustered,
    /// Many equal one shortly before.
    CloseEquals,
    /// A palette is likely to hold them.
    FewValues,
    Strong,
}

/// Given a `spare` as long as `window`, it makes sure that a palette holds the values.
pub(super) fn weigh(window: &[u8], type_ex: TypeEx, spare: Option<&mut [u8]>) -> Evidence {
    if has_equal_words(window) || is_smooth(window) {
        return Evidence::Strong;
    }
    let width = type_ex.width();
    if has_few_values(window, width) && spare.is_none_or(|spare| index(window, width, spare).is_some()) {
        Evidence::FewValues
    } else if !has_close_equals(window, width, clustered_bits(type_ex)) {
        Evidence::None
    } else if has_close_equals(window, width, 8 * width as u32) {
        Evidence::CloseEquals
    } else {
        Evidence::Clustered
    }
}

/// Whether many floats nearly equal the one a row of `row_len` later, and few the one half a row later. Equal ones
/// are left to the search for repeats. `bytes` has two rows, or else the answer is no.
pub(super) fn has_similar_rows(bytes: &[u8], type_ex: TypeEx, row_len: usize) -> bool {
    const COMPARED: usize = 48;
    // The sign, the exponent and two bits of mantissa.
    let (width, bits) = (type_ex.width(), clustered_bits(type_ex) - 5);
    let raised = |index: usize| first_word(&bytes[index * width..]) << (64 - 8 * width);
    let columns = (0..row_len).step_by(row_len.div_ceil(COMPARED) | 1);
    let near = |distance| {
        let differences = columns.clone().map(|at| raised(at) ^ raised(at + distance));
        differences.filter(|difference| (bits..64).contains(&difference.leading_zeros())).count()
    };
    bytes.len() >= 2 * row_len * width && near(row_len) > near(row_len / 2 + 1) + columns.len() / 5
}

/// The sign, the exponent and seven bits of mantissa.
fn clustered_bits(type_ex: TypeEx) -> u32 {
    match type_ex {
        TypeEx::Float16 => 13,
        TypeEx::Double => 19,
        _ => 16,
    }
}

/// Whether two in three of the first floats have one sign.
pub(super) fn is_offset(bytes: &[u8], width: usize) -> bool {
    let signs = bytes.chunks_exact(width).take(LOOKED_AT).map(|element| usize::from(element[width - 1] >> 7));
    let (count, negative) = (signs.len(), signs.sum::<usize>());
    3 * negative.min(count - negative) <= count
}

/// A little less than the elements take as byte planes, of which all but the highest two are noise or constant.
pub(super) fn planes_len(bytes: &[u8], width: usize, spare: &mut [u8]) -> usize {
    let symbols = &mut spare[..bytes.len() / width];
    let each = |plane: usize| {
        let mut own = bytes[plane..].iter().step_by(width);
        if plane + 2 < width {
            return if own.all(|&byte| byte == bytes[plane]) { 0 } else { symbols.len() };
        }
        symbols.iter_mut().zip(own).for_each(|(symbol, &byte)| *symbol = byte);
        zstd_len(symbols)
    };
    CHUNK_BYTES + (0..width).map(each).sum::<usize>()
}

/// A little less than the elements take with a palette, if one suits them.
pub(super) fn palette_len(bytes: &[u8], width: usize, spare: &mut [u8]) -> Option<usize> {
    index(bytes, width, spare).map(|(count, indices)| CHUNK_BYTES + count * width + zstd_len(indices))
}

fn zstd_len(symbols: &[u8]) -> usize {
    let mut histogram = Histogram::default();
    histogram.add(symbols);
    let present = histogram.0.iter().filter(|&&count| count > 0).count() as f64;
    let span = histogram.0.iter().rposition(|&count| count > 0).map_or(1.0, |last| last as f64 + 1.0);
    let table_bits = span * Bitmap::cost_bits(present / span) + TABLE_BITS * present;
    let (entropy, len) = (histogram.entropy_bits(), symbols.len() as f64);
    let loss = MATCHES_LOSS_BITS.iter().find(|(below, _)| entropy < below * len).map_or(0.0, |loss| loss.1);
    let bits = entropy.max((LOW_ENTROPY_FACTOR * entropy).min(len)) + loss * len;
    symbols.len().min(PLANE_BYTES + (bits + table_bits) as usize / 8)
}

/// The length of a palette and the indices, if one holds the elements, and not just because they are nearly all one value.
fn index<'a>(bytes: &[u8], width: usize, spare: &'a mut [u8]) -> Option<(usize, &'a [u8])> {
    const RUNS_PER_ENTRY: usize = 8;
    let (indices, mut palette) = (&mut spare[..bytes.len() / width], [0; 8 * MAX_PALETTE]);
    let most = MAX_PALETTE.min(indices.len() / RUNS_PER_ENTRY);
    let count = transform::index(width, bytes, &mut palette[..most * width], indices)?;
    let runs = 1 + indices.iter().zip(&indices[1..]).map(|(a, b)| u32::from(a != b)).sum::<u32>() as usize;
    (runs > RUNS_PER_ENTRY * count).then_some((count, indices))
}

/// Whether so many of the first elements came before that a palette may hold them all. Of 256 equally common
/// values 26 do, and of normal deviates in `bf16` 6.
fn has_few_values(bytes: &[u8], width: usize) -> bool {
    count_equals::<1024>(bytes, width, 8 * width as u32, true) > 12
}

/// Whether the highest `bits` of the first elements, zeros aside, often equal those of one shortly before. Among
/// normal deviates one `bf16` in forty does, and too many floats of one byte for this to tell anything.
fn has_close_equals(bytes: &[u8], width: usize, bits: u32) -> bool {
    width > 1 && count_equals::<32>(bytes, width, bits, false) > LOOKED_AT / 8
}

/// How many of the first elements find their highest `bits` in a table of the latest.
fn count_equals<const SLOTS: usize>(bytes: &[u8], width: usize, bits: u32, counts_zeros: bool) -> usize {
    let (mut recent, mut equal) = ([0; SLOTS], 0);
    for offset in (0..bytes.len()).step_by(width).take(LOOKED_AT) {
        let element = first_word(&bytes[offset..]) << (64 - 8 * width) & !(u64::MAX.unbounded_shr(bits));
        let hash = transform::hash(element) >> (48 - SLOTS.ilog2());
        let is_equal = std::mem::replace(&mut recent[(hash >> 16) as usize], hash as u16) == hash as u16;
        equal += usize::from(is_equal & (counts_zeros | (element << 1 != 0)));
    }
    equal
}

/// Whether some of the first 8-byte words, zeros aside, come more than once.
fn has_equal_words(bytes: &[u8]) -> bool {
    const SLOT_BITS: u32 = 11;
    const MAGNITUDES: u64 = 0x7FFF_7FFF_7FFF_7FFF;
    let (words, mut seen, mut equal) = (bytes.as_chunks::<8>().0, [0u16; 1 << SLOT_BITS], 0);
    let words = &words[..(words.len() / 3).clamp(words.len().min(128), seen.len() / 4)];
    for &word in words {
        let word = u64::from_le_bytes(word);
        let hash = transform::hash(word) >> (48 - SLOT_BITS);
        let is_equal = std::mem::replace(&mut seen[(hash >> 16) as usize], hash as u16) == hash as u16;
        equal += usize::from(is_equal & (word & MAGNITUDES != 0));
    }
    equal > 1 + words.len() / 32
}

/// Whether floats mostly have the sign, exponent and first bits of those 8 bytes before, zeros aside.
fn is_smooth(bytes: &[u8]) -> bool {
    let (words, top) = (bytes.as_chunks::<8>().0, |word: [u8; 8]| u64::from_le_bytes(word) >> 51);
    let pairs = words[..words.len().min(256)].windows(2).step_by(4);
    2 * pairs.clone().filter(|pair| top(pair[0]) == top(pair[1]) && top(pair[0]) << 52 != 0).count()
        > pairs.len()
}
