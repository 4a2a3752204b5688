//! The kernel of subspace iteration: `A * Q` and `A' * A * Q` for a thin `Q`, in one pass over the rows of `A`.
//!
//! Only the thin matrices are laid out for it. The rows are read where they lie.

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};

/// Vectors that are multiplied together. In the first product, [`GROUP`] columns of each fill the lanes.
pub(super) const GROUP: usize = 4;
/// Rows that go through both products while they are in cache.
pub(super) const PANEL: usize = 8;
/// Rows that are multiplied together in the first product. Their sums fill half the registers of AVX2.
pub(super) const TILE: usize = 4;
/// Runs of [`GROUP`] columns that a tile keeps in L1 while every group of vectors meets them.
const STRIP: usize = 256;

pub(super) type Lanes = [f32; LANES];
pub(super) type Panel<'a> = [&'a [f32]; PANEL];
/// For one group of vectors, a number for each row of a panel.
pub(super) type Projections = [[f32; GROUP]; PANEL];

/// Writes the dot product of each row with each vector. `vectors` has each group in turn, interleaved by
/// [`GROUP`] columns. `sums` is working room for each group.
pub(super) fn project(
    isa: Isa,
    panel: &Panel,
    vectors: &[Lanes],
    sums: &mut [[Lanes; TILE]],
    out: &mut [Projections],
) {
    let (whole, runs) = (panel[0].len() / GROUP, panel[0].len().div_ceil(GROUP));
    for (tile, rows) in panel.as_chunks::<TILE>().0.iter().enumerate() {
        sums.fill([[0.0; LANES]; TILE]);
        let mut add = |rows: [&[[f32; GROUP]]; TILE], first: usize| {
            for (sums, group) in sums.iter_mut().zip(vectors.chunks(runs)) {
                let group = &group[first..][..rows[0].len()];
                dispatch!(isa, project_scalar(rows, group, sums), |s| project_vector(s, rows, group, sums));
            }
        };
        for first in (0..whole).step_by(STRIP) {
            add(rows.map(|row| &row.as_chunks().0[first..whole.min(first + STRIP)]), first);
        }
        if whole < runs {
            add(rows.map(padded_tail).each_ref().map(std::slice::from_ref), whole);
        }
        for (out, sums) in out.iter_mut().zip(&*sums) {
            for (out, lanes) in out[tile * TILE..].iter_mut().zip(sums) {
                *out = bytemuck::cast::<_, [[f32; 4]; GROUP]>(*lanes).map(|[a, b, c, d]| (a + b) + (c + d));
            }
        }
    }
}

/// The values after the last whole run of `N`, and zeros.
fn padded_tail<const N: usize>(row: &[f32]) -> [f32; N] {
    let tail = row.as_chunks::<N>().1;
    std::array::from_fn(|i| tail.get(i).copied().unwrap_or_default())
}

fn project_scalar(rows: [&[[f32; GROUP]]; TILE], group: &[Lanes], sums: &mut [Lanes; TILE]) {
    for (row, sums) in rows.into_iter().zip(sums) {
        *sums = row.iter().zip(group).fold(*sums, |sums, (run, lanes)| {
            std::array::from_fn(|lane| sums[lane] + run[lane % GROUP] * lanes[lane])
        });
    }
}

#[inline(always)]
fn project_vector<S: Simd>(s: S, rows: [&[[f32; GROUP]]; TILE], group: &[Lanes], saved: &mut [Lanes; TILE]) {
    let mut sums = [s.load(&saved[0]), s.load(&saved[1]), s.load(&saved[2]), s.load(&saved[3])];
    for ((((lanes, a), b), c), d) in group.iter().zip(rows[0]).zip(rows[1]).zip(rows[2]).zip(rows[3]) {
        let lanes = s.load(lanes);
        for (sum, run) in sums.iter_mut().zip([a, b, c, d]) {
            *sum =
                s.add_f32(*sum, s.mul_f32(s.load(&[bytemuck::cast::<_, u128>(*run); LANES / GROUP]), lanes));
        }
    }
    for (saved, sum) in saved.iter_mut().zip(sums) {
        s.store(saved, sum);
    }
}

/// Adds each row, times its weight for a vector, to that vector in `sums`, which are interleaved by [`LANES`]
/// columns. The `next` panel is fetched meanwhile.
pub(super) fn combine(
    isa: Isa,
    panel: &Panel,
    next: &Panel,
    weights: &[Projections],
    sums: &mut [[Lanes; GROUP]],
) {
    let (sums, tail_sums) = sums.split_at_mut(panel[0].len() / LANES * weights.len());
    let add = |rows: [&[Lanes]; PANEL], sums: &mut [[Lanes; GROUP]]| {
        dispatch!(isa, combine_scalar(rows, weights, sums), |s| combine_vector(s, rows, next, weights, sums));
    };
    add(panel.map(|row| row.as_chunks().0), sums);
    if !tail_sums.is_empty() {
        add(panel.map(padded_tail).each_ref().map(std::slice::from_ref), tail_sums);
    }
}

fn combine_scalar(rows: [&[Lanes]; PANEL], weights: &[Projections], sums: &mut [[Lanes; GROUP]]) {
    for (run, sums) in sums.chunks_mut(weights.len()).enumerate() {
        for (sums, weights) in sums.iter_mut().zip(weights) {
            for (row, weights) in rows.iter().zip(weights) {
                for (sums, weight) in sums.iter_mut().zip(weights) {
                    *sums = std::array::from_fn(|lane| sums[lane] + weight * row[run][lane]);
                }
            }
        }
    }
}

#[inline(always)]
fn combine_vector<S: Simd>(
    s: S,
    rows: [&[Lanes]; PANEL],
    next: &Panel,
    weights: &[Projections],
    saved: &mut [[Lanes; GROUP]],
) {
    for (run, saved) in saved.chunks_exact_mut(weights.len()).enumerate() {
        let mut values = [&rows[0][run]; PANEL];
        for i in 0..PANEL {
            s.prefetch(next[i].as_ptr().wrapping_add(run * LANES).cast());
            values[i] = &rows[i][run];
        }
        for (saved, weights) in saved.iter_mut().zip(weights) {
            let mut sums = [s.load(&saved[0]), s.load(&saved[1]), s.load(&saved[2]), s.load(&saved[3])];
            for (values, weights) in values.iter().zip(weights) {
                let values = s.load(*values);
                for (sum, &weight) in sums.iter_mut().zip(weights) {
                    *sum = s.add_f32(*sum, s.mul_f32(s.splat_f32(weight), values));
                }
            }
            for (saved, sum) in saved.iter_mut().zip(sums) {
                s.store(saved, sum);
            }
        }
    }
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    let vectors = crate::simd::kernel_case::normal_deviates(1, 1 << 14);
    cases.add("both products of 4 vectors", move |isa, input, out| {
        let columns = (input.finite.len() / PANEL).clamp(1, 1100);
        let Some(sums) = out.floats.get_mut(..GROUP * columns.next_multiple_of(LANES)) else { return };
        for rows in input.finite.chunks_exact(PANEL * columns) {
            let panel = std::array::from_fn(|row| &rows[row * columns..][..columns]);
            let mut projections = [Projections::default()];
            project(isa, &panel, vectors.as_chunks().0, &mut [Default::default()], &mut projections);
            combine(isa, &panel, &panel, &projections, bytemuck::cast_slice_mut(sums));
        }
    });
}
