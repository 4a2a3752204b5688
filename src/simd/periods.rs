//! Measuring how alike two runs of exponents are, to find the row length of a matrix that has lost its shape.

use super::Level;
use super::level::dispatch;

/// Exponents that share a mean.
pub(crate) const GROUP: usize = 64;
/// In quarters of an octave. The long lower tail of exponents is mostly noise.
const MAX_DEVIATION: i16 = 10;

/// The mean of each whole group, and each exponent's distance from it, in quarters of an octave.
pub(crate) fn deviations(level: Level, exponents: &[u8], out: &mut [i16], means: &mut [i16]) {
    dispatch!(level, deviations_plain(exponents, out, means), |_s| deviations_plain(exponents, out, means));
}

/// Shaped so that the compiler vectorises it for each level.
#[inline(always)]
fn deviations_plain(exponents: &[u8], out: &mut [i16], means: &mut [i16]) {
    let groups = exponents.as_chunks::<GROUP>().0.iter().zip(out.as_chunks_mut::<GROUP>().0);
    for ((group, out), kept_mean) in groups.zip(means) {
        let mut sum = GROUP as u32 / 8;
        for &exponent in group {
            sum += u32::from(exponent);
        }
        let mean = (sum / (GROUP as u32 / 4)) as i16;
        *kept_mean = mean;
        for (out, &exponent) in out.iter_mut().zip(group) {
            *out = (i16::from(exponent) << 2).wrapping_sub(mean).clamp(-MAX_DEVIATION, MAX_DEVIATION);
        }
    }
}

/// The sum of products, modulo 2^32.
pub(crate) fn dot(level: Level, a: &[i16], b: &[i16]) -> i32 {
    dispatch!(level, dot_plain(a, b), |_s| dot_plain(a, b))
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
pub(super) fn probes(probes: &mut super::catalogue::Probes) {
    probes.add("deviations of exponents", |level, input, out| {
        let (out, means) = bytemuck::cast_slice_mut(out.floats).split_at_mut(input.floats.len());
        deviations(level, input.bytes, out, means);
    });
    probes.add_memory_bound("dot product of deviations", |level, input, out| {
        out.word = dot(level, bytemuck::cast_slice(input.floats), bytemuck::cast_slice(input.finite)) as u64;
    });
}
