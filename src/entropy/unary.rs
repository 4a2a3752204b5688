//! Numbers below 16 in unary: so many zero bits, and then a one.

use super::bits::{BitWriter, SLACK, first_word};
use crate::simd::Isa;
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BYTES, CompressExpand, LANES, Simd};

/// Groups of 64 numbers that are coded before any is written.
const BATCH: usize = 16;

/// The room that [`encode`] needs for `len` numbers.
pub(crate) const fn room(len: usize) -> usize {
    2 * len + SLACK
}

/// Writes `numbers` as one bit string, and counts its bytes.
pub(crate) fn encode(isa: Isa, numbers: &[u8], out: &mut [u8]) -> usize {
    let mut writer = BitWriter::new(out);
    dispatch!(isa, put_each(numbers, writer).len(), |s| {
        let (groups, rest) = numbers.as_chunks::<BYTES>();
        // Through memory and a batch at a time, since a lane is slow to read just after it was written.
        let mut batch = [Fours::default(); BATCH];
        for groups in groups.chunks(BATCH) {
            for (fours, group) in batch.iter_mut().zip(groups) {
                *fours = Fours::of(s, group);
            }
            for (fours, group) in batch.iter().zip(groups) {
                writer = fours.put(group, writer);
            }
        }
        put_each(rest, writer).len()
    })
}

#[inline(never)]
fn put_each<'a>(numbers: &[u8], mut writer: BitWriter<'a>) -> BitWriter<'a> {
    numbers.iter().for_each(|&number| writer.put(1 << number, u32::from(number) + 1));
    writer
}

/// The code of each four numbers of a group.
#[derive(Clone, Copy, Default)]
struct Fours {
    codes: [u32; LANES],
    /// More than any writer takes where a lane cannot hold the code.
    widths: [u32; LANES],
}

impl Fours {
    #[inline(always)]
    fn of<S: Simd>(s: S, group: &[u8; BYTES]) -> Self {
        // The product sums a lane's bytes from the first on, which gives the place of each number's one.
        let places = s.add(s.mul(s.load(group), s.splat(0x0101_0101)), s.splat(0x0302_0100));
        let mut codes = s.splat(0);
        for byte in 0..4 {
            codes = s.or(codes, s.shl_each(s.splat(1), s.and(s.shr(places, 8 * byte), s.splat(31))));
        }
        let widths = s.add(s.shr(places, 24), s.splat(1));
        let widths = s.select(s.greater(widths, s.splat(u32::BITS)), s.splat(u64::BITS), widths);
        Self { codes: s.lanes(codes), widths: s.lanes(widths) }
    }

    #[inline(always)]
    fn put<'a>(&self, group: &[u8; BYTES], mut writer: BitWriter<'a>) -> BitWriter<'a> {
        for quarter in 0..4 {
            let (mut bits, mut width) = (0u64, 0);
            for lane in 4 * quarter..4 * quarter + 4 {
                bits |= u64::from(self.codes[lane]).wrapping_shl(width);
                width += self.widths[lane];
            }
            if width <= BitWriter::MAX_WIDTH {
                writer.put_wide(bits, width);
            } else {
                writer = put_each(&group[16 * quarter..][..16], writer);
            }
        }
        writer
    }
}

/// Fills `numbers`, each modulo 16, and counts the `bytes` that they took. `None` if those run out.
/// `spare` has 65 bytes more than `numbers`.
pub(crate) fn decode(isa: Isa, bytes: &[u8], numbers: &mut [u8], spare: &mut [u8]) -> Option<usize> {
    if numbers.is_empty() {
        return Some(0);
    }
    dispatch_compress_expand!(isa, decode_scalar(bytes, numbers), |m| decode_vector(m, bytes, numbers, spare))
}

fn decode_scalar(bytes: &[u8], numbers: &mut [u8]) -> Option<usize> {
    let (mut ones, mut next) = ((0..8 * bytes.len()).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1), 0);
    for number in numbers {
        let one = ones.next()?;
        (*number, next) = ((one - next) as u8 % 16, one + 1);
    }
    Some(next.div_ceil(8))
}

#[inline(always)]
fn decode_vector<M: CompressExpand>(
    m: M,
    bytes: &[u8],
    numbers: &mut [u8],
    places: &mut [u8],
) -> Option<usize> {
    // Each one's place in its word follows that of a one before the first bit.
    let (counting, mut found, mut at) = (std::array::from_fn(|place| place as u8), 0, 0);
    places[0] = u8::MAX;
    while found < numbers.len() {
        let word = first_word(bytes.get(at..)?);
        m.compress_u8(
            &counting,
            word,
            places[1 + found..].first_chunk_mut().expect("there is a group to spare"),
        );
        (found, at) = (found + word.count_ones() as usize, at + 8);
    }
    let (before, own) = (&places[..numbers.len()], &places[1..=numbers.len()]);
    for index in 0..numbers.len() {
        numbers[index] = own[index].wrapping_sub(before[index]).wrapping_sub(1) % 16;
    }
    Some(at - 8 + usize::from(places[numbers.len()]) / 8 + 1)
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("encode unary numbers", |isa, input, out| {
        let bytes = &input.bytes[..input.floats.len().saturating_sub(SLACK)];
        let numbers: Vec<u8> =
            bytes.iter().map(|&byte| if byte < 12 { 15 } else { byte.trailing_zeros() as u8 }).collect();
        let len = encode(isa, &numbers, out.bytes);
        out.bytes[len..].iter_mut().take(SLACK).for_each(|undefined| *undefined = 0);
    });
    cases.add("decode unary numbers", |isa, input, out| {
        let numbers = &mut out.bytes[..input.floats.len()];
        let (bytes, mut spare) =
            (&input.bytes[..numbers.len().div_ceil(4)], vec![0; numbers.len() + BYTES + 1]);
        match decode(isa, bytes, numbers, &mut spare) {
            Some(used) => out.word = used as u64,
            None => numbers.fill(0),
        }
    });
}
