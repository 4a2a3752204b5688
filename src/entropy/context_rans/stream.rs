//! One stream: the states, the words, and a *tail* of details and of the excess of each escaped integer.
//!
//! A state that starts empty wastes its first 16 bits, so the states start out holding the front of the tail.

use super::kernels::{
    self, BLOCK, BLOCK_BYTES, BLOCK_STATES, Blocks, DETAIL_BYTES, DETAIL_SLACK, LEAST_STATE, MAX_STATES,
    Tables, Upcoming,
};
use super::{excess, interleaved};
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::error::{Result, ensure, error};
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Prefetcher};

pub(super) const SUBJECT: &str = "an entropy stream";

/// The most that the excesses of a block take.
const EXCESS_BYTES: usize = 2 * BLOCK;

/// A state costs 4.5 bits, so one for each this many bytes keeps their share under 0.8%.
const BYTES_PER_STATE: usize = 72;
/// Vector kernels need 32 states. More are quicker still, and worth their bytes at one for each this many.
const BYTES_PER_FURTHER_STATE: usize = 128;
/// A shorter stream's tail could not fill the states of the vector kernels.
const SHORTEST_VECTOR_STREAM: usize = 384;
/// The same 4.5 bits cost a tensor at most 0.05 dB if there are this many blocks for each state.
const BLOCKS_PER_STATE: usize = 8;

/// Where a stream has its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamLayout {
    /// Among the words. It is read, but no longer written.
    Interleaved,
    /// In the tail.
    Split,
}

/// A guess at the size of a stream, which decides how many states it can afford.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamSize {
    pub(crate) bytes: usize,
    pub(crate) blocks: usize,
}

impl StreamSize {
    fn state_count(self) -> usize {
        let is_long = self.bytes >= SHORTEST_VECTOR_STREAM && self.blocks >= BLOCKS_PER_STATE * BLOCK_STATES;
        let least =
            if is_long { BLOCK_STATES } else { (self.bytes / BYTES_PER_STATE).clamp(1, BLOCK_STATES) };
        1 << (self.bytes / BYTES_PER_FURTHER_STATE)
            .min(self.blocks / BLOCKS_PER_STATE)
            .clamp(least, MAX_STATES)
            .ilog2()
    }

    /// About how many bytes the stream takes beyond the bits of its integers.
    pub(crate) fn overhead(self) -> f64 {
        /// The stream's own fields and padding.
        const FIXED: f64 = 1.8;
        const EACH_STATE: f64 = 0.57;
        /// What rANS loses to rounding, as a share.
        const ROUNDING: f64 = 0.0004;
        FIXED + EACH_STATE * self.state_count() as f64 + ROUNDING * self.bytes as f64
    }
}

/// The room for a tail.
fn tail_room(blocks: usize) -> usize {
    2 * MAX_STATES + blocks * (DETAIL_BYTES + EXCESS_BYTES) + DETAIL_SLACK
}

/// The room that [`StreamCoder::finish`] needs.
pub(crate) fn max_len(blocks: usize) -> usize {
    3 * MAX_STATES + blocks * BLOCK_BYTES + tail_room(blocks) + bits::SLACK
}

/// Writes and reads streams, with buffers that it reuses.
#[derive(Default)]
pub(crate) struct StreamCoder {
    escaped: Vec<u64>,
    /// The last `waiting` blocks of these are still to be coded, since the tail cannot yet fill the states.
    classes: Buffer<u8>,
    waiting: usize,
    tail: Buffer<u8>,
    detail_bits: usize,
    excess: Buffer<u8>,
    excess_bits: usize,
    /// They fill from the back, down to `words_start`.
    words: Buffer<u8>,
    words_start: usize,
    /// Empty until they are filled.
    states: Vec<u32>,
    state_count: usize,
}

impl StreamCoder {
    /// Starts to write a stream of at most `blocks` blocks.
    pub(crate) fn start(&mut self, blocks: usize, expected: StreamSize) -> Result<()> {
        grown(&mut self.words, (blocks + 1) * BLOCK_BYTES)?;
        grown(&mut self.classes, blocks * BLOCK)?;
        grown(&mut self.tail, tail_room(blocks))?;
        grown(&mut self.excess, blocks * EXCESS_BYTES + DETAIL_SLACK)?;
        self.states.clear();
        (self.words_start, self.excess_bits) = (self.words.len(), 0);
        (self.state_count, self.waiting, self.detail_bits) = (expected.state_count(), 0, 0);
        Ok(())
    }

    /// Codes the blocks just before those given so far, and fetches `upcoming` values into the cache meanwhile.
    pub(crate) fn prepend(
        &mut self,
        isa: Isa,
        tables: &Tables,
        (integers, contexts): (&[[i8; BLOCK]], &[[u8; BLOCK]]),
        upcoming: [&[f32]; 2],
    ) {
        let upcoming = Upcoming::new(upcoming);
        self.escaped.resize(integers.len(), 0);
        self.waiting += integers.len();
        let (escaped, classes) = (&mut self.escaped[..], self.classes.as_chunks_mut().0);
        let (blocks, first) = (Blocks { integers, contexts, escaped }, classes.len() - self.waiting);
        self.detail_bits = kernels::split(
            isa,
            tables,
            blocks,
            &mut classes[first..],
            (&mut self.tail, self.detail_bits),
            upcoming,
        );
        self.excess_bits = excess::write(
            isa,
            tables,
            &self.escaped,
            (integers, contexts),
            (&mut self.excess, self.excess_bits),
        );
        if self.detail_bits >= 16 * self.state_count {
            self.code_waiting(isa, tables, upcoming.after(2 * integers.len()));
        }
    }

    fn code_waiting(&mut self, isa: Isa, tables: &Tables, upcoming: Upcoming) {
        if self.states.is_empty() {
            let held = self.tail.as_chunks().0[..self.state_count].iter();
            self.states.extend(held.map(|&word| LEAST_STATE | u32::from(u16::from_le_bytes(word))));
        }
        let (classes, words) = (self.classes.as_chunks().0, &mut self.words[..self.words_start]);
        let classes = &classes[classes.len() - std::mem::take(&mut self.waiting)..];
        self.words_start = kernels::encode(isa, tables, classes, &mut self.states, words, upcoming);
    }

    /// Writes the stream of all the blocks that were given at the front of `out`, and returns its length.
    pub(crate) fn finish(&mut self, isa: Isa, tables: &Tables, out: &mut [u8]) -> usize {
        let (details_len, excess) =
            (self.detail_bits.div_ceil(8), &self.excess[..self.excess_bits.div_ceil(8)]);
        let (tail_len, held) = (details_len + excess.len(), 2 * self.state_count);
        self.tail[details_len..tail_len].copy_from_slice(excess);
        self.tail[tail_len.min(held)..held].fill(0);
        self.code_waiting(isa, tables, Upcoming::new([&[]; 2]));

        let mut writer = BitWriter::new(out);
        writer.put(self.state_count.ilog2(), 3);
        for state in self.states.rchunks(BLOCK_STATES).flatten() {
            writer.put(state.ilog2() - 16, 4);
            writer.put(state ^ 1 << state.ilog2(), state.ilog2());
        }
        let mut len = writer.len();
        for part in [&self.words[self.words_start..], &self.tail[held..tail_len.max(held)]] {
            out[len..][..part.len()].copy_from_slice(part);
            len += part.len();
        }
        len
    }

    /// Fills `integers` from the stream at the front of `bytes`, and returns the bytes after it.
    /// It fetches the `upcoming` bytes meanwhile.
    pub(crate) fn read<'a>(
        &mut self,
        (isa, upcoming): (Isa, Prefetcher),
        (tables, layout): (&Tables, StreamLayout),
        (integers, contexts): (&mut [[i8; BLOCK]], &[[u8; BLOCK]]),
        bytes: &'a [u8],
    ) -> Result<&'a [u8]> {
        self.escaped.resize(integers.len(), 0);
        let escaped = &mut self.escaped[..];
        if layout == StreamLayout::Interleaved {
            let rest = interleaved::read(tables, Blocks { integers, contexts, escaped }, bytes)?;
            return excess::read::<false>(isa, tables, escaped, (integers, contexts), rest);
        }
        let (mut reader, mut states) = (BitReader::new(bytes), [0; MAX_STATES]);
        let states = &mut states[..1 << reader.get(3)];
        read_states(&mut reader, states);
        let (rest, held) = (reader.finish(SUBJECT)?, 2 * states.len());

        // In a copy, the kernels may read on past the end, and the tail's two parts can be put side by side.
        let copy = grown(&mut self.tail, held + integers.len() * BLOCK_BYTES + tail_room(integers.len()))?;
        let len = copy.len().min(held + rest.len());
        copy[held..len].copy_from_slice(&rest[..len - held]);
        let symbols = (bytemuck::cast_slice_mut(integers), contexts);
        let taken = kernels::decode(isa, tables, symbols, states, &copy[held..], upcoming);
        let cut_short = || error!(Corrupt, "{SUBJECT} ends before its last integer");
        let (rest, tail, len) = (rest.get(taken..).ok_or_else(cut_short)?, &mut copy[taken..], len - taken);
        ensure!(
            states.iter().all(|state| state >> 16 == 1),
            Corrupt,
            "{SUBJECT} does not end after its last integer"
        );
        for (word, &state) in tail.as_chunks_mut().0.iter_mut().zip(states.rchunks(BLOCK_STATES).flatten()) {
            *word = (state as u16).to_le_bytes();
        }
        let upcoming = upcoming.skip(integers.len());
        let details_len =
            kernels::join(isa, tables, Blocks { integers, contexts, escaped }, tail, upcoming).div_ceil(8);
        let excesses = tail.get(details_len..len).ok_or_else(cut_short)?;
        let used = len - excess::read::<true>(isa, tables, escaped, (integers, contexts), excesses)?.len();
        Ok(&rest[used.saturating_sub(held)..])
    }
}

pub(super) fn read_states(reader: &mut BitReader, states: &mut [u32]) {
    for state in states {
        let width = 16 + reader.get(4);
        *state = 1 << width | reader.get(width);
    }
}
