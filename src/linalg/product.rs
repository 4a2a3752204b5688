//! Low-rank factors as frames hold them, and their product.

use super::matrix;
use super::sides::Sides;
use crate::error::{Result, ensure, error};
use crate::simd::Isa;
use crate::tensor::{Layout, Storage};
use crate::wire::Reader;

/// Bounds the work that a frame can ask of a decoder for each element.
pub(crate) const MAX_COMPONENTS: usize = 256;

/// A matrix as a sum of outer products, roughly the largest first. Each vector is contiguous.
pub(crate) struct Components {
    /// Orthonormal, or zero where the matrix has no more to give.
    pub(crate) left: Storage<f32>,
    pub(crate) right: Storage<f32>,
}

impl Components {
    pub(crate) fn zeros(sides: Sides, count: usize) -> Result<Self> {
        Ok(Self { left: Storage::zeros(count * sides.rows)?, right: Storage::zeros(count * sides.columns)? })
    }
}

/// Reads a column count and a number of components, whose factors must be no larger than the tensor.
pub(crate) fn read_shape(reader: &mut Reader, layout: &Layout) -> Result<(Sides, usize)> {
    let (columns, count, len) = (reader.varint()?, reader.varint()?, layout.len());
    let sides = Sides::stated(layout, columns)
        .ok_or_else(|| error!(Corrupt, "{len} elements make no matrix of {columns} columns"))?;
    let fits = (1..=MAX_COMPONENTS).contains(&count) && sides.both().saturating_mul(count) <= len;
    ensure!(fits, Corrupt, "a matrix of {} by {columns} cannot have factors of rank {count}", sides.rows);
    Ok((sides, count))
}

/// [`Components`] laid out for multiplying, to the same bits on every machine.
pub(crate) struct Product {
    left: Storage<f32>,
    right: Storage<f32>,
    columns: usize,
}

impl Product {
    pub(crate) fn new(components: Components, sides: Sides) -> Result<Self> {
        let mut left = Storage::zeros(components.left.len())?;
        transpose(&components.left, sides.rows, &mut left);
        Ok(Self { left, right: components.right, columns: sides.columns })
    }

    /// Adds `sign` times the elements from `start` on to `sum`.
    pub(crate) fn add_to(&self, isa: Isa, sign: f32, start: usize, sum: &mut [f32]) {
        matrix::add_product(isa, (&self.left, &self.right), self.columns, sign, start, sum);
    }
}

/// Writes the columns of a thin row-major matrix one after another.
pub(crate) fn transpose(values: &[f32], columns: usize, out: &mut [f32]) {
    for (column, out) in out.chunks_mut(values.len() / columns).enumerate() {
        out.iter_mut().zip(values[column..].iter().step_by(columns)).for_each(|(out, &value)| *out = value);
    }
}
