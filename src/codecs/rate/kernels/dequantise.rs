//! From high parts and bit planes to values.

use super::block::{BLOCK, BlockClass, Plane, bias};
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Narrow};
use crate::simd::store::Writer;
use crate::simd::{Isa, Store};

/// Turns integers back into values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dequantiser {
    pub(crate) step: f32,
    /// Added to the magnitude of every value but zero.
    pub(crate) offset: f32,
}

impl Dequantiser {
    #[inline(always)]
    fn value(self, integer: i32) -> f32 {
        let outward = if integer < 0 { -self.offset } else { self.offset };
        if integer == 0 { 0.0 } else { integer as f32 * self.step + outward }
    }
}

/// High parts and planes.
type StoredCodes<'a> = (&'a [[i8; BLOCK]], &'a [Plane]);

/// The inverse of [`quantise`](super::quantise()), which fills empty blocks with zeros. Returns the codes
/// that are left.
pub(crate) fn dequantise<'a>(
    isa: Isa,
    dequantiser: Dequantiser,
    classes: &[BlockClass],
    codes: StoredCodes<'a>,
    out: &mut [[f32; BLOCK]],
    store: Store,
) -> StoredCodes<'a> {
    assert_eq!(classes.len(), out.len());
    dispatch!(isa, dequantise_scalar(dequantiser, classes, codes, out), |s| {
        // A constant keeps the choice out of the loop.
        match store {
            Store::Cached => dequantise_vector(s, dequantiser, classes, codes, out, Store::Cached),
            Store::Streamed => dequantise_vector(s, dequantiser, classes, codes, out, Store::Streamed),
        }
    })
}

fn dequantise_scalar<'a>(
    dequantiser: Dequantiser,
    classes: &[BlockClass],
    (mut high_parts, mut planes): StoredCodes<'a>,
    out: &mut [[f32; BLOCK]],
) -> StoredCodes<'a> {
    for (class, out) in classes.iter().zip(out) {
        if class.is_empty() {
            out.fill(0.0);
            continue;
        }
        let shift = class.shift;
        let mut biased = high_parts[0].map(i32::from);
        for plane in planes[..shift.into()].iter().rev() {
            for (i, biased) in biased.iter_mut().enumerate() {
                *biased = *biased << 1 | i32::from(plane[i / 8] >> (i % 8) & 1);
            }
        }
        *out = biased.map(|biased| dequantiser.value(biased - bias(shift)));
        (high_parts, planes) = (&high_parts[1..], &planes[shift.into()..]);
    }
    (high_parts, planes)
}

#[inline(always)]
fn dequantise_vector<'a, S: Narrow>(
    s: S,
    Dequantiser { step, offset }: Dequantiser,
    classes: &[BlockClass],
    (mut high_parts, mut planes): StoredCodes<'a>,
    out: &mut [[f32; BLOCK]],
    store: Store,
) -> StoredCodes<'a> {
    let lane_bits = s.load(&std::array::from_fn::<u32, LANES, _>(|lane| 1 << lane));
    let writer = Writer::new(s, store);
    for (class, out) in classes.iter().zip(out) {
        let outs = out.as_chunks_mut::<LANES>().0;
        if class.is_empty() {
            for out in outs {
                writer.put(out, s.splat(0));
            }
            continue;
        }
        let shift = class.shift;
        let mut biased = [lane_bits; 4];
        s.prefetch_ahead(&high_parts[0]);
        for (biased, high_parts) in biased.iter_mut().zip(high_parts[0].as_chunks::<LANES>().0) {
            *biased = s.widen_i8(*high_parts);
        }
        if shift > 0 {
            for plane in planes.split_off(..shift.into()).expect("each shift has a plane").iter().rev() {
                for (biased, bits) in biased.iter_mut().zip(plane.as_chunks::<2>().0) {
                    let bit = s.min(s.and(s.splat(u16::from_le_bytes(*bits).into()), lane_bits), s.splat(1));
                    *biased = s.add(s.add(*biased, *biased), bit);
                }
            }
            for biased in &mut biased {
                *biased = s.sub(*biased, s.splat(bias(shift) as u32));
            }
        }
        for (out, integer) in outs.iter_mut().zip(biased) {
            let outward = s.xor(s.splat_f32(offset), s.sign(integer));
            let whole = s.mul_f32(s.i32_to_f32(integer), s.splat_f32(step));
            writer.put(
                out,
                s.add_f32(whole, s.select(s.greater(s.magnitude(whole), s.splat(0)), outward, s.splat(0))),
            );
        }
        high_parts = &high_parts[1..];
    }
    (high_parts, planes)
}
