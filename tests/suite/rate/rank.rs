//! `rank=`: better than either of its parts at equal bytes.

use gradpack::SimdLevel;

use super::*;
use crate::lowrank::outer_products;

/// Asserts that at the size of `LOWRANK:rank={rank}`, `rank=32` beats it and plain `RATE` by `margin` dB.
fn assert_beats_both(values: &[f32], shape: &[usize], rank: usize, margin: f64) {
    let frame = compress(&format!("LOWRANK:rank={rank}"), values, shape);
    let (bits, low_rank) =
        (8.0 * (frame.len() - HEADER) as f64 / values.len() as f64, snr_db(values, &decompress(&frame)));
    let [plain, both] = ["", ",rank=32"].map(|options| snr_at(bits, options, values, shape));
    assert!(
        both > plain.max(low_rank) + margin,
        "{both} against {plain} and {low_rank} at {bits} bits on {shape:?}"
    );
}

#[test]
fn a_decaying_spectrum_gains_over_both_parts() {
    let strengths: Vec<f32> = (1..=100).map(|index| 1.0 / index as f32).collect();
    let values = outer_products(1, [256, 320], &strengths);
    for rank in [1, 4, 12] {
        assert_beats_both(&values, &[256, 320], rank, 2.0);
    }
}

#[test]
fn factors_are_left_out_where_they_would_not_pay() {
    let noise = gaussian(2, 200 * 300, 1.0);
    let mut holed = outer_products(3, [200, 300], &[1.0]);
    holed.iter_mut().zip(&noise).for_each(|(value, noise)| *value *= f32::from(*noise > 0.0));
    for (values, shape) in [(&noise, &[200, 300][..]), (&noise, &[60_000]), (&holed, &[200, 300])] {
        assert!(snr_at(1.0, ",rank=16", values, shape) > snr_at(1.0, "", values, shape) - 0.02, "{shape:?}");
    }
}

#[test]
fn factors_give_the_same_bytes_and_values_at_every_level() {
    let strengths: Vec<f32> = (1..=20).map(|index| 1.0 / index as f32).collect();
    for shape in [[37, 53], [450, 601]] {
        let values = outer_products(6, shape, &strengths);
        let (view, compressor) =
            (TensorView::new(&values, &shape).unwrap(), compressor("RATE:bits=4,rank=9"));
        let frame = compressor.compress(&view, &mut context()).unwrap();
        let decoded = decompress(&frame);
        assert!(
            snr_db(&values, &decoded) > snr_at(4.0, "", &values, &shape) + 3.0,
            "the factors were not used"
        );
        for (level, threads) in SimdLevel::available().flat_map(|level| [(level, 1), (level, 3)]) {
            let mut cx = context();
            cx.set_simd(level).unwrap();
            cx.set_threads(threads).unwrap();
            assert!(compressor.compress(&view, &mut cx).unwrap() == frame, "{level}");
            assert!(
                bits(&floats(&REGISTRY.decompress(&frame, &mut cx).unwrap())) == bits(&decoded),
                "{level}"
            );
        }
    }
}

#[test]
fn factors_shrink_a_frame_of_a_given_quality() {
    let mut values = outer_products(4, [150, 200], &[1.0, 1.0]);
    values.iter_mut().zip(gaussian(5, 30_000, 0.05)).for_each(|(value, noise)| *value += noise);
    for goal in ["snr=35", "max_error=0.05"] {
        let [plain, factored] =
            ["", ",rank=8"].map(|rank| compress(&format!("RATE:{goal}{rank}"), &values, &[150, 200]));
        assert!(2 * factored.len() < plain.len(), "{goal}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_gradient_matrices_gain_over_both_parts() {
    for stem in ["gpt2-f32", "smollm-bf16", "resnet18-f32"] {
        for tensor in shared_gradients(stem).iter().filter(|tensor| tensor.layout().len() > 100_000) {
            for rank in [2, 16] {
                assert_beats_both(&floats(tensor), tensor.layout().shape(), rank, 0.0);
            }
        }
    }
}

#[test]
fn under_feedback_scattered_zeros_do_not_crowd_out_the_factors() {
    let (left, right, gates) = (gaussian(1, 128, 1.0), gaussian(2, 256, 1.0), gaussian(3, 128 * 256, 1.0));
    let value = |index: usize| {
        if gates[index] > 1.3 || index < 256 { 0.0 } else { left[index / 256] * right[index % 256] }
    };
    let values: Vec<f32> = (0..128 * 256).map(value).collect();
    let options = gradpack::FeedbackOptions::default();
    let mut feedback = gradpack::ErrorFeedback::new(compressor("RATE:bits=0.3,rank=4"), options).unwrap();
    let view = gradpack::TensorView::new(&values, &[128, 256]).unwrap();
    let decoded = decompress(&feedback.compress("w", &view, &mut context()).unwrap());
    assert!(snr_db(&values, &decoded) > 9.0 && decoded[..256] == [0.0; 256]);
}
