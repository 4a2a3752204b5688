//! One stream: the states, the words, and the excess of each escaped integer.
//!
//! A state that starts empty wastes its first 16 bits. So a short stream codes its last blocks with one
//! state, and the words of those become the first bits of the others.

use super::excess;
use super::kernels::{self, BLOCK, BLOCK_BYTES, Blocks, LEAST_STATE, MAX_STATES, Tables};
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::error::{Result, ensure, error};
use crate::exec::{Buffer, grown};
use crate::simd::{Isa, Prefetcher};

const SUBJECT: &str = "an entropy stream";
/// From here on, empty states cost at most 0.5%, and coding blocks with one state is not worth its time.
const LONG_STREAM: usize = 24 << 10;
const LONE_BLOCKS_ORDER: u32 = 2;

/// A state costs 4.5 bits, so one for each this many bytes keeps their share under 0.8%.
const BYTES_PER_STATE: usize = 72;
/// Vector kernels need 32 states. The 64 of full speed are worth their bytes from here on.
const FULL_SPEED_STREAM: usize = 8192;
const SHORTEST_VECTOR_STREAM: usize = 384;
/// The same 4.5 bits cost a tensor at most 0.05 dB if there are this many blocks for each state.
const BLOCKS_PER_STATE: usize = 8;

/// A guess at the size of a stream, which decides how many states it can afford.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamSize {
    pub(crate) bytes: usize,
    pub(crate) blocks: usize,
}

impl StreamSize {
    fn state_count(self) -> usize {
        let for_vectors = MAX_STATES / 2;
        match self.bytes {
            FULL_SPEED_STREAM.. => MAX_STATES,
            // Most of a shorter stream would be lone blocks.
            SHORTEST_VECTOR_STREAM.. if self.blocks >= BLOCKS_PER_STATE * for_vectors => for_vectors,
            bytes => 1 << (bytes / BYTES_PER_STATE).clamp(1, for_vectors).ilog2(),
        }
    }

    /// About how many bytes the stream takes beyond the bits of its integers.
    pub(crate) fn overhead(self) -> f64 {
        /// The stream's own fields and padding, and the first state's empty bits.
        const FIXED: f64 = 3.6;
        /// What rANS loses to rounding, as a share.
        const ROUNDING: f64 = 0.0004;
        // A state takes its 4.5 bits, and 16 more if it starts empty.
        let each = if self.bytes < LONG_STREAM { 0.57 } else { 2.57 };
        FIXED + each * self.state_count() as f64 + ROUNDING * self.bytes as f64
    }
}

/// The room that [`StreamCoder::finish`] needs.
pub(crate) fn max_len(blocks: usize) -> usize {
    5 * MAX_STATES + blocks * (BLOCK_BYTES + 2 * BLOCK) + bits::SLACK
}

/// Writes and reads streams, with buffers that it reuses.
#[derive(Default)]
pub(crate) struct StreamCoder {
    escaped: Vec<u64>,
    /// They fill from the back, down to `words_start`.
    words: Buffer<u8>,
    words_start: usize,
    states: Vec<u32>,
    /// The blocks that may still be given.
    remaining: usize,
    /// The blocks that one state has coded, and whether it is still doing so.
    lone: usize,
    is_alone: bool,
}

impl StreamCoder {
    /// Starts to write a stream of at most `blocks` blocks.
    pub(crate) fn start(&mut self, blocks: usize, expected: StreamSize) -> Result<()> {
        grown(&mut self.words, (blocks + 1) * BLOCK_BYTES)?;
        self.escaped.resize(blocks, 0);
        self.states.clear();
        self.states.resize(expected.state_count(), LEAST_STATE);
        (self.words_start, self.remaining) = (self.words.len(), blocks);
        (self.lone, self.is_alone) = (0, expected.bytes < LONG_STREAM);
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
        let mut end = integers.len();
        while end > 0 {
            if self.is_alone && self.words.len() - self.words_start >= 2 * (self.states.len() - 1) {
                for (state, word) in
                    self.states[1..].iter_mut().zip(self.words[self.words_start..].as_chunks().0)
                {
                    *state |= u32::from(u16::from_le_bytes(*word));
                    self.words_start += 2;
                }
                self.is_alone = false;
            }
            let (count, states) =
                if self.is_alone { (1, &mut self.states[..1]) } else { (end, &mut self.states[..]) };
            self.lone += usize::from(self.is_alone);
            self.remaining -= count;
            end -= count;
            let escaped = &mut self.escaped[self.remaining..][..count];
            let blocks =
                Blocks { integers: &integers[end..][..count], contexts: &contexts[end..][..count], escaped };
            let words = &mut self.words[..self.words_start];
            self.words_start = kernels::encode(isa, tables, blocks, states, words, upcoming);
        }
    }

    /// Writes the stream of all the blocks that were given at the front of `out`, and returns its length.
    pub(crate) fn finish(
        &self,
        isa: Isa,
        tables: &Tables,
        (integers, contexts): (&[[i8; BLOCK]], &[[u8; BLOCK]]),
        out: &mut [u8],
    ) -> usize {
        let escaped = &self.escaped[self.remaining..];
        assert_eq!(escaped.len(), integers.len(), "a stream is finished with other blocks than were given");
        let (count, words) =
            (if self.is_alone { 1 } else { self.states.len() }, &self.words[self.words_start..]);
        let mut writer = BitWriter::new(out);
        writer.put(count.ilog2(), 3);
        if count > 1 {
            writer.put_number(self.lone as u32, LONE_BLOCKS_ORDER);
        }
        for state in &self.states[..count] {
            writer.put(state.ilog2() - 16, 4);
            writer.put(state ^ 1 << state.ilog2(), state.ilog2());
        }
        let len = writer.len() + words.len();
        out[len - words.len()..len].copy_from_slice(words);

        len + excess::write(isa, tables, escaped, (integers, contexts), &mut out[len..])
    }

    /// Fills `integers` from the stream at the front of `bytes`, and returns the bytes after it.
    /// It fetches the `upcoming` bytes meanwhile.
    pub(crate) fn read<'a>(
        &mut self,
        (isa, mut upcoming): (Isa, Prefetcher),
        tables: &Tables,
        (integers, contexts): (&mut [[i8; BLOCK]], &[[u8; BLOCK]]),
        bytes: &'a [u8],
    ) -> Result<&'a [u8]> {
        let mut reader = BitReader::new(bytes);
        let count = 1 << reader.get(3);
        let lone = if count > 1 { reader.get_number(LONE_BLOCKS_ORDER) as usize } else { 0 };
        ensure!(count <= MAX_STATES && lone <= integers.len(), Corrupt, "{SUBJECT} has a damaged header");
        let mut states = [LEAST_STATE; MAX_STATES];
        for state in &mut states[..count] {
            let width = 16 + reader.get(4);
            *state = 1 << width | reader.get(width);
        }
        let (shared, mut words) = (integers.len() - lone, reader.finish(SUBJECT)?);
        self.escaped.resize(integers.len(), 0);
        let mut decode = |blocks: std::ops::Range<usize>, states: &mut [u32], words: &[u8]| {
            let (integers, contexts) = (&mut integers[blocks.clone()], &contexts[blocks.clone()]);
            let blocks = Blocks { integers, contexts, escaped: &mut self.escaped[blocks] };
            kernels::decode(isa, tables, blocks, states, words, &mut upcoming)
        };
        let cut_short = || error!(Corrupt, "{SUBJECT} ends before its last integer");
        words = words.get(decode(0..shared, &mut states[..count], words)..).ok_or_else(cut_short)?;
        let mut is_spent = true;
        if lone > 0 {
            // The words of the lone blocks: those that the other states hold, and less than a block's more.
            let (mut joined, held) = ([0; 2 * MAX_STATES + BLOCK_BYTES], 2 * (count - 1));
            for (word, state) in joined.as_chunks_mut().0.iter_mut().zip(&mut states[1..count]) {
                *word = (*state as u16).to_le_bytes();
                *state &= !0xFFFF;
            }
            let more = &words[..words.len().min(BLOCK_BYTES)];
            joined[held..][..more.len()].copy_from_slice(more);
            let taken = decode(shared..shared + lone, &mut states[..1], &joined);
            ensure!(taken <= held + more.len(), Corrupt, "{SUBJECT} ends before its last integer");
            (is_spent, words) = (taken >= held, &words[taken.saturating_sub(held)..]);
        }
        is_spent &= states.iter().all(|&state| state == LEAST_STATE);
        ensure!(is_spent, Corrupt, "{SUBJECT} does not end after its last integer");

        let (reader, is_in_range) = excess::read(isa, tables, &self.escaped, (integers, contexts), words);
        ensure!(is_in_range, Corrupt, "{SUBJECT} holds an integer out of range");
        reader.finish(SUBJECT)
    }
}
