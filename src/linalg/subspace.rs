//! Subspace iteration: the leading components of a tensor seen as a matrix.

use std::ops::Range;

use super::gram::{self, GROUP, Lanes, PANEL, Panel, Projections, TILE};
use super::matrix::{dot, interleave, transpose};
use super::orthonormal::orthonormalise;
use super::product::Components;
use super::sides::Sides;
use crate::codec::PlanCx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::isa::LANES;
use crate::simd::random::Random;
use crate::simd::{Isa, reduce, update};
use crate::tensor::TensorView;

/// Sums of squares between these keep every product here well within `f32`.
const SAFE_ENERGIES: Range<f64> = 1e-24..1e32;
/// The length of the noise that joins each unit vector of a warm start.
const START_NOISE: f32 = 1e-3;
/// These rounds, each on one row in [`ROW_STRIDE`], stand in for the first. On gradients they leave about
/// 0.2 dB less error than it would, in a quarter of its time.
const SAMPLED_ROUNDS: usize = 2;
const ROW_STRIDE: usize = 8;
/// A sample has at least this many rows for each component, and for no fewer than 8 components.
const ROWS_PER_COMPONENT: usize = 6;
/// Threads take parts of at least this many rows, and of 8 for each component, so that adding up their sums
/// costs little. The parts follow from the size alone, so the thread count does not show in the rounding.
const PART_ROWS: usize = 192;
const MAX_PARTS: usize = 16;

/// Lends `work` all of `input` as `f32`, copied only if it is not so already.
pub(crate) fn with_floats<R>(
    input: &TensorView,
    cx: &mut PlanCx,
    work: impl FnOnce(&[f32], &mut PlanCx) -> Result<R>,
) -> Result<R> {
    #[derive(Default)]
    struct Floats(Buffer<f32>);

    if let Some(floats) = input.as_floats() {
        return work(floats, cx);
    }
    cx.scratch(|Floats(buffer), cx| {
        let floats = grown(buffer, input.layout().len())?;
        cx.read(input, 0, floats)?;
        work(floats, cx)
    })
}

/// A row-major matrix, and the sums of squares that guide the iteration.
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    pub(crate) sides: Sides,
    row_energies: Vec<f32>,
    pub(crate) energy: f64,
}

/// A row to multiply, and how many rows it stands for.
type WeightedRow = (usize, f32);

impl<'a> Matrix<'a> {
    /// `None` if a value is not finite, or they are too small or too large to square in `f32`.
    pub(crate) fn new(values: &'a [f32], sides: Sides, cx: &mut PlanCx) -> Result<Option<Self>> {
        let (isa, mut row_energies) = (cx.isa(), vec![0.0; sides.rows]);
        let parts = row_energies.chunks_mut(PART_ROWS).zip(values.chunks(PART_ROWS * sides.columns));
        cx.context.for_each(
            parts,
            || Ok(()),
            |(energies, rows), (), _| {
                for (energy, row) in energies.iter_mut().zip(rows.chunks(sides.columns)) {
                    *energy = dot(isa, row, row);
                }
                Ok(())
            },
        )?;
        let energy = row_energies.iter().copied().map(f64::from).sum();
        Ok(SAFE_ENERGIES.contains(&energy).then_some(Self { values, sides, row_energies, energy }))
    }

    /// The elements in rows that are not all zeros.
    pub(crate) fn nonzero_len(&self) -> usize {
        self.row_energies.iter().filter(|&&energy| energy > 0.0).count() * self.sides.columns
    }

    /// Starts from the right vectors of the last step if `cx` remembers any, and leaves the new ones there.
    pub(crate) fn leading_components(
        &self,
        count: usize,
        iterations: usize,
        cx: &mut PlanCx,
    ) -> Result<Components> {
        // Any start will do, so with no seed given it is a fixed one, and equal inputs give equal frames.
        let key = cx.context.seed.unwrap_or_default().key();
        let (isa, Sides { rows, columns }) = (cx.isa(), self.sides);
        let Components { mut left, mut right } = Components::zeros(self.sides, count)?;
        if let Some(remembered) = cx.memory().filter(|memory| memory.len() == right.len()) {
            right.copy_from_slice(remembered);
        }
        // Noise keeps columns that were zero last step from being missed for good.
        add_noise(isa, &mut right, columns, Random::new(key, 0));
        let sampled = (rows / ROW_STRIDE).max(ROWS_PER_COMPONENT * count.max(8));
        let samples = iterations > 1 && SAMPLED_ROUNDS * sampled < rows;
        let sampled_rounds = if samples { SAMPLED_ROUNDS } else { 0 };
        let all: Vec<WeightedRow> = (0..rows).map(|row| (row, 1.0)).collect();
        for round in 0..sampled_rounds + iterations - usize::from(samples) {
            let random = Random::new(key.wrapping_add(1 + round as u64), 0);
            if round > 0 {
                restart_lost(isa, &mut right, columns, random);
            }
            if round < sampled_rounds {
                self.multiply(&self.sample_rows(sampled, random.unit(0)), &mut right, &mut [], cx)?;
            } else {
                self.multiply(&all, &mut right, &mut left, cx)?;
                orthonormalise(isa, &mut left, rows, &mut right);
            }
        }
        if let Some(memory) = cx.memory() {
            right[..].clone_into(memory);
        }
        Ok(Components { left, right })
    }

    /// About `wanted` rows, each drawn with a chance in proportion to its energy. An even draw would miss the
    /// few large rows that decide many gradients. `phase`, from 0 to 1, picks one of the possible draws.
    fn sample_rows(&self, wanted: usize, mut phase: f32) -> Vec<WeightedRow> {
        let chance = |energy: f32, factor: f64| (f64::from(energy) * factor).min(1.0);
        // No chance passes 1, so the other rows' chances are raised to make up the number.
        let factor = (0..3).fold(wanted as f64 / self.energy, |factor, _| {
            factor * wanted as f64
                / self.row_energies.iter().map(|&energy| chance(energy, factor)).sum::<f64>()
        });
        let mut rows = Vec::with_capacity(wanted + 1);
        for (row, &energy) in self.row_energies.iter().enumerate() {
            let chance = chance(energy, factor) as f32;
            phase += chance;
            if phase >= 1.0 && chance > 0.0 {
                phase -= 1.0;
                rows.push((row, 1.0 / chance));
            }
        }
        rows
    }

    /// With `A` the given rows: writes `A * right` to `left` unless that is empty, and replaces `right` with
    /// `A' * A * right`. Both are divided by the matrix's norm, to stay within range.
    fn multiply(
        &self,
        rows: &[WeightedRow],
        right: &mut [f32],
        left: &mut [f32],
        cx: &mut PlanCx,
    ) -> Result<()> {
        #[derive(Default)]
        struct ThinMatrices([Buffer<f32>; 3]);

        let (isa, columns) = (cx.isa(), self.sides.columns);
        let count = right.len() / columns;
        let width = count.next_multiple_of(GROUP);
        let part_rows = rows.len().div_ceil(MAX_PARTS).max(PART_ROWS).max(8 * count).next_multiple_of(PANEL);
        let (group_len, sums_len) =
            (GROUP * columns.next_multiple_of(GROUP), width * columns.next_multiple_of(LANES));
        cx.scratch(|ThinMatrices([vectors, by_row, sums]), cx| {
            let vectors = grown(vectors, width / GROUP * group_len)?;
            vectors.fill(0.0);
            for (group, out) in right.chunks(GROUP * columns).zip(vectors.chunks_mut(group_len)) {
                interleave(group, columns, GROUP, out.as_chunks_mut::<GROUP>().0);
            }
            let (vectors, by_row) = (vectors.as_chunks().0, grown(by_row, rows.len() * width)?);
            let sums = grown(sums, rows.len().div_ceil(part_rows) * sums_len)?;
            let parts = rows
                .chunks(part_rows)
                .zip(by_row.chunks_mut(part_rows * width))
                .zip(sums.chunks_mut(sums_len));
            cx.context.for_each(
                parts,
                || Ok((vec![Default::default(); width / GROUP], vec![Default::default(); width / GROUP])),
                |((rows, by_row), sums), (room, projections), _| {
                    self.multiply_part(isa, rows, vectors, (room, projections), by_row, sums);
                    Ok(())
                },
            )?;
            if !left.is_empty() {
                transpose(by_row, width, left);
            }
            let Some((total, others)) = sums.split_at_mut_checked(sums_len) else { return Ok(()) };
            for other in others.chunks(sums_len) {
                update::add_scaled(isa, other, 1.0, total);
            }
            for (index, vector) in right.chunks_mut(columns).enumerate() {
                let mut runs = total.as_chunks::<LANES>().0[index..].iter().step_by(width);
                let (whole, tail) = vector.as_chunks_mut();
                whole.iter_mut().zip(&mut runs).for_each(|(out, run)| *out = *run);
                tail.iter_mut().zip(runs.flatten()).for_each(|(out, value)| *out = *value);
            }
            Ok(())
        })
    }

    fn multiply_part(
        &self,
        isa: Isa,
        rows: &[WeightedRow],
        vectors: &[Lanes],
        (room, projections): (&mut [[Lanes; TILE]], &mut [Projections]),
        by_row: &mut [f32],
        sums: &mut [f32],
    ) {
        let columns = self.sides.columns;
        let (scale, mut by_row) =
            ((1.0 / self.energy.sqrt()) as f32, by_row.as_chunks_mut::<GROUP>().0.iter_mut());
        // A short panel repeats the last row, with a weight of zero.
        let panel = |first: usize| -> Panel {
            std::array::from_fn(|i| {
                &self.values[rows[(first + i).min(rows.len() - 1)].0 * columns..][..columns]
            })
        };
        sums.fill(0.0);
        for first in (0..rows.len()).step_by(PANEL) {
            gram::project(isa, &panel(first), vectors, room, projections);
            for i in 0..PANEL {
                let weight = scale * rows.get(first + i).map_or(0.0, |&(_, weight)| weight);
                for group in projections.iter_mut() {
                    group[i] = group[i].map(|projection| projection * weight);
                    by_row.next().into_iter().for_each(|out| *out = group[i]);
                }
            }
            gram::combine(
                isa,
                &panel(first),
                &panel(first + PANEL),
                projections,
                bytemuck::cast_slice_mut(sums),
            );
        }
    }
}

/// Scales each of `vectors` to length 1 and adds a little noise. One of zeros, or not finite, becomes noise alone.
fn add_noise(isa: Isa, vectors: &mut [f32], len: usize, random: Random) {
    for (index, vector) in vectors.chunks_mut(len).enumerate() {
        let norm = reduce::sum_of_squares(isa, vector).sqrt();
        let is_usable = norm > 1e-30 && norm.is_finite();
        let (kept, noise) = if is_usable { ((1.0 / norm) as f32, START_NOISE) } else { (0.0, 1.0) };
        if !is_usable {
            vector.fill(0.0);
        }
        let noise = noise / (len as f32).sqrt();
        for (position, value) in (index * len..).zip(vector) {
            *value = *value * kept + noise * (random.unit(position) - 0.5);
        }
    }
}

/// Orthonormalises `vectors`, with a random one for each that depends on the others.
fn restart_lost(isa: Isa, vectors: &mut [f32], len: usize, random: Random) {
    orthonormalise(isa, vectors, len, &mut []);
    let mut any_lost = false;
    for (index, vector) in vectors.chunks_mut(len).enumerate() {
        if vector.iter().all(|&value| value == 0.0) {
            (index * len..).zip(vector).for_each(|(position, value)| *value = random.unit(position) - 0.5);
            any_lost = true;
        }
    }
    if any_lost {
        orthonormalise(isa, vectors, len, &mut []);
    }
}
