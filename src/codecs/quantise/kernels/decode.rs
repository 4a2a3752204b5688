//! Unpacking codes and scaling them back.

use super::{CodeFormat, E2M1, Factor, Factors};
use crate::element::Minifloat;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Narrow, Simd};
use crate::simd::store::Writer;
use crate::simd::{Isa, Store, minifloat};

/// What becomes of decoded values.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sink {
    Write(Store),
    /// `out += weight * value`, with the product rounded before the addition.
    Add(f32),
}

/// Gives `out` the value of each code times its factor. Bytes after the codes let more of them go by vector.
///
/// Returns how many of the values that it added are not zero.
pub(crate) fn decode(
    isa: Isa,
    code_format: CodeFormat,
    codes: &[u8],
    factors: Factors,
    sink: Sink,
    out: &mut [f32],
) -> usize {
    assert!(codes.len() >= code_format.packed_len(out.len()));
    let vectors = out.as_chunks_mut().0;
    let (done, added) = dispatch!(isa, (0, 0), |s| match factors {
        Factors::PerVector(all) => decode_vector(s, code_format, codes, all, sink, vectors),
        Factors::PerValue(all) =>
            decode_vector(s, code_format, codes, all.as_chunks::<LANES>().0, sink, vectors),
    });
    added + decode_scalar(code_format, codes, factors, sink, done * LANES, out)
}

/// Decodes the values from index `from` on.
fn decode_scalar(
    code_format: CodeFormat,
    codes: &[u8],
    factors: Factors,
    sink: Sink,
    from: usize,
    out: &mut [f32],
) -> usize {
    let (bits, mut added) = (code_format.bits() as usize, 0);
    for (index, out) in out.iter_mut().enumerate().skip(from) {
        let (first, last) = (index * bits, index * bits + bits - 1);
        let code = (u16::from_le_bytes([codes[first / 8], codes[last / 8]]) >> (first % 8)) as u8;
        let factor = factors.at(index);
        let value = match code_format {
            CodeFormat::Sign => f32::from_bits(factor.to_bits() ^ u32::from(code) << 31),
            CodeFormat::Integer(_) => f32::from((code << (8 - bits)) as i8 >> (8 - bits)) * factor,
            CodeFormat::E2m1 => E2M1.decode(code & 7 | (code & 8) << 4) * factor,
            CodeFormat::E4m3 => Minifloat::E4M3.decode(code) * factor,
            CodeFormat::E5m2 => Minifloat::E5M2.decode(code) * factor,
        };
        match sink {
            Sink::Write(_) => *out = value,
            Sink::Add(weight) => {
                *out += weight * value;
                added += usize::from(value != 0.0);
            }
        }
    }
    added
}

/// Moves each of 16 packed codes to the top of its lane, with other bits below it.
struct Unpacker<S: Simd> {
    bytes: S::Vector,
    shifts: S::Vector,
}

impl<S: Simd> Unpacker<S> {
    #[inline(always)]
    fn new(s: S, bits: u32) -> Self {
        let (mut bytes, mut shifts) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            let top_bit = (lane as u32 + 1) * bits - 1;
            bytes[lane] = (top_bit / 8) << 24 | (top_bit / 8).saturating_sub(1) << 16;
            shifts[lane] = 7 - top_bit % 8;
        }
        Self { bytes: s.load(&bytes), shifts: s.load(&shifts) }
    }

    #[inline(always)]
    fn unpack(&self, s: S, window: [u8; 16]) -> S::Vector {
        s.shl_each(s.look_up_bytes(window, self.bytes), self.shifts)
    }
}

/// Returns how many vectors it filled: those with 16 bytes to read from their first code on.
/// Then how many of the values that it added are not zero.
#[inline(always)]
fn decode_vector<S: Narrow, F: Factor>(
    s: S,
    code_format: CodeFormat,
    codes: &[u8],
    factors: &[F],
    sink: Sink,
    out: &mut [[f32; LANES]],
) -> (usize, usize) {
    let stride = 2 * code_format.bits() as usize;
    let count = out.len().min(codes.len().checked_sub(16).map_or(0, |spare| spare / stride + 1));
    let (factors, out) = (&factors[..count], &mut out[..count]);
    let mut added = s.splat(0);
    let distance =
        if let Sink::Write(store) = sink { store } else { Store::Cached }.prefetch_distance(codes.len());
    macro_rules! each {
        (|$window:ident, $factor:ident| $values:expr) => {
            match sink {
                Sink::Write(store) => {
                    let writer = Writer::new(s, store);
                    each!(|$window, $factor, out| writer.put(out, $values));
                }
                Sink::Add(weight) => each!(|$window, $factor, out| {
                    let values = $values;
                    added = s.add(added, s.min(s.magnitude(values), s.splat(1)));
                    s.store(out, s.add_f32(s.load_ahead(out), s.mul_f32(s.splat_f32(weight), values)))
                }),
            }
        };
        (|$window:ident, $factor:ident, $out:ident| $finish:expr) => {
            for (index, (factor, $out)) in factors.iter().zip(out).enumerate() {
                let window = &codes[index * stride..][..16].as_chunks::<16>().0[0];
                s.prefetch_beyond(window, distance);
                let ($window, $factor) = (*window, factor.vector(s));
                $finish;
            }
        };
    }
    match code_format {
        CodeFormat::Sign => {
            let codes = Unpacker::new(s, 1);
            each!(|window, factor| s.xor(factor, s.sign(codes.unpack(s, window))));
        }
        // Means are decoded into cache, where the general loop's checks would set the pace.
        CodeFormat::Integer(8) if matches!(sink, Sink::Write(Store::Cached)) => {
            for ((window, factor), out) in codes.as_chunks::<LANES>().0.iter().zip(factors).zip(out) {
                s.prefetch_ahead(window);
                s.store(out, s.mul_f32(s.i32_to_f32(s.widen_i8(bytemuck::cast(*window))), factor.vector(s)));
            }
        }
        CodeFormat::Integer(bits) => {
            let codes = Unpacker::new(s, bits);
            each!(|window, factor| s
                .mul_f32(s.i32_to_f32(s.shr_signed(codes.unpack(s, window), 32 - bits)), factor));
        }
        CodeFormat::E2m1 => {
            let codes = Unpacker::new(s, 4);
            each!(|window, factor| s.mul_f32(e2m1(s, codes.unpack(s, window)), factor));
        }
        CodeFormat::E4m3 => {
            each!(|window, factor| s.mul_f32(minifloat::decode(s, Minifloat::E4M3, window), factor));
        }
        CodeFormat::E5m2 => {
            each!(|window, factor| s.mul_f32(minifloat::decode(s, Minifloat::E5M2, window), factor));
        }
    }
    (count, s.lanes(added).into_iter().map(|lane| lane as usize).sum())
}

/// The values of codes in the top four bits of each lane.
#[inline(always)]
fn e2m1<S: Simd>(s: S, codes: S::Vector) -> S::Vector {
    // Read as normal, the two subnormal codes give 0.5 and 0.75. Only they are lowered by 2x - 1, to 0 and 0.5.
    let normal = s.add(s.and(s.shr(codes, 6), s.splat(7 << 22)), s.splat_f32(0.5));
    let subnormal = s.add_f32(s.add(normal, s.splat(1 << 23)), s.splat_f32(-1.0));
    s.or(s.min(normal, subnormal), s.sign(codes))
}
