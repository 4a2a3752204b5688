//! Element-wise arithmetic and copies, for accumulators and residuals.

pub(crate) mod balanced;

use super::dispatch::dispatch;
use super::isa::{LANES, Simd};
use super::store::Writer;
use super::{Isa, Store};

/// The values `gain * gradient + decay * residual`, with each product rounded before the addition.
#[derive(Clone, Copy)]
pub struct Corrected<'a> {
    pub(crate) gradient: &'a [f32],
    pub(crate) gain: f32,
    pub(crate) residual: &'a [f32],
    pub(crate) decay: f32,
}

impl Corrected<'_> {
    #[inline(always)]
    pub(crate) fn at(self, index: usize) -> f32 {
        self.gain * self.gradient[index] + self.decay * self.residual[index]
    }
}

/// `sum += scale * values`, with the product rounded before the addition. Returns how many values are not zero.
pub(crate) fn add_scaled(isa: Isa, values: &[f32], scale: f32, sum: &mut [f32]) -> usize {
    assert!(values.len() == sum.len() && u32::try_from(values.len()).is_ok());
    dispatch!(isa, add_scaled_scalar(values, scale, sum), |s| add_scaled_vector(s, values, scale, sum))
}

#[inline(always)]
fn add_scaled_scalar(values: &[f32], scale: f32, sum: &mut [f32]) -> usize {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum += scale * value;
    }
    values.iter().filter(|&&value| value != 0.0).count()
}

#[inline(always)]
fn add_scaled_vector<S: Simd>(s: S, values: &[f32], scale: f32, sum: &mut [f32]) -> usize {
    let ((vectors, tail), (sums, tail_sum)) = (values.as_chunks::<LANES>(), sum.as_chunks_mut::<LANES>());
    let mut counts = s.splat(0);
    for (vector, sum) in vectors.iter().zip(sums) {
        let values = s.load_ahead(vector);
        counts = s.add(counts, s.min(s.magnitude(values), s.splat(1)));
        s.store(sum, s.add_f32(s.load_ahead(sum), s.mul_f32(s.splat_f32(scale), values)));
    }
    s.lanes(counts).iter().sum::<u32>() as usize + add_scaled_scalar(tail, scale, tail_sum)
}

/// `out = a_scale * a + b_scale * b`, with each product rounded before the addition.
pub(crate) fn weighted_sum(isa: Isa, a: (&[f32], f32), b: (&[f32], f32), out: &mut [f32]) {
    assert!(a.0.len() == out.len() && b.0.len() == out.len());
    dispatch!(isa, weighted_sum_scalar(a, b, out), |s| weighted_sum_vector(s, a, b, out));
}

#[inline(always)]
fn weighted_sum_scalar((a, a_scale): (&[f32], f32), (b, b_scale): (&[f32], f32), out: &mut [f32]) {
    for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
        *out = a_scale * a + b_scale * b;
    }
}

#[inline(always)]
fn weighted_sum_vector<S: Simd>(
    s: S,
    (a, a_scale): (&[f32], f32),
    (b, b_scale): (&[f32], f32),
    out: &mut [f32],
) {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let (outs, out_tail) = out.as_chunks_mut::<LANES>();
    for ((out, a), b) in outs.iter_mut().zip(a).zip(b) {
        let a = s.mul_f32(s.splat_f32(a_scale), s.load_ahead(a));
        s.prefetch_ahead(out);
        s.store(out, s.add_f32(a, s.mul_f32(s.splat_f32(b_scale), s.load_ahead(b))));
    }
    weighted_sum_scalar((a_tail, a_scale), (b_tail, b_scale), out_tail);
}

/// Copies `src`, past the cache if `store` says so.
pub(crate) fn copy(isa: Isa, src: &[u8], dst: &mut [u8], store: Store) {
    assert_eq!(src.len(), dst.len());
    match store {
        Store::Cached => dst.copy_from_slice(src),
        Store::Streamed => dispatch!(isa, dst.copy_from_slice(src), |s| stream_vector(s, src, dst)),
    }
}

#[inline(always)]
fn stream_vector<S: Simd>(s: S, src: &[u8], dst: &mut [u8]) {
    let head = dst.as_ptr().align_offset(4 * LANES).min(dst.len());
    dst[..head].copy_from_slice(&src[..head]);
    let (lines, tail) = src[head..].as_chunks::<{ 4 * LANES }>();
    let (outs, tail_out) = dst[head..].as_chunks_mut::<{ 4 * LANES }>();
    let writer = Writer::new(s, Store::Streamed);
    for (line, out) in lines.iter().zip(outs) {
        writer.put(out, s.load_ahead(line));
    }
    tail_out.copy_from_slice(tail);
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    cases.add("add scaled", |isa, input, out| {
        out.word = add_scaled(isa, input.floats, 0.3, out.floats) as u64
    });
    cases.add("weighted sum", |isa, input, out| {
        weighted_sum(isa, (input.finite, 0.3), (input.floats, 0.9), out.floats);
    });
    cases.add_memory_bound("copy", |isa, input, out| copy(isa, input.bytes, out.bytes, input.store));
}
