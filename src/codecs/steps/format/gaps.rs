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
/// The places past its last that [`write`] may overwrite in its spare room.
pub(crate) const SPARE_SLACK: usize = 4;

/// The room that [`write`] needs for a bitmap of `len` bits.
pub(crate) const fn room(len: usize) -> usize {
    len / 4 + 16 + SLACK
}

/// Writes a bitmap of `len` bits, given the places of the set ones, and counts the bytes.
/// `spare` has room for `len` places and [`SPARE_SLACK`] more.
pub(crate) fn write(isa: Isa, set: &[u32], len: u32, spare: &mut [u32], out: &mut [u8]) -> usize {
    let (is_inverted, (gaps, clear)) = (2 * set.len() > len as usize, spare.split_at_mut(len as usize / 2));
    let listed = if is_inverted { clear_places(set, len, clear) } else { set };
    let mut writer = BitWriter::new(out);
    writer.put(is_inverted.into(), 1);
    writer.put_number(listed.len() as u32, COUNT_ORDER);
    if listed.is_empty() {
        return writer.len();
    }
    // The best order for geometric gaps is log2 of 0.96 times half more than their mean.
    let order = ((2 * len as usize - listed.len()) * 123 / (256 * listed.len())).max(1).ilog2();
    writer.put(order, ORDER_BITS);
    let gaps = &mut gaps[..listed.len()];
    dispatch!(isa, put_gaps(listed, gaps, order, writer))
}

/// The places below `len` that are not in `set`.
fn clear_places<'a>(set: &[u32], len: u32, room: &'a mut [u32]) -> &'a [u32] {
    let (mut count, mut next) = (0, 0);
    for &place in set.iter().chain([&len]) {
        // Most runs are short, and writing those blindly leaves no branch to mispredict.
        let (mut at, end) = (count, count + (place - next) as usize);
        loop {
            let first = next + (at - count) as u32;
            room[at..at + SPARE_SLACK].copy_from_slice(&[first, first + 1, first + 2, first + 3]);
            at += SPARE_SLACK;
            if at >= end {
                break;
            }
        }
        (count, next) = (end, place + 1);
    }
    &room[..count]
}

/// Gaps go several to a write where they fit, since each write waits for the last.
#[inline(always)]
fn put_gaps(places: &[u32], gaps: &mut [u32], order: u32, writer: BitWriter) -> usize {
    let (mut writer, mask) = (writer, (1 << order) - 1);
    gaps[0] = places[0];
    for (gap, (place, last)) in gaps[1..].iter_mut().zip(places[1..].iter().zip(places)) {
        *gap = place - last - 1;
    }
    let (fours, rest) =
        if 4 * order <= BitWriter::MAX_WIDTH { gaps.as_chunks::<4>() } else { (&[][..], &*gaps) };
    if order > 0 {
        for four in fours {
            let mut bits = 0;
            for &gap in four.iter().rev() {
                bits = bits << order | u64::from(gap & mask);
            }
            writer.put_wide(bits, 4 * order);
        }
        for &gap in rest {
            writer.put(gap & mask, order);
        }
    }
    let (eights, rest) = gaps.as_chunks::<8>();
    for eight in eights {
        let (mut bits, mut width) = (0, 0);
        for &gap in eight {
            width += gap >> order;
            (bits, width) = (bits | 1u64.wrapping_shl(width), width + 1);
        }
        if width <= BitWriter::MAX_WIDTH {
            writer.put_wide(bits, width);
        } else {
            writer = put_quotients(eight, order, writer);
        }
    }
    put_quotients(rest, order, writer).len()
}

#[inline(never)]
fn put_quotients<'a>(gaps: &[u32], order: u32, mut writer: BitWriter<'a>) -> BitWriter<'a> {
    for quotient in gaps.iter().map(|gap| gap >> order) {
        (0..quotient / 32).for_each(|_| writer.put(0, 32));
        writer.put(1 << (quotient % 32), quotient % 32 + 1);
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
    let ends = dispatch!(isa, gaps.mark(words));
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
        let (mut remainder_at, mut end, mut place) = (start, start + count * order as usize, u64::MAX);
        let (mut window_at, mask) = (end, (1 << order) - 1);
        // A place is the sum of the gaps so far, and a one's position that of the quotients. So this is all of the
        // next place but its remainder and what the position of its one adds.
        let (mut base, each) = (((end as u64) << order).wrapping_neg(), 1u64.wrapping_sub(1 << order));
        while count > 0 {
            let mut ones = (first_word(bytes.get(window_at / 8..)?) >> (window_at % 8)) & ((1 << WINDOW) - 1);
            let taken = count.min(ones.count_ones() as usize);
            for _ in 0..taken {
                let remainder = match bytes.get(remainder_at / 8..remainder_at / 8 + 8) {
                    Some(word) => bytemuck::pod_read_unaligned(word),
                    None => last_word(bytes, remainder_at / 8),
                };
                end = window_at + ones.trailing_zeros() as usize;
                base = base.wrapping_add(remainder >> (remainder_at % 8) & mask);
                place = base.wrapping_add((end as u64) << order);
                *words.get_mut(usize::try_from(place / 64).ok()?)? |= 1 << (place % 64);
                (base, remainder_at, ones) =
                    (base.wrapping_add(each), remainder_at + order as usize, ones & (ones - 1));
            }
            (count, window_at) = (count - taken, window_at + WINDOW);
        }
        let next = place.wrapping_add(1);
        (next <= len as u64).then_some((end + usize::from(self.count > 0), next as usize))
    }
}

#[cold]
fn last_word(bytes: &[u8], at: usize) -> u64 {
    first_word(&bytes[at..])
}
