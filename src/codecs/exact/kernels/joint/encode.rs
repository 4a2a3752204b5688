//! From exponents to the parts of their codes.

use super::{Job, NO_QUOTIENT, Parts, SHORT, for_each_escape, group_count, padding, replace};
use crate::entropy::bit_planes::kernels::Group;
use crate::entropy::bits::WordWriter;
use crate::entropy::unary::group_at_mut;
use crate::simd::dispatch::dispatch_compress_expand;
use crate::simd::isa::{BYTES, BitMoves, ByteOps, CompressExpand, Narrow, Simd};
use crate::simd::{Isa, Prefetcher, Steps};

/// Puts the first two bits of each code in place of its symbol's two in `below`, and the next two in `parts`.
/// Lists the `quotients`, which have a group to spare, and the `escapes`, and counts both. Leaves all padding undefined.
pub(crate) fn encode(
    isa: Isa,
    job: Job,
    exponents: &[u8],
    [below, quotients, escapes]: [&mut [u8]; 3],
    parts: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) -> [usize; 2] {
    let (filled, mut escaped) = (&mut *parts, 0);
    let count =
        dispatch_compress_expand!(isa, encode_scalar(job, exponents, [below, quotients], filled), |m| {
            let (exponents, outputs) = (exponents.as_chunks().0, (below.as_chunks_mut().0, quotients));
            match job.scales.columns {
                Some(_) => encode_vector::<_, true>(m, job, exponents, outputs, filled, prefetch),
                None => encode_vector::<_, false>(m, job, exponents, outputs, filled, prefetch),
            }
        });
    for_each_escape(isa, &mut parts.escaped, job.scales.len, |index| {
        escapes[escaped] = exponents[index].wrapping_sub(job.column(index)[0]);
        escaped += 1;
    });
    [count, escaped]
}

fn encode_scalar(job: Job, exponents: &[u8], [below, quotients]: [&mut [u8]; 2], parts: &mut Parts) -> usize {
    *parts = Parts::default();
    let (mut fourths, mut count) = (WordWriter::new(&mut parts.fourths, 0), 0);
    for (index, (below, exponent)) in below[..job.scales.len].iter_mut().zip(exponents).enumerate() {
        let (group, scale) = (index / BYTES, job.scales.groups[index / BYTES]);
        let [octaves, flips] = job.column(index);
        let exponent = exponent.wrapping_sub(octaves);
        *below ^= flips;
        let octave = Some(exponent.wrapping_sub(scale.first())).filter(|&octave| octave < 16).unwrap_or(0);
        parts.escaped[group] |= u64::from(octave == 0) << (index % BYTES);
        let code = job.tables[scale.phase()].codes[usize::from((*below >> job.shift & 3) << 4 | octave)];
        (*below, quotients[count]) = (*below & !(3 << job.shift) | code >> 6 << job.shift, code & 15);
        parts.thirds[group] |= u64::from(code >> 5 & 1) << (index % BYTES);
        let has_fourth = u8::from(code & 15 < SHORT);
        fourths.put((code >> 4 & has_fourth).into(), has_fourth.into());
        count += usize::from(code & 15 < NO_QUOTIENT);
    }
    parts.fourth_count = fourths.finish();
    count
}

#[inline(always)]
fn encode_vector<M: CompressExpand, const COLUMNS: bool>(
    m: M,
    job: Job,
    exponents: &[Group],
    (below, quotients): (&mut [Group], &mut [u8]),
    Parts { thirds, fourths, fourth_count, escaped }: &mut Parts,
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let (s, moves, groups) = (m.simd(), BitMoves::new(m), group_count(job.scales.len));
    let (below, exponents, scales) =
        (&mut below[..groups], &exponents[..groups], &job.scales.groups[..groups]);
    let (mut fetch, mut fourths, mut count) = (Steps::take(prefetch, groups), WordWriter::new(fourths, 0), 0);
    let columns = job.column_groups::<COLUMNS>(groups);
    macro_rules! codes_of {
        ($index:expr) => {{
            let (mut first, mut old) = (s.splat_u8(scales[$index].first()), s.load(&below[$index]));
            if COLUMNS {
                let [octaves, flips] = job.group_parts(s, &columns[$index]);
                (first, old) = (s.add_u8(first, octaves), s.xor(old, flips));
            }
            // Octave 16 stands for any that is out of range, and is looked up as 0.
            let octaves = s.min_u8(s.sub_u8(s.load(&exponents[$index]), first), s.splat_u8(16));
            let codes = m.look_up_64(&job.tables[scales[$index].phase()].codes, octaves, old, job.shift);
            escaped[$index] = s.find_u8(s.and(octaves, s.splat_u8(15)), 0);
            s.store(
                &mut below[$index],
                replace(s, old, s.splat_u8(3 << job.shift), s.shr(codes, 6 - job.shift)),
            );
            thirds[$index] = s.top_bits_u8(s.shl(codes, 2));
            (codes, s.byte_mask_bits(s.greater_i8(s.splat_u8(NO_QUOTIENT), s.and(codes, s.splat_u8(15)))))
        }};
    }
    macro_rules! append {
        ($codes:expr, $present:expr) => {
            let (codes, have_quotients) = ($codes.0, $codes.1 & $present);
            let lows = s.and(codes, s.splat_u8(15));
            m.compress_u8(&bytemuck::cast(lows), have_quotients, group_at_mut(quotients, count));
            count += have_quotients.count_ones();
            let have_fourths = s.byte_mask_bits(s.greater_i8(s.splat_u8(SHORT), lows)) & $present;
            fourths
                .put(moves.extract(s.top_bits_u8(s.shl(codes, 3)), have_fourths), have_fourths.count_ones());
        };
    }
    // Loads can be made to wait for the addresses of earlier stores, so they run a group ahead of those that vary.
    let mut codes = codes_of!(0);
    for index in 1..groups {
        fetch.step(s);
        let next = codes_of!(index);
        append!(codes, u64::MAX);
        codes = next;
    }
    append!(codes, !padding(job.scales.len));
    thirds[groups - 1] &= !padding(job.scales.len);
    *fourth_count = fourths.finish();
    count as usize
}
