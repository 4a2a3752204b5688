//! Reductions. Sums run in 16 lanes at every level, so their rounding is the same everywhere.

use super::dispatch::dispatch;
use super::isa::{LANES, Simd};
use super::{INFINITY, Isa, MAGNITUDE};

/// The largest magnitude among the finite values, or 0 if there are none.
pub(crate) fn max_finite_magnitude(isa: Isa, values: &[f32]) -> f32 {
    f32::from_bits(dispatch!(isa, max_scalar::<true>(values), |s| max_vector::<_, true>(s, values)))
}

/// The bits of the largest magnitude, which are [`INFINITY`] or more if any value is not finite.
pub(crate) fn max_magnitude_bits(isa: Isa, values: &[f32]) -> u32 {
    dispatch!(isa, max_scalar::<false>(values), |s| max_vector::<_, false>(s, values))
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
pub(crate) fn sum_of_squares(isa: Isa, values: &[f32]) -> f64 {
    squares_and_distance(isa, values, values, 0.0)[0]
}

/// The sums of squares of `a` and of `a - scale * b`, in one pass.
pub(crate) fn squares_and_distance(isa: Isa, a: &[f32], b: &[f32], scale: f32) -> [f64; 2] {
    assert_eq!(a.len(), b.len());
    // Short runs keep the rounding of the f32 partial sums small.
    const RUN: usize = 256 * LANES;
    let mut totals = [0.0; 2];
    for (a, b) in a.chunks(RUN).zip(b.chunks(RUN)) {
        let (a_vectors, b_vectors) = (a.as_chunks().0, b.as_chunks().0);
        let lanes = dispatch!(isa, squares_scalar(a_vectors, b_vectors, scale), |s| {
            squares_vector(s, a_vectors, b_vectors, scale)
        });
        let mut sums = lanes.map(|lanes| lanes.into_iter().map(f64::from).sum::<f64>());
        let mut done = a_vectors.len() * LANES;
        if !are_accurate(sums) && max_magnitude_bits(isa, a) | max_magnitude_bits(isa, b) != 0 {
            (sums, done) = ([0.0; 2], 0);
        }
        for (&a, &b) in a[done..].iter().zip(&b[done..]) {
            let difference = f64::from(a) - f64::from(scale * b);
            sums = [sums[0] + f64::from(a) * f64::from(a), sums[1] + difference * difference];
        }
        totals = [totals[0] + sums[0], totals[1] + sums[1]];
    }
    totals
}

/// Whether sums that were taken in `f32` are clear of overflow and underflow. If not, only `f64` will do.
pub(crate) fn are_accurate(squares: [f64; 2]) -> bool {
    (1e-25..f64::INFINITY).contains(&(squares[0] + squares[1]))
}

fn squares_scalar(a: &[[f32; LANES]], b: &[[f32; LANES]], scale: f32) -> [[f32; LANES]; 2] {
    let mut sums = [[0.0; LANES]; 2];
    for (index, (a, b)) in a.as_flattened().iter().zip(b.as_flattened()).enumerate() {
        let difference = a + -scale * b;
        sums[0][index % LANES] += a * a;
        sums[1][index % LANES] += difference * difference;
    }
    sums
}

#[inline(always)]
fn squares_vector<S: Simd>(s: S, a: &[[f32; LANES]], b: &[[f32; LANES]], scale: f32) -> [[f32; LANES]; 2] {
    let mut sums = [s.splat(0); 2];
    for (a, b) in a.iter().zip(b) {
        let a = s.load_ahead(a);
        let difference = s.add_f32(a, s.mul_f32(s.splat_f32(-scale), s.load_ahead(b)));
        sums = [s.add_f32(sums[0], s.mul_f32(a, a)), s.add_f32(sums[1], s.mul_f32(difference, difference))];
    }
    bytemuck::cast(sums)
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    cases.add("largest magnitude", |isa, input, out| out.word = max_magnitude_bits(isa, input.floats).into());
    cases.add("largest finite magnitude", |isa, input, out| {
        out.word = max_finite_magnitude(isa, input.floats).to_bits().into();
    });
    cases.add("sums of squares", |isa, input, out| {
        let [squares, distance] = squares_and_distance(isa, input.finite, out.floats, 0.9);
        out.word = squares.to_bits() ^ distance.to_bits().rotate_left(32);
    });
}
