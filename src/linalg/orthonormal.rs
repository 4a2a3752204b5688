//! Modified Gram-Schmidt, which keeps a position that is zero in every vector at exactly zero.

use super::matrix::dot;
use crate::simd::{Isa, reduce, update};

/// A vector that keeps less of its energy through a pass is not orthogonal yet, and gets a second.
const HEAVY_CANCELLATION: f64 = 0.01;
/// With less of its energy left, a vector would magnify the rounding of its image above -60 dB.
const LEAST_KEPT: f64 = 1e-8;
/// The inverse of a shorter length is no `f32`.
const LEAST_ENERGY: f64 = 1e-60;

/// Makes `vectors` of `len` values orthonormal in order. One that depends on those before it becomes zero.
///
/// `images` is empty, or a linear function of each vector, and is then kept so.
pub(super) fn orthonormalise(isa: Isa, vectors: &mut [f32], len: usize, images: &mut [f32]) {
    let count = vectors.len() / len;
    let image_len = images.len() / count;
    for index in 0..count {
        let ((done, vector), (done_images, image)) =
            (vectors.split_at_mut(index * len), images.split_at_mut(index * image_len));
        let (vector, image) = (&mut vector[..len], &mut image[..image_len]);
        let mut energy = reduce::sum_of_squares(isa, vector);
        let least = LEAST_ENERGY.max(if image_len > 0 { LEAST_KEPT * energy } else { 0.0 });
        let mut scale = 0.0;
        // What cancels heavily a second time is rounding.
        for _ in 0..2 {
            for (earlier, basis) in done.chunks(len).enumerate() {
                let share = -dot(isa, basis, vector);
                update::add_scaled(isa, basis, share, vector);
                update::add_scaled(isa, &done_images[earlier * image_len..][..image_len], share, image);
            }
            let before = std::mem::replace(&mut energy, reduce::sum_of_squares(isa, vector));
            if energy > HEAVY_CANCELLATION * before && energy > least {
                scale = (1.0 / energy.sqrt()) as f32;
                break;
            }
        }
        for values in [vector, image] {
            values.iter_mut().for_each(|value| *value *= scale);
        }
    }
}
