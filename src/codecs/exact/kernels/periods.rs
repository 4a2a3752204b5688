//! Measuring how alike two runs of exponents are, to find the row length of a matrix that has lost its shape.

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{ByteOps, Simd};

/// Exponents that share a mean.
pub(crate) const GROUP: usize = 64;
/// In quarters of an octave. The long lower tail of exponents is mostly noise.
const MAX_DEVIATION: i16 = 10;

/// The mean of each whole group, and each exponent's distance from it, in quarters of an octave.
pub(crate) fn deviations(isa: Isa, exponents: &[u8], out: &mut [i16], means: &mut [i16]) {
    let groups = exponents.as_chunks::<GROUP>().0.iter().zip(out.as_chunks_mut().0).zip(means);
    dispatch!(
        isa,
        for ((group, out), mean) in groups {
            *mean = deviate(group, group.iter().map(|&exponent| u32::from(exponent)).sum(), out);
        },
        |s| for ((group, out), mean) in groups {
            *mean = deviate(group, s.lanes(s.sum_u8(s.load(group))).iter().sum(), out);
        }
    );
}

/// Returns the mean of a group whose exponents add up to `sum`. The compiler vectorises it for each instruction set.
#[inline(always)]
fn deviate(group: &[u8; GROUP], sum: u32, out: &mut [i16; GROUP]) -> i16 {
    let (mean, mut deviations) = (((4 * sum + GROUP as u32 / 2) / GROUP as u32) as i16, [0; GROUP]);
    for (deviation, &exponent) in deviations.iter_mut().zip(group) {
        *deviation = (i16::from(exponent) << 2).wrapping_sub(mean).clamp(-MAX_DEVIATION, MAX_DEVIATION);
    }
    *out = deviations;
    mean
}

/// The sum of products, modulo 2^32.
pub(crate) fn dot(isa: Isa, a: &[i16], b: &[i16]) -> i32 {
    dispatch!(isa, dot_plain(a, b))
}

#[inline(always)]
fn dot_plain(a: &[i16], b: &[i16]) -> i32 {
    let mut sum = 0i32;
    for (&a, &b) in a.iter().zip(b) {
        sum = sum.wrapping_add(i32::from(a).wrapping_mul(b.into()));
    }
    sum
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("deviations of exponents", |isa, input, out| {
        let (out, means) = bytemuck::cast_slice_mut(out.floats).split_at_mut(input.floats.len());
        deviations(isa, input.bytes, out, means);
    });
    cases.add("dot product of deviations", |isa, input, out| {
        out.word = dot(isa, bytemuck::cast_slice(input.floats), bytemuck::cast_slice(input.finite)) as u64;
    });
}
