//! A whole step of error feedback under blocks of bytes, in one pass over memory.

use super::CodeFormat;
use super::encode::{clamp, nearest};
use super::fused::{BATCH, BYTES, choose_scales, encode_blocks, takes};
use super::scales::{self, Scale};
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};
use crate::simd::store::Writer;
use crate::simd::update::Corrected;
use crate::simd::{Isa, MAGNITUDE, Store};

/// Where [`feed_back`] writes.
pub(crate) struct Left<'a> {
    pub(crate) stored: &'a mut [u8],
    pub(crate) codes: &'a mut [u8],
    /// What the codes leave of the values.
    pub(crate) residual: &'a mut [f32],
    pub(crate) store: Store,
}

/// Sums of squares by lane: of the new residual, of what that gained over the decayed one, and of the gradient.
type Squares = [[f32; LANES]; 3];

/// Whether [`feed_back`] takes `len` values in blocks of this format.
pub(crate) fn feeds_back(format: (Scale, CodeFormat), block: usize, len: usize) -> bool {
    format == BYTES && takes(block) && len.is_multiple_of(BATCH * block)
}

/// Encodes `values` as [`encode_blocks`] does, and subtracts what a decoder will make of them. Returns how many
/// of those are not zero, and the three [`Squares`], summed.
pub(crate) fn feed_back(isa: Isa, values: Corrected, block: usize, out: Left) -> (usize, [f64; 3]) {
    let len = out.residual.len();
    assert!(feeds_back(BYTES, block, len) && values.gradient.len() == len && values.residual.len() == len);
    let (sent, squares) =
        dispatch!(isa, feed_back_scalar(values, block, out), |s| feed_back_vector(s, values, block, out));
    (sent, squares.map(|lanes| lanes.into_iter().map(f64::from).sum()))
}

fn feed_back_scalar(values: Corrected, block: usize, out: Left) -> (usize, Squares) {
    let Left { stored, codes, residual, .. } = out;
    residual.iter_mut().enumerate().for_each(|(index, due)| *due = values.at(index));
    encode_blocks(Isa::Scalar, BYTES, residual, block, stored, codes);
    let (mut sent, mut squares, mut step) = (0, Squares::default(), [0.0]);
    for (index, left) in residual.iter_mut().enumerate() {
        if index % block == 0 {
            scales::read(Isa::Scalar, BYTES, &stored[index / block * 2..][..2], &mut step);
        }
        let decoded = f32::from(codes[index] as i8) * step[0];
        *left -= decoded;
        sent += usize::from(decoded != 0.0);
        let terms = [*left, *left - values.decay * values.residual[index], values.gradient[index]];
        squares.iter_mut().zip(terms).for_each(|(sums, term)| sums[index % LANES] += term * term);
    }
    (sent, squares)
}

#[inline(always)]
fn feed_back_vector<S: Simd>(s: S, values: Corrected, block: usize, out: Left) -> (usize, Squares) {
    let (Left { stored, codes, residual, store }, batch) = (out, BATCH * block);
    let (gain, decay, writer) = (s.splat_f32(values.gain), s.splat_f32(values.decay), Writer::new(s, store));
    let (mut sent, mut squares) = (s.splat(0), [s.splat(0); 3]);
    // Each of the two loops fetches one of the next inputs, so that memory never idles.
    let distance = batch.max(1024) * size_of::<f32>();
    let inputs = values.gradient.chunks_exact(batch).zip(values.residual.chunks_exact(batch));
    let outputs = stored
        .chunks_exact_mut(2 * BATCH)
        .zip(codes.chunks_exact_mut(batch))
        .zip(residual.chunks_exact_mut(batch));
    for ((gradient, old), ((stored, codes), residual)) in inputs.zip(outputs) {
        let (mut positive, mut negative) = ([s.splat(0); BATCH], [s.splat(0); BATCH]);
        for index in 0..BATCH {
            let (mut signed, mut unsigned) = (s.splat(!MAGNITUDE), s.splat(0));
            for (gradient, old) in vectors(gradient, index, block).iter().zip(vectors(old, index, block)) {
                s.prefetch_beyond(gradient, distance);
                let gradient = s.load(gradient);
                squares[2] = s.add_f32(squares[2], s.mul_f32(gradient, gradient));
                let value = s.add_f32(s.mul_f32(gain, gradient), s.mul_f32(decay, s.load(old)));
                (signed, unsigned) = (s.max(signed, value), s.max_unsigned(unsigned, value));
            }
            (positive[index], negative[index]) = (signed, s.xor(unsigned, s.splat(!MAGNITUDE)));
        }
        let (factors, mut steps) = (choose_scales(s, [positive, negative], stored), [0.0; BATCH]);
        scales::read_all(BYTES.0, BYTES.1, stored, &mut steps);
        for (index, (codes, residual)) in
            codes.chunks_exact_mut(block).zip(residual.chunks_exact_mut(block)).enumerate()
        {
            let (factor, step) = (s.splat_f32(factors[index]), s.splat_f32(steps[index]));
            let inputs = vectors(gradient, index, block)
                .as_chunks::<4>()
                .0
                .iter()
                .zip(vectors(old, index, block).as_chunks::<4>().0);
            let outputs = codes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(residual.as_chunks_mut::<LANES>().0.as_chunks_mut::<4>().0);
            for ((gradient, old), (codes, residual)) in inputs.zip(outputs) {
                let mut integers = [s.splat(0); 4];
                s.prefetch_ahead(codes);
                for (part, left) in residual.iter_mut().enumerate() {
                    s.prefetch_beyond(&old[part], distance);
                    let kept = s.mul_f32(decay, s.load(&old[part]));
                    let value = s.add_f32(s.mul_f32(gain, s.load(&gradient[part])), kept);
                    let integer = nearest(s, s.mul_f32(value, factor));
                    integers[part] = clamp(s, integer, (i8::MIN.into(), i8::MAX.into()));
                    let decoded = s.mul_f32(s.i32_to_f32(integers[part]), step);
                    sent = s.add(sent, s.min(s.magnitude(decoded), s.splat(1)));
                    let rest = s.sub_f32(value, decoded);
                    writer.put(left, rest);
                    let gained = s.sub_f32(rest, kept);
                    squares[0] = s.add_f32(squares[0], s.mul_f32(rest, rest));
                    squares[1] = s.add_f32(squares[1], s.mul_f32(gained, gained));
                }
                *codes = s.narrow_i8(integers);
            }
        }
    }
    (s.lanes(sent).iter().sum::<u32>() as usize, bytemuck::cast(squares))
}

/// The vectors of block `index`.
#[inline(always)]
fn vectors(values: &[f32], index: usize, block: usize) -> &[[f32; LANES]] {
    values[index * block..][..block].as_chunks().0
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for block in [64, 256] {
        cases.add(format!("feed back bytes in blocks of {block}"), move |isa, input, out| {
            let len = input.finite.len() / (BATCH * block) * (BATCH * block);
            let (gradient, residual) = (&input.finite[..len], &input.finite[input.finite.len() - len..]);
            let (stored, codes) = out.bytes.split_at_mut(len);
            let left = Left { stored, codes, residual: &mut out.floats[..len], store: input.store };
            let (sent, squares) =
                feed_back(isa, Corrected { gradient, gain: 0.3, residual, decay: 0.9 }, block, left);
            out.word = squares.iter().fold(sent as u64, |hash, sum| hash.rotate_left(7) ^ sum.to_bits());
        });
    }
}
