//! `LOWRANK`: a matrix as the product of two thin ones. `docs/format/lowrank.md` has the layout.

use crate::linalg::subspace::{self, Components, MAX_RANK, SAFE_PEAKS, Sides};

use super::noop::Verbatim;
use crate::codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Domain, Parameter, Params, PlanCx,
    Values, ValuesMut,
};
use crate::error::{Result, ensure, error};
use crate::linalg::matrix;
use crate::simd::{Isa, reduce};
use crate::tensor::{Layout, Storage, TensorView};
use crate::wire::{Reader, put_varint, varint_len};

pub(super) struct LowRank(CodecInfo);

impl LowRank {
    pub(super) fn new() -> Self {
        let rank = Parameter::integer("rank", 1..=MAX_RANK as i64, "components kept").with_default("4");
        let iterations =
            Parameter::integer("iterations", 1..=16, "rounds of power iteration").with_default("2");
        let summary =
            "The leading components of a matrix, as PowerSGD sends them; small tensors pass through";
        Self(
            CodecInfo::lossy("LOWRANK", summary)
                .with_parameter(rank)
                .with_parameter(iterations)
                .with_example("LOWRANK:rank=4")
                .with_example("LOWRANK:rank=1,iterations=1"),
        )
    }
}

fn rank(params: &Params) -> usize {
    params.integer("rank").unwrap_or(1) as usize
}

/// The bytes of the side information, unless the factors would not halve the tensor.
fn factored_len(layout: &Layout, rank: usize) -> Option<usize> {
    let sides = Sides::of(layout);
    let factors = sides.both().saturating_mul(rank * size_of::<f32>());
    let pays = !layout.is_empty() && factors <= layout.byte_len() / 2;
    pays.then(|| varint_len(sides.columns as u64) + varint_len(rank as u64) + size_of::<f32>() + factors)
}

impl Codec for LowRank {
    fn info(&self) -> &CodecInfo {
        &self.0
    }

    fn chunk_len(&self, _: &Params, _: &Layout) -> usize {
        1 << 17
    }

    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize> {
        Ok(factored_len(layout, rank(params)).unwrap_or(layout.byte_len()))
    }

    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>> {
        let (layout, rank) = (input.layout(), rank(params));
        if factored_len(layout, rank).is_none() {
            return Ok(Box::new(Verbatim(layout.type_ex())));
        }
        let (sides, iterations) = (Sides::of(layout), params.integer("iterations").unwrap_or(1) as usize);
        let (scale, components) = subspace::with_floats(input, cx, |values, cx| {
            let peak = f32::from_bits(reduce::max_magnitude_bits(cx.isa(), values));
            if peak == 0.0 || !peak.is_finite() {
                return Ok((if peak == 0.0 { 1.0 } else { f32::NAN }, Components::zeros(sides, rank)?));
            }
            if SAFE_PEAKS.contains(&peak) {
                return Ok((1.0, Components::find(values, sides, rank, iterations, cx)?));
            }
            let mut scaled = Storage::from_slice(values)?;
            scaled.iter_mut().for_each(|value| *value /= peak);
            Ok((peak, Components::find(&scaled, sides, rank, iterations, cx)?))
        })?;
        let side_info = cx.side_info();
        put_varint(side_info, sides.columns as u64);
        put_varint(side_info, rank as u64);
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
        let (sides, rank) = read_shape(&mut reader, layout)?;
        let scale = reader.f32()?;
        let mut factor = |len: usize| reader.floats(len * rank);
        let components = Components { left: factor(sides.rows)?, right: factor(sides.columns)? };
        reader.finish()?;
        Ok(Box::new(Decoder { product: Product::new(components, sides)?, scale }))
    }
}

/// Reads a column count and a rank, whose factors must be no larger than the tensor.
pub(super) fn read_shape(reader: &mut Reader, layout: &Layout) -> Result<(Sides, usize)> {
    let (columns, rank, len) = (reader.varint()?, reader.varint()?, layout.len());
    let sides = Sides::stated(layout, columns)
        .ok_or_else(|| error!(Corrupt, "{len} elements make no matrix of {columns} columns"))?;
    let fits = (1..=MAX_RANK).contains(&rank) && sides.both().saturating_mul(rank) <= len;
    ensure!(fits, Corrupt, "a matrix of {} by {columns} cannot have factors of rank {rank}", sides.rows);
    Ok((sides, rank))
}

/// [`Components`] laid out for multiplying, to the same bits on every machine.
pub(super) struct Product {
    left: Storage<f32>,
    right: Storage<f32>,
    columns: usize,
}

impl Product {
    pub(super) fn new(components: Components, sides: Sides) -> Result<Self> {
        let mut left = Storage::zeros(components.left.len())?;
        subspace::transpose(&components.left, sides.rows, &mut left);
        Ok(Self { left, right: components.right, columns: sides.columns })
    }

    /// Adds `sign` times the elements from `start` on to `sum`.
    pub(super) fn add_to(&self, isa: Isa, sign: f32, start: usize, sum: &mut [f32]) {
        matrix::add_product(isa, (&self.left, &self.right), self.columns, sign, start, sum);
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
        out.fill(0.0);
        self.product.add_to(cx.isa, 1.0, cx.range().start, out);
        if self.scale != 1.0 {
            out.iter_mut().for_each(|value| *value = (*value * self.scale).clamp(f32::MIN, f32::MAX));
        }
        Ok(())
    }

    fn check(&self, payload: &[u8], _: &mut ChunkCx) -> Result<()> {
        Reader::new(payload, "the payload").finish()
    }
}
