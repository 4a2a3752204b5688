//! One stream: a header, the escaped symbols, the states and the words.

use std::ops::Range;

use super::kernels::{self, LEAST_STATE, MAX_STATES, Words};
use super::model::{DecodeTable, EncodeTable};
use crate::entropy::bitmap;
use crate::error::{Result, ensure, error};
use crate::simd::Isa;
use crate::wire::{Reader, varint_len, write_varint};

/// The most symbols in one kernel call, so that a word can sum up their bitmap.
const MAX_PIECE: usize = 64 * 64;

/// How many states to give a stream that is part of about `expected_bytes`. Each costs three bytes, and this
/// keeps their share under 0.6%. Vector kernels need 16, and full speed 64.
pub(crate) fn state_count(expected_bytes: usize) -> usize {
    1 << (expected_bytes / 512).clamp(1, MAX_STATES).ilog2()
}

/// The scratch bytes that [`encode`] needs for `len` symbols. It touches about as many as it writes.
pub(crate) const fn scratch_len(len: usize) -> usize {
    3 * len + kernels::SLACK
}

/// Divides a stream into whole rounds of states, and what is left.
fn pieces(len: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let tail = len - len % MAX_STATES;
    let body = (0..tail).step_by(MAX_PIECE).map(move |start| start..tail.min(start + MAX_PIECE));
    body.chain(std::iter::once(tail..len))
}

/// Writes a stream to the front of `out` and returns its length, or `None` if it does not fit.
pub(crate) fn encode(
    isa: Isa,
    table: &EncodeTable,
    symbols: &[u8],
    state_count: usize,
    scratch: &mut [u8],
    out: &mut [u8],
) -> Option<usize> {
    // Symbols are coded from last to first, so both buffers fill from the back.
    let (literals, words) = scratch[..scratch_len(symbols.len())].split_at_mut(symbols.len());
    let (mut literals_start, mut words_start) = (literals.len(), words.len());
    let states = &mut [LEAST_STATE; MAX_STATES][..state_count];
    for piece in pieces(symbols.len()).rev().map(|range| &symbols[range]) {
        let (escaped, end) = (&mut [0; MAX_PIECE / 64][..piece.len().div_ceil(64)], literals_start);
        words_start = kernels::encode(isa, &table.entries, piece, states, &mut words[..words_start], escaped);
        bitmap::for_each_set::<false>(escaped, |word, bit| {
            literals_start -= 1;
            literals[literals_start] = piece[64 * word + bit];
        });
        literals[literals_start..end].reverse();
    }
    let header = ((literals.len() - literals_start) << 3) as u64 | u64::from(state_count.ilog2());
    let mut at = write_varint(out.get_mut(..varint_len(header))?, header);
    for part in [&literals[literals_start..], bytemuck::cast_slice(states), &words[words_start..]] {
        out.get_mut(at..at + part.len())?.copy_from_slice(part);
        at += part.len();
    }
    Some(at)
}

/// Reads the stream that comes next. It does not say how many symbols it holds: `symbols` must.
pub(crate) fn decode(isa: Isa, table: &DecodeTable, reader: &mut Reader, symbols: &mut [u8]) -> Result<()> {
    let (header, mut states) = (reader.varint()?, [0; MAX_STATES]);
    let states = states
        .get_mut(..1 << (header & 7))
        .ok_or_else(|| error!(Corrupt, "an entropy stream has too many states"))?;
    let (mut literals, stored_states) = (reader.take(header >> 3)?, reader.take(size_of_val(states))?);
    bytemuck::cast_slice_mut(states).copy_from_slice(stored_states);
    let in_range = states.iter().all(|state| (LEAST_STATE..1 << 31).contains(state));
    ensure!(in_range, Corrupt, "an entropy stream has a state out of range");

    let mut words = Words::new(reader.rest());
    for range in pieces(symbols.len()) {
        let piece = &mut symbols[range];
        kernels::decode(isa, &table.entries, states, &mut words, piece);
        let escaped = &mut [0; MAX_PIECE / 64][..piece.len().div_ceil(64)];
        bitmap::find(isa, piece, table.escape, escaped);
        let mut whole = words.used() <= reader.rest().len();
        bitmap::for_each_set::<false>(escaped, |word, bit| match literals.split_off_first() {
            Some(&literal) => piece[64 * word + bit] = literal,
            None => whole = false,
        });
        ensure!(whole, Corrupt, "an entropy stream ends before its last symbol");
    }
    let spent = literals.is_empty() && states.iter().all(|&state| state == LEAST_STATE);
    ensure!(spent, Corrupt, "an entropy stream does not end after its last symbol");
    reader.take(words.used()).map(drop)
}
