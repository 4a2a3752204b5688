//! Low-rank factors as frames hold them, and their product.

use super::matrix::interleave;
use super::sides::Sides;
use crate::error::{Result, ensure, error};
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};
use crate::simd::store::Writer;
use crate::simd::{Isa, MAGNITUDE, Store};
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

/// Rows that are multiplied together. Their sums fill half the registers of AVX2.
const TILE: usize = 4;

/// [`Components`] laid out for multiplying. Each element's terms are rounded and summed in order, from zero.
pub(crate) struct Product {
    /// For each [`TILE`] of rows, that part of every vector.
    left: Storage<f32>,
    /// For each run of [`LANES`] columns, that run of every vector.
    right: Storage<f32>,
    columns: usize,
    count: usize,
}

/// What a product joins on its way out.
#[derive(Clone, Copy)]
pub(crate) enum Base<'a> {
    Zero,
    /// The product is added to these values.
    Plus(&'a [f32]),
    /// The product is subtracted from these.
    Minus(&'a [f32]),
}

impl Base<'_> {
    #[inline(always)]
    fn skip(self, len: usize) -> Self {
        match self {
            Self::Zero => Self::Zero,
            Self::Plus(values) => Self::Plus(&values[len..]),
            Self::Minus(values) => Self::Minus(&values[len..]),
        }
    }

    #[inline(always)]
    fn join(self, products: &[f32], out: &mut [f32]) {
        let pairs = out.iter_mut().zip(products);
        match self {
            Self::Zero => pairs.for_each(|(out, product)| *out = *product),
            Self::Plus(values) => {
                pairs.zip(values).for_each(|((out, product), value)| *out = value + product)
            }
            Self::Minus(values) => {
                pairs.zip(values).for_each(|((out, product), value)| *out = value - product)
            }
        }
    }
}

impl Product {
    pub(crate) fn new(components: Components, sides: Sides) -> Result<Self> {
        let (count, columns) = (components.right.len() / sides.columns, sides.columns);
        let mut left = Storage::zeros(count * sides.rows.next_multiple_of(TILE))?;
        interleave(&components.left, sides.rows, count, left.as_chunks_mut::<TILE>().0);
        drop(components.left);
        let mut right = Storage::zeros(count * columns.next_multiple_of(LANES))?;
        interleave(&components.right, columns, count, right.as_chunks_mut::<LANES>().0);
        Ok(Self { left, right, columns, count })
    }

    /// A number of elements, at least `least`, whose multiples cut the product where that costs no speed.
    pub(crate) fn piece_len(&self, least: usize) -> usize {
        least.next_multiple_of(TILE * self.columns)
    }

    /// Writes the elements from row-major position `start` on, joined to `base`.
    pub(crate) fn write(&self, isa: Isa, start: usize, base: Base, out: &mut [f32], store: Store) {
        let (mut at, columns) = (0, self.columns);
        while at < out.len() {
            let (row, first) = ((start + at) / columns, (start + at) % columns);
            let (tiles, base, out) = ((out.len() - at) / (TILE * columns), base.skip(at), &mut out[at..]);
            at += if first == 0 && row.is_multiple_of(TILE) && tiles > 0 {
                let out = &mut out[..tiles * TILE * columns];
                dispatch!(isa, self.write_rows_scalar(row, base, out), |s| self
                    .write_tiles(s, row, base, out, store));
                tiles * TILE * columns
            } else {
                let len = out.len().min(columns - first);
                let (at, out) = ((row, first), &mut out[..len]);
                dispatch!(isa, self.write_in_row(at, base, out));
                len
            };
        }
    }

    /// The left factor's tile that holds `row`.
    #[inline(always)]
    fn weights(&self, row: usize) -> &[[f32; TILE]] {
        &self.left.as_chunks().0[row / TILE * self.count..][..self.count]
    }

    /// Writes elements of one row, from column `first` on. The compiler vectorises this.
    #[inline(always)]
    fn write_in_row(&self, (row, first): (usize, usize), base: Base, out: &mut [f32]) {
        let (weights, mut at) = (self.weights(row), 0);
        while at < out.len() {
            let (run, lane) = ((first + at) / LANES, (first + at) % LANES);
            let mut sums = [0.0; LANES];
            for (weights, values) in
                weights.iter().zip(&self.right.as_chunks::<LANES>().0[run * self.count..])
            {
                for (sum, value) in sums.iter_mut().zip(values) {
                    *sum += weights[row % TILE] * value;
                }
            }
            let len = (LANES - lane).min(out.len() - at);
            base.skip(at).join(&sums[lane..][..len], &mut out[at..][..len]);
            at += len;
        }
    }

    fn write_rows_scalar(&self, row: usize, base: Base, out: &mut [f32]) {
        for (index, out) in out.chunks_mut(self.columns).enumerate() {
            self.write_in_row((row + index, 0), base.skip(index * self.columns), out);
        }
    }

    /// Writes whole tiles, from `row` on.
    #[inline(always)]
    fn write_tiles<S: Simd>(&self, s: S, row: usize, base: Base, out: &mut [f32], store: Store) {
        let (columns, whole) = (self.columns, self.columns / LANES);
        // Rows that do not start on a cache line cannot be streamed.
        let writer = Writer::new(s, if columns.is_multiple_of(LANES) { store } else { Store::Cached });
        let (runs, last_run) = self.right.as_chunks::<LANES>().0.split_at(whole * self.count);
        let sign = s.splat(if matches!(base, Base::Minus(_)) { !MAGNITUDE } else { 0 });
        for (tile, out) in out.chunks_mut(TILE * columns).enumerate() {
            let (weights, base) = (self.weights(row + tile * TILE), base.skip(tile * TILE * columns));
            let next_out = out.as_ptr_range().end;
            let mut rows = out.chunks_mut(columns).map(<[f32]>::as_chunks_mut::<LANES>);
            let [a, b, c, d] = std::array::from_fn(|_| rows.next().unwrap_or_default());
            let outs = a.0.iter_mut().zip(b.0).zip(c.0).zip(d.0);
            for (run, ((((a, b), c), d), values)) in outs.zip(runs.chunks_exact(self.count)).enumerate() {
                let mut sums = multiply(s, weights, values);
                if let Base::Plus(base) | Base::Minus(base) = base {
                    for (i, sum) in sums.iter_mut().enumerate() {
                        let base = &base[i * columns + run * LANES..][..LANES].as_chunks::<LANES>().0[0];
                        *sum = s.add_f32(s.load(base), s.xor(*sum, sign));
                    }
                }
                // The next tile is one stretch of memory, though this one's rows are four.
                if let Base::Minus(base) = base {
                    for line in TILE * run..TILE * (run + 1) {
                        s.prefetch(base.as_ptr().wrapping_add(TILE * columns + line * LANES).cast());
                        s.prefetch(next_out.wrapping_add(line * LANES).cast());
                    }
                }
                writer.put(a, sums[0]);
                writer.put(b, sums[1]);
                writer.put(c, sums[2]);
                writer.put(d, sums[3]);
            }
            if !last_run.is_empty() {
                let sums: [[f32; LANES]; TILE] = bytemuck::cast(multiply(s, weights, last_run));
                for (i, (out, sums)) in [a.1, b.1, c.1, d.1].into_iter().zip(&sums).enumerate() {
                    base.skip(i * columns + whole * LANES).join(sums, out);
                }
            }
        }
    }
}

/// One run of columns of a tile.
#[inline(always)]
fn multiply<S: Simd>(s: S, weights: &[[f32; TILE]], values: &[[f32; LANES]]) -> [S::Vector; TILE] {
    let mut sums = [s.splat(0); TILE];
    for (weights, values) in weights.iter().zip(values) {
        let values = s.load(values);
        for (sum, &weight) in sums.iter_mut().zip(weights) {
            *sum = s.add_f32(*sum, s.mul_f32(s.splat_f32(weight), values));
        }
    }
    sums
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    use crate::simd::kernel_case::normal_deviates;

    let left = Storage::from_slice(&normal_deviates(1, 1 << 16)).unwrap();
    let right = Storage::from_slice(&normal_deviates(2, 5 * 768)).unwrap();
    let products =
        [768, 37].map(|columns| Product { left: left.clone(), right: right.clone(), columns, count: 5 });
    cases.add("product of 5 components", move |isa, input, out| {
        let product = &products[usize::from(input.finite.len() < 5000)];
        let len = input.finite.len().min(product.columns << 13);
        let base = [Base::Zero, Base::Plus(input.finite), Base::Minus(input.finite)][len % 3];
        product.write(isa, 3, base, &mut out.floats[..len], input.store);
    });
}
