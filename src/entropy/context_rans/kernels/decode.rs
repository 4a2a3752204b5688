//! From words to symbols.

use std::hint::select_unpredictable;

use super::block::{BLOCK, BLOCK_BYTES, BLOCK_STATES, LEAST_STATE};
use super::states::{self, Set, isa_for, rotate};
use super::tables::{TOP_BIT, Tables};
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{ByteOps, CompressExpand, Narrow, Simd};
use crate::simd::{Isa, Prefetcher, Steps, with_constant};

/// Symbols to write, and their contexts.
type Output<'a> = (&'a mut [[u8; BLOCK]], &'a [[u8; BLOCK]]);

/// Decodes blocks, and returns how many bytes of `words` they took, which has [`BLOCK_BYTES`] for each.
/// Each block takes the first of the `states`, and leaves them last.
pub(crate) fn decode(
    isa: Isa,
    tables: &Tables,
    blocks: Output,
    states: &mut [u32],
    words: &[u8],
    upcoming: Prefetcher,
) -> usize {
    assert_eq!(blocks.0.len(), blocks.1.len());
    dispatch_compress_expand!(isa_for(isa, states), decode_scalar(tables, blocks, states, words), |m| {
        with_constant!(SETS = states.len() / BLOCK_STATES, in [1, 2, 4] => {
            decode_vector::<_, SETS>(m, tables, blocks, states, words, upcoming)
        })
    })
}

/// From this many slots on, a context's zeros are worth a branch of their own.
const MOSTLY_ZEROS: u8 = 232;

fn decode_scalar(tables: &Tables, (symbols, contexts): Output, states: &mut [u32], words: &[u8]) -> usize {
    let (mut at, last_state) = (0, states.len() - 1);
    for (symbols, contexts) in symbols.iter_mut().zip(contexts) {
        let (window, mut taken) = (words[at..][..BLOCK_BYTES].as_chunks().0, 0);
        for (step, pair) in symbols.as_chunks_mut().0.iter_mut().zip(contexts.as_chunks().0).enumerate() {
            let state = &mut states[step & last_state];
            let (rest, word) = (decode_pair(tables, *state, pair), u16::from_le_bytes(window[taken]));
            taken += usize::from(rest < LEAST_STATE);
            *state = select_unpredictable(rest < LEAST_STATE, rest << 16 | u32::from(word), rest);
        }
        at += 2 * taken;
        rotate(states);
    }
    at
}

/// Takes two symbols out of `state`, and returns what is left of it.
#[inline(always)]
pub(crate) fn decode_pair(tables: &Tables, state: u32, (symbols, contexts): (&mut [u8; 2], &[u8; 2])) -> u32 {
    let mut rest = state >> 16;
    for i in [1, 0] {
        let slot = (state >> (8 * i)) as u8;
        let row = tables.row(contexts[i]);
        // The branch is predictable only where nearly all integers are zero.
        if row[0] >= MOSTLY_ZEROS && slot <= row[0] {
            (symbols[i], rest) = (0, rest * (u32::from(row[0]) + 1) + u32::from(slot));
            continue;
        }
        symbols[i] = row.iter().map(|&last| u8::from(slot > last)).sum();
        let (start, count) = tables.slots(symbols[i] << 4 | contexts[i]);
        rest = rest * count + (u32::from(slot) - start);
    }
    rest
}

#[inline(always)]
fn decode_vector<M: CompressExpand, const SETS: usize>(
    m: M,
    tables: &Tables,
    (symbols, contexts): Output,
    saved: &mut [u32],
    words: &[u8],
    upcoming: Prefetcher,
) -> usize {
    // A copy cannot be changed by the stores, so it stays in registers.
    let (s, tables, mut at) = (m.simd(), tables.clone(), 0);
    let mut upcoming = Steps::take(&mut [upcoming], symbols.len());
    states::run::<_, SETS, _, _, _>(
        s,
        saved,
        symbols.iter_mut().zip(contexts),
        #[inline(always)]
        |Set { high, low }, (symbols, contexts)| {
            let slots = s.xor(low, s.splat_u8(TOP_BIT));
            let found = tables.find::<_, true>(s, s.load(contexts), slots);
            s.store(symbols, found.symbols);
            (high, s.sub_u8(found.last, found.before), s.sub_u8(s.sub_u8(slots, s.splat_u8(1)), found.before))
        },
        #[inline(always)]
        |(high, counts, places)| {
            let low_count = s.low_of_u16(counts);
            let count = s.mul_u16(s.high_of_u16(counts), low_count);
            let place = s.add_u16(s.mul_u16(s.high_of_u16(places), low_count), s.low_of_u16(places));
            let (low, high) = (s.add_u16(s.mul_u16(high, count), place), s.mul_high_u16(high, count));
            (s.select_u16(s.at_least_u16(low, place), high, s.add_u16(high, s.splat(0x0001_0001))), low)
        },
        #[inline(always)]
        |(high, low)| {
            upcoming.step(s);
            let is_low = s.at_least_u16(s.splat(0), high);
            let (refilled, taken) =
                m.pull_u16(low, is_low, words[at..].first_chunk().expect("the caller leaves room"));
            at += taken;
            Set { high: s.select_u16(is_low, low, high), low: refilled }
        },
    );
    at
}
