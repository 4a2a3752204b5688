//! A bitmap as the gaps between its rarer bits, in a Rice code.
//!
//! All remainders come before all quotients, so that reading a gap never waits for the one before.

use crate::entropy::bits::{BitReader, BitWriter, SLACK, first_word, number_bits};
use crate::error::{Result, error};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::wire::Reader;

const COUNT_ORDER: u32 = 4;
const ORDER_BITS: u32 = 5;

/// The room that [`write`] needs for a bitmap of `len` bits.
pub(crate) const fn room(len: usize) -> usize {
    len / 4 + 16 + SLACK
}

/// Writes a bitmap of `len` bits, given the places of the set ones, and counts the bytes.
/// `spare` has room for as many places.
pub(crate) fn write(isa: Isa, set: &[u32], len: u32, spare: &mut [u32], out: &mut [u8]) -> usize {
    let (is_inverted, mut listed) = (2 * set.len() > len as usize, set);
    if is_inverted {
        let (mut count, mut next) = (0, 0);
        for &place in set.iter().chain([&len]) {
            for clear in next..place {
                (spare[count], count) = (clear, count + 1);
            }
            next = place + 1;
        }
        listed = &spare[..count];
    }
    let mut writer = BitWriter::new(out);
    writer.put(is_inverted.into(), 1);
    writer.put_number(listed.len() as u32, COUNT_ORDER);
    if listed.is_empty() {
        return writer.len();
    }
    // The best order for geometric gaps is log2 of 0.96 times half more than their mean.
    let order = ((2 * len as usize - listed.len()) * 123 / (256 * listed.len())).max(1).ilog2();
    writer.put(order, ORDER_BITS);
    dispatch!(isa, put_gaps(listed, order, writer), |_s| put_gaps(listed, order, writer))
}

/// Gaps go four to a write where they fit, since each write waits for the last.
#[inline(always)]
fn put_gaps(places: &[u32], order: u32, writer: BitWriter) -> usize {
    let (mut writer, mut next, mask) = (writer, 0, (1 << order) - 1);
    let gap = |place: u32, next: &mut u32| place - std::mem::replace(next, place + 1);
    let (fours, rest) =
        if 4 * order <= BitWriter::MAX_WIDTH { places.as_chunks::<4>() } else { (&[][..], places) };
    if order > 0 {
        for four in fours {
            let mut bits = 0;
            for (index, &place) in four.iter().enumerate() {
                bits |= u64::from(gap(place, &mut next) & mask) << (index as u32 * order);
            }
            writer.put_wide(bits, 4 * order);
        }
        for &place in rest {
            writer.put(gap(place, &mut next) & mask, order);
        }
    }
    next = 0;
    for four in fours {
        let (mut bits, mut width, mut after) = (0, 0, next);
        for &place in four {
            width += gap(place, &mut after) >> order;
            (bits, width) = (bits | 1u64.wrapping_shl(width), width + 1);
        }
        if width <= BitWriter::MAX_WIDTH {
            writer.put_wide(bits, width);
        } else {
            writer = put_quotients(four, next, order, writer);
        }
        next = after;
    }
    put_quotients(rest, next, order, writer).len()
}

#[inline(never)]
fn put_quotients<'a>(places: &[u32], mut next: u32, order: u32, mut writer: BitWriter<'a>) -> BitWriter<'a> {
    for &place in places {
        let quotient = (place - next) >> order;
        (0..quotient / 32).for_each(|_| writer.put(0, 32));
        writer.put(1 << (quotient % 32), quotient % 32 + 1);
        next = place + 1;
    }
    writer
}

/// What [`read`] found.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listed {
    /// Whether the listed bits are the clear ones.
    pub(crate) is_inverted: bool,
    /// The place after the last listed bit.
    pub(crate) end: usize,
}

/// Sets the listed bits in `words`, which are clear. There are at most `len` bits.
pub(crate) fn read(isa: Isa, reader: &mut Reader, len: usize, words: &mut [u64]) -> Result<Listed> {
    let bytes = reader.rest();
    let mut header = BitReader::new(bytes);
    let (is_inverted, count) = (header.get(1) == 1, header.get_number(COUNT_ORDER));
    let order = if count > 0 { header.get(ORDER_BITS) } else { 0 };
    header.finish("a list of gaps")?;
    let start = 1 + number_bits(count, COUNT_ORDER) + if count > 0 { ORDER_BITS } else { 0 };
    let gaps = Gaps { bytes, start: start as usize, count: count as usize, order, len };
    let ends = dispatch!(isa, gaps.mark(words), |_s| gaps.mark(words));
    let (bits, end) =
        ends.ok_or_else(|| error!(Corrupt, "a list of gaps is cut short or runs past the last element"))?;
    reader.take(bits.div_ceil(8)).map(|_| Listed { is_inverted, end })
}

#[derive(Clone, Copy)]
struct Gaps<'a> {
    bytes: &'a [u8],
    /// The bit at which the remainders start.
    start: usize,
    count: usize,
    order: u32,
    len: usize,
}

impl Gaps<'_> {
    /// Sets the listed bits, and returns the bit after the last quotient and the place after the last listed one.
    #[inline(always)]
    fn mark(self, words: &mut [u64]) -> Option<(usize, usize)> {
        const WINDOW: usize = 56;
        let Self { bytes, start, mut count, order, len } = self;
        let (mut remainder_at, mut end) = (start, start + count * order as usize);
        let (mut window_at, mut next) = (end, 0);
        while count > 0 {
            let mut ones = (first_word(bytes.get(window_at / 8..)?) >> (window_at % 8)) & ((1 << WINDOW) - 1);
            while ones != 0 && count > 0 {
                let one = window_at + ones.trailing_zeros() as usize;
                let remainder = first_word(&bytes[remainder_at / 8..]) >> (remainder_at % 8);
                let place = next + (((one - end) as u64) << order | remainder & ((1 << order) - 1));
                if place >= len as u64 {
                    return None;
                }
                words[place as usize / 64] |= 1 << (place % 64);
                (next, end, remainder_at) = (place + 1, one + 1, remainder_at + order as usize);
                (ones, count) = (ones & (ones - 1), count - 1);
            }
            window_at += WINDOW;
        }
        Some((end, next as usize))
    }
}
