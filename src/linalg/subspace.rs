//! Power iteration: the leading components of a tensor seen as a matrix.

use super::matrix;
use super::product::{Components, transpose};
use super::sides::Sides;
use crate::codec::PlanCx;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::gemm::{self, Matrix};
use crate::simd::random::Random;
use crate::simd::{Isa, reduce, update};
use crate::tensor::TensorView;

/// Peaks between these keep every product and sum of squares here well within `f32`.
pub(crate) const SAFE_PEAKS: std::ops::Range<f32> = 1e-12..1e12;
/// The length of the noise that joins each unit vector of a warm start.
const START_NOISE: f32 = 1e-3;
/// Threads take multiples of this many rows of a product. That keeps each row in its place among the
/// multiplier's tiles, so that the thread count does not show in its rounding.
const PANEL: usize = 192;

/// Lends `work` all of `input` as `f32`, copied only if it is not so already.
pub(crate) fn with_floats<R>(
    input: &TensorView,
    cx: &mut PlanCx,
    work: impl FnOnce(&[f32], &mut PlanCx) -> Result<R>,
) -> Result<R> {
    #[derive(Default)]
    struct Floats(Buffer<f32>);

    let bytes = input.as_bytes().filter(|_| input.layout().type_ex() == TypeEx::Float);
    if let Some(floats) = bytes.and_then(|bytes| bytemuck::try_cast_slice(bytes).ok()) {
        return work(floats, cx);
    }
    cx.scratch(|Floats(buffer), cx| {
        let floats = grown(buffer, input.layout().len())?;
        cx.read(input, 0, floats)?;
        work(floats, cx)
    })
}

/// Starts from the right vectors of the last step if `cx` remembers any, and leaves the new ones there.
/// The peak of `values` is among the [`SAFE_PEAKS`].
pub(crate) fn leading_components(
    values: &[f32],
    sides: Sides,
    count: usize,
    iterations: usize,
    cx: &mut PlanCx,
) -> Result<Components> {
    let (isa, matrix) = (cx.isa(), Matrix::row_major(values, sides.columns));
    let Components { mut left, mut right } = Components::zeros(sides, count)?;
    start(&mut right, sides, cx);
    for _ in 0..iterations {
        orthonormalise(isa, &mut right, sides.columns);
        project(matrix, &right, &mut left, cx)?;
        orthonormalise(isa, &mut left, sides.rows);
        project(matrix.transposed(), &left, &mut right, cx)?;
    }
    if let Some(memory) = cx.memory() {
        right[..].clone_into(memory);
    }
    Ok(Components { left, right })
}

/// Turns zeros into the right vectors to start from.
fn start(right: &mut [f32], sides: Sides, cx: &mut PlanCx) {
    let (isa, random) = (cx.isa(), Random::new(cx.random_key(), 0));
    if let Some(remembered) = cx.memory().filter(|memory| memory.len() == right.len()) {
        right.copy_from_slice(remembered);
    }
    for (index, vector) in right.chunks_mut(sides.columns).enumerate() {
        // Noise keeps columns that were zero last step from being missed for good.
        let norm = reduce::sum_of_squares(isa, vector).sqrt();
        let kept = if norm > 1e-30 && norm.is_finite() { (1.0 / norm) as f32 } else { 0.0 };
        let noise = START_NOISE / (sides.columns as f32).sqrt();
        for (column, value) in vector.iter_mut().enumerate() {
            let warm = if kept > 0.0 { *value * kept } else { 0.0 };
            *value = warm + noise * (random.unit(index * sides.columns + column) - 0.5);
        }
    }
}

/// Writes `matrix` times each of `vectors` to `out`.
fn project(matrix: Matrix, vectors: &[f32], out: &mut [f32], cx: &mut PlanCx) -> Result<()> {
    #[derive(Default)]
    struct ByRow(Buffer<f32>);

    let count = out.len() / matrix.row_count();
    let vectors = Matrix::row_major(vectors, vectors.len() / count).transposed();
    cx.scratch(|ByRow(buffer), cx| {
        let by_row = grown(buffer, out.len())?;
        let rows = matrix.row_count().div_ceil(cx.context.threads()).next_multiple_of(PANEL);
        let panels = by_row.chunks_mut(rows * count).enumerate();
        cx.context.for_each(
            panels,
            || Ok(()),
            |(index, panel), (), _| {
                gemm::multiply(matrix.rows(index * rows, panel.len() / count), vectors, panel);
                Ok(())
            },
        )?;
        transpose(by_row, count, out);
        Ok(())
    })
}

/// Modified Gram-Schmidt, which keeps a position that is zero in every vector at exactly zero.
fn orthonormalise(isa: Isa, vectors: &mut [f32], len: usize) {
    for index in 0..vectors.len() / len {
        let (done, rest) = vectors.split_at_mut(index * len);
        let vector = &mut rest[..len];
        let mut energy = reduce::sum_of_squares(isa, vector);
        let mut scale = 0.0;
        // What is left after heavy cancellation is not orthogonal yet. If it cancels again, it is rounding.
        for _ in 0..2 {
            for basis in done.chunks(len) {
                update::add_scaled(isa, basis, -matrix::dot(isa, basis, vector), vector);
            }
            let before = std::mem::replace(&mut energy, reduce::sum_of_squares(isa, vector));
            if energy > 0.01 * before && energy > 1e-60 {
                scale = (1.0 / energy.sqrt()) as f32;
                break;
            }
        }
        vector.iter_mut().for_each(|value| *value *= scale);
    }
}
