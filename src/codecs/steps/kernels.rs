//! Bitmaps of elements. Bit `i % 64` of word `i / 64` belongs to element `i`, and bits past the last are 0.

use bytemuck::pod_read_unaligned;

use super::format::code::{Code, ExponentField};
use super::format::model::{CLASSES, Classes};
use crate::entropy::bitmap::{self, set_bits};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::Isa;
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BYTES, BitMoves, ByteOps, CompressExpand, Narrow, PREFETCH_DISTANCE, Simd};

pub(super) use crate::entropy::bitmap::kernels::count;

/// The entries past its last that [`list`] may overwrite.
pub(super) const LIST_SLACK: usize = 4;

#[inline(always)]
fn differences_scalar<T: Code>(old: &[T], new: &[T]) -> u64 {
    old.iter().zip(new).rev().fold(0, |word, (old, new)| word << 1 | u64::from(old != new))
}

#[inline(always)]
fn differences_vector<S: ByteOps, T: Code>(s: S, old: &[T; BYTES], new: &[T; BYTES]) -> u64 {
    let mut same = [0u8; BYTES];
    for index in 0..BYTES {
        same[index] = if old[index] == new[index] { u8::MAX } else { 0 };
    }
    !s.top_bits_u8(s.load(&same))
}

#[inline(never)]
fn members_scalar<T: Code>(group: &[T], (field, classes): (ExponentField, Classes)) -> [u64; CLASSES] {
    let mut members = [0; CLASSES];
    for (place, code) in group.iter().enumerate() {
        members[classes.of(code.exponent(field))] |= 1 << place;
    }
    members
}

#[inline(always)]
fn members_vector<S: Narrow, T: Code>(
    s: S,
    group: &[T; BYTES],
    (field, classes): (ExponentField, Classes),
) -> [u64; CLASSES] {
    /// Makes signed comparisons order unsigned bytes.
    const TOP_BIT: u8 = 0x80;
    let mut exponents = [0u8; BYTES];
    for place in 0..BYTES {
        exponents[place] = group[place].exponent(field);
    }
    let (exponents, mut members) = (s.xor(s.load(&exponents), s.splat_u8(TOP_BIT)), [u64::MAX; CLASSES]);
    for class in 0..CLASSES - 1 {
        members[class + 1] =
            s.byte_mask_bits(s.greater_i8(exponents, s.splat_u8(classes.0[class] ^ TOP_BIT)));
        members[class] ^= members[class + 1];
    }
    members
}

#[inline(always)]
fn prefetch_group<S: Simd, T>(s: S, group: &[T; BYTES], distance: usize) {
    for line in 0..size_of::<T>() {
        s.prefetch_beyond(group, distance + line * BYTES);
    }
}

/// Marks the elements that differ, and fetches those that lie `ahead` elements on.
pub(super) fn compare<T: Code>(isa: Isa, [old, new]: [&[T]; 2], ahead: usize, changed: &mut [u64]) {
    let (olds, news, words) = (old.as_chunks().0, new.as_chunks().0, &mut *changed);
    let done = dispatch!(isa, 0, |s| {
        for (word, (old, new)) in words.iter_mut().zip(olds.iter().zip(news)) {
            prefetch_group(s, old, ahead * size_of::<T>());
            prefetch_group(s, new, ahead * size_of::<T>());
            *word = differences_vector(s, old, new);
        }
        olds.len()
    });
    for (word, (old, new)) in changed.iter_mut().zip(old.chunks(BYTES).zip(new.chunks(BYTES))).skip(done) {
        *word = differences_scalar(old, new);
    }
}

/// What [`scan`] notes of 64 elements.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Group {
    pub(super) members: [u64; CLASSES],
    /// The members of each class in earlier groups.
    pub(super) before: [u32; CLASSES],
    pub(super) changes: u32,
}

/// Where [`scan`] writes.
pub(super) struct Scan<'a> {
    pub(super) groups: &'a mut [Group],
    /// Of the changed elements, with [`LIST_SLACK`] to spare.
    pub(super) places: &'a mut [u32],
    pub(super) count: usize,
    /// The members of each class so far.
    pub(super) sizes: [u32; CLASSES],
    /// Whether a group without a change has no members.
    pub(super) skips_idle: bool,
}

impl Scan<'_> {
    #[inline(always)]
    fn add(&mut self, index: usize, changed: u64, members: [u64; CLASSES]) {
        self.groups[index] = Group { members, before: self.sizes, changes: changed.count_ones() };
        if !self.skips_idle || changed != 0 {
            for (size, members) in self.sizes.iter_mut().zip(&members) {
                *size += members.count_ones();
            }
        }
        self.count = list_word(index, changed, self.places, self.count);
    }
}

/// Compares, classifies and lists at once, which takes little longer than waiting for memory does.
pub(super) fn scan<'a, T: Code>(
    isa: Isa,
    [old, new]: [&[T]; 2],
    by: (ExponentField, Classes),
    mut scan: Scan<'a>,
) -> Scan<'a> {
    let (olds, news, done);
    (olds, news) = (old.as_chunks().0, new.as_chunks().0);
    (scan, done) = dispatch!(isa, (scan, 0), |s| {
        let mut scan = scan;
        for (index, (old, new)) in olds.iter().zip(news).enumerate() {
            prefetch_group(s, old, PREFETCH_DISTANCE);
            prefetch_group(s, new, PREFETCH_DISTANCE);
            scan.add(index, differences_vector(s, old, new), members_vector(s, old, by));
        }
        (scan, olds.len())
    });
    for (index, (old, new)) in old.chunks(BYTES).zip(new.chunks(BYTES)).enumerate().skip(done) {
        scan.add(index, differences_scalar(old, new), members_scalar(old, by));
    }
    scan
}

/// Where [`locate`] reads and writes.
pub(super) struct Locate<'a> {
    /// A bit for each member of each class, and a word to spare.
    pub(super) bits: &'a [u8],
    /// The next bit of each class.
    pub(super) cursors: [usize; CLASSES],
    /// All ones for a class whose bits are set if a member stays.
    pub(super) flips: [u64; CLASSES],
    /// A bit for each group that has no members.
    pub(super) idle: &'a [u64],
    /// Of the changed elements, with [`LIST_SLACK`] to spare.
    pub(super) places: &'a mut [u32],
    pub(super) count: usize,
}

impl Locate<'_> {
    /// The next bits of a class, of which those for `members` are used up.
    #[inline(always)]
    fn take(&mut self, class: usize, members: u64) -> u64 {
        let (at, count) = (self.cursors[class], members.count_ones() as usize);
        self.cursors[class] += count;
        let window = &self.bits[at / 8..at / 8 + 9];
        let mut bits = pod_read_unaligned::<u64>(&window[..8]) >> (at % 8);
        // One load has 57 bits or more, which is enough unless nearly all are of one class.
        if count > 57 {
            // Keeps this a branch.
            std::hint::black_box(());
            bits |= pod_read_unaligned::<u64>(&window[1..]) << (8 - at % 8);
        }
        bits ^ self.flips[class]
    }

    #[inline(always)]
    fn add(&mut self, index: usize, members: &[u64; CLASSES], deposit: impl Fn(u64, u64) -> u64) {
        if self.idle[index / 64] >> (index % 64) & 1 == 1 {
            return;
        }
        let [a, b, c, d, e] = *members;
        let changed = deposit(self.take(0, a), a)
            | deposit(self.take(1, b), b)
            | deposit(self.take(2, c), c)
            | deposit(self.take(3, d), d)
            | deposit(self.take(4, e), e);
        self.count = list_word(index, changed, self.places, self.count);
    }
}

/// Undoes [`scan`]: lists the changed elements of a piece, whose groups count from `first`.
pub(super) fn locate<'a, T: Code>(
    isa: Isa,
    (old, first): (&[T], usize),
    by: (ExponentField, Classes),
    state: Locate<'a>,
) -> Locate<'a> {
    let groups = old.as_chunks().0;
    let (mut state, done) = dispatch_compress_expand!(isa, (state, 0), |bytes| {
        let (mut state, s, moves) = (state, bytes.simd(), BitMoves::new(bytes));
        for (index, group) in groups.iter().enumerate() {
            prefetch_group(s, group, PREFETCH_DISTANCE);
            // Seeing where the masks come from, the compiler would prepare for the slow way to deposit on every CPU.
            let members = members_vector(s, group, by);
            let members = std::hint::black_box(&members);
            state.add(
                first + index,
                members,
                #[inline(always)]
                |bits, mask| moves.deposit(bits, mask),
            );
        }
        (state, groups.len())
    });
    for (index, group) in old.chunks(BYTES).enumerate().skip(done) {
        state.add(first + index, &members_scalar(group, by), |bits, mask| {
            set_bits(mask).enumerate().fold(0, |spread, (nth, place)| spread | (bits >> nth & 1) << place)
        });
    }
    state
}

/// Writes the places of the set bits in order, and counts them.
pub(super) fn list(isa: Isa, words: &[u64], places: &mut [u32]) -> usize {
    dispatch!(isa, list_plain(words, places), |_s| list_plain(words, places))
}

#[inline(always)]
fn list_plain(words: &[u64], places: &mut [u32]) -> usize {
    let mut count = 0;
    for (index, &word) in words.iter().enumerate() {
        count = list_word(index, word, places, count);
    }
    count
}

/// Adds to the `count` places that are listed those of word `index`, and returns the new count.
#[inline(always)]
fn list_word(index: usize, word: u64, places: &mut [u32], count: usize) -> usize {
    let (mut left, mut at) = (word, count);
    // Most words have only a few, and writing those blindly leaves no branch to mispredict.
    loop {
        for place in &mut places[at..at + LIST_SLACK] {
            *place = 64 * index as u32 + left.trailing_zeros();
            left &= left.wrapping_sub(1);
        }
        at += LIST_SLACK;
        if left == 0 {
            return count + word.count_ones() as usize;
        }
    }
}

/// The indices of the `bytes` that are not 0.
pub(super) fn nonzero<'a>(
    isa: Isa,
    bytes: &[u8],
    marks: &mut Buffer<u64>,
    indices: &'a mut Buffer<u32>,
) -> Result<&'a [u32]> {
    let (marks, indices) =
        (grown(marks, bytes.len().div_ceil(BYTES))?, grown(indices, bytes.len() + LIST_SLACK)?);
    bitmap::find(isa, bytes, 0, marks);
    invert(marks, bytes.len());
    let count = list(isa, marks, indices);
    Ok(&indices[..count])
}

pub(super) fn invert(words: &mut [u64], len: usize) {
    words.iter_mut().for_each(|word| *word = !*word);
    if let Some(last) = words.last_mut() {
        *last &= u64::MAX >> (len.wrapping_neg() % 64);
    }
}

/// Writes each of `elements` to its place in `out`, which is likely to be out of cache.
pub(super) fn scatter<const WIDTH: usize>(
    isa: Isa,
    places: &[u32],
    elements: &[[u8; WIDTH]],
    out: &mut [[u8; WIDTH]],
) {
    const AHEAD: usize = 48;
    let near = &mut *out;
    let done = dispatch!(isa, 0, |s| {
        let later = places.get(AHEAD..).unwrap_or_default();
        for ((&place, &element), &later) in places.iter().zip(elements).zip(later) {
            s.prefetch(near.as_ptr().wrapping_add(later as usize).cast());
            near[place as usize] = element;
        }
        later.len()
    });
    places.iter().zip(elements).skip(done).for_each(|(&place, &element)| out[place as usize] = element);
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    use super::format::code::with_code;
    use crate::element::TypeEx;

    let digest = |words: &[u64]| words.iter().fold(0u64, |hash, word| hash.rotate_left(1) ^ word);
    for type_ex in [TypeEx::E4m3, TypeEx::Bfloat16, TypeEx::Float, TypeEx::Double] {
        let by = (ExponentField::of(type_ex), Classes([3, 9, 127, 200]));
        cases.add(format!("compare and scan {type_ex}"), move |isa, input, out| {
            with_code!(T = type_ex => {
                let old: Vec<T> = bytemuck::pod_collect_to_vec(input.bytes);
                let (mut new, mut changed) = (old.clone(), vec![0; old.len().div_ceil(64)]);
                new.iter_mut().step_by(97).for_each(|code| *code ^= 1 << (*code % T::BITS as T));
                compare(isa, [&old, &new], 0, &mut changed);
                let (mut groups, mut places) = (vec![Group::default(); changed.len()], vec![0; old.len() + LIST_SLACK]);
                let start = Scan { groups: &mut groups, places: &mut places, count: 0, sizes: [0; _], skips_idle: true };
                let Scan { count, sizes, .. } = scan(isa, [&old, &new], by, start);
                let found = [count as u64, sizes[1].into(), places[..count].iter().map(|&it| u64::from(it)).sum()];
                out.word = digest(&changed) ^ digest(bytemuck::cast_slice(&groups)) ^ digest(&found);
            });
        });
        cases.add(format!("locate {type_ex}"), move |isa, input, out| {
            with_code!(T = type_ex => {
                let old: Vec<T> = bytemuck::pod_collect_to_vec(input.bytes);
                let (bits, idle) = ([input.bytes, &[0; 24]].concat(), vec![1 << 9; old.len() / 4096 + 1]);
                let (places, cursors, flips) = (&mut vec![0; old.len() + LIST_SLACK], [0, 3, 13, 8, 63], [0, !0, 0, 0, 0]);
                let start = Locate { bits: &bits, cursors, flips, idle: &idle, places, count: 0 };
                let Locate { cursors, count, .. } = locate(isa, (&old, 0), by, start);
                out.word = places[..count].iter().map(|&place| u64::from(place)).sum::<u64>() ^ digest(&cursors.map(|at| at as u64));
            });
        });
    }
    cases.add_memory_bound("scatter", |isa, input, out| {
        let (elements, len) = (input.bytes.as_chunks::<2>().0, input.floats.len() as u32);
        scatter(isa, &Vec::from_iter((0..len).step_by(3)), elements, out.bytes.as_chunks_mut().0);
    });
}
