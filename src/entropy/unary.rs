//! Numbers below 16 in unary, laid out level by level so that vectors can take 64 at a time.
//!
//! Level `k` has a bit for each number that is at least `k`, which is set if the number is more.

use super::bits::first_word;
use crate::error::Result;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{BYTES, ByteOps, CompressExpand, Narrow, Simd};
use crate::wire::Reader;

const LEVELS: usize = 15;
/// Groups of 64 numbers whose bits are found before any is moved.
const BATCH: usize = 64;

/// Codes the first `len` of `numbers`, which have a group to spare and are left undefined. Counts the bytes,
/// unless `out` lacks room for those and eight more.
pub(crate) fn encode(isa: Isa, numbers: &mut [u8], mut len: usize, out: &mut [u8]) -> Option<usize> {
    let mut at = 0;
    for level in 0..LEVELS as u8 {
        let words = out.get_mut(at..)?.as_chunks_mut().0.get_mut(..len.div_ceil(BYTES))?;
        if len == 0 {
            break;
        }
        at += len.div_ceil(8);
        let numbers = &mut *numbers;
        len = dispatch_compress_expand!(isa, encode_scalar(level, &mut numbers[..len], words), |m| {
            numbers[len..][..BYTES].fill(0);
            encode_vector(m, level, numbers, words)
        });
    }
    Some(at)
}

/// Writes one level, moves the numbers that go on to the front, and counts them.
fn encode_scalar(level: u8, numbers: &mut [u8], words: &mut [[u8; 8]]) -> usize {
    words.fill([0; 8]);
    let mut count = 0;
    for index in 0..numbers.len() {
        let goes_on = numbers[index] > level;
        words.as_flattened_mut()[index / 8] |= u8::from(goes_on) << (index % 8);
        numbers[count] = numbers[index];
        count += usize::from(goes_on);
    }
    count
}

#[inline(always)]
fn encode_vector<M: CompressExpand>(m: M, level: u8, numbers: &mut [u8], words: &mut [[u8; 8]]) -> usize {
    let (s, mut count) = (m.simd(), 0u32);
    // Loads can be made to wait for the addresses of earlier stores, so those must be known early.
    for (batch, words) in words.chunks_mut(BATCH).enumerate() {
        let groups = &numbers.as_chunks::<BYTES>().0[batch * BATCH..];
        for (word, group) in words.iter_mut().zip(groups) {
            *word = s.byte_mask_bits(s.greater_i8(s.load(group), s.splat_u8(level))).to_le_bytes();
        }
        for (index, &word) in words.iter().enumerate() {
            let (group, keep) = (numbers.as_chunks().0[batch * BATCH + index], u64::from_le_bytes(word));
            m.compress_u8(&group, keep, group_at_mut(numbers, count));
            count += keep.count_ones();
        }
    }
    count as usize
}

/// The 64 bytes from `start` on. Its type spares the check for overflow.
#[inline(always)]
pub(crate) fn group_at(bytes: &[u8], start: u32) -> &[u8; BYTES] {
    &bytes[start as usize..start as usize + BYTES].as_chunks().0[0]
}

#[inline(always)]
pub(crate) fn group_at_mut(bytes: &mut [u8], start: u32) -> &mut [u8; BYTES] {
    &mut bytes[start as usize..start as usize + BYTES].as_chunks_mut().0[0]
}

/// Decodes `len` numbers into `numbers`, which have a group to spare.
pub(crate) fn decode(isa: Isa, reader: &mut Reader, mut len: usize, numbers: &mut [u8]) -> Result<()> {
    let mut levels = [Level::default(); LEVELS];
    for level in &mut levels {
        let (whole, last) = reader.take(len.div_ceil(8))?.split_at(len / BYTES * 8);
        let (whole, last) = (whole.as_chunks().0, first_word(last) & ((1 << (len % BYTES)) - 1));
        len = dispatch_compress_expand!(isa, count_ones(whole, last), |_m| count_ones(whole, last));
        *level = Level { whole, last, ones: len as u32 };
    }
    numbers[..len].fill(0);
    for &level in levels.iter().rev() {
        let numbers = &mut *numbers;
        dispatch_compress_expand!(isa, decode_scalar(level, numbers), |m| decode_vector(m, level, numbers));
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Level<'a> {
    whole: &'a [[u8; 8]],
    /// The bits of a last group, which may have none.
    last: u64,
    ones: u32,
}

#[inline(always)]
fn count_ones(whole: &[[u8; 8]], last: u64) -> usize {
    let mut count = last.count_ones();
    for &word in whole {
        count += u64::from_le_bytes(word).count_ones();
    }
    count as usize
}

/// Spreads the numbers of the next level over this one's, from the back, so that none is lost.
fn decode_scalar(Level { whole, last, mut ones }: Level, numbers: &mut [u8]) {
    for index in (0..(whole.len() + 1) * BYTES).rev() {
        let word = whole.get(index / BYTES).map_or(last, |&word| u64::from_le_bytes(word));
        let goes_on = word >> (index % BYTES) & 1 == 1;
        ones -= u32::from(goes_on);
        numbers[index] = if goes_on { numbers[ones as usize] + 1 } else { 0 };
    }
}

#[inline(always)]
fn decode_vector<M: CompressExpand>(m: M, Level { whole, last, mut ones }: Level, numbers: &mut [u8]) {
    ones = decode_group(m, whole.len(), last, ones, numbers);
    for (index, &word) in whole.iter().enumerate().rev() {
        ones = decode_group(m, index, u64::from_le_bytes(word), ones, numbers);
    }
}

/// Fills the group whose numbers in the next level end at `end`, and returns where they start.
#[inline(always)]
fn decode_group<M: CompressExpand>(m: M, index: usize, word: u64, end: u32, numbers: &mut [u8]) -> u32 {
    let (s, start) = (m.simd(), end - word.count_ones());
    let spread = s.spread_bits_u8(word);
    let group = s.sub_u8(m.expand_u8(group_at(numbers, start), word, spread), spread);
    s.store(&mut numbers.as_chunks_mut::<BYTES>().0[index], group);
    start
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("encode unary numbers", |isa, input, out| {
        let (len, number) =
            (input.floats.len(), |byte: &u8| [byte.trailing_zeros() as u8, 15][usize::from(*byte < 4)]);
        let mut numbers: Vec<u8> = input.bytes[..len].iter().map(number).chain([9; BYTES]).collect();
        let used = encode(isa, &mut numbers, len, out.bytes).unwrap_or(0);
        out.bytes[used..].fill(0);
    });
    cases.add("decode unary numbers", |isa, input, out| {
        let (len, mut reader) =
            (out.bytes.len().saturating_sub(BYTES), Reader::new(input.bytes, "the input"));
        if len > 0 && decode(isa, &mut reader, len, out.bytes).is_ok() {
            out.bytes[len..].fill(0);
            out.word = reader.rest().len() as u64;
        }
    });
}

#[test]
fn numbers_come_back_and_take_a_bit_more_than_their_size() {
    use crate::simd::kernel_case::random_bytes;

    for (isa, len) in Isa::available().flat_map(|isa| [0, 1, 63, 64, 65, 9000].map(|len| (isa, len))) {
        let numbers: Vec<u8> = random_bytes(4, len + BYTES).iter().map(|byte| byte % 16).collect();
        let (mut buffer, mut out) = (numbers.clone(), vec![0xFF; 2 * len + 32]);
        let used = encode(isa, &mut buffer, len, &mut out).unwrap();
        let bits: usize = numbers[..len].iter().map(|&number| LEVELS.min(usize::from(number) + 1)).sum();
        assert!((bits..bits + 8 * LEVELS).contains(&(8 * used)));
        let mut reader = Reader::new(&out[..used], "test");
        decode(isa, &mut reader, len, &mut buffer).unwrap();
        assert!(buffer[..len] == numbers[..len] && reader.rest().is_empty());
        assert!(
            len == 0 || decode(isa, &mut Reader::new(&out[..used - 1], "test"), len, &mut buffer).is_err()
        );
    }
}
