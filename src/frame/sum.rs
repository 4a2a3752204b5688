//! Weighted means of frames, taken as plain arithmetic would.

use super::body::{Body, Checksums};
use super::decode::Frame;
use crate::codec::{Chunks, DEFAULT_CHUNK_LEN, Domain, decode_elements};
use crate::element::TypeEx;
use crate::error::{Error, Result, ensure};
use crate::exec::{Buffer, Context, grown};
use crate::simd::convert::Conversion;
use crate::simd::{INFINITY, reduce, update};
use crate::tensor::TensorView;

/// Whether `f32` cannot hold every value of the type, or the type is one that numpy averages in `f64`.
pub(crate) fn needs_doubles(type_ex: TypeEx) -> bool {
    type_ex == TypeEx::Double || !type_ex.is_float()
}

/// Puts a frame's place in its list in front of an error.
pub(crate) fn about_frame(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("frame {index}"))
}

/// Fails unless the frames have one shape, of `len` elements, and intact checksums.
pub(crate) fn verify(bodies: &[Body], len: usize, cx: &mut Context) -> Result<()> {
    let mut verify = |body: &Body| {
        let (layout, first) = (body.header.layout(), bodies[0].header.layout().shape());
        ensure!(
            layout.len() == len,
            InvalidInput,
            "it has {} elements, but the output has {len}",
            layout.len()
        );
        ensure!(
            layout.shape() == first,
            InvalidInput,
            "its shape {:?} is not the first frame's {first:?}",
            layout.shape()
        );
        body.verify(cx)
    };
    bodies.iter().enumerate().try_for_each(|(index, body)| verify(body).map_err(about_frame(index)))
}

/// A running sum of tensors of one length.
pub(crate) struct Sum<'a> {
    /// Aligned, and not empty.
    elements: &'a mut [u8],
    /// `FLOAT` or `DOUBLE`.
    type_ex: TypeEx,
    /// A power of two on every weight, which is exact and keeps the sum from overflowing.
    scale: f64,
}

impl<'a> Sum<'a> {
    /// Sets `out` to the weighted mean of what `add` adds, summed in `conversion`'s source type.
    /// An error leaves `out` as it was, or zero.
    pub(crate) fn mean(
        (out, conversion): (&mut [u8], Conversion),
        total_weight: f64,
        cx: &mut Context,
        add: impl FnOnce(&mut Sum, &mut Context) -> Result<()>,
    ) -> Result<()> {
        #[derive(Default)]
        struct Total(Buffer<u8>);

        if out.is_empty() {
            return Ok(());
        }
        let power = f64::from_bits(total_weight.to_bits().next_multiple_of(1 << (f64::MANTISSA_DIGITS - 1)));
        cx.with_scratch(|Total(buffer), cx| {
            buffer.convert_into(conversion, out, |elements| {
                elements.fill(0);
                let mut sum = Sum { elements, type_ex: conversion.from, scale: power.recip() };
                add(&mut sum, cx).inspect_err(|_| sum.elements.fill(0))?;
                sum.divide(total_weight / power);
                Ok(())
            })
        })
    }

    /// A sum that goes on from `values`.
    pub(crate) fn continuing(values: &'a mut [f32]) -> Self {
        Self { elements: bytemuck::cast_slice_mut(values), type_ex: TypeEx::Float, scale: 1.0 }
    }

    /// Adds a frame that was verified.
    pub(crate) fn add_frame(&mut self, frame: &Frame, weight: f64, cx: &mut Context) -> Result<()> {
        let (chunks, weight, to) = (frame.chunks(), weight * self.scale, self.type_ex);
        let (parts, from) = (self.elements.chunks_mut(chunks.len * to.width()), chunks.layout.type_ex());
        frame.for_each_chunk(parts, Checksums::Trust, cx, |sum, payload, cx| {
            if to == TypeEx::Float && !needs_doubles(from) {
                return frame
                    .decoder()
                    .accumulate(payload, weight as f32, bytemuck::cast_slice_mut(sum), cx)
                    .map(drop);
            }
            cx.with_buffer(|buffer, cx| {
                let elements = grown(buffer, cx.range().len() * from.width())?;
                decode_elements(frame.decoder(), payload, elements, cx)?;
                cx.read_as((elements, from), TypeEx::Double, |values, _| {
                    add_doubles(bytemuck::cast_slice(values.bytes()), weight, (sum, to));
                    Ok(())
                })
            })
        })
    }

    /// Adds a tensor that is not coded.
    pub(crate) fn add_tensor(&mut self, tensor: &TensorView, weight: f64, cx: &mut Context) -> Result<()> {
        let (chunks, scale, to) =
            (Chunks::new(tensor.layout(), DEFAULT_CHUNK_LEN), weight * self.scale, self.type_ex);
        let parts = self.elements.chunks_mut(chunks.len * to.width());
        chunks.zip(tensor, Domain::Elements, parts, cx, |sum, values, cx| {
            cx.read_as((values.bytes(), chunks.layout.type_ex()), to, |values, cx| {
                match to {
                    TypeEx::Float => {
                        _ = update::add_scaled(
                            cx.isa,
                            values.floats(),
                            scale as f32,
                            bytemuck::cast_slice_mut(sum),
                        )
                    }
                    _ => add_doubles(bytemuck::cast_slice(values.bytes()), scale, (sum, to)),
                }
                Ok(())
            })
        })
    }

    pub(crate) fn is_finite(&self, cx: &Context) -> bool {
        match self.type_ex {
            TypeEx::Float => {
                reduce::max_magnitude_bits(cx.isa, bytemuck::cast_slice(self.elements)) < INFINITY
            }
            _ => bytemuck::cast_slice::<u8, f64>(self.elements).iter().all(|value| value.is_finite()),
        }
    }

    fn divide(&mut self, divisor: f64) {
        match self.type_ex {
            _ if divisor == 1.0 => {}
            TypeEx::Float => bytemuck::cast_slice_mut::<u8, f32>(self.elements)
                .iter_mut()
                .for_each(|sum| *sum /= divisor as f32),
            _ => {
                bytemuck::cast_slice_mut::<u8, f64>(self.elements).iter_mut().for_each(|sum| *sum /= divisor)
            }
        }
    }
}

fn add_doubles(values: &[f64], weight: f64, (sum, type_ex): (&mut [u8], TypeEx)) {
    if type_ex == TypeEx::Double {
        let sums = bytemuck::cast_slice_mut::<u8, f64>(sum).iter_mut();
        sums.zip(values).for_each(|(sum, value)| *sum += weight * value);
    } else {
        let sums = bytemuck::cast_slice_mut::<u8, f32>(sum).iter_mut();
        sums.zip(values).for_each(|(sum, value)| *sum = (f64::from(*sum) + weight * value) as f32);
    }
}
