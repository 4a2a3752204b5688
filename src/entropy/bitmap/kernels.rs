//! Bytes and the bitmaps that select some of them. Bit `i % 64` of word `i / 64` belongs to byte `i`.
//!
//! A *padded* slice reaches to the end of its last group of 64, and what lies in the padding is undefined.

use crate::simd::Isa;
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BYTES, ByteOps, CompressExpand, Simd};

/// Selects the bytes that equal `value`. Bits past the last byte are cleared.
pub(crate) fn find(isa: Isa, bytes: &[u8], value: u8, bitmap: &mut [u64]) {
    assert_eq!(bitmap.len(), bytes.len().div_ceil(BYTES));
    dispatch!(isa, find_scalar(bytes, value, bitmap), |s| find_vector(s, bytes, value, bitmap));
}

fn find_scalar(bytes: &[u8], value: u8, bitmap: &mut [u64]) {
    for (word, group) in bitmap.iter_mut().zip(bytes.chunks(BYTES)) {
        *word = group.iter().rev().fold(0, |word, &byte| word << 1 | u64::from(byte == value));
    }
}

#[inline(always)]
fn find_vector<S: ByteOps>(s: S, bytes: &[u8], value: u8, bitmap: &mut [u64]) {
    let (groups, rest) = bytes.as_chunks::<BYTES>();
    for (word, group) in bitmap.iter_mut().zip(groups) {
        *word = s.find_u8(s.load(group), value);
    }
    find_scalar(rest, value, &mut bitmap[groups.len()..]);
}

/// How many of `bytes` are 0.
pub(crate) fn count_zeros(isa: Isa, bytes: &[u8]) -> usize {
    let plain = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == 0).count();
    dispatch!(isa, plain(bytes), |s| {
        let ((groups, rest), mut count) = (bytes.as_chunks::<BYTES>(), 0);
        // So many groups cannot wrap a count of one byte.
        for groups in groups.chunks(255) {
            let mut counts = s.splat(0);
            for group in groups {
                counts = s.sub_u8(counts, s.equal_u8(s.load(group), s.splat(0)));
            }
            count += s.lanes(s.sum_u8(counts)).iter().sum::<u32>() as usize;
        }
        count + plain(rest)
    })
}

/// Selects the places where all the padded `fields` are 0, but for the bits `spared` of the last.
pub(crate) fn find_zeros(isa: Isa, fields: &[&[u8]], spared: u8, bitmap: &mut [u64]) {
    let Some((last, others)) = fields.split_last() else { return };
    let last = &last.as_chunks::<BYTES>().0[..bitmap.len()];
    dispatch!(
        isa,
        for (index, (word, last)) in bitmap.iter_mut().zip(last).enumerate() {
            let mut union = last.map(|byte| byte & !spared);
            for field in others {
                union.iter_mut().zip(&field[index * BYTES..]).for_each(|(union, byte)| *union |= byte);
            }
            find_scalar(&union, 0, std::slice::from_mut(word));
        },
        |s| for (index, (word, last)) in bitmap.iter_mut().zip(last).enumerate() {
            let mut union = s.and(s.load(last), s.splat_u8(!spared));
            for field in others {
                union = s.or(union, s.load(&field.as_chunks::<BYTES>().0[index]));
            }
            *word = s.find_u8(union, 0);
        }
    );
}

/// The number of set bits.
pub(crate) fn count(isa: Isa, bitmap: &[u64]) -> usize {
    dispatch!(isa, count_plain(bitmap))
}

#[inline(always)]
fn count_plain(bitmap: &[u64]) -> usize {
    let mut count = 0;
    for word in bitmap {
        count += word.count_ones() as usize;
    }
    count
}

/// Sets the selected ones of the padded `bytes` to `value`.
pub(crate) fn fill(isa: Isa, bitmap: &[u64], value: u8, bytes: &mut [u8]) {
    let groups = &mut bytes.as_chunks_mut::<BYTES>().0[..bitmap.len()];
    dispatch!(
        isa,
        for (group, &word) in groups.iter_mut().zip(bitmap) {
            set_bits(word).for_each(|index| group[index] = value);
        },
        |s| for (group, &word) in groups.iter_mut().zip(bitmap) {
            let change = s.and(s.xor(s.load(group), s.splat_u8(value)), s.spread_bits_u8(word));
            s.store(group, s.xor(s.load(group), change));
        }
    );
}

/// The positions of the set bits, from the lowest.
pub(crate) fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        position
    })
}

/// Calls `visit` with the word and the bit of each one in `bitmap`. A word's bits come in order, and words from
/// first to last, unless `BACKWARD`.
#[inline(always)]
pub(crate) fn for_each_set<const BACKWARD: bool>(bitmap: &[u64], mut visit: impl FnMut(usize, usize)) {
    let count = bitmap.len().div_ceil(64);
    for batch in (0..count).map(|step| if BACKWARD { count - 1 - step } else { step }) {
        // Few are set, and one loop over them all is mispredicted less than a test of each word.
        let (first, mut flags) = (64 * batch, [0u8; 64]);
        let words = &bitmap[first..bitmap.len().min(first + 64)];
        for (flag, &word) in flags.iter_mut().zip(words) {
            *flag = u8::from(word != 0);
        }
        let mut occupied = 0;
        for flags in flags.as_chunks().0.iter().rev() {
            // The product gathers eight flags into its top byte.
            occupied = occupied << 8 | u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        }
        occupied = if BACKWARD { occupied.reverse_bits() } else { occupied };
        // Most words have one, so the next word need not wait to learn whether this one has more.
        while occupied != 0 {
            let index = occupied.trailing_zeros() as usize ^ if BACKWARD { 63 } else { 0 };
            occupied &= occupied - 1;
            let mut left = words[index];
            while left != 0 {
                visit(first + index, left.trailing_zeros() as usize);
                left &= left - 1;
            }
        }
    }
}

/// Copies the selected ones of the padded `bytes` to `kept`, which has a group to spare, and counts them.
pub(crate) fn compress(isa: Isa, bytes: &[u8], bitmap: &[u64], kept: &mut [u8]) -> usize {
    let groups = &bytes.as_chunks().0[..bitmap.len()];
    dispatch_compress_expand!(isa, compress_scalar(groups, bitmap, kept), |m| compress_vector(
        m, groups, bitmap, kept
    ))
}

fn compress_scalar(groups: &[[u8; BYTES]], bitmap: &[u64], kept: &mut [u8]) -> usize {
    let bytes = groups.iter().zip(bitmap).flat_map(|(group, &word)| set_bits(word).map(|index| group[index]));
    bytes.zip(kept).map(|(byte, place)| *place = byte).count()
}

#[inline(always)]
fn compress_vector<M: CompressExpand>(
    m: M,
    groups: &[[u8; BYTES]],
    bitmap: &[u64],
    kept: &mut [u8],
) -> usize {
    let mut at = 0;
    for (group, &word) in groups.iter().zip(bitmap) {
        let room = kept[at..].first_chunk_mut().expect("the caller leaves a group to spare");
        match word {
            0 => {}
            u64::MAX => *room = *group,
            _ => m.compress_u8(group, word, room),
        }
        at += word.count_ones() as usize;
    }
    at
}

/// Undoes [`compress`] into the padded `bytes`, with 0 where a bit is clear.
pub(crate) fn expand(isa: Isa, kept: &[u8], bitmap: &[u64], bytes: &mut [u8]) {
    let groups = &mut bytes.as_chunks_mut().0[..bitmap.len()];
    dispatch_compress_expand!(isa, expand_scalar(kept, bitmap, groups), |m| expand_vector(
        m, kept, bitmap, groups
    ));
}

fn expand_scalar(kept: &[u8], bitmap: &[u64], groups: &mut [[u8; BYTES]]) {
    let mut kept = kept.iter();
    for (group, &word) in groups.iter_mut().zip(bitmap) {
        *group = [0; BYTES];
        set_bits(word).zip(&mut kept).for_each(|(index, &byte)| group[index] = byte);
    }
}

#[inline(always)]
fn expand_vector<M: CompressExpand>(m: M, mut kept: &[u8], bitmap: &[u64], groups: &mut [[u8; BYTES]]) {
    let (s, mut last) = (m.simd(), [0; BYTES]);
    for (group, &word) in groups.iter_mut().zip(bitmap) {
        if word == 0 {
            *group = [0; BYTES];
            continue;
        }
        let from = match kept.first_chunk() {
            Some(from) => from,
            None => {
                last[..kept.len()].copy_from_slice(kept);
                &last
            }
        };
        match word {
            u64::MAX => *group = *from,
            _ => s.store(group, m.expand_u8(from, word, s.spread_bits_u8(word))),
        }
        kept = &kept[word.count_ones() as usize..];
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("find a byte", |isa, input, out| {
        let mut bitmap = [0; 64];
        for piece in input.bytes.chunks(64 * BYTES) {
            find(isa, piece, 7, &mut bitmap[..piece.len().div_ceil(BYTES)]);
            out.word = bitmap.iter().fold(out.word, |hash, word| hash.rotate_left(1) ^ word);
        }
    });
    // Words that are empty, full, sparse and half full.
    let bitmap_for = |bytes: &[u8]| -> Vec<u64> {
        let words =
            bytes.as_chunks::<BYTES>().0.iter().map(|group| bytemuck::pod_read_unaligned(&group[..8]));
        words
            .map(|word: u64| [0, !0, word & word >> 7, word, word, word, word, word][word as usize >> 8 & 7])
            .collect()
    };
    cases.add("count zero bytes", |isa, input, out| out.word = count_zeros(isa, input.bytes) as u64);
    cases.add("find zeros in two fields", |isa, input, out| {
        let (first, second) = input.bytes.split_at(input.bytes.len() / 2);
        let mut bitmap = vec![0; first.len() / BYTES];
        find_zeros(isa, &[first, second], 0xFE, &mut bitmap);
        out.word = bitmap.iter().fold(0, |hash, word| hash.rotate_left(1) ^ word);
    });
    cases.add("fill under a bitmap", move |isa, input, out| {
        fill(isa, &bitmap_for(input.bytes), 0x81, out.bytes);
    });
    cases.add("compress under a bitmap", move |isa, input, out| {
        let bitmap = bitmap_for(input.bytes);
        let kept = compress(isa, input.bytes, &bitmap, out.bytes);
        out.bytes[kept..].iter_mut().take(BYTES).for_each(|undefined| *undefined = 0);
        out.word = (kept + count(isa, &bitmap)) as u64;
    });
    cases.add("expand under a bitmap", move |isa, input, out| {
        let bitmap = bitmap_for(input.bytes);
        expand(isa, &input.bytes[..count(isa, &bitmap)], &bitmap, out.bytes);
    });
}
