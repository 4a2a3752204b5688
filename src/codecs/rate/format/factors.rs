//! The stored low-rank part of a tensor. Its factors are themselves coded as one chunk.

use half::bf16;

use super::chunk::Chunk;
use super::header::QuantiserHeader;
use super::patches;
use crate::entropy::context_rans::StreamLayout;
use crate::error::{Result, ensure};
use crate::linalg::product::{self, Components, Product};
use crate::linalg::sides::Sides;
use crate::simd::{Isa, Prefetcher, Store};
use crate::tensor::{Layout, Storage};
use crate::wire::{Reader, put_varint};

/// Keeps the factors within what one chunk's fields can count.
pub(crate) const MAX_VALUES: usize = 1 << 26;

/// Stores a gain for each component, and the `body` that codes their vectors.
pub(crate) fn write(sides: Sides, gains: &[bf16], body: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    put_varint(&mut stored, sides.columns as u64);
    put_varint(&mut stored, gains.len() as u64);
    stored.extend_from_slice(bytemuck::cast_slice(gains));
    put_varint(&mut stored, body.len() as u64);
    stored.extend_from_slice(body);
    stored
}

/// Reads stored factors.
pub(crate) fn read(isa: Isa, reader: &mut Reader, layout: &Layout, streams: StreamLayout) -> Result<Product> {
    let (sides, count) = product::read_shape(reader, layout)?;
    let len = count * sides.both();
    ensure!(len <= MAX_VALUES, Corrupt, "factors of {len} values are above the limit of {MAX_VALUES}");
    let gains: Vec<bf16> = bytemuck::pod_collect_to_vec(reader.take(2 * count)?);
    let body_len = reader.varint()?;
    let mut body = Reader::new(reader.take(body_len)?, "the factors");
    let (quantiser, mut chunk) =
        (QuantiserHeader::read(body.u8()?, &mut body, len, streams)?, Chunk::default());
    let (mut cursor, patches) =
        chunk.read((isa, Prefetcher::default()), &quantiser, (0, len), (body.rest(), &[]))?;
    let mut joined = Storage::<f32>::zeros(len)?;
    cursor.dequantise(isa, quantiser.dequantiser(), &mut joined, Store::Cached);
    patches::apply(patches, bytemuck::cast_slice_mut(&mut joined), 4)?;
    drop(chunk);

    let mut components = Components::zeros(sides, count)?;
    let vectors = components.left.chunks_mut(sides.rows).zip(components.right.chunks_mut(sides.columns));
    for ((left, right), (stored, gain)) in vectors.zip(joined.chunks(sides.both()).zip(gains)) {
        left.iter_mut().zip(stored).for_each(|(left, value)| *left = value * gain.to_f32());
        right.copy_from_slice(&stored[sides.rows..]);
    }
    drop(joined);
    Product::new(components, sides)
}
