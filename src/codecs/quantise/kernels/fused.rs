//! Measuring and encoding in one loop, for the formats so cheap that memory sets their pace.
//!
//! Taken a tile at a time, memory would idle while each tile is encoded. A few blocks at a time, the CPU
//! reaches the next loads before the last stores are done.

use super::encode::{GROUP, encode, nearest, signs};
use super::measure::{self, Extremes};
use super::scales::{self, Scale};
use super::{CodeFormat, Factors};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};

pub(super) const BYTES: (Scale, CodeFormat) = (Scale::Signed, CodeFormat::Integer(8));
const SIGNS: (Scale, CodeFormat) = (Scale::Mean, CodeFormat::Sign);
/// Blocks whose scales are chosen together.
pub(super) const BATCH: usize = 4;
const LONGEST_BLOCK: usize = 1024;

/// Whether these loops take blocks of this length.
pub(super) fn takes(block: usize) -> bool {
    block.is_multiple_of(GROUP) && block <= LONGEST_BLOCK
}

/// Stores the scales and codes of leading whole blocks, and returns how many values those have: a multiple
/// of 64, and 0 if there is no such loop for this format and block.
pub(crate) fn encode_blocks(
    isa: Isa,
    format: (Scale, CodeFormat),
    values: &[f32],
    block: usize,
    stored: &mut [u8],
    codes: &mut [u8],
) -> usize {
    if ![BYTES, SIGNS].contains(&format) || !takes(block) {
        return 0;
    }
    let values = &values[..values.len() - values.len() % (BATCH * block)];
    let (stored, codes) = (
        stored[..values.len() / block * 2].as_chunks_mut().0,
        &mut codes[..format.1.packed_len(values.len())],
    );
    dispatch!(isa, blocks_scalar(format, values, block, stored, codes), |s| match format {
        BYTES => bytes_vector(s, values, block, stored, codes),
        _ => signs_vector(s, values, block, stored, codes),
    });
    values.len()
}

fn blocks_scalar(
    format: (Scale, CodeFormat),
    values: &[f32],
    block: usize,
    stored: &mut [[u8; 2]],
    codes: &mut [u8],
) {
    let (isa, outputs) = (Isa::Scalar, stored.iter_mut().zip(codes.chunks_mut(format.1.packed_len(block))));
    for (values, (stored, codes)) in values.chunks(block).zip(outputs) {
        let (mut extremes, mut factor) = ([Extremes::default()], [0.0]);
        if format == BYTES {
            measure::extremes(isa, values, block, &mut extremes);
            scales::choose(isa, format, &extremes, stored, &mut factor);
        } else {
            measure::mean_magnitudes(isa, values, block, &mut factor);
            scales::store_means(&factor, stored);
        }
        encode(isa, format.1, None, values, Factors::PerVector(&[factor[0]; LONGEST_BLOCK / LANES]), codes);
    }
}

/// Stores the scales of a batch of [`BYTES`] blocks, given the extremes of each by lane, and returns their factors.
#[inline(always)]
pub(super) fn choose_scales<S: Simd>(
    s: S,
    [positive, negative]: [[S::Vector; BATCH]; 2],
    stored: &mut [u8],
) -> [f32; BATCH] {
    let (positive, negative) = (s.max_of_each(positive), s.max_of_each(negative));
    let (mut extremes, mut factors) = ([Extremes::default(); BATCH], [0.0; BATCH]);
    for index in 0..BATCH {
        extremes[index] = Extremes { positive: positive[index], negative: negative[index] };
    }
    scales::choose_all(BYTES.0, BYTES.1, &extremes, stored, &mut factors);
    factors
}

#[inline(always)]
fn bytes_vector<S: Simd>(s: S, values: &[f32], block: usize, stored: &mut [[u8; 2]], codes: &mut [u8]) {
    let outputs = stored.as_chunks_mut::<BATCH>().0.iter_mut().zip(codes.chunks_exact_mut(BATCH * block));
    for (values, (stored, codes)) in values.chunks_exact(BATCH * block).zip(outputs) {
        let (mut positive, mut negative) = ([s.splat(0); BATCH], [s.splat(0); BATCH]);
        for index in 0..BATCH {
            [positive[index], negative[index]] =
                measure::extreme_lanes::<_, false>(s, &values[index * block..][..block]);
        }
        let factors = choose_scales(s, [positive, negative], stored.as_flattened_mut());
        for (index, factor) in factors.into_iter().enumerate() {
            let groups = values[index * block..][..block].as_chunks::<LANES>().0.as_chunks::<4>().0;
            for (group, out) in groups.iter().zip(codes[index * block..][..block].as_chunks_mut().0) {
                let mut integers = [s.splat(0); 4];
                for (integers, values) in integers.iter_mut().zip(group) {
                    s.prefetch_if_helpful(values, BATCH * block.max(256) * size_of::<f32>());
                    *integers = nearest(s, s.mul_f32(s.load(values), s.splat_f32(factor)));
                }
                *out = s.narrow_i8(integers);
            }
        }
    }
}

#[inline(always)]
fn signs_vector<S: Simd>(s: S, values: &[f32], block: usize, stored: &mut [[u8; 2]], codes: &mut [u8]) {
    for (values, (stored, codes)) in
        values.chunks_exact(block).zip(stored.iter_mut().zip(codes.chunks_exact_mut(block / 8)))
    {
        scales::store_means(&[measure::mean_vector(s, values)], stored);
        signs(s, values.as_chunks::<LANES>().0.as_chunks().0, codes);
    }
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for (format, block) in [(BYTES, 64), (BYTES, 256), (SIGNS, 64), (SIGNS, 512)] {
        cases.add(
            format!("measure and encode {:?} in blocks of {block}", format.1),
            move |isa, input, out| {
                let (stored, codes) = out.bytes.split_at_mut(input.floats.len());
                out.word = encode_blocks(isa, format, input.floats, block, stored, codes) as u64;
            },
        );
    }
}
