//! Interleaved rANS: 31-bit states that trade 16-bit words with one shared stream.
//!
//! Symbol `i` of a stream belongs to state `i % states.len()`, and words lie in the order of their symbols,
//! so the stream is the same however many symbols a CPU takes at once. A stream may be coded in pieces, each
//! starting at a multiple of [`MAX_STATES`].

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::gather::{self, Slots};
use crate::simd::isa::{ByteOps, LANES};

/// Frequencies sum to `1 << PRECISION`.
pub(crate) const PRECISION: u32 = 12;
/// Where a state starts, and the least that it can be between symbols.
pub(crate) const LEAST_STATE: u32 = 1 << 15;
/// Also the granule of the vector kernels: other pieces go to the scalar twins.
pub(crate) const MAX_STATES: usize = 64;
/// How far below its last word [`encode`] may scribble.
pub(crate) const SLACK: usize = WINDOW;

const SLOTS: u32 = 1 << PRECISION;
const SLOT_MASK: u32 = SLOTS - 1;
const FREQUENCY_SHIFT: u32 = 20;
/// Symbols that the encoder looks up before it codes any of them.
const TILE: usize = 256;
/// The most bytes of words that [`MAX_STATES`] symbols can take.
const WINDOW: usize = 2 * MAX_STATES;

/// A symbol's range of slots, in one word. `frequency` is below `1 << PRECISION`.
///
/// In a decoding table `tag` is the symbol. In an encoding table it is 1 if the symbol is to be escaped.
pub(crate) const fn entry(first_slot: u32, frequency: u32, tag: u8) -> u32 {
    frequency << FREQUENCY_SHIFT | (tag as u32) << PRECISION | first_slot
}

fn isa_for(isa: Isa, states: &[u32], len: usize) -> Isa {
    assert!(states.len().is_power_of_two() && states.len() <= MAX_STATES);
    if len.is_multiple_of(MAX_STATES) && states.len() >= LANES { isa } else { Isa::Scalar }
}

/// Codes `symbols` from last to first onto the back of `words`, and returns where the new words begin.
///
/// Sets the bits of `escaped`, which starts clear, for symbols whose entries are tagged.
pub(crate) fn encode(
    isa: Isa,
    table: &[u32; 256],
    symbols: &[u8],
    states: &mut [u32],
    words: &mut [u8],
    escaped: &mut [u64],
) -> usize {
    dispatch!(
        isa_for(isa, states, symbols.len()),
        encode_scalar(table, symbols, states, words, escaped),
        |s| match states.len() / LANES {
            1 => encode_vector::<_, 1>(s, table, symbols, states, words, escaped),
            2 => encode_vector::<_, 2>(s, table, symbols, states, words, escaped),
            _ => encode_vector::<_, 4>(s, table, symbols, states, words, escaped),
        }
    )
}

fn encode_scalar(
    table: &[u32; 256],
    symbols: &[u8],
    states: &mut [u32],
    words: &mut [u8],
    escaped: &mut [u64],
) -> usize {
    let mut at = words.len();
    for (i, &symbol) in symbols.iter().enumerate().rev() {
        let entry = table[usize::from(symbol)];
        escaped[i / 64] |= u64::from(entry >> PRECISION & 1) << (i % 64);
        let frequency = entry >> FREQUENCY_SHIFT;
        let state = &mut states[i & (states.len() - 1)];
        let full = u32::from(*state >= frequency << (31 - PRECISION));
        words[at - 2..at].copy_from_slice(&(*state as u16).to_le_bytes());
        at -= 2 * full as usize;
        let rest = *state >> (16 * full);
        *state = rest / frequency * SLOTS + rest % frequency + (entry & SLOT_MASK);
    }
    at
}

/// Runs a block for each of the four groups in a round. As a loop, its arrays would not stay in registers.
macro_rules! unrolled {
    (|$group:ident| $body:block) => {
        unrolled!($group, $body, 0 1 2 3)
    };
    ($group:ident, $body:block, $($value:literal)*) => {
        $({
            let $group: usize = $value;
            $body
        })*
    };
}

#[inline(always)]
fn load_states<S: ByteOps, const GROUPS: usize>(s: S, saved: &[u32]) -> [S::Vector; GROUPS] {
    let mut states = [s.splat(0); GROUPS];
    bytemuck::cast_slice_mut(&mut states).copy_from_slice(saved);
    states
}

#[inline(always)]
fn encode_vector<S: ByteOps, const GROUPS: usize>(
    s: S,
    table: &[u32; 256],
    symbols: &[u8],
    saved: &mut [u32],
    words: &mut [u8],
    escaped: &mut [u64],
) -> usize {
    let (mut states, mut at) = (load_states::<S, GROUPS>(s, saved), words.len());
    let mut tile = [[s.splat(0); 4]; TILE / MAX_STATES];
    // Three short loops keep more look-ups and states in flight than one long one.
    for (number, symbols) in symbols.chunks(TILE).enumerate().rev() {
        let tile = &mut tile[..symbols.len() / MAX_STATES];
        let escaped = &mut escaped[number * TILE / 64..];
        gather::by_byte(
            s,
            table,
            symbols.as_chunks().0,
            tile,
            #[inline(always)]
            |index, round| {
                let mut tagged = [s.greater(s.splat(0), s.splat(0)); 4];
                unrolled!(|group| {
                    tagged[group] = s.greater(s.splat(0), s.shl(round[group], 31 - PRECISION));
                });
                escaped[index] = s.mask_bits(tagged);
            },
        );
        for round in tile.iter().rev() {
            let window: &mut [u8; WINDOW] = words[..at].last_chunk_mut().expect("the caller leaves slack");
            let mut written = 0;
            unrolled!(|step| {
                let room =
                    window[..WINDOW - written].last_chunk_mut().expect("a group fills a quarter at most");
                written += encode_group(s, round[3 - step], &mut states[(3 - step) % GROUPS], room);
            });
            at -= written;
        }
    }
    saved.copy_from_slice(bytemuck::cast_slice(&states));
    at
}

/// Codes 16 symbols, and counts the bytes that go to the back of `words`.
#[inline(always)]
fn encode_group<S: ByteOps>(s: S, entries: S::Vector, state: &mut S::Vector, words: &mut [u8; 32]) -> usize {
    let frequency = s.shr(entries, FREQUENCY_SHIFT);
    let full = s.greater(*state, s.sub(s.shl(frequency, 31 - PRECISION), s.splat(1)));
    let (rest, written) = s.push_words(*state, full, words);

    // The quotient is below 2^19, so a reciprocal that errs low gives it or one less.
    let reciprocal = s.div_f32(s.splat_f32(1.0 - 2.0 * f32::EPSILON), s.i32_to_f32(frequency));
    let quotient = s.truncate_to_i32(s.mul_f32(s.i32_to_f32(rest), reciprocal));
    let remainder = s.sub(rest, s.mul(quotient, frequency));
    // With the quotient one less, the remainder is a whole frequency more.
    let carry = s.select(s.greater(frequency, remainder), s.splat(0), s.sub(s.splat(SLOTS), frequency));
    let first_slot = s.and(entries, s.splat(SLOT_MASK));
    *state = s.add(s.add(s.add(s.shl(quotient, PRECISION), first_slot), remainder), carry);
    written
}

/// The words of a stream. Zeros follow them without end, so only [`Words::used`] needs checking.
pub(crate) struct Words<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The last window of `bytes`, and one of zeros.
    tail: [u8; 2 * WINDOW],
}

impl<'a> Words<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        let (mut tail, kept) = ([0; 2 * WINDOW], bytes.len().min(WINDOW));
        tail[WINDOW - kept..WINDOW].copy_from_slice(&bytes[bytes.len() - kept..]);
        Self { bytes, at: 0, tail }
    }

    /// The bytes read so far, which may be more than there are.
    pub(crate) fn used(&self) -> usize {
        self.at
    }

    #[inline(always)]
    fn window(&self, at: usize) -> &[u8; WINDOW] {
        let inside = self.bytes.get(at..).and_then(<[u8]>::first_chunk);
        inside.unwrap_or_else(|| self.last_window(at))
    }

    #[cold]
    fn last_window(&self, at: usize) -> &[u8; WINDOW] {
        let start = (at + WINDOW - self.bytes.len()).min(WINDOW);
        self.tail[start..].first_chunk().expect("the tail is two windows long")
    }
}

/// Decodes as many symbols as `symbols` holds. `table` has an entry for each slot, or for each 2, 4, 8... of them.
pub(crate) fn decode(isa: Isa, table: &[u32], states: &mut [u32], words: &mut Words, symbols: &mut [u8]) {
    assert!(table.len().is_power_of_two() && table.len() <= SLOTS as usize);
    dispatch!(isa_for(isa, states, symbols.len()), decode_scalar(table, states, words, symbols), |s| {
        match states.len() / LANES {
            1 => decode_vector::<_, 1>(s, table, states, words, symbols),
            2 => decode_vector::<_, 2>(s, table, states, words, symbols),
            _ => decode_vector::<_, 4>(s, table, states, words, symbols),
        }
    });
}

fn decode_scalar(table: &[u32], states: &mut [u32], words: &mut Words, symbols: &mut [u8]) {
    let mut at = words.at;
    for (i, symbol) in symbols.iter_mut().enumerate() {
        let state = &mut states[i & (states.len() - 1)];
        let slot = *state & SLOT_MASK;
        let entry = table[(slot >> (PRECISION - table.len().ilog2())) as usize];
        *symbol = (entry >> PRECISION) as u8;
        let rest = (entry >> FREQUENCY_SHIFT) * (*state >> PRECISION) + slot - (entry & SLOT_MASK);
        let &[low, high, ..] = words.window(at);
        let empty = rest < LEAST_STATE;
        *state =
            std::hint::select_unpredictable(empty, rest << 16 | u32::from_le_bytes([low, high, 0, 0]), rest);
        at += 2 * usize::from(empty);
    }
    words.at = at;
}

#[inline(always)]
fn decode_vector<S: ByteOps, const GROUPS: usize>(
    s: S,
    table: &[u32],
    saved: &mut [u32],
    words: &mut Words,
    symbols: &mut [u8],
) {
    let (mut states, mut at) = (load_states::<S, GROUPS>(s, saved), words.at);
    let mut indices = [s.splat(0); GROUPS];
    let mut slots = Slots::<S, PRECISION, GROUPS>::new(s, table, &mut indices);
    for symbols in symbols.as_chunks_mut::<MAX_STATES>().0 {
        let (window, mut taken, mut decoded) = (words.window(at), 0, [s.splat(0); 4]);
        unrolled!(|group| {
            if group.is_multiple_of(GROUPS) {
                slots.locate(s, &states);
            }
            let state = &mut states[group % GROUPS];
            let entries = slots.entries(s, group % GROUPS);
            decoded[group] = s.and(s.shr(entries, PRECISION), s.splat(0xFF));
            let scaled = s.mul(s.shr(entries, FREQUENCY_SHIFT), s.shr(*state, PRECISION));
            let rest = s.add(scaled, s.and(s.sub(*state, entries), s.splat(SLOT_MASK)));
            let next = window[taken..].first_chunk().expect("a group takes a quarter of the window at most");
            let (filled, bytes) = s.pull_words(rest, s.greater(s.splat(LEAST_STATE), rest), next);
            (*state, taken) = (filled, taken + bytes);
        });
        *symbols = s.narrow_u8(decoded);
        at += taken;
    }
    saved.copy_from_slice(bytemuck::cast_slice(&states));
    words.at = at;
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    // The frequencies of the 256 symbols take turns at 1, 2, 13 and 48.
    let (mut encoding, mut decoding) = ([0; 256], Vec::new());
    for (symbol, frequency) in (0..=255).zip([1, 2, 13, 48].into_iter().cycle()) {
        let first_slot = decoding.len() as u32;
        encoding[usize::from(symbol)] = entry(first_slot, frequency, u8::from(symbol == 9));
        decoding.extend(std::iter::repeat_n(entry(first_slot, frequency, symbol), frequency as usize));
    }
    for count in [16, 32, 64] {
        let decoding = decoding.clone();
        let digest =
            |states: &[u32]| states.iter().fold(0, |hash: u64, &x| hash.rotate_left(7) ^ u64::from(x));
        cases.add(format!("rANS encode, {count} states"), move |isa, input, out| {
            let len = input.floats.len() / MAX_STATES * MAX_STATES;
            let (states, mut escaped) = (&mut [LEAST_STATE; MAX_STATES][..count], vec![0; len / 64]);
            let at = encode(isa, &encoding, &input.bytes[..len], states, out.bytes, &mut escaped);
            out.bytes[at.saturating_sub(SLACK)..at].fill(0);
            out.word = escaped.iter().fold(digest(states), |hash, word| hash.rotate_left(1) ^ word);
        });
        cases.add(format!("rANS decode, {count} states"), move |isa, input, out| {
            let len = input.floats.len() / MAX_STATES * MAX_STATES;
            let (states, mut words) =
                (&mut [LEAST_STATE; MAX_STATES][..count], Words::new(&input.bytes[..len / 2]));
            decode(isa, &decoding, states, &mut words, &mut out.bytes[..len]);
            out.word = digest(states) ^ words.at as u64;
        });
    }
}
