//! From exponents to the parts of their codes.

use super::{Job, MAX_GROUPS, NO_QUOTIENT, Parts, SHORT, group_count, padding, replace};
use crate::entropy::bit_planes::kernels::Group;
use crate::entropy::unary::group_at_mut;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{BYTES, BitMoves, ByteOps, CompressExpand, Narrow, Simd};
use crate::simd::{Isa, Prefetcher, Steps};

/// Puts the first two bits of each code in place of its symbol's two in `below`, and its quotient, if any, in
/// `quotients`. Lists the `escapes` and counts them. Leaves all padding undefined.
pub(crate) fn encode(
    isa: Isa,
    job: Job,
    exponents: &[u8],
    [below, quotients, escapes]: [&mut [u8]; 3],
    parts: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let (filled, mut count) = (&mut *parts, 0);
    dispatch_compress_expand!(isa, encode_scalar(job, exponents, [below, quotients], filled), |m| {
        let outputs = [below.as_chunks_mut().0, quotients.as_chunks_mut().0];
        encode_vector(m, job, exponents.as_chunks().0, outputs, filled, prefetch)
    });
    parts.escaped.for_each(isa, job.len, |index| {
        escapes[count] = exponents[index];
        count += 1;
    });
    count
}

fn encode_scalar(job: Job, exponents: &[u8], [below, quotients]: [&mut [u8]; 2], parts: &mut Parts) {
    *parts = Parts::default();
    for (index, (below, exponent)) in below[..job.len].iter_mut().zip(exponents).enumerate() {
        let (group, scale) = (index / BYTES, job.scales[index / BYTES]);
        let octave = Some(exponent.wrapping_sub(scale.first())).filter(|&octave| octave < 16).unwrap_or(0);
        parts.escaped.mark(index, octave == 0);
        let code = job.tables[scale.phase()].codes[usize::from(octave << 2 | *below >> job.shift & 3)];
        (*below, quotients[index]) = (*below & !(3 << job.shift) | code >> 6 << job.shift, code & 15);
        parts.thirds[group] |= u64::from(code >> 5 & 1) << (index % BYTES);
        parts.fourths[group] |= u64::from(code >> 4 & 1) << (index % BYTES);
        parts.have_fourths[group] |= u64::from(code & 15 < SHORT) << (index % BYTES);
        parts.have_quotients[group] |= u64::from(code & 15 < NO_QUOTIENT) << (index % BYTES);
    }
}

/// Loads can be made to wait for the addresses of earlier stores, so this loop stores only at known ones.
#[inline(always)]
fn encode_vector<M: CompressExpand>(
    m: M,
    job: Job,
    exponents: &[Group],
    [below, lows]: [&mut [Group]; 2],
    parts: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) {
    const TIMES_FOUR: [u8; 16] = [0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60];

    let (s, count) = (m.simd(), group_count(job.len));
    let (below, lows, exponents, scales) =
        (&mut below[..count], &mut lows[..count], &exponents[..count], &job.scales[..count]);
    let mut fetch = Steps::take(prefetch, count);
    for index in 0..count {
        fetch.step(s);
        let first = s.splat_u8(scales[index].first());
        let octaves = s.look_up_u8(TIMES_FOUR, s.sub_u8(s.load(&exponents[index]), first));
        parts.escaped.set(index, s.find_u8(octaves, 0));
        let old = s.load(&below[index]);
        let symbols = s.or(octaves, s.and(s.shr(old, job.shift % 8), s.splat_u8(3)));
        let codes = m.look_up_64(&job.tables[scales[index].phase()].codes, symbols);
        s.store(&mut below[index], replace(s, old, s.splat_u8(3 << job.shift), s.shr(codes, 6 - job.shift)));
        let quotients = s.and(codes, s.splat_u8(15));
        s.store(&mut lows[index], quotients);
        parts.thirds[index] = s.top_bits_u8(s.shl(codes, 2));
        parts.fourths[index] = s.top_bits_u8(s.shl(codes, 3));
        parts.have_fourths[index] = s.byte_mask_bits(s.greater_i8(s.splat_u8(SHORT), quotients));
        parts.have_quotients[index] = s.byte_mask_bits(s.greater_i8(s.splat_u8(NO_QUOTIENT), quotients));
    }
    for words in [&mut parts.thirds, &mut parts.fourths, &mut parts.have_fourths, &mut parts.have_quotients] {
        words[count.saturating_sub(1)] &= !padding(job.len);
    }
}

/// The room that [`pack`] needs for `len` codes.
pub(crate) const fn packed_room(len: usize) -> usize {
    2 * len.div_ceil(8) + 16
}

/// Writes the third and fourth bits of the `len` codes that [`encode`] made, and moves their `quotients` to
/// `kept`, which has a group to spare. Counts the bytes written, and the quotients.
pub(crate) fn pack(
    isa: Isa,
    (parts, len): (&Parts, usize),
    quotients: &[u8],
    [out, kept]: [&mut [u8]; 2],
    prefetch: &mut [Prefetcher; 2],
) -> [usize; 2] {
    let (thirds, out) = out.split_at_mut(len.div_ceil(8));
    thirds.copy_from_slice(&bytemuck::cast_slice(&parts.thirds)[..thirds.len()]);
    let out = out.as_chunks_mut().0;
    let [fourths, count] =
        dispatch_compress_expand!(isa, pack_scalar(parts, &quotients[..len], out, kept), |m| {
            pack_vector(m, parts, &quotients.as_chunks().0[..group_count(len)], out, kept, prefetch)
        });
    [thirds.len() + fourths.div_ceil(8), count]
}

fn pack_scalar(parts: &Parts, quotients: &[u8], out: &mut [[u8; 8]], kept: &mut [u8]) -> [usize; 2] {
    let (out, mut written, mut count) = (&mut out.as_flattened_mut()[..quotients.len().div_ceil(8)], 0, 0);
    out.fill(0);
    for (index, &quotient) in quotients.iter().enumerate() {
        let bit = |words: &[u64]| (words[index / BYTES] >> (index % BYTES) & 1) as usize;
        out[written / 8] |= (bit(&parts.fourths) << (written % 8)) as u8;
        written += bit(&parts.have_fourths);
        kept[count] = quotient;
        count += bit(&parts.have_quotients);
    }
    [written, count]
}

#[inline(always)]
fn pack_vector<M: CompressExpand>(
    m: M,
    parts: &Parts,
    quotients: &[Group],
    out: &mut [[u8; 8]],
    kept: &mut [u8],
    prefetch: &mut [Prefetcher; 2],
) -> [usize; 2] {
    let (quotients, mut fetch) =
        (&quotients[..quotients.len().min(MAX_GROUPS)], Steps::take(prefetch, quotients.len()));
    let (moves, mut pending, mut written, mut count) = (BitMoves::new(m), 0, 0, 0);
    for (index, group) in quotients.iter().enumerate() {
        fetch.step(m.simd());
        let (have_fourths, have_quotients) = (parts.have_fourths[index], parts.have_quotients[index]);
        let (fourths, filled) = (moves.extract(parts.fourths[index], have_fourths), written % 64);
        m.compress_u8(group, have_quotients, group_at_mut(kept, count));
        count += have_quotients.count_ones();
        pending |= fourths << filled;
        out[written / 64] = pending.to_le_bytes();
        let added = have_fourths.count_ones() as usize;
        pending =
            std::hint::select_unpredictable(filled + added >= 64, fourths >> 1 >> (63 - filled), pending);
        written += added;
    }
    out[written / 64] = pending.to_le_bytes();
    [written, count as usize]
}
