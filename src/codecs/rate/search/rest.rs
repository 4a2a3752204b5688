//! What a transform leaves of a tensor for the quantiser. It is made once, then measured and coded.

use super::palette;
use crate::codec::{Domain, PlanCx};
use crate::codecs::rate::format::{QuantiserHeader, Transform, header};
use crate::codecs::rate::kernels::{self, BLOCK};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::linalg::product::Base;
use crate::simd::{Isa, Store};
use crate::tensor::TensorView;

/// The values that are searched for zeros while they are still in cache.
const PIECE: usize = 8192;
/// About what the patch of a zero takes.
const ZERO_BYTES: usize = 2;

#[derive(Default)]
struct SpareRests(Vec<Buffer<f32>>);

pub(super) struct Rest {
    pub(super) transform: Transform,
    /// The transform as a header holds it.
    stored: Vec<u8>,
    values: Buffer<f32>,
    len: usize,
    /// For each chunk, the zeros that the transform would disturb. They leave nothing, and are patched.
    pub(super) zeros: Vec<Vec<u32>>,
}

impl Rest {
    pub(super) fn new(
        input: &TensorView,
        (transform, stored): (Transform, Vec<u8>),
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let (len, chunk_len) = (input.layout().len(), cx.chunk_len());
        let mut values = cx.scratch(|SpareRests(spares), _| spares.pop().unwrap_or_default());
        let mut zeros = vec![Vec::new(); len.div_ceil(chunk_len)];
        let jobs = grown(&mut values, len)?.chunks_mut(chunk_len).zip(&mut zeros);
        // Feedback takes back what factors add to a lone zero. Patching those after a ReLU would cost more than
        // the factors gain, and rows or columns of zeros stay zero by themselves.
        let patches_zeros = cx.memory().is_none();
        cx.zip_chunks(input, Domain::Floats, chunk_len, jobs, |(rest, zeros), values, cx| {
            invert(cx.isa, &transform, cx.range().start, values.floats(), rest, (zeros, patches_zeros));
            Ok(())
        })?;
        Ok(Self { transform, stored, values, len, zeros })
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.values[..self.len]
    }

    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values[..self.len]
    }

    /// Appends a tensor's header.
    pub(super) fn write_header(&self, quantiser: &QuantiserHeader, out: &mut Vec<u8>) {
        if let Transform::Factors(_) = self.transform {
            quantiser.write(header::HAS_FACTORS, out);
            out.extend(&self.stored);
        } else {
            out.extend(&self.stored);
            quantiser.write(0, out);
        }
    }

    /// What the transform and the zeros that it disturbs take.
    pub(super) fn extra_bytes(&self) -> f64 {
        (self.stored.len() + ZERO_BYTES * self.zeros.iter().map(Vec::len).sum::<usize>()) as f64
    }

    /// Hands the buffer back for the next tensor.
    pub(super) fn recycle(self, cx: &mut PlanCx) {
        cx.scratch(|SpareRests(spares), _| spares.push(self.values));
    }
}

/// Writes what `transform` would turn into `values`, which start at element `start`.
fn invert(
    isa: Isa,
    transform: &Transform,
    start: usize,
    values: &[f32],
    rest: &mut [f32],
    (zeros, patches_zeros): (&mut Vec<u32>, bool),
) {
    match transform {
        Transform::Offset(offset) => {
            rest.iter_mut().zip(values).for_each(|(rest, value)| *rest = value - offset);
            spare_zeros(isa, 0, values, rest, zeros);
        }
        Transform::Palette(entries) => palette::index(entries, values, rest),
        Transform::Factors(product) => {
            let (mut at, len) = (0, product.piece_len(PIECE));
            while at < values.len() {
                let end = ((start + at + 1).next_multiple_of(len) - start).min(values.len());
                let (values, rest) = (&values[at..end], &mut rest[at..end]);
                product.write(isa, start + at, Base::Minus(values), rest, Store::Cached);
                if patches_zeros {
                    spare_zeros(isa, at, values, rest, zeros);
                }
                at = end;
            }
        }
    }
}

/// Clears `rest` where the value is zero and it is not, and notes those positions, counted from `first`.
fn spare_zeros(isa: Isa, first: usize, values: &[f32], rest: &mut [f32], zeros: &mut Vec<u32>) {
    if !kernels::has_zero(isa, values) {
        return;
    }
    let is_disturbed = |value: f32, rest: f32| (value == 0.0) & (rest != 0.0);
    let blocks = values.chunks(BLOCK).zip(rest.chunks_mut(BLOCK));
    for (first, (values, rest)) in (first as u32..).step_by(BLOCK).zip(blocks) {
        if values.iter().zip(&*rest).fold(false, |any, (&value, &rest)| any | is_disturbed(value, rest)) {
            for (position, (&value, rest)) in (first..).zip(values.iter().zip(rest)) {
                if is_disturbed(value, *rest) {
                    *rest = 0.0;
                    zeros.push(position);
                }
            }
        }
    }
}
