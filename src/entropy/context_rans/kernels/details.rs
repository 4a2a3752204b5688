//! Between integers and symbols. What a symbol lacks goes into a bit string, a block at a time from the last.

use super::block::{BLOCK, Blocks, CONTEXTS, MAX_SHIFT, SYMBOLS};
use super::tables::{Tables, symbol_of};
use super::upcoming::Upcoming;
use crate::entropy::bits::{WordWriter, word_at};
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BitMoves, ByteOps, CompressExpand, Narrow, Simd};
use crate::simd::{Isa, Prefetcher, Steps, with_constant};

type Input<'a> = Blocks<'a, &'a [[i8; BLOCK]]>;
type Output<'a> = Blocks<'a, &'a mut [[i8; BLOCK]]>;

/// Bytes past its last bit that the bit string needs.
pub(crate) const DETAIL_SLACK: usize = 16;

/// The 64 bits at `position`, of which `width` are then passed.
#[inline(always)]
fn take(bytes: &[u8], position: &mut usize, width: u32) -> u64 {
    let bits = word_at(&bytes[*position / 8..], *position % 8);
    *position += width as usize;
    bits
}

/// 1 or 0, as a constant for the kernels.
fn is_shifted(shifts: [u8; CONTEXTS]) -> usize {
    (shifts != [0; CONTEXTS]).into()
}

/// Writes `16 * symbol + context` for each integer, as if every escape were the last symbol.
pub(crate) fn classify(isa: Isa, shifts: [u8; CONTEXTS], blocks: Input, classes: &mut [[u8; BLOCK]]) {
    let rows = (shifts, [SYMBOLS as u8 - 1; CONTEXTS]);
    dispatch!(isa, split_scalar(rows, blocks, classes, |_, _| ()), |s| {
        with_constant!(SHIFTED = is_shifted(shifts), in [0, 1] => split_vector::<_, SHIFTED>(s, rows, blocks, classes, || (), |_, _| ()))
    });
}

/// As [`classify`] under the escapes of `tables`. It adds the details at bit `position`, and returns their end.
pub(crate) fn split(
    isa: Isa,
    tables: &Tables,
    blocks: Input,
    classes: &mut [[u8; BLOCK]],
    (details, position): (&mut [u8], usize),
    mut upcoming: Upcoming,
) -> usize {
    let rows = (tables.shifts, tables.escapes);
    dispatch_compress_expand!(
        isa,
        {
            let mut writer = WordWriter::new(details, position);
            split_scalar(rows, blocks, classes, |bits, mask| {
                let kept = (0..BLOCK).rev().filter(|i| mask >> i & 1 == 1);
                writer.put(kept.fold(0, |kept, i| kept << 1 | bits >> i & 1), mask.count_ones());
            });
            writer.finish()
        },
        |m| {
            let (mut writer, moves) = (WordWriter::new(details, position), BitMoves::new(m));
            with_constant!(SHIFTED = is_shifted(rows.0), in [0, 1] => split_vector::<_, SHIFTED>(
                m.simd(),
                rows,
                blocks,
                classes,
                #[inline(always)]
                || {
                    upcoming.fetch_line(m.simd());
                    upcoming.fetch_line(m.simd());
                },
                #[inline(always)]
                |bits, mask| writer.put(moves.extract(bits, mask), mask.count_ones()),
            ));
            writer.finish()
        }
    )
}

/// `put` gets each plane of details, and the integers that have a bit in it.
fn split_scalar(
    (shifts, escapes): ([u8; CONTEXTS], [u8; CONTEXTS]),
    Blocks { integers, contexts, escaped }: Input,
    classes: &mut [[u8; BLOCK]],
    mut put: impl FnMut(u64, u64),
) {
    for (((integers, contexts), escaped), classes) in
        integers.iter().zip(contexts).zip(escaped).zip(classes).rev()
    {
        let mut planes = [(0, 0); 1 + MAX_SHIFT as usize];
        *escaped = 0;
        for i in 0..BLOCK {
            let (shift, escape) = (shifts[usize::from(contexts[i])], escapes[usize::from(contexts[i])]);
            let symbol = symbol_of(integers[i], shift);
            classes[i] = symbol.min(escape) << 4 | contexts[i];
            *escaped |= u64::from(symbol >= escape) << i;
            let detail = ((symbol << shift) - integers[i].unsigned_abs()) << 1 | u8::from(integers[i] < 0);
            for (plane, (bits, mask)) in planes[..=shift.into()].iter_mut().enumerate() {
                *bits |= u64::from(detail >> plane & 1) << i;
                *mask |= u64::from(symbol > 0) << i;
            }
        }
        planes.into_iter().filter(|&(_, mask)| mask != 0).for_each(|(bits, mask)| put(bits, mask));
    }
}

#[inline(always)]
fn split_vector<S: Narrow, const SHIFTED: usize>(
    s: S,
    (shifts, escapes): ([u8; CONTEXTS], [u8; CONTEXTS]),
    Blocks { integers, contexts, escaped }: Input,
    classes: &mut [[u8; BLOCK]],
    mut fetch: impl FnMut(),
    mut put: impl FnMut(u64, u64),
) {
    for (((integers, contexts), escaped), classes) in
        integers.iter().zip(contexts).zip(escaped).zip(classes).rev()
    {
        fetch();
        let (integers, contexts) = (s.load(integers), s.load(contexts));
        let (mut symbols, shifts) = (s.abs_i8(integers), s.look_up_bytes(shifts, contexts));
        let nonzero = !s.find_u8(integers, 0);
        put(s.top_bits_u8(integers), nonzero);
        // Each halving rounds up, and the bit that it adds is the next of the shortfall.
        for plane in 0..if SHIFTED == 1 { MAX_SHIFT } else { 0 } {
            let is_shifted = s.greater_i8(shifts, s.splat_u8(plane));
            let shifted = s.byte_mask_bits(is_shifted);
            if shifted == 0 {
                break;
            }
            put(s.top_bits_u8(s.shl(symbols, 7)), shifted & nonzero);
            let halved = s.shr(s.and(s.add_u8(symbols, s.splat_u8(1)), s.splat_u8(!1)), 1);
            symbols = s.select_u8(is_shifted, halved, symbols);
        }
        let escapes = s.look_up_bytes(escapes, contexts);
        // As a difference, this holds for the symbol 128 too.
        *escaped = !s.top_bits_u8(s.sub_u8(symbols, escapes));
        s.store(classes, s.or(s.shl(s.min_u8(symbols, escapes), 4), contexts));
    }
}

/// Turns symbols into integers in place, and returns how many bits of `details` that took.
/// An escaped integer comes out as if the escape were its symbol.
pub(crate) fn join(isa: Isa, tables: &Tables, blocks: Output, details: &[u8], upcoming: Prefetcher) -> usize {
    dispatch_compress_expand!(isa, join_scalar(tables, blocks, details), |m| {
        with_constant!(SHIFTED = is_shifted(tables.shifts), in [0, 1] => join_vector::<_, SHIFTED>(m, tables, blocks, details, upcoming))
    })
}

fn join_scalar(tables: &Tables, Blocks { integers, contexts, escaped }: Output, bytes: &[u8]) -> usize {
    let mut position = 0;
    for ((integers, contexts), escaped) in integers.iter_mut().zip(contexts).zip(escaped).rev() {
        let (shifts, mut details) = (contexts.map(|context| tables.shift(context)), [0; BLOCK]);
        for plane in 0..=shifts.into_iter().max().unwrap_or(0) {
            for i in 0..BLOCK {
                let has_bit = u8::from(integers[i] != 0 && shifts[i] >= plane);
                details[i] |= (bytes[position / 8] >> (position % 8) & has_bit) << plane;
                position += usize::from(has_bit);
            }
        }
        *escaped = 0;
        for i in 0..BLOCK {
            *escaped |= u64::from(integers[i] as u8 == tables.escape(contexts[i])) << i;
            integers[i] = integer_of(integers[i] as u8, shifts[i], details[i]);
        }
    }
    position
}

/// A `detail` is the sign, below what rounding up to the symbol added.
#[inline(always)]
pub(crate) fn integer_of(symbol: u8, shift: u8, detail: u8) -> i8 {
    let magnitude = ((symbol << shift) - (detail >> 1)) as i8;
    std::hint::select_unpredictable(detail & 1 == 1, -magnitude, magnitude)
}

#[inline(always)]
fn join_vector<M: CompressExpand, const SHIFTED: usize>(
    m: M,
    tables: &Tables,
    blocks: Output,
    bytes: &[u8],
    upcoming: Prefetcher,
) -> usize {
    let (s, moves, Blocks { integers, contexts, escaped }) = (m.simd(), BitMoves::new(m), blocks);
    let (mut position, shifts, escapes) = (0, tables.shifts, tables.escapes);
    let mut upcoming = Steps::take(&mut [upcoming], integers.len());
    for ((integers, contexts), escaped) in integers.iter_mut().zip(contexts).zip(escaped).rev() {
        upcoming.step(s);
        let (mut scaled, contexts) = (s.load(integers), s.load(contexts));
        *escaped = s.top_bits_u8(s.equal_u8(scaled, s.look_up_bytes(escapes, contexts)));
        let nonzero = s.byte_mask_bits(s.greater_i8(scaled, s.splat(0)));
        let signs =
            s.spread_bits_u8(moves.deposit(take(bytes, &mut position, nonzero.count_ones()), nonzero));
        let (shifts, mut doubled) = (s.look_up_bytes(shifts, contexts), scaled);
        for plane in 0..if SHIFTED == 1 { MAX_SHIFT } else { 0 } {
            let is_shifted = s.greater_i8(shifts, s.splat_u8(plane));
            let shifted = s.byte_mask_bits(is_shifted);
            if shifted == 0 {
                break;
            }
            let mask = shifted & nonzero;
            let bits = s.spread_bits_u8(moves.deposit(take(bytes, &mut position, mask.count_ones()), mask));
            let more = s.sub_u8(doubled, s.and(bits, s.splat_u8(1 << plane)));
            (scaled, doubled) =
                (s.select_u8(is_shifted, s.add_u8(scaled, more), scaled), s.add_u8(doubled, doubled));
        }
        s.store(integers, s.sub_u8(s.xor(scaled, signs), signs));
    }
    position
}
