//! Bit fields and Exp-Golomb numbers, least significant bit first.

use crate::error::{Result, ensure};
use crate::wire::Reader;

/// Bytes past its last bit that a [`BitWriter`] needs and may overwrite.
pub(crate) const SLACK: usize = 8;

/// The numbers of an Exp-Golomb code are below `1 << MAX_NUMBER_BITS`.
const MAX_NUMBER_BITS: u32 = 24;

/// Folds a signed number so that small magnitudes stay small: 0, -1, 1, -2 become 0, 1, 2, 3.
pub(crate) fn fold_sign(value: i32) -> u32 {
    (value << 1 ^ value >> 31) as u32
}

pub(crate) fn unfold_sign(folded: u32) -> i32 {
    (folded >> 1) as i32 ^ -((folded & 1) as i32)
}

/// The length of `number` in the Exp-Golomb code of `order`.
pub(crate) fn number_bits(number: u32, order: u32) -> u32 {
    2 * (number + (1 << order)).ilog2() + 1 - order
}

/// Its code, and that length.
#[inline(always)]
fn number_code(number: u32, order: u32) -> (u64, u32) {
    debug_assert!(number < 1 << MAX_NUMBER_BITS);
    let lifted = u64::from(number) + (1 << order);
    let (width, zeros) = (lifted.ilog2(), lifted.ilog2() - order);
    (((lifted ^ 1 << width) << 1 | 1) << zeros, zeros + 1 + width)
}

/// A good order for numbers whose mean is `sum / count`, up to 7.
pub(crate) fn order_for(sum: usize, count: usize) -> u32 {
    (sum / count.max(1)).max(1).ilog2().min(7)
}

/// The first eight bytes, little-endian, with zeros past the end.
#[inline]
pub(crate) fn first_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Writes to a buffer that the caller has sized for the worst case.
pub(crate) struct BitWriter<'a> {
    out: &'a mut [u8],
    whole_bytes: usize,
    pending: u64,
    pending_bits: u32,
}

impl<'a> BitWriter<'a> {
    pub(crate) const MAX_WIDTH: u32 = 56;

    pub(crate) fn new(out: &'a mut [u8]) -> Self {
        Self { out, whole_bytes: 0, pending: 0, pending_bits: 0 }
    }

    /// `value` fits in `width` bits, of which there are at most [`Self::MAX_WIDTH`].
    #[inline]
    pub(crate) fn put_wide(&mut self, value: u64, width: u32) {
        self.pending |= value << self.pending_bits;
        self.pending_bits += width;
        self.out[self.whole_bytes..][..SLACK].copy_from_slice(&self.pending.to_le_bytes());
        self.whole_bytes += self.pending_bits as usize / 8;
        self.pending >>= self.pending_bits & !7;
        self.pending_bits %= 8;
    }

    /// `value` fits in `width` bits.
    #[inline]
    pub(crate) fn put(&mut self, value: u32, width: u32) {
        self.put_wide(value.into(), width);
    }

    #[inline]
    pub(crate) fn put_number(&mut self, number: u32, order: u32) {
        let (bits, width) = number_code(number, order);
        self.put_wide(bits, width);
    }

    /// The bytes written, the last of them padded with zeros.
    pub(crate) fn len(&self) -> usize {
        self.whole_bytes + usize::from(self.pending_bits > 0)
    }
}

/// As [`BitWriter`], for fields of up to 64 bits, and from any bit on. It needs twice the slack.
pub(crate) struct WordWriter<'a> {
    words: &'a mut [[u8; 8]],
    position: usize,
    /// The word that `position` lies in.
    pending: u64,
}

impl<'a> WordWriter<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a mut [u8], position: usize) -> Self {
        let words = bytes.as_chunks_mut().0;
        Self {
            pending: u64::from_le_bytes(words[position / 64]) & ((1 << (position % 64)) - 1),
            words,
            position,
        }
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, bits: u64, width: u32) {
        let used = self.position % 64;
        let word = self.pending | bits << used;
        self.words[self.position / 64] = word.to_le_bytes();
        self.position += width as usize;
        self.pending =
            std::hint::select_unpredictable(used + width as usize >= 64, bits >> 1 >> (63 - used), word);
    }

    #[inline(always)]
    pub(crate) fn put_number(&mut self, number: u32, order: u32) {
        let (bits, width) = number_code(number, order);
        self.put(bits, width);
    }

    /// Returns the position after the last bit.
    #[inline(always)]
    pub(crate) fn finish(self) -> usize {
        self.words[self.position / 64] = self.pending.to_le_bytes();
        self.position
    }
}

/// The 64 bits from bit `used`, below 8, of the first of nine or more `bytes`.
#[inline(always)]
pub(crate) fn word_at(bytes: &[u8], used: usize) -> u64 {
    let [first, second] =
        [0, 1].map(|at| u64::from_le_bytes(*bytes[at..9].first_chunk().expect("eight of nine")));
    first >> used | second << (8 - used)
}

/// Reads zeros past the end of its bytes, and reports that in [`BitReader::finish`].
pub(crate) struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
    overlong: bool,
}

impl<'a> BitReader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, overlong: false }
    }

    /// The next 57 bits or more.
    #[inline]
    fn peek(&self) -> u64 {
        first_word(self.bytes.get(self.position / 8..).unwrap_or_default()) >> (self.position % 8)
    }

    #[inline]
    pub(crate) fn get(&mut self, width: u32) -> u32 {
        let value = self.peek() & ((1 << width) - 1);
        self.position += width as usize;
        value as u32
    }

    /// A number below 2^25, whatever the bytes hold. `order` is at most 15.
    #[inline]
    pub(crate) fn get_number(&mut self, order: u32) -> u32 {
        let word = self.peek();
        self.overlong |= word.trailing_zeros() + order > MAX_NUMBER_BITS;
        let zeros = word.trailing_zeros().min(MAX_NUMBER_BITS - order);
        let width = zeros + order;
        self.position += (zeros + 1 + width) as usize;
        ((word >> (zeros + 1)) as u32 & ((1 << width) - 1)) + (1 << width) - (1 << order)
    }

    /// The bytes after the last one touched. `subject` names what was read, for the error.
    pub(crate) fn finish(self, subject: &str) -> Result<&'a [u8]> {
        let used = self.position.div_ceil(8);
        ensure!(used <= self.bytes.len() && !self.overlong, Corrupt, "{subject} is cut short or damaged");
        Ok(&self.bytes[used..])
    }

    /// As [`Self::finish`], and moves on the `reader` whose rest these bits were.
    pub(crate) fn finish_in(self, reader: &mut Reader, subject: &str) -> Result<()> {
        let used = self.bytes.len() - self.finish(subject)?.len();
        reader.take(used).map(drop)
    }
}

#[test]
fn numbers_come_back_at_their_stated_length() {
    for order in [0, 1, 5, 15] {
        for number in [0, 1, 2, 3, 6, 7, 31, 32, 65_535, (1 << MAX_NUMBER_BITS) - 1] {
            let mut bytes = [0xFF; 24];
            let mut writer = BitWriter::new(&mut bytes);
            writer.put(5, 3);
            writer.put_number(number, order);
            let len = writer.len();
            assert_eq!(len, (3 + number_bits(number, order) as usize).div_ceil(8));
            let mut reader = BitReader::new(&bytes[..len]);
            assert_eq!((reader.get(3), reader.get_number(order)), (5, number));
            assert!(reader.finish("a number").unwrap().is_empty());
        }
    }
    let mut zeros = BitReader::new(&[0; 16]);
    zeros.get_number(0);
    assert!(zeros.finish("a number").is_err());
}
