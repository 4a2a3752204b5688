//! A whole step of threshold coding with error feedback, in one pass over memory.

use super::select;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};
use crate::simd::store::Writer;
use crate::simd::update::Corrected;
use crate::simd::{Isa, MAGNITUDE, Store};

/// Sums of squares by lane: of what is left, and of what that gained over the decayed residual.
type Squares = [[f32; LANES]; 2];

/// Finds the values whose magnitude reaches `threshold`, as [`select::at_least`] does, and writes all values
/// to `left`, those less one threshold. Returns their number and the two [`Squares`], summed.
pub(crate) fn take(
    isa: Isa,
    values: Corrected,
    threshold: f32,
    left: &mut [f32],
    store: Store,
    positions: &mut [u32],
) -> (usize, [f64; 2]) {
    let len = left.len();
    assert!(
        values.gradient.len() == len
            && values.residual.len() == len
            && positions.len() >= len
            && threshold > 0.0
    );
    let (count, squares) =
        dispatch!(isa, take_scalar(values, threshold, left, positions, 0, (0, Squares::default())), |s| {
            take_vector(s, values, threshold, left, store, positions)
        });
    (count, squares.map(|lanes| lanes.into_iter().map(f64::from).sum()))
}

fn take_scalar(
    values: Corrected,
    threshold: f32,
    left: &mut [f32],
    positions: &mut [u32],
    first: usize,
    (mut count, mut squares): (usize, Squares),
) -> (usize, Squares) {
    for (index, left) in left.iter_mut().enumerate().skip(first) {
        let value = values.at(index);
        let large = value.to_bits() & MAGNITUDE >= threshold.to_bits();
        *left = value + if large { -threshold.copysign(value) } else { 0.0 };
        if large {
            positions[count] = index as u32;
            count += 1;
        }
        let gained = *left - values.decay * values.residual[index];
        squares[0][index % LANES] += *left * *left;
        squares[1][index % LANES] += gained * gained;
    }
    (count, squares)
}

#[inline(always)]
fn take_vector<S: Simd>(
    s: S,
    values: Corrected,
    threshold: f32,
    left: &mut [f32],
    store: Store,
    positions: &mut [u32],
) -> (usize, Squares) {
    let (gain, decay) = (s.splat_f32(values.gain), s.splat_f32(values.decay));
    let (below, negated) = (s.splat(threshold.to_bits() - 1), s.splat_f32(-threshold));
    let [gradient, residual] =
        [values.gradient, values.residual].map(|run| run.as_chunks::<LANES>().0.as_chunks::<4>().0);
    let mut squares = [s.splat(0); 2];
    let writer = Writer::new(s, store);
    let groups = gradient.iter().zip(residual).zip(left.as_chunks_mut::<LANES>().0.as_chunks_mut::<4>().0);
    let count = select::marked(
        s,
        groups,
        positions,
        #[inline(always)]
        |((gradient, residual), left)| {
            let mut large = [s.greater(below, below); 4];
            for (index, left) in left.iter_mut().enumerate() {
                let kept = s.mul_f32(decay, s.load_ahead(&residual[index]));
                let value = s.add_f32(s.mul_f32(gain, s.load_ahead(&gradient[index])), kept);
                large[index] = s.greater(s.magnitude(value), below);
                let rest =
                    s.add_f32(value, s.select(large[index], s.xor(negated, s.sign(value)), s.splat(0)));
                writer.put(left, rest);
                let gained = s.sub_f32(rest, kept);
                squares = [
                    s.add_f32(squares[0], s.mul_f32(rest, rest)),
                    s.add_f32(squares[1], s.mul_f32(gained, gained)),
                ];
            }
            large
        },
    );
    drop(writer);
    take_scalar(
        values,
        threshold,
        left,
        positions,
        gradient.len() * 4 * LANES,
        (count, bytemuck::cast(squares)),
    )
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("threshold with a residual", |isa, input, out| {
        let (_, positions, _) = bytemuck::pod_align_to_mut::<u8, u32>(out.bytes);
        let len = positions.len();
        let values = Corrected {
            gradient: &input.floats[..len],
            gain: 0.5,
            residual: &input.finite[..len],
            decay: 0.9,
        };
        let (count, squares) = take(isa, values, 3.5, &mut out.floats[..len], input.store, positions);
        positions[count..].iter_mut().take(8).for_each(|scratch| *scratch = 0);
        // Which NaN a sum of several keeps is up to the compiler.
        let [left, gained] = squares.map(|sum| if sum.is_nan() { 0 } else { sum.to_bits() });
        out.word = count as u64 ^ left ^ gained.rotate_left(32);
    });
}
