//! From the parts of codes to exponents.

use super::{
    HAS_FOURTH, HAS_QUOTIENT, Job, MAX_GROUPS, Parts, SYMBOLS, for_each_escape, group_count, padding, replace,
};
use crate::entropy::bit_planes::kernels::Group;
use crate::entropy::bits::word_at;
use crate::entropy::unary::group_at;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{BYTES, BitMoves, ByteOps, CompressExpand, Narrow, Simd};
use crate::simd::{Isa, Prefetcher, Steps};

/// The most that the third bits of a tile take, and the fourth.
const PLANE_LEN: usize = MAX_GROUPS * 8;

/// Decodes the `exponents`, and restores `below`. `bits` starts with what [`Parts::write`] wrote, and zeros follow it.
/// `quotients` has one below 16 for each element, and a group to spare. Counts how many bytes it took of `bits`,
/// `quotients` and `escapes`, which may be more than there are.
pub(crate) fn decode(
    isa: Isa,
    job: Job,
    below: &[u8],
    [bits, quotients, escapes]: [&[u8]; 3],
    [exponents, restored]: [&mut [u8]; 2],
    Parts { escaped, .. }: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) -> [usize; 3] {
    // Bytes enough for any tile spare the loop its checks.
    let mut copy;
    let planes = match bits.first_chunk() {
        Some(planes) => planes,
        None => {
            copy = [0; _];
            copy[..bits.len()].copy_from_slice(bits);
            &copy
        }
    };
    let (inputs, outputs, found) =
        (Inputs { below, planes, quotients }, [&mut *exponents, restored], &mut *escaped);
    let [end, taken] = dispatch_compress_expand!(isa, decode_scalar(job, inputs, outputs, found), |m| {
        let [exponents, restored] = outputs;
        let outputs = [exponents.as_chunks_mut().0, restored.as_chunks_mut().0];
        match job.scales.columns {
            Some(_) => decode_vector::<_, true>(m, job, inputs, outputs, found, prefetch),
            None => decode_vector::<_, false>(m, job, inputs, outputs, found, prefetch),
        }
    });
    let mut count = 0;
    for_each_escape(isa, escaped, job.scales.len, |index| {
        exponents[index] =
            escapes.get(count).map_or(0, |exponent| exponent.wrapping_add(job.column(index)[0]));
        count += 1;
    });
    [end.div_ceil(8), taken, count]
}

#[derive(Clone, Copy)]
struct Inputs<'a> {
    below: &'a [u8],
    /// The third bits, and from the next whole byte on the fourth.
    planes: &'a [u8; 2 * PLANE_LEN + 16],
    quotients: &'a [u8],
}

fn decode_scalar(
    job: Job,
    Inputs { below, planes, quotients }: Inputs,
    [exponents, restored]: [&mut [u8]; 2],
    escaped: &mut [u64; MAX_GROUPS],
) -> [usize; 2] {
    escaped.fill(0);
    let bit = |position: usize| planes[position / 8] >> (position % 8) & 1;
    let (mut position, mut taken) = (job.scales.len.next_multiple_of(8), 0);
    for (index, exponent) in exponents[..job.scales.len].iter_mut().enumerate() {
        let scale = job.scales.groups[index / BYTES];
        let (table, head) = (&job.tables[scale.phase()], below[index] >> job.shift & 3 | bit(index) << 2);
        let has_fourth = u8::from(table.places[usize::from(head)] & HAS_FOURTH != 0);
        let place = table.places[usize::from(head | (has_fourth & bit(position)) << 3)];
        let has_quotient = u8::from(place & HAS_QUOTIENT != 0);
        let place = place.wrapping_add(has_quotient * table.long as u8 * (quotients[taken] % 16));
        (position, taken) = (position + usize::from(has_fourth), taken + usize::from(has_quotient));
        let symbol = table.symbols[usize::from(place) % SYMBOLS];
        let [octaves, flips] = job.column(index);
        restored[index] = (below[index] & !(3 << job.shift) | symbol >> 6 << job.shift) ^ flips;
        *exponent = scale.first().wrapping_add(octaves).wrapping_add(symbol & 15);
        escaped[index / BYTES] |= u64::from(symbol & 15 == 0) << (index % BYTES);
    }
    [position, taken]
}

#[inline(always)]
fn decode_vector<M: CompressExpand, const COLUMNS: bool>(
    m: M,
    job: Job,
    Inputs { below, planes, quotients }: Inputs,
    [exponents, restored]: [&mut [Group]; 2],
    escaped: &mut [u64; MAX_GROUPS],
    prefetch: &mut [Prefetcher; 2],
) -> [usize; 2] {
    let (s, moves, count) = (m.simd(), BitMoves::new(m), group_count(job.scales.len));
    let (below, exponents, restored) =
        (&below.as_chunks::<BYTES>().0[..count], &mut exponents[..count], &mut restored[..count]);
    let (scales, mut position, mut have_fourths) =
        (&job.scales.groups[..count], job.scales.len.next_multiple_of(8), 0);
    // One loop would be a chain too long for the CPU to overlap its turns.
    let mut fetch = Steps::take(prefetch, count);
    for index in 0..count {
        fetch.step(s);
        let table = &job.tables[scales[index].phase()];
        let thirds = s.spread_bits_u8(u64::from_le_bytes(planes.as_chunks().0[index]));
        let pairs = s.and(s.shr(s.load(&below[index]), job.shift % 8), s.splat_u8(3));
        let heads = s.or(pairs, s.and(thirds, s.splat_u8(4)));
        have_fourths = s.top_bits_u8(s.look_up_bytes(table.places, heads));
        let ahead = word_at(&planes[position / 8 % (2 * PLANE_LEN)..], position % 8);
        let fourths = s.spread_bits_u8(moves.deposit(ahead, have_fourths));
        position += have_fourths.count_ones() as usize;
        let heads = s.or(heads, s.and(fourths, s.splat_u8(8)));
        s.store(&mut exponents[index], s.look_up_bytes(table.places, heads));
    }
    let columns = job.column_groups::<COLUMNS>(count);
    let (mut fetch, mut taken, mut have_quotients) = (Steps::take(prefetch, count), 0, 0);
    for index in 0..count {
        fetch.step(s);
        let (table, firsts) = (&job.tables[scales[index].phase()], s.load(&exponents[index]));
        let spread = s.equal_u8(s.and(firsts, s.splat_u8(HAS_QUOTIENT)), s.splat_u8(HAS_QUOTIENT));
        have_quotients = s.top_bits_u8(spread);
        let strides =
            s.mul_u16(m.expand_u8(group_at(quotients, taken), have_quotients, spread), s.splat(table.long));
        taken += have_quotients.count_ones();
        let places = s.and(s.add_u8(firsts, strides), s.splat_u8(SYMBOLS as u8 - 1));
        let symbols = m.look_up_64(&table.symbols, places, places, 4);
        let (pairs, octaves) = (s.shr(symbols, 6 - job.shift), s.and(symbols, s.splat_u8(15)));
        let mut old = replace(s, s.load(&below[index]), s.splat_u8(3 << job.shift), pairs);
        let mut first = s.splat_u8(scales[index].first());
        if COLUMNS {
            let [octaves, flips] = job.group_parts(s, &columns[index]);
            (first, old) = (s.add_u8(first, octaves), s.xor(old, flips));
        }
        s.store(&mut restored[index], old);
        s.store(&mut exponents[index], s.add_u8(octaves, first));
        escaped[index] = s.find_u8(octaves, 0);
    }
    let unused = |have: u64| (have & padding(job.scales.len)).count_ones() as usize;
    [position - unused(have_fourths), taken as usize - unused(have_quotients)]
}
