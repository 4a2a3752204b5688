//! From symbols to words.

use super::block::{BLOCK, BLOCK_STATES};
use super::states::{self, Set, isa_for, rotate};
use super::tables::Tables;
use super::upcoming::Upcoming;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{ByteOps, CompressExpand, Narrow, Simd};
use crate::simd::{Isa, with_constant};

/// Codes blocks of `classes` from last to first onto the back of `words`, and returns where the new words begin.
///
/// Each block takes the first of the `states`, and leaves them last.
/// `words` has room for [`BLOCK_BYTES`](super::BLOCK_BYTES) a block, and that many bytes below the new words may be overwritten.
/// Two lines of `upcoming` are fetched for each block.
pub(crate) fn encode(
    isa: Isa,
    tables: &Tables,
    classes: &[[u8; BLOCK]],
    states: &mut [u32],
    words: &mut [u8],
    upcoming: Upcoming,
) -> usize {
    dispatch_compress_expand!(isa_for(isa, states), encode_scalar(tables, classes, states, words), |m| {
        with_constant!(SETS = states.len() / BLOCK_STATES, in [1, 2, 4] => {
            encode_vector::<_, SETS>(m, tables, classes, states, words, upcoming)
        })
    })
}

fn encode_scalar(tables: &Tables, classes: &[[u8; BLOCK]], states: &mut [u32], words: &mut [u8]) -> usize {
    let (mut at, last_state) = (words.len(), states.len() - 1);
    for classes in classes.iter().rev() {
        for (step, pair) in classes.as_chunks::<2>().0.iter().enumerate().rev() {
            let [(low_start, low_count), (high_start, high_count)] = pair.map(|class| tables.slots(class));
            let (state, count) = (&mut states[step & last_state], low_count * high_count);
            let is_full = *state >> 16 >= count;
            words[at - 2..at].copy_from_slice(&(*state as u16).to_le_bytes());
            at -= 2 * usize::from(is_full);
            let rest = std::hint::select_unpredictable(is_full, *state >> 16, *state);
            let (quotient, pairs) = (rest / count, rest / low_count);
            let places = (pairs - quotient * high_count) << 8 | (rest - pairs * low_count);
            *state = quotient << 16 | (places + (high_start << 8 | low_start));
        }
        rotate(states);
    }
    at
}

#[inline(always)]
fn encode_vector<M: CompressExpand, const SETS: usize>(
    m: M,
    tables: &Tables,
    classes: &[[u8; BLOCK]],
    saved: &mut [u32],
    words: &mut [u8],
    mut upcoming: Upcoming,
) -> usize {
    let (s, tables, mut at) = (m.simd(), tables.clone(), words.len());
    states::run::<_, SETS, _, _, _>(
        s,
        saved,
        classes.iter().rev(),
        #[inline(always)]
        |Set { high, low }, classes| {
            upcoming.fetch_line(s);
            let [starts, counts] = tables.slots_of_each(m, classes);
            let low_count = s.low_of_u16(counts);
            let count = s.mul_u16(low_count, s.high_of_u16(counts));
            let is_full = s.at_least_u16(high, count);
            at -= m.push_u16(low, is_full, words[..at].last_chunk_mut().expect("the caller leaves room"));
            let rest =
                Set { high: s.select_u16(is_full, s.splat(0), high), low: s.select_u16(is_full, high, low) };
            upcoming.fetch_line(s);
            (rest.low, rounded_quotients(s, rest, count), count, low_count, starts)
        },
        #[inline(always)]
        |(low, rounded, count, low_count, starts)| {
            let signed = s.sub_u16(low, s.mul_u16(rounded, count));
            let is_over = s.spread_sign_u16(signed);
            let remainder = s.add_u16(signed, s.and(count, is_over));
            // This is the high symbol's place among its slots, or one less.
            let place = s.mul_high_u16(remainder, reciprocals(m, low_count));
            (s.add_u16(rounded, is_over), remainder, place, low_count, starts)
        },
        #[inline(always)]
        |(high, remainder, place, low_count, starts)| {
            let low_place = s.sub_u16(remainder, s.mul_u16(place, low_count));
            let slots = s.add_u16(s.add_u16(s.shl(place, 8), starts), low_place);
            let carried = s.add_u16(slots, s.sub_u16(s.splat(0x0100_0100), low_count));
            Set { high, low: s.select_u16(s.at_least_u16(low_place, low_count), carried, slots) }
        },
    );
    at
}

/// The low 16 bits of about the nearest integer to each state over its count, which is at most 255^2.
///
/// Rounding the state to `f32` moves it by at most 128, and rounding a quotient below 2^16 is as moving it by a 512th
/// of the count. What then remains is within 32767.5 of zero, so its low 16 bits tell its sign.
#[inline(always)]
fn rounded_quotients<S: Narrow>(s: S, Set { high, low }: Set<S>, count: S::Vector) -> S::Vector {
    let even = s.div_f32(
        s.u32_to_f32(s.alternate_u16(low, s.shl(high, 16))),
        s.i32_to_f32(s.and(count, s.splat(0xFFFF))),
    );
    let odd = s.div_f32(s.u32_to_f32(s.alternate_u16(s.shr(low, 16), high)), s.i32_to_f32(s.shr(count, 16)));
    let unit = s.splat_f32((1 << 23) as f32);
    s.alternate_u16(s.add_f32(even, unit), s.shl(s.add_f32(odd, unit), 16))
}

/// The low and the high byte of 65535 over each count, rounded down.
static RECIPROCALS: [[u8; 256]; 2] = {
    let (mut bytes, mut count) = ([[0; 256]; 2], 1);
    while count < 256 {
        [bytes[0][count], bytes[1][count]] = (u16::MAX / count as u16).to_le_bytes();
        count += 1;
    }
    bytes
};

/// 65535 over each 16-bit lane, which is from 1 to 255, rounded down.
#[inline(always)]
fn reciprocals<M: CompressExpand>(m: M, counts: <M::Simd as Simd>::Vector) -> <M::Simd as Simd>::Vector {
    let s = m.simd();
    if let (Some(low), Some(high)) =
        (m.look_up_256(&RECIPROCALS[0], counts), m.look_up_256(&RECIPROCALS[1], counts))
    {
        return s.or(low, s.shl(high, 8));
    }
    let even = s.div_f32(s.splat_f32(65535.0), s.i32_to_f32(s.and(counts, s.splat(0xFFFF))));
    let odd = s.div_f32(s.splat_f32(65535.0), s.i32_to_f32(s.shr(counts, 16)));
    s.or(s.truncate_to_i32(even), s.shl(s.truncate_to_i32(odd), 16))
}

/// Whether every level takes a step as the twin does, from `states` and with these counts of slots.
#[cfg(test)]
fn steps_agree(counts: [u8; 2], states: [u32; BLOCK_STATES]) -> bool {
    let row = |context: usize| {
        std::array::from_fn(|symbol| if symbol == 0 { counts[context % 2] - 1 } else { 255 })
    };
    let tables = Tables::new(std::array::from_fn(row), [0; _]);
    let step = |isa| {
        let (classes, mut states, mut words) = ([std::array::from_fn(|i| i as u8 % 2)], states, [0; BLOCK]);
        let start = encode(isa, &tables, &classes, &mut states, &mut words, Upcoming::new([&[]; 2]));
        (states, words[start..].to_vec())
    };
    Isa::available().skip(1).all(|isa| step(isa) == step(Isa::Scalar))
}

#[test]
fn divisions_are_exact_at_the_edges_of_every_pair_of_counts() {
    for counts in (1..=255).flat_map(|low| (1..=255).map(move |high| [low, high])) {
        let count = u32::from(counts[0]) * u32::from(counts[1]);
        let remainders = [
            0,
            count - 1,
            count / 2,
            (count - 1) / 2,
            counts[0].into(),
            count - u32::from(counts[0]),
            1,
            count,
        ];
        let state = |i: usize| {
            ([65535, 65534, 32768, 65536 / count + 1][i / 8] * count + remainders[i % 8]).max(1 << 16)
        };
        assert!(steps_agree(counts, std::array::from_fn(state)), "{counts:?}");
    }
}

#[test]
fn the_largest_count_leaves_remainders_of_16_bits() {
    const COUNT: u32 = 255 * 255;
    // Rounding can only cross the limit from a state that lies about halfway between two multiples.
    for state in (0..65536).flat_map(|quotient| (32_000..33_025).map(move |rest| quotient * COUNT + rest)) {
        let rounded = (state as f32 / COUNT as f32).round_ties_even() as i64;
        assert!(i16::try_from(i64::from(state) - rounded * i64::from(COUNT)).is_ok(), "{state}");
    }
}
