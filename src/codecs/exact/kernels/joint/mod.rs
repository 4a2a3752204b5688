//! The first four bits of a [joint code](crate::codecs::exact::format::joint), for 64 elements at a time.
//!
//! Every slice of bytes is padded to whole groups.

mod decode;
mod encode;

pub(crate) use decode::decode;
pub(crate) use encode::encode;

use crate::entropy::bit_planes::kernels::Group;
use crate::entropy::bitmap::for_each_set;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{BYTES, ByteOps, Simd};

pub(crate) const MAX_GROUPS: usize = 128;
/// A table for each quarter of an octave that a row's scale can lie in.
pub(crate) const PHASES: usize = 4;
/// Four for each of 16 octaves. Octave 0 is the escape, for an exponent that is stored as it is.
pub(crate) const SYMBOLS: usize = 64;
/// The octave of an exponent that equals its row's scale.
pub(crate) const SCALE_OCTAVE: u8 = 11;

/// In a code's low half, in place of a quotient: it has three bits.
const SHORT: u8 = 15;
/// In a code's low half, in place of a quotient: it has four bits.
const NO_QUOTIENT: u8 = 14;
/// In [`Table::places`]: the code has a fourth bit.
const HAS_FOURTH: u8 = 0x80;
/// In [`Table::places`]: the code has a quotient.
const HAS_QUOTIENT: u8 = 0x40;

/// A code's *head* is its first four bits, with 0 for a fourth that it lacks.
#[derive(Clone, Debug, PartialEq)]
#[repr(C, align(256))]
pub(crate) struct Table {
    /// For each pair and then each octave, the code's head above its quotient.
    codes: [u8; SYMBOLS],
    /// The symbols from the shortest code on, each as its pair above its octave.
    symbols: [u8; SYMBOLS],
    /// The flags above the first place in `symbols` of each head, whose first two bits are the lowest here.
    places: [u8; 16],
    /// What a quotient of 1 adds to a place, in each half.
    long: u32,
}

impl Table {
    /// The first `short` of the ordered `symbols`, at most 3, have three bits. The last `long` heads, from 4
    /// to 7, have a quotient.
    pub(crate) fn new(symbols: [u8; SYMBOLS], short: u8, long: u8) -> Self {
        let (mut codes, mut head, mut quotient) = ([0; SYMBOLS], 0, 0);
        for symbol in symbols {
            let (low, step) = match head {
                _ if head < 2 * short => (SHORT, 2),
                _ if head < 16 - long => (NO_QUOTIENT, 1),
                _ => (quotient, 1),
            };
            codes[usize::from(symbol % 4 * 16 + symbol / 4)] = head << 4 | low;
            (head, quotient) = if head == 15 { (16 - long, quotient + 1) } else { (head + step, quotient) };
        }
        let places =
            std::array::from_fn(|index| match (index << 2 & 12 | index >> 1 & 2 | index >> 3) as u8 {
                head if head < 2 * short => head / 2,
                head if head < 16 - long => (head - short) | HAS_FOURTH,
                head => (head - short) | HAS_FOURTH | HAS_QUOTIENT,
            });
        let symbols = symbols.map(|symbol| symbol.rotate_right(2));
        Self { codes, symbols, places, long: u32::from(long) * 0x1_0001 }
    }
}

/// The scale of a group of 64 elements, as the kernels take it.
#[derive(Clone, Copy, Default)]
pub(crate) struct GroupScale(u16);

impl GroupScale {
    pub(crate) fn new(quarters: u16) -> Self {
        Self(quarters << 8 | u16::from(((quarters >> 2) as u8).wrapping_sub(SCALE_OCTAVE)))
    }

    /// The exponent of octave 0.
    #[inline(always)]
    pub(crate) fn first(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub(crate) fn phase(self) -> usize {
        usize::from(self.0 >> 8) % PHASES
    }
}

/// A code, and the elements that it is applied to.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) tables: &'a [Table; PHASES],
    /// Where the two bits of a symbol lie in the field below the exponent, at most 6.
    pub(crate) shift: u32,
    /// The bit of that field that is inverted in a column whose scale is odd, or 0.
    pub(crate) flipped: u8,
    pub(crate) scales: Scales<'a>,
}

/// What predicts the exponents of so many elements.
#[derive(Clone, Copy)]
pub(crate) struct Scales<'a> {
    pub(crate) len: usize,
    pub(crate) groups: &'a [GroupScale],
    /// For each element.
    pub(crate) columns: Option<&'a [u8]>,
}

/// What a column of this scale takes off an exponent, and which of the `flipped` bits it inverts in the field below.
#[inline(always)]
pub(crate) fn column_parts(column: u8, flipped: u8) -> [u8; 2] {
    [column >> 2, (column & 1).wrapping_neg() & flipped]
}

impl<'a> Job<'a> {
    /// [`column_parts`] for an element.
    #[inline(always)]
    fn column(self, index: usize) -> [u8; 2] {
        self.scales.columns.map_or([0; 2], |columns| column_parts(columns[index], self.flipped))
    }

    /// The columns of so many groups. A kernel without `COLUMNS` never reads them.
    #[inline(always)]
    fn column_groups<const COLUMNS: bool>(self, count: usize) -> &'a [Group] {
        if COLUMNS { &self.scales.columns.unwrap_or_default().as_chunks().0[..count] } else { &[] }
    }

    /// [`column_parts`] for a group.
    #[inline(always)]
    fn group_parts<S: ByteOps>(self, s: S, columns: &Group) -> [S::Vector; 2] {
        let columns = s.load(columns);
        let flips = s.and(s.shl(columns, self.flipped.trailing_zeros() % 8), s.splat_u8(self.flipped));
        [s.and(s.shr(columns, 2), s.splat_u8(0x3F)), flips]
    }
}

#[inline(always)]
fn group_count(len: usize) -> usize {
    len.div_ceil(BYTES).min(MAX_GROUPS)
}

/// A bit for each place in the last group that lies past `len` elements.
#[inline(always)]
fn padding(len: usize) -> u64 {
    !(u64::MAX >> (len.wrapping_neg() % BYTES))
}

/// The bits of a tile's codes that do not take the place of others.
pub(crate) struct Parts {
    thirds: [u64; MAX_GROUPS],
    fourths: [u8; 8 * (MAX_GROUPS + 1)],
    fourth_count: usize,
    /// A bit for each element whose exponent is an escape.
    escaped: [u64; MAX_GROUPS],
}

impl Parts {
    /// The most that [`Self::write`] takes.
    pub(crate) const fn room(len: usize) -> usize {
        2 * len.div_ceil(8)
    }

    /// Writes the third and fourth bits of the `len` codes that [`encode()`] made, and counts their bytes.
    pub(crate) fn write(&self, len: usize, out: &mut [u8]) -> usize {
        let (thirds, fourths) = (len.div_ceil(8), self.fourth_count.div_ceil(8));
        out[..thirds].copy_from_slice(&bytemuck::cast_slice(&self.thirds)[..thirds]);
        out[thirds..][..fourths].copy_from_slice(&self.fourths[..fourths]);
        thirds + fourths
    }
}

impl Default for Parts {
    fn default() -> Self {
        Self { thirds: [0; _], fourths: [0; _], fourth_count: 0, escaped: [0; _] }
    }
}

/// Visits those of the first `len` elements that are `escaped`.
fn for_each_escape(isa: Isa, escaped: &mut [u64; MAX_GROUPS], len: usize, mut visit: impl FnMut(usize)) {
    let escaped = &mut escaped[..group_count(len)];
    escaped.last_mut().into_iter().for_each(|last| *last &= !padding(len));
    dispatch!(
        isa,
        for_each_set::<false>(
            escaped,
            #[inline(always)]
            |group, place| visit(group * BYTES + place)
        )
    );
}

/// `below` with the bits of `mask` taken from `bits`.
#[inline(always)]
fn replace<S: Simd>(s: S, below: S::Vector, mask: S::Vector, bits: S::Vector) -> S::Vector {
    s.xor(below, s.and(s.xor(below, bits), mask))
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    let order = |phase: usize| std::array::from_fn(|place| ((place * (2 * phase + 5) + 40) % SYMBOLS) as u8);
    let tables = &*Box::leak(Box::new([0, 1, 2, 3].map(|i| Table::new(order(i), i as u8, 7 - i as u8))));
    let groups = &*Vec::leak((0..MAX_GROUPS as u16).map(|group| GroupScale::new(40 + group % 5)).collect());
    let columns = &*Vec::leak((0..MAX_GROUPS * BYTES).map(|column| (column * 7 % 11) as u8).collect());
    let job_for = move |bytes: &[u8], (shift, flipped): (u32, Option<u8>)| {
        let len = (bytes.len() / 4).saturating_sub(2 * BYTES).min(MAX_GROUPS * BYTES);
        let scales = Scales { len, groups, columns: flipped.map(|_| columns) };
        Job { tables, shift, flipped: flipped.unwrap_or(0), scales }
    };
    let clear_padding = |parts: [(&mut [u8], usize); 2]| parts.map(|(bytes, len)| bytes[len..].fill(0));
    // Mostly within the octaves, as exponents are.
    let small = |byte: u8| if byte < 2 { 200 } else { 1 + byte % 14 };
    for bits @ (shift, flipped) in [(0, None), (5, None), (5, Some(0)), (6, Some(0x80)), (1, Some(4))] {
        let name = format!("joint codes at bit {shift}{}", flipped.map_or("", |_| " with columns"));
        cases.add(format!("encode {name}"), move |isa, input, out| {
            let (job, quarter, mut parts) =
                (job_for(input.bytes, bits), input.floats.len(), Parts::default());
            if job.scales.len == 0 {
                return;
            }
            let mut quarters = out.bytes.chunks_mut(quarter);
            let [below, escapes, planes, kept] = std::array::from_fn(|_| quarters.next().unwrap());
            below.copy_from_slice(&input.bytes[..quarter]);
            let exponents: Vec<u8> =
                input.bytes[quarter..2 * quarter].iter().map(|&byte| small(byte)).collect();
            let [count, escaped] =
                encode(isa, job, &exponents, [below, kept, escapes], &mut parts, &mut Default::default());
            let written = parts.write(job.scales.len, planes);
            clear_padding([(below, job.scales.len), (escapes, escaped)]);
            clear_padding([(planes, written), (kept, count)]);
            out.word = (written << 40 | count << 20 | escaped) as u64;
        });
        cases.add(format!("decode {name}"), move |isa, input, out| {
            let (job, quarter) = (job_for(input.bytes, bits), input.floats.len());
            let ((exponents, restored), bytes) = (out.bytes.split_at_mut(quarter), input.bytes);
            let quotients: Vec<u8> = bytes[..quarter].iter().map(|&byte| byte % 16).collect();
            let inputs = [&bytes[quarter..][..job.scales.len / 5], &quotients, &bytes[..job.scales.len / 20]];
            let counts = decode(
                isa,
                job,
                bytes,
                inputs,
                [exponents, restored],
                &mut Parts::default(),
                &mut Default::default(),
            );
            clear_padding([(exponents, job.scales.len), (restored, job.scales.len)]);
            out.word = (counts[0] << 40 | counts[1] << 20 | counts[2]) as u64;
        });
    }
}
