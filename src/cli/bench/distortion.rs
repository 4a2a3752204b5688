//! How far a decoded tensor is from its input.

use crate::{Result, Tensor, TypeEx, convert};

/// Elements widened to `f64` at a time.
const BLOCK_LEN: usize = 2048;
/// JSON has no infinities, and its `null` is taken to mean that nothing was lost.
const SNR_LIMIT_DB: f64 = 999.0;

/// The error over the finite floating-point inputs of one tensor or of many.
#[derive(Clone, Copy, Default)]
pub struct Distortion {
    /// Euclidean norms; sums of squares would overflow on large doubles.
    signal: f64,
    noise: f64,
    pub max_abs_error: f64,
    /// Finite values that came back infinite or NaN, and infinities or NaNs that came back as something else.
    pub broken_values: usize,
    /// Tensors with a non-zero value that came back all zeros.
    pub erased_tensors: usize,
}

impl Distortion {
    pub fn between(input: &Tensor, decoded: &Tensor) -> Result<Self> {
        let type_ex = input.layout().type_ex();
        let mut total = Self::default();
        if !type_ex.is_float() {
            return Ok(total);
        }
        let mut any_survivor = false;
        let (mut inputs, mut errors) = ([0f64; BLOCK_LEN], [0f64; BLOCK_LEN]);
        let block_bytes = BLOCK_LEN * type_ex.width();
        for (before, after) in
            input.as_bytes().chunks(block_bytes).zip(decoded.as_bytes().chunks(block_bytes))
        {
            let (inputs, errors) =
                (widen(before, type_ex, &mut inputs)?, widen(after, type_ex, &mut errors)?);
            for (x, slot) in inputs.iter_mut().zip(errors.iter_mut()) {
                let y = *slot;
                any_survivor |= y != 0.0;
                if !x.is_finite() {
                    total.broken_values += usize::from(*x != y && !(x.is_nan() && y.is_nan()));
                    (*x, *slot) = (0.0, 0.0);
                } else if y.is_finite() {
                    *slot = (*x - y).abs().min(f64::MAX);
                } else {
                    total.broken_values += 1;
                    *slot = x.abs();
                }
            }
            let (max_abs_error, noise) = largest_and_norm(errors);
            total = total.merge(Self {
                signal: largest_and_norm(inputs).1,
                noise,
                max_abs_error,
                ..Self::default()
            });
        }
        total.erased_tensors = usize::from(total.signal > 0.0 && !any_survivor);
        Ok(total)
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            signal: self.signal.hypot(other.signal).min(f64::MAX),
            noise: self.noise.hypot(other.noise).min(f64::MAX),
            max_abs_error: self.max_abs_error.max(other.max_abs_error),
            broken_values: self.broken_values + other.broken_values,
            erased_tensors: self.erased_tensors + other.erased_tensors,
        }
    }

    /// `None` when every value came back.
    pub fn snr_db(&self) -> Option<f64> {
        match (self.noise > 0.0, self.broken_values) {
            (true, _) => Some((20.0 * (self.signal / self.noise).log10()).clamp(-SNR_LIMIT_DB, SNR_LIMIT_DB)),
            (false, 0) => None,
            (false, _) => Some(0.0),
        }
    }
}

fn widen<'a>(bytes: &[u8], type_ex: TypeEx, room: &'a mut [f64]) -> Result<&'a mut [f64]> {
    let wide = &mut room[..bytes.len() / type_ex.width()];
    convert(bytes, type_ex, bytemuck::cast_slice_mut(wide), TypeEx::Double)?;
    Ok(wide)
}

fn largest_and_norm(finite: &[f64]) -> (f64, f64) {
    let largest = finite.iter().map(|x| x.abs().to_bits()).max().map_or(0.0, f64::from_bits);
    let scale = largest.max(f64::MIN_POSITIVE);
    let inverse = scale.recip();
    (largest, scale * finite.iter().map(|x| (x * inverse).powi(2)).sum::<f64>().sqrt())
}

#[cfg(test)]
mod tests {
    use crate::TensorView;

    use super::*;

    fn between(input: &[f64], decoded: &[f64]) -> Distortion {
        let tensor = |values| TensorView::from_slice::<f64>(values).to_tensor().unwrap();
        Distortion::between(&tensor(input), &tensor(decoded)).unwrap()
    }

    #[test]
    fn snr_holds_at_any_magnitude() {
        for scale in [1.0, 1e-300, 1e300] {
            let distortion = between(&[3.0 * scale, 4.0 * scale], &[3.0 * scale, 4.5 * scale]);
            assert!((distortion.snr_db().unwrap() - 20.0).abs() < 1e-9);
            assert!((distortion.max_abs_error / scale - 0.5).abs() < 1e-9);
        }
    }

    #[test]
    fn only_an_unchanged_tensor_has_no_snr() {
        let kept = [1.0, f64::NAN, f64::INFINITY];
        assert_eq!(between(&kept, &kept).snr_db(), None);
        assert_eq!(between(&kept, &[1.0, f64::NAN, 127.0]).snr_db(), Some(0.0));
        let overflowed = between(&[7e4], &[f64::INFINITY]);
        assert_eq!((overflowed.snr_db(), overflowed.broken_values), (Some(0.0), 1));
        assert_eq!(between(&[0.0], &[1.0]).snr_db(), Some(-SNR_LIMIT_DB));
        assert_eq!((between(&[0.1], &[0.0]).erased_tensors, between(&[0.0], &[0.0]).erased_tensors), (1, 0));
    }
}
