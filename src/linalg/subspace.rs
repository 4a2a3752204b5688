//! Power iteration: the leading components of a tensor seen as a matrix.

use super::matrix;
use crate::codec::PlanCx;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::gemm::{self, Matrix};
use crate::simd::random::Random;
use crate::simd::{Isa, reduce, update};
use crate::tensor::{Layout, Storage, TensorView};

/// Bounds the work that a frame can ask of a decoder for each element.
pub(crate) const MAX_RANK: usize = 256;
/// Peaks between these keep every product and sum of squares here well within `f32`.
pub(crate) const SAFE_PEAKS: std::ops::Range<f32> = 1e-12..1e12;
/// Threads take multiples of this many rows of a product. That keeps each row in its place among the
/// multiplier's tiles, so that the thread count does not show in its rounding.
const PANEL: usize = 192;

/// A tensor's dimensions, joined into two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sides {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Sides {
    /// The split of the dimensions that is nearest to square, which makes the smallest factors.
    /// A vector is one row.
    pub(crate) fn of(layout: &Layout) -> Self {
        if layout.is_empty() {
            return Self { rows: 0, columns: 0 };
        }
        let splits = (0..layout.rank().max(1)).map(|split| layout.shape()[..split].iter().product());
        let sides = splits.map(|rows| Self { rows, columns: layout.len() / rows });
        sides.min_by_key(|sides| sides.both()).expect("there is at least one split")
    }

    /// The sides that a frame states, if its elements make such a matrix.
    pub(crate) fn stated(layout: &Layout, columns: usize) -> Option<Self> {
        let fits = !layout.is_empty() && layout.len().is_multiple_of(columns);
        fits.then(|| Self { rows: layout.len() / columns, columns })
    }

    /// The length of one component's two vectors.
    pub(crate) fn both(self) -> usize {
        self.rows + self.columns
    }
}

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

/// A matrix as a sum of outer products, roughly the largest first. Each vector is contiguous.
pub(crate) struct Components {
    /// Orthonormal, or zero where the matrix has no more to give.
    pub(crate) left: Storage<f32>,
    pub(crate) right: Storage<f32>,
}

impl Components {
    pub(crate) fn zeros(sides: Sides, rank: usize) -> Result<Self> {
        Ok(Self { left: Storage::zeros(rank * sides.rows)?, right: Storage::zeros(rank * sides.columns)? })
    }

    /// Starts from the right vectors of the last step if `cx` remembers any, and leaves the new ones there.
    /// The peak of `values` is among the [`SAFE_PEAKS`].
    pub(crate) fn find(
        values: &[f32],
        sides: Sides,
        rank: usize,
        iterations: usize,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let (isa, matrix) = (cx.isa(), Matrix::row_major(values, sides.columns));
        let Self { mut left, mut right } = Self::zeros(sides, rank)?;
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
        Ok(Self { left, right })
    }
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
        let noise = 1e-3 / (sides.columns as f32).sqrt();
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

    let rank = out.len() / matrix.row_count();
    let vectors = Matrix::row_major(vectors, vectors.len() / rank).transposed();
    cx.scratch(|ByRow(buffer), cx| {
        let by_row = grown(buffer, out.len())?;
        let rows = matrix.row_count().div_ceil(cx.context.threads()).next_multiple_of(PANEL);
        let panels = by_row.chunks_mut(rows * rank).enumerate();
        cx.context.for_each(
            panels,
            || Ok(()),
            |(index, panel), (), _| {
                gemm::multiply(matrix.rows(index * rows, panel.len() / rank), vectors, panel);
                Ok(())
            },
        )?;
        transpose(by_row, rank, out);
        Ok(())
    })
}

/// Writes the columns of a thin row-major matrix one after another.
pub(crate) fn transpose(values: &[f32], columns: usize, out: &mut [f32]) {
    for (column, out) in out.chunks_mut(values.len() / columns).enumerate() {
        out.iter_mut().zip(values[column..].iter().step_by(columns)).for_each(|(out, &value)| *out = value);
    }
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
