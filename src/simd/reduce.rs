//! Reductions. Sums run in 16 lanes at every level, so their rounding is the same everywhere.

use super::isa::{LANES, Simd};
use super::level::dispatch;
use super::{INFINITY, Level, MAGNITUDE};

/// The largest magnitude among the finite values, or 0 if there are none.
pub(crate) fn max_finite_magnitude(level: Level, values: &[f32]) -> f32 {
    f32::from_bits(dispatch!(level, max_scalar::<true>(values), |s| max_vector::<_, true>(s, values)))
}

/// The bits of the largest magnitude, which are [`INFINITY`] or more if any value is not finite.
pub(crate) fn max_magnitude_bits(level: Level, values: &[f32]) -> u32 {
    dispatch!(level, max_scalar::<false>(values), |s| max_vector::<_, false>(s, values))
}

#[inline(always)]
fn max_scalar<const FINITE: bool>(values: &[f32]) -> u32 {
    values
        .iter()
        .map(|x| x.to_bits() & MAGNITUDE)
        .filter(|&bits| !FINITE || bits < INFINITY)
        .max()
        .unwrap_or(0)
}

#[inline(always)]
fn max_vector<S: Simd, const FINITE: bool>(s: S, values: &[f32]) -> u32 {
    // One more in the exponent turns non-finite magnitudes negative, so that they lose.
    let bias = if FINITE { 1 << 23 } else { 0 };
    let (vectors, tail) = values.as_chunks::<LANES>();
    let mut largest = s.splat(bias);
    for vector in vectors {
        largest = s.max(largest, s.add(s.magnitude(s.load_ahead(vector)), s.splat(bias)));
    }
    s.lanes(largest).into_iter().fold(max_scalar::<FINITE>(tail), |most, lane| most.max(lane - bias))
}

/// The sum of squares, which is finite exactly when every value is.
pub(crate) fn sum_of_squares(level: Level, values: &[f32]) -> f64 {
    // Short runs keep the rounding of the f32 partial sums small.
    let runs = values.chunks(256 * LANES).map(|run| {
        let (vectors, tail) = run.as_chunks::<{ 2 * LANES }>();
        let lanes = dispatch!(level, squares_scalar(vectors), |s| squares_vector(s, vectors));
        let sum: f64 = lanes.into_iter().map(f64::from).sum();
        // Outside this range f32 squares overflow or fade, and only f64 will do.
        if (1e-25..f64::INFINITY).contains(&sum) {
            sum + wide_squares(tail)
        } else if max_magnitude_bits(level, run) == 0 {
            0.0
        } else {
            wide_squares(run)
        }
    });
    runs.fold(0.0, |total, run| total + run)
}

fn wide_squares(values: &[f32]) -> f64 {
    values.iter().map(|&x| f64::from(x) * f64::from(x)).sum()
}

fn squares_scalar(vectors: &[[f32; 2 * LANES]]) -> [f32; 2 * LANES] {
    let mut sums = [0.0; 2 * LANES];
    for vector in vectors {
        for (sum, x) in sums.iter_mut().zip(vector) {
            *sum += x * x;
        }
    }
    sums
}

#[inline(always)]
fn squares_vector<S: Simd>(s: S, pairs: &[[f32; 2 * LANES]]) -> [f32; 2 * LANES] {
    let mut sums = [s.splat(0); 2];
    for pair in pairs {
        for (sum, vector) in sums.iter_mut().zip(pair.as_chunks::<LANES>().0) {
            let x = s.load_ahead(vector);
            *sum = s.add_f32(*sum, s.mul_f32(x, x));
        }
    }
    bytemuck::cast(sums)
}

#[cfg(test)]
pub(super) fn probes(probes: &mut super::catalogue::Probes) {
    probes.add("largest magnitude", |level, input, out| {
        out.word = max_magnitude_bits(level, input.floats).into()
    });
    probes.add("largest finite magnitude", |level, input, out| {
        out.word = max_finite_magnitude(level, input.floats).to_bits().into();
    });
    probes
        .add("sum of squares", |level, input, out| out.word = sum_of_squares(level, input.finite).to_bits());
}
