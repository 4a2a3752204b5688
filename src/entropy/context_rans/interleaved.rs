//! Reading the streams of earlier payload versions, whose details lie among the words.

use super::kernels::{BLOCK, BLOCK_STATES, Blocks, LEAST_STATE, Tables, decode_pair, integer_of};
use super::stream::{SUBJECT, read_states};
use crate::entropy::bits::BitReader;
use crate::error::{Result, ensure};

const MAX_STATES: usize = 64;
const LONE_BLOCKS_ORDER: u32 = 2;

/// Those that states have handed over, and then the stream's. Zeros follow without end.
struct Words<'a> {
    held: std::vec::IntoIter<u32>,
    bytes: &'a [u8],
    at: usize,
}

impl Words<'_> {
    #[inline(always)]
    fn refill(&mut self, state: u32) -> u32 {
        if self.held.len() > 0 && state < LEAST_STATE {
            return state << 16 | self.held.next().unwrap_or(0);
        }
        let word =
            self.bytes.get(self.at..self.at + 2).map_or(0, |word| u16::from_le_bytes([word[0], word[1]]));
        self.at += 2 * usize::from(state < LEAST_STATE);
        std::hint::select_unpredictable(state < LEAST_STATE, state << 16 | u32::from(word), state)
    }
}

/// Reads all but the excess, and returns the bytes from there on.
pub(super) fn read<'a>(
    tables: &Tables,
    blocks: Blocks<&mut [[i8; BLOCK]]>,
    bytes: &'a [u8],
) -> Result<&'a [u8]> {
    let (Blocks { integers, contexts, escaped }, mut reader) = (blocks, BitReader::new(bytes));
    let count = 1 << reader.get(3);
    let lone = if count > 1 { reader.get_number(LONE_BLOCKS_ORDER) as usize } else { 0 };
    ensure!(count <= MAX_STATES && lone <= integers.len(), Corrupt, "{SUBJECT} has a damaged header");
    let mut states = [LEAST_STATE; MAX_STATES];
    read_states(&mut reader, &mut states[..count]);
    let mut words = Words { held: Default::default(), bytes: reader.finish(SUBJECT)?, at: 0 };
    let (shared, mut active) = (integers.len() - lone, count);
    for (index, ((integers, contexts), escaped)) in integers.iter_mut().zip(contexts).zip(escaped).enumerate()
    {
        if index == shared {
            words.held = Vec::from_iter(states[1..count].iter().map(|state| state & 0xFFFF)).into_iter();
            states[1..].iter_mut().for_each(|state| *state &= !0xFFFF);
            active = 1;
        }
        *escaped = read_block(tables, &mut states[..active], &mut words, (integers, contexts));
    }
    ensure!(words.at <= words.bytes.len(), Corrupt, "{SUBJECT} ends before its last integer");
    let is_spent = words.held.len() == 0 && states == [LEAST_STATE; MAX_STATES];
    ensure!(is_spent, Corrupt, "{SUBJECT} does not end after its last integer");
    Ok(&words.bytes[words.at..])
}

/// Returns a bit for each integer that takes the escape.
fn read_block(
    tables: &Tables,
    states: &mut [u32],
    words: &mut Words,
    (integers, contexts): (&mut [i8; BLOCK], &[u8; BLOCK]),
) -> u64 {
    let (mut symbols, mut escaped, last_state) = ([0; BLOCK], 0, states.len() - 1);
    for step in 0..BLOCK_STATES {
        let (state, pair) = (&mut states[step & last_state], step % 16 * 2 + step / 16);
        let pair = (&mut symbols.as_chunks_mut().0[pair], &contexts.as_chunks().0[pair]);
        *state = words.refill(decode_pair(tables, *state, pair));
    }
    for step in 0..BLOCK / 4 {
        let mut state = states[step & last_state];
        for i in 4 * step..4 * step + 4 {
            let shift = tables.shift(contexts[i]);
            let width = (shift + 1) * u8::from(symbols[i] > 0);
            integers[i] = integer_of(symbols[i], shift, state as u8 & ((1 << width) - 1));
            escaped |= u64::from(symbols[i] == tables.escape(contexts[i])) << i;
            state >>= width;
        }
        states[step & last_state] = words.refill(state);
    }
    states.rotate_left(BLOCK_STATES.min(states.len()));
    escaped
}
