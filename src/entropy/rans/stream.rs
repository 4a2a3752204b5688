//! One stream: a header, the escaped symbols, the states and the words.

use std::ops::Range;

use super::model::{DecodeTables, EncodeTables};
use crate::error::{Result, ensure, error};
use crate::simd::rans::{self, LEAST_STATE, MAX_STATES, Piece, Words};
use crate::simd::{Level, bitmap};

/// The most symbols in one kernel call, so that a word can sum up their bitmap.
const MAX_PIECE: usize = 64 * 64;

/// How many states to give a stream of about `expected_bytes`. Each costs three bytes, and this keeps
/// their share under 0.6%.
pub(crate) fn state_count(expected_bytes: usize) -> usize {
    1 << (expected_bytes / 512).clamp(1, MAX_STATES).ilog2()
}

/// Cuts symbols of a stream, the first at `position`, into whole rounds of states and the ends around them.
fn pieces(position: usize, len: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let head = (position.next_multiple_of(MAX_STATES) - position).min(len);
    let tail = len - (len - head) % MAX_STATES;
    let body = (head..tail).step_by(MAX_PIECE).map(move |start| start..tail.min(start + MAX_PIECE));
    std::iter::once(0..head).chain(body).chain(std::iter::once(tail..len)).filter(|range| !range.is_empty())
}

/// Calls `visit` with the index of each set bit, in order. Few are set, so whole words are skipped first.
fn for_each_set(bitmap: &[u64], mut visit: impl FnMut(usize)) {
    let occupied = bitmap.iter().rev().fold(0u64, |occupied, &word| occupied << 1 | u64::from(word != 0));
    for index in bitmap::marked(occupied) {
        bitmap::marked(bitmap[index]).for_each(|bit| visit(64 * index + bit));
    }
}

/// Builds one stream, from its last symbol to its first.
pub(crate) struct Encoder<'a> {
    tables: &'a EncodeTables,
    /// Symbols not yet given.
    remaining: usize,
    states: [u32; MAX_STATES],
    state_count: usize,
    /// Both buffers fill from the back, down to their `_start`.
    literals: &'a mut [u8],
    literals_start: usize,
    words: &'a mut [u8],
    words_start: usize,
}

impl<'a> Encoder<'a> {
    /// The scratch bytes that a stream of `symbol_count` symbols needs. It touches about as many as it writes.
    pub(crate) const fn scratch_len(symbol_count: usize) -> usize {
        3 * symbol_count + rans::SLACK
    }

    /// Starts a stream of fewer than 2^32 symbols. `state_count` is a power of two up to 64: see [`state_count`].
    pub(crate) fn new(
        tables: &'a EncodeTables,
        symbol_count: usize,
        state_count: usize,
        scratch: &'a mut [u8],
    ) -> Self {
        let (literals, words) = scratch[..Self::scratch_len(symbol_count)].split_at_mut(symbol_count);
        Self {
            tables,
            remaining: symbol_count,
            states: [LEAST_STATE; MAX_STATES],
            state_count,
            literals_start: literals.len(),
            literals,
            words_start: words.len(),
            words,
        }
    }

    /// Codes the symbols that come just before those given so far.
    ///
    /// `contexts` has a table number for each; `None` means table 0, and too high a number the last table.
    pub(crate) fn prepend(&mut self, level: Level, symbols: &[u8], contexts: Option<&[u8]>) {
        self.remaining -= symbols.len();
        for range in pieces(self.remaining, symbols.len()).rev() {
            let contexts = contexts.map(|contexts| &contexts[range.clone()]);
            let piece =
                Piece { tables: self.tables.tables(), position: self.remaining + range.start, contexts };
            let symbols = &symbols[range];
            let escaped = &mut [0; MAX_PIECE / 64][..symbols.len().div_ceil(64)];
            let (states, words) = (&mut self.states[..self.state_count], &mut self.words[..self.words_start]);
            self.words_start = rans::encode(level, piece, symbols, states, words, escaped);

            let end = self.literals_start;
            for_each_set(escaped, |index| {
                self.literals_start -= 1;
                self.literals[self.literals_start] = symbols[index];
            });
            self.literals[self.literals_start..end].reverse();
        }
    }

    /// The length of the stream. Incompressible symbols can take 20 bits each, so compare it with the room.
    pub(crate) fn len(&self) -> usize {
        let literals = self.literals.len() - self.literals_start;
        1 + count_width(literals) + literals + 4 * self.state_count + self.words.len() - self.words_start
    }

    /// Writes the stream to the front of `out` and returns its length, or `None` if it does not fit.
    pub(crate) fn finish(self, out: &mut [u8]) -> Option<usize> {
        assert_eq!(self.remaining, 0, "a stream is finished before all its symbols were given");
        let mut out = out.get_mut(..self.len())?;
        let literals = &self.literals[self.literals_start..];
        let width = count_width(literals.len());
        let parts: [&[u8]; 5] = [
            &[self.state_count.ilog2() as u8 | (width as u8) << 3],
            &literals.len().to_le_bytes()[..width],
            literals,
            bytemuck::cast_slice(&self.states[..self.state_count]),
            &self.words[self.words_start..],
        ];
        for part in parts {
            out.split_off_mut(..part.len())?.copy_from_slice(part);
        }
        Some(self.len())
    }
}

fn count_width(count: usize) -> usize {
    (usize::BITS - count.leading_zeros()).div_ceil(8) as usize
}

/// Reads one stream. The stream does not know how many symbols it holds; its reader must.
pub(crate) struct Decoder<'a> {
    tables: &'a DecodeTables,
    position: usize,
    states: [u32; MAX_STATES],
    state_count: usize,
    literals: &'a [u8],
    words: Words<'a>,
}

impl<'a> Decoder<'a> {
    /// Opens the stream at the front of `bytes`. Other data may follow it.
    pub(crate) fn new(tables: &'a DecodeTables, mut bytes: &'a [u8]) -> Result<Self> {
        let mut take =
            |len| bytes.split_off(..len).ok_or_else(|| error!(Corrupt, "an entropy stream is cut short"));
        let header = take(1)?[0];
        let (state_count, width) = (1 << (header & 7), usize::from(header >> 3));
        ensure!(state_count <= MAX_STATES && width <= 4, Corrupt, "an entropy stream has a damaged header");
        let literal_count = take(width)?.iter().rev().fold(0, |count, &byte| count << 8 | usize::from(byte));
        let literals = take(literal_count)?;
        let mut states = [LEAST_STATE; MAX_STATES];
        bytemuck::cast_slice_mut(&mut states[..state_count]).copy_from_slice(take(4 * state_count)?);
        let in_range = states.iter().all(|state| (LEAST_STATE..1 << 31).contains(state));
        ensure!(in_range, Corrupt, "an entropy stream has a state out of range");
        Ok(Self { tables, position: 0, states, state_count, literals, words: Words::new(bytes) })
    }

    /// Fills `symbols` with the next ones. `contexts` are those that the encoder had for them.
    pub(crate) fn read(&mut self, level: Level, symbols: &mut [u8], contexts: Option<&[u8]>) -> Result<()> {
        for range in pieces(self.position, symbols.len()) {
            let contexts = contexts.map(|contexts| &contexts[range.clone()]);
            let piece = Piece { tables: self.tables.tables(), position: self.position, contexts };
            let symbols = &mut symbols[range];
            rans::decode(level, piece, &mut self.states[..self.state_count], &mut self.words, symbols);
            self.position += symbols.len();

            let escaped = &mut [0; MAX_PIECE / 64][..symbols.len().div_ceil(64)];
            bitmap::find(level, symbols, self.tables.escape, escaped);
            let mut whole = self.words.rest().is_some();
            for_each_set(escaped, |index| match self.literals.split_off_first() {
                Some(&literal) => symbols[index] = literal,
                None => whole = false,
            });
            ensure!(whole, Corrupt, "an entropy stream ends before its last symbol");
        }
        Ok(())
    }

    /// Checks that the stream ends here, and returns the bytes that follow it.
    pub(crate) fn finish(self) -> Result<&'a [u8]> {
        let spent = self.literals.is_empty() && self.states.iter().all(|&state| state == LEAST_STATE);
        let rest = self.words.rest().filter(|_| spent);
        rest.ok_or_else(|| error!(Corrupt, "an entropy stream does not end after its last symbol"))
    }
}
