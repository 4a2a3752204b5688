//! The first four bits of a [joint code](crate::codecs::exact::format::joint), for 64 elements at a time.
//!
//! Every slice of bytes is padded to whole groups.

use crate::entropy::bit_planes::kernels::Group;
use crate::entropy::bitmap::set_bits;
use crate::entropy::bits::first_word;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{BYTES, BitMoves, ByteOps, CompressExpand, Simd};
use crate::simd::{Isa, Prefetcher};

pub(crate) const MAX_GROUPS: usize = 128;
/// A table for each quarter of an octave that a row's scale can lie in.
pub(crate) const PHASES: usize = 4;
/// Four for each of 16 octaves. Octave 0 is the escape, for an exponent that is stored as it is.
pub(crate) const SYMBOLS: usize = 64;
/// The octave of an exponent that equals its row's scale.
const SCALE_OCTAVE: u8 = 11;

/// In [`Table::places`]: the code has a fourth bit.
const HAS_FOURTH: u8 = 0x40;
/// In [`Table::places`]: the code has a quotient.
const HAS_QUOTIENT: u8 = 0x80;

/// A code's *head* is its first four bits, with 0 for a fourth that it lacks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table {
    /// For each symbol, its code's quotient above its head.
    codes: [u8; SYMBOLS],
    /// The symbols, from the shortest code on.
    symbols: [u8; SYMBOLS],
    /// For each head, the flags above its first place in `symbols`.
    places: [u8; 16],
    /// For each quotient, what it adds to a place.
    strides: [u8; 16],
}

impl Table {
    /// The first `short` of the ordered `symbols`, at most 3, have three bits. The last `long` heads, from 4
    /// to 7, have a quotient.
    pub(crate) fn new(symbols: [u8; SYMBOLS], short: u8, long: u8) -> Self {
        let (mut codes, first_long) = ([0; SYMBOLS], 16 - long - short);
        for (place, symbol) in (0u8..).zip(symbols) {
            codes[usize::from(symbol)] = match place.checked_sub(first_long) {
                None => place + place.min(short),
                Some(past) => (past / long) << 4 | (16 - long + past % long),
            };
        }
        let places = std::array::from_fn(|head| match head as u8 {
            head if head < 2 * short => head / 2,
            head if head < 16 - long => (head - short) | HAS_FOURTH,
            head => (head - short) | HAS_FOURTH | HAS_QUOTIENT,
        });
        Self { codes, symbols, places, strides: std::array::from_fn(|quotient| quotient as u8 * long) }
    }

    /// Whether the code of `symbol` has a fourth bit, and its quotient if it has one.
    fn parts(&self, symbol: usize) -> (bool, Option<u8>) {
        let (code, flags) = (self.codes[symbol], self.places[usize::from(self.codes[symbol] & 15)]);
        (flags & HAS_FOURTH != 0, (flags & HAS_QUOTIENT != 0).then_some(code >> 4))
    }
}

/// A code, and the elements that it is applied to.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) tables: &'a [Table; PHASES],
    /// Where the two bits of a symbol lie in the field below the exponent, at most 6.
    pub(crate) shift: u32,
    /// For each group, in quarters of an octave.
    pub(crate) scales: &'a [u16; MAX_GROUPS],
    pub(crate) len: usize,
}

impl<'a> Job<'a> {
    #[inline(always)]
    fn group_count(self) -> usize {
        self.len.div_ceil(BYTES).min(MAX_GROUPS)
    }

    /// A group's table, the exponent of its octave 0, and a bit for each element that it has.
    #[inline(always)]
    fn group(self, index: usize) -> (&'a Table, u8, u64) {
        let (scale, last) = (self.scales[index], u64::MAX >> (self.len.wrapping_neg() % BYTES));
        let valid = if index + 1 == self.group_count() { last } else { u64::MAX };
        (&self.tables[usize::from(scale) % PHASES], first_exponent(scale), valid)
    }
}

/// The exponent of octave 0 under a row's `scale`.
#[inline(always)]
pub(crate) fn first_exponent(scale: u16) -> u8 {
    ((scale >> 2) as u8).wrapping_sub(SCALE_OCTAVE)
}

/// The parts of the codes that do not take the place of other bits.
pub(crate) struct Parts {
    pub(crate) thirds: [u64; MAX_GROUPS],
    /// One bit string, of `fourth_count` bits.
    pub(crate) fourths: [u64; MAX_GROUPS + 2],
    pub(crate) fourth_count: usize,
    pub(crate) escapes: [u8; MAX_GROUPS * BYTES],
    pub(crate) escape_count: usize,
    pub(crate) quotient_count: usize,
}

impl Default for Parts {
    fn default() -> Self {
        Self {
            thirds: [0; _],
            fourths: [0; _],
            fourth_count: 0,
            escapes: [0; _],
            escape_count: 0,
            quotient_count: 0,
        }
    }
}

/// Puts the first two bits of each code in place of its symbol's two in `below`, and the quotients at the
/// start of `quotients`, which has a group to spare. Leaves `exponents` and all padding undefined.
pub(crate) fn encode(
    isa: Isa,
    job: Job,
    [below, exponents, quotients]: [&mut [u8]; 3],
    parts: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) {
    (parts.fourth_count, parts.escape_count, parts.quotient_count) = (0, 0, 0);
    dispatch_compress_expand!(isa, encode_scalar(job, below, exponents, quotients, parts), |m| {
        encode_vector(
            m,
            job,
            below.as_chunks_mut().0,
            exponents.as_chunks_mut().0,
            quotients,
            parts,
            prefetch,
        )
    });
}

fn encode_scalar(job: Job, below: &mut [u8], exponents: &[u8], quotients: &mut [u8], parts: &mut Parts) {
    (parts.thirds, parts.fourths) = ([0; _], [0; _]);
    for (index, (below, &exponent)) in below[..job.len].iter_mut().zip(exponents).enumerate() {
        let (table, first, _) = job.group(index / BYTES);
        let octave = Some(exponent.wrapping_sub(first)).filter(|&octave| octave < 16).unwrap_or(0);
        if octave == 0 {
            parts.escapes[parts.escape_count] = exponent;
            parts.escape_count += 1;
        }
        let symbol = usize::from(octave << 2 | *below >> job.shift & 3);
        let (head, (has_fourth, quotient)) = (table.codes[symbol] & 15, table.parts(symbol));
        *below = *below & !(3 << job.shift) | head >> 2 << job.shift;
        parts.thirds[index / 64] |= u64::from(head >> 1 & 1) << (index % 64);
        parts.fourths[parts.fourth_count / 64] |= u64::from(head & 1) << (parts.fourth_count % 64);
        parts.fourth_count += usize::from(has_fourth);
        quotients[parts.quotient_count] = quotient.unwrap_or(0);
        parts.quotient_count += usize::from(quotient.is_some());
    }
}

/// `below` with the bits of `mask` taken from `bits`.
#[inline(always)]
fn replace<S: Simd>(s: S, below: S::Vector, mask: S::Vector, bits: S::Vector) -> S::Vector {
    s.xor(below, s.and(s.xor(below, bits), mask))
}

#[inline(always)]
fn encode_vector<M: CompressExpand>(
    m: M,
    job: Job,
    below: &mut [Group],
    exponents: &mut [Group],
    quotients: &mut [u8],
    parts: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) {
    const TIMES_FOUR: [u8; 16] = [0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60];

    let (s, moves, count, [mut early, mut late]) = (m.simd(), BitMoves::new(m), job.group_count(), *prefetch);
    let (below, exponents, pair) = (&mut below[..count], &mut exponents[..count], s.splat_u8(3 << job.shift));
    for index in 0..count {
        early.step(s);
        let (table, first, valid) = job.group(index);
        let octaves = s.look_up_u8(TIMES_FOUR, s.sub_u8(s.load(&exponents[index]), s.splat_u8(first)));
        for escaped in set_bits(s.find_u8(octaves, 0) & valid) {
            parts.escapes[parts.escape_count % parts.escapes.len()] = exponents[index][escaped % BYTES];
            parts.escape_count += 1;
        }
        let old = s.load(&below[index]);
        let codes = m.look_up_64(&table.codes, s.or(octaves, s.shr(s.and(old, pair), job.shift)));
        s.store(&mut below[index], replace(s, old, pair, s.shl(s.shr(codes, 2), job.shift)));
        s.store(&mut exponents[index], codes);
    }
    // Short loops keep their vectors in registers, and the last knows its addresses early.
    let (mut have_quotients, mut pending, mut written) = ([0; MAX_GROUPS], 0, 0);
    for index in 0..count {
        late.step(s);
        let ((table, _, valid), codes) = (job.group(index), s.load(&exponents[index]));
        let places = s.look_up_bytes(table.places, s.and(codes, s.splat_u8(15)));
        let have_fourths = s.top_bits_u8(s.shl(places, 1)) & valid;
        have_quotients[index] = s.top_bits_u8(places) & valid;
        parts.thirds[index] = s.top_bits_u8(s.shl(codes, 6)) & valid;
        s.store(&mut exponents[index], s.and(s.shr(codes, 4), s.splat_u8(15)));

        let (fourths, filled) = (moves.extract(s.top_bits_u8(s.shl(codes, 7)), have_fourths), written % 64);
        pending |= fourths << filled;
        parts.fourths[written / 64 % MAX_GROUPS] = pending;
        let added = have_fourths.count_ones() as usize;
        pending =
            std::hint::select_unpredictable(filled + added >= 64, fourths >> 1 >> (63 - filled), pending);
        written += added;
    }
    (parts.fourths[written / 64], parts.fourth_count) = (pending, written);
    let mut kept = 0;
    for (group, &keep) in exponents.iter().zip(&have_quotients) {
        m.compress_u8(group, keep, quotients[kept..].first_chunk_mut().expect("there is a group to spare"));
        kept += keep.count_ones() as usize;
    }
    (parts.quotient_count, *prefetch) = (kept, [early, late]);
}

/// Fills `places` from the heads of the codes, and counts the fourth bits and the quotients. Zeros follow
/// the bit strings `thirds` and `fourths`.
pub(crate) fn read_heads(
    isa: Isa,
    job: Job,
    [below, thirds, fourths]: [&[u8]; 3],
    places: &mut [u8],
    prefetch: Prefetcher,
) -> [usize; 2] {
    dispatch_compress_expand!(isa, heads_scalar(job, [below, thirds, fourths], places), |m| {
        heads_vector(m, job, below.as_chunks().0, [thirds, fourths], places.as_chunks_mut().0, prefetch)
    })
}

fn heads_scalar(job: Job, [below, thirds, fourths]: [&[u8]; 3], places: &mut [u8]) -> [usize; 2] {
    let bit = |bits: &[u8], index: usize| bits.get(index / 8).map_or(0, |byte| byte >> (index % 8) & 1);
    let (mut fourth_count, mut quotient_count) = (0, 0);
    for (index, (place, below)) in places[..job.len].iter_mut().zip(below).enumerate() {
        let table = job.group(index / BYTES).0;
        let head = usize::from((below >> job.shift & 3) << 2 | bit(thirds, index) << 1);
        let has_fourth = table.places[head] & HAS_FOURTH != 0;
        *place = table.places[head | usize::from(u8::from(has_fourth) & bit(fourths, fourth_count))];
        fourth_count += usize::from(has_fourth);
        quotient_count += usize::from(*place & HAS_QUOTIENT != 0);
    }
    [fourth_count, quotient_count]
}

/// 64 bits of a string from `position` on.
#[inline(always)]
fn bits_at(bytes: &[u8], position: usize) -> u64 {
    #[cold]
    fn last_bytes(rest: &[u8]) -> u128 {
        u128::from(first_word(rest)) | u128::from(first_word(rest.get(8..).unwrap_or_default())) << 64
    }
    let rest = bytes.get(position / 8..).unwrap_or_default();
    let wide =
        if let Some(&wide) = rest.first_chunk() { u128::from_le_bytes(wide) } else { last_bytes(rest) };
    (wide >> (position % 8)) as u64
}

#[inline(always)]
fn heads_vector<M: CompressExpand>(
    m: M,
    job: Job,
    below: &[Group],
    [thirds, fourths]: [&[u8]; 2],
    places: &mut [Group],
    mut fetch: Prefetcher,
) -> [usize; 2] {
    let (s, moves, count) = (m.simd(), BitMoves::new(m), job.group_count());
    let (below, places, mut have_fourths) = (&below[..count], &mut places[..count], [0; MAX_GROUPS]);
    for index in 0..count {
        fetch.step(s);
        let (table, _, valid) = job.group(index);
        let first_two = s.and(s.shl(s.shr(s.load(&below[index]), job.shift), 2), s.splat_u8(12));
        let third = s.spread_bits_u8(first_word(&thirds[8 * index..]));
        let heads = s.or(first_two, s.and(third, s.splat_u8(2)));
        have_fourths[index] = s.top_bits_u8(s.shl(s.look_up_bytes(table.places, heads), 1)) & valid;
        s.store(&mut places[index], heads);
    }
    let (mut fourth_count, mut quotient_count) = (0, 0);
    for index in 0..count {
        fetch.step(s);
        let (table, _, valid) = job.group(index);
        let fourth = s.spread_bits_u8(moves.deposit(bits_at(fourths, fourth_count), have_fourths[index]));
        let found = s.look_up_bytes(table.places, s.sub_u8(s.load(&places[index]), fourth));
        s.store(&mut places[index], found);
        fourth_count += have_fourths[index].count_ones() as usize;
        quotient_count += (s.top_bits_u8(found) & valid).count_ones() as usize;
    }
    [fourth_count, quotient_count]
}

/// Turns the `places` of [`read_heads`] into exponents, and `below` into `restored`. `quotients` has a group
/// to spare. Counts the `escapes` that it needed, which may be more than there are.
pub(crate) fn decode(
    isa: Isa,
    job: Job,
    [below, quotients, escapes]: [&[u8]; 3],
    [places, restored]: [&mut [u8]; 2],
    prefetch: &mut Prefetcher,
) -> usize {
    dispatch_compress_expand!(isa, decode_scalar(job, [below, quotients, escapes], places, restored), |m| {
        let outputs = [places.as_chunks_mut().0, restored.as_chunks_mut().0];
        decode_vector(m, job, below.as_chunks().0, [quotients, escapes], outputs, prefetch)
    })
}

fn decode_scalar(
    job: Job,
    [below, quotients, escapes]: [&[u8]; 3],
    places: &mut [u8],
    restored: &mut [u8],
) -> usize {
    let (mut taken, mut escaped) = (0, 0);
    for (index, place) in places[..job.len].iter_mut().enumerate() {
        let ((table, first, _), has_quotient) = (job.group(index / BYTES), *place & HAS_QUOTIENT != 0);
        let stride = if has_quotient { table.strides.get(usize::from(quotients[taken])) } else { None };
        taken += usize::from(has_quotient);
        let symbol =
            table.symbols[usize::from(place.wrapping_add(stride.map_or(0, |&stride| stride))) % SYMBOLS];
        restored[index] = below[index] & !(3 << job.shift) | (symbol & 3) << job.shift;
        *place = first.wrapping_add(symbol >> 2);
        if symbol >> 2 == 0 {
            *place = escapes.get(escaped).map_or(0, |&exponent| exponent);
            escaped += 1;
        }
    }
    escaped
}

#[inline(always)]
fn decode_vector<M: CompressExpand>(
    m: M,
    job: Job,
    below: &[Group],
    [quotients, escapes]: [&[u8]; 2],
    [places, restored]: [&mut [Group]; 2],
    prefetch: &mut Prefetcher,
) -> usize {
    let (s, count, mut fetch, mut taken, mut escaped) = (m.simd(), job.group_count(), *prefetch, 0, 0);
    let (below, places, restored) = (&below[..count], &mut places[..count], &mut restored[..count]);
    for (index, group) in places.iter_mut().enumerate() {
        fetch.step(s);
        let ((table, _, valid), firsts) = (job.group(index), s.load(group));
        let spread = s.equal_u8(s.and(firsts, s.splat_u8(HAS_QUOTIENT)), s.splat_u8(HAS_QUOTIENT));
        let (have_quotients, from) = (s.top_bits_u8(firsts), quotients[taken..].first_chunk());
        let quotients = m.expand_u8(from.expect("there is a group to spare"), have_quotients, spread);
        s.store(group, s.add_u8(firsts, s.look_up_u8(table.strides, quotients)));
        taken += (have_quotients & valid).count_ones() as usize;
    }
    let pair = s.splat_u8(3 << job.shift);
    for index in 0..count {
        let (table, first, valid) = job.group(index);
        let symbols =
            m.look_up_64(&table.symbols, s.and(s.load(&places[index]), s.splat_u8(SYMBOLS as u8 - 1)));
        let octaves = s.and(s.shr(symbols, 2), s.splat_u8(15));
        s.store(&mut restored[index], replace(s, s.load(&below[index]), pair, s.shl(symbols, job.shift)));
        s.store(&mut places[index], s.add_u8(octaves, s.splat_u8(first)));
        for element in set_bits(s.find_u8(octaves, 0) & valid) {
            places[index][element % BYTES] = escapes.get(escaped).map_or(0, |&exponent| exponent);
            escaped += 1;
        }
    }
    *prefetch = fetch;
    escaped
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    let order = |phase: usize| std::array::from_fn(|place| ((place * (2 * phase + 5) + 40) % SYMBOLS) as u8);
    let tables = &*Box::leak(Box::new([0, 1, 2, 3].map(|i| Table::new(order(i), i as u8, 7 - i as u8))));
    let scales = &*Box::leak(Box::new(std::array::from_fn(|group| 40 + group as u16 % 5)));
    let job_for = move |bytes: &[u8], shift| {
        let len = (bytes.len() / 4).saturating_sub(2 * BYTES).min(MAX_GROUPS * BYTES);
        Job { tables, shift, scales, len }
    };
    let clear_padding = |parts: [(&mut [u8], usize); 2]| parts.map(|(bytes, len)| bytes[len..].fill(0));
    // Mostly within the octaves, as exponents and quotients are.
    let small = |byte: u8| if byte < 2 { 200 } else { 1 + byte % 14 };
    for shift in [0, 5, 6] {
        cases.add(format!("encode joint codes at bit {shift}"), move |isa, input, out| {
            let (job, quarter, mut parts) =
                (job_for(input.bytes, shift), input.floats.len(), Parts::default());
            let (below, rest) = out.bytes.split_at_mut(quarter);
            let (exponents, quotients) = rest.split_at_mut(quarter);
            below.copy_from_slice(&input.bytes[..quarter]);
            exponents.iter_mut().zip(&input.bytes[quarter..]).for_each(|(to, &byte)| *to = small(byte));
            encode(isa, job, [below, exponents, quotients], &mut parts, &mut [Prefetcher::default(); 2]);
            exponents.fill(0);
            clear_padding([(below, job.len), (quotients, parts.quotient_count)]);
            let words = parts.thirds.into_iter().chain(parts.fourths).chain(parts.escapes.map(u64::from));
            out.word = words.fold(parts.fourth_count as u64, |hash, word| hash.rotate_left(1) ^ word);
        });
        cases.add(format!("decode joint codes at bit {shift}"), move |isa, input, out| {
            let (job, quarter) = (job_for(input.bytes, shift), input.floats.len());
            let ((places, restored), bytes) = (out.bytes.split_at_mut(quarter), input.bytes);
            let counts = read_heads(
                isa,
                job,
                [bytes, &bytes[quarter..], &bytes[..job.len / 9]],
                places,
                Prefetcher::default(),
            );
            let quotients: Vec<u8> = bytes[..quarter].iter().map(|&byte| small(byte)).collect();
            let inputs = [bytes, &quotients, &bytes[..job.len / 20]];
            let escaped = decode(isa, job, inputs, [places, restored], &mut Prefetcher::default());
            clear_padding([(places, job.len), (restored, job.len)]);
            out.word = (counts[0] << 40 | counts[1] << 20 | escaped) as u64;
        });
    }
}
