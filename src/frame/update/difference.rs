//! The arithmetic of a lossy frame against a base.

use crate::codec::ChunkCx;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::grown;
use crate::simd::convert::Conversion;
use crate::simd::{Isa, with_constant};

/// The type that the difference of two tensors is coded as.
pub(super) fn type_for(type_ex: TypeEx) -> TypeEx {
    if type_ex == TypeEx::Double { TypeEx::Double } else { TypeEx::Float }
}

/// Evaluates `$body` with `$float` as the Rust type of a difference.
macro_rules! with_float {
    ($float:ident = $type_ex:expr => $body:expr) => {
        if $type_ex == TypeEx::Double {
            type $float = f64;
            $body
        } else {
            type $float = f32;
            $body
        }
    };
}

/// Sets the aligned `out` to `new - old`, or to 0 where the bits are equal, and says whether it is all finite.
pub(super) fn subtract(
    [old, new]: [&[u8]; 2],
    type_ex: TypeEx,
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<bool> {
    let wide = type_for(type_ex);
    Conversion::keeping_finite(cx.isa, type_ex, wide).run(new, out);
    cx.read_as((old, type_ex), wide, |old, _| {
        with_float!(F = wide => {
            let pairs = bytemuck::cast_slice_mut::<u8, F>(out).iter_mut().zip(bytemuck::cast_slice::<u8, F>(old.bytes()));
            Ok(pairs.fold(true, |is_finite, (new, old)| {
                *new = if new.to_bits() == old.to_bits() { 0.0 } else { *new - old };
                is_finite & new.is_finite()
            }))
        })
    })
}

/// Adds the aligned `difference`, which it spoils, to `elements`. Those that are not finite, or whose difference
/// is 0 or NaN, keep their bits.
pub(super) fn add(
    difference: &mut [u8],
    (elements, type_ex): (&mut [u8], TypeEx),
    cx: &mut ChunkCx,
) -> Result<()> {
    let (wide, len) = (type_for(type_ex), elements.len());
    cx.with_buffer(|buffer, cx| {
        let (sums, moves) = grown(buffer, len + len / type_ex.width())?.split_at_mut(len);
        cx.read_as((elements, type_ex), wide, |old, _| {
            with_float!(F = wide => {
                let differences = bytemuck::cast_slice_mut::<u8, F>(difference).iter_mut();
                let old = bytemuck::cast_slice::<u8, F>(old.bytes());
                for ((difference, old), moves) in differences.zip(old).zip(&mut *moves) {
                    *moves = u8::from((difference.abs() > 0.0) & old.is_finite());
                    *difference = (old + *difference).clamp(F::MIN, F::MAX);
                }
            });
            Ok(())
        })?;
        Conversion::keeping_finite(cx.isa, wide, type_ex).run(difference, sums);
        with_constant!(WIDTH = type_ex.width(), in [1, 2, 4, 8] => {
            let pairs = elements.as_chunks_mut::<WIDTH>().0.iter_mut().zip(sums.as_chunks::<WIDTH>().0);
            for ((element, &sum), &moves) in pairs.zip(&*moves) {
                *element = std::hint::select_unpredictable(moves == 1, sum, *element);
            }
        });
        Ok(())
    })
}

/// Sets every bit of each NaN. CPUs differ in the NaN that a lossy codec gives, but must agree on the result's hash.
pub(super) fn unify_nan(isa: Isa, elements: &mut [u8], type_ex: TypeEx) {
    const RUN: usize = 1024;
    let (conversion, mut floats) = (Conversion::keeping_finite(isa, type_ex, TypeEx::Float), [0f32; RUN]);
    for run in elements.chunks_mut(RUN * type_ex.width()) {
        let floats = &mut floats[..run.len() / type_ex.width()];
        conversion.run(run, bytemuck::cast_slice_mut(floats));
        let pairs = run.chunks_mut(type_ex.width()).zip(floats);
        pairs.filter(|(_, value)| value.is_nan()).for_each(|(element, _)| element.fill(0xFF));
    }
}
