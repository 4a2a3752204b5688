//! `LOWRANK`: a matrix as the product of two thin ones. `docs/format/lowrank.md` has the layout.

use super::noop::Verbatim;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Domain, Parameter, Params, PlanCx,
    Values, ValuesMut,
};
use crate::error::Result;
use crate::linalg::product::{Base, Components, MAX_COMPONENTS, Product, read_shape};
use crate::linalg::sides::Sides;
use crate::linalg::subspace::{self, Matrix};
use crate::simd::{Store, reduce};
use crate::tensor::{Layout, Storage, TensorView};
use crate::wire::{Reader, put_varint, varint_len};

pub(super) struct LowRank(CodecInfo);

impl LowRank {
    pub(super) fn new() -> Self {
        let count =
            Parameter::integer("rank", 1..=MAX_COMPONENTS as i64, "components kept").with_default("4");
        let iterations =
            Parameter::integer("iterations", 1..=16, "rounds of power iteration").with_default("2");
        let summary =
            "The leading components of a matrix, as PowerSGD sends them; small tensors pass through";
        Self(
            CodecInfo::lossy("LOWRANK", summary)
                .with_parameter(count)
                .with_parameter(iterations)
                .with_example("LOWRANK:rank=4")
                .with_example("LOWRANK:rank=1,iterations=1"),
        )
    }
}

fn component_count(params: &Params) -> usize {
    params.integer("rank").unwrap_or(1) as usize
}

/// The bytes of the side information, unless the factors would not halve the tensor.
fn factored_len(layout: &Layout, count: usize) -> Option<usize> {
    let sides = Sides::of(layout);
    let factors = sides.both().saturating_mul(count * size_of::<f32>());
    let pays = !layout.is_empty() && factors <= layout.byte_len() / 2;
    pays.then(|| varint_len(sides.columns as u64) + varint_len(count as u64) + size_of::<f32>() + factors)
}

impl Codec for LowRank {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn chunk_len(&self, _: &Params, _: &Layout) -> usize {
        1 << 17
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        Ok(factored_len(layout, component_count(params)).unwrap_or(layout.byte_len()))
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let (layout, count) = (input.layout(), component_count(params));
        if factored_len(layout, count).is_none() {
            return Ok(Box::new(Verbatim(layout.type_ex())));
        }
        let (sides, iterations) = (Sides::of(layout), params.integer("iterations").unwrap_or(1) as usize);
        let (scale, components) = subspace::with_floats(input, cx, |values, cx| {
            if let Some(matrix) = Matrix::new(values, sides, cx)? {
                return Ok((1.0, matrix.leading_components(count, iterations, cx)?));
            }
            let peak = f32::from_bits(reduce::max_magnitude_bits(cx.isa(), values));
            if peak == 0.0 || !peak.is_finite() {
                return Ok((if peak == 0.0 { 1.0 } else { f32::NAN }, Components::zeros(sides, count)?));
            }
            let mut scaled = Storage::from_slice(values)?;
            scaled.iter_mut().for_each(|value| *value /= peak);
            let matrix = Matrix::new(&scaled, sides, cx)?.expect("a peak of 1 squares safely");
            Ok((peak, matrix.leading_components(count, iterations, cx)?))
        })?;
        let side_info = cx.side_info();
        put_varint(side_info, sides.columns as u64);
        put_varint(side_info, count as u64);
        for floats in [&[scale], &components.left[..], &components.right] {
            side_info.extend_from_slice(bytemuck::cast_slice(floats));
        }
        Ok(Box::new(NoPayload))
    }

    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>> {
        let layout = cx.layout();
        if cx.side_info().is_empty() {
            return Ok(Box::new(Verbatim(layout.type_ex())));
        }
        let mut reader = Reader::new(cx.side_info(), "the side information");
        let (sides, count) = read_shape(&mut reader, layout)?;
        let scale = reader.f32()?;
        let mut factor = |len: usize| reader.floats(len * count);
        let components = Components { left: factor(sides.rows)?, right: factor(sides.columns)? };
        reader.finish()?;
        Ok(Box::new(Decoder { product: Product::new(components, sides)?, scale }))
    }
}

/// Writes the chunks of a frame whose side information says everything.
struct NoPayload;

impl ChunkEncoder for NoPayload {
    /// The values go unread, so they need no conversion.
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn max_len(&self, _: usize) -> usize {
        0
    }

    fn encode(&self, _: Values, _: &mut [u8], _: &mut ChunkCx) -> Result<usize> {
        Ok(0)
    }
}

struct Decoder {
    product: Product,
    scale: f32,
}

impl ChunkDecoder for Decoder {
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        self.check(payload, cx)?;
        let out = out.floats();
        let store = if self.scale == 1.0 { cx.store } else { Store::Cached };
        self.product.write(cx.isa, cx.range().start, Base::Zero, out, store);
        if self.scale != 1.0 {
            out.iter_mut().for_each(|value| *value = (*value * self.scale).clamp(f32::MIN, f32::MAX));
        }
        Ok(())
    }

    fn check(&self, payload: &[u8], _: &mut ChunkCx) -> Result<()> {
        Reader::new(payload, "the payload").finish()
    }
}
