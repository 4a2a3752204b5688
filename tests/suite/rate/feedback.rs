//! Steps of error feedback, and summing their frames.

use gradpack::{ErrorFeedback, FeedbackOptions};

use super::*;
use crate::lowrank::outer_products;

#[test]
fn error_feedback_and_summing_deliver_everything() {
    for descriptor in ["RATE:bits=1", "RATE:bits=1,rank=4"] {
        let mut feedback =
            ErrorFeedback::new(compressor(descriptor), FeedbackOptions::default().decay(1.0)).unwrap();
        let (mut given, mut received, mut cx) = (vec![0.0; 96 * 80], vec![0.0; 96 * 80], context());
        for step in 0..40 {
            let mut gradient = outer_products(6, [96, 80], &[1e-3, 1e-3]);
            gradient.iter_mut().zip(gaussian(step, 96 * 80, 1e-3)).for_each(|(value, noise)| *value += noise);
            let frame =
                feedback.compress("w", &TensorView::new(&gradient, &[96, 80]).unwrap(), &mut cx).unwrap();
            feedback.commit();
            REGISTRY.accumulate(&frame, &mut received, 1.0, &mut cx).unwrap();
            given.iter_mut().zip(gradient).for_each(|(sum, value)| *sum += value);
        }
        let snr = snr_db(&given, &received);
        assert!(snr > 30.0, "{descriptor}: the residual grows, to {snr} dB");
        received.iter_mut().zip(feedback.residual("w").unwrap()).for_each(|(sum, residual)| *sum += residual);
        assert!(snr_db(&given, &received) > 110.0, "{descriptor}: something was lost");
    }
}

#[test]
fn what_the_last_step_left_costs_nothing_when_the_tensor_changes() {
    const SHAPE: [usize; 2] = [260, 280];
    let (len, mut cx) = (SHAPE[0] * SHAPE[1], context());
    for (bits, options) in [(1.5, ""), (0.5, ",rank=8")] {
        // With no residual carried over, a step differs from a lone frame only by what the codec remembers.
        let compressor = compressor(&format!("RATE:bits={bits}{options}"));
        let new = || ErrorFeedback::new(compressor.clone(), FeedbackOptions::default().decay(0.0)).unwrap();
        let mut feedback = new();
        let steps = [
            (1.0, 1.0),
            (1.0, 1.0),
            (1e9, 1.0),
            (1e-9, 1.0),
            (1e-9, 0.0),
            (1.0, 3.0),
            (1e-30, 1.0),
            (1.0, 0.1),
        ];
        for (seed, (scale, strength)) in (0..).zip(steps) {
            let mut values = outer_products(seed, SHAPE, &[4e-3 * strength, 2e-3 * strength]);
            values
                .iter_mut()
                .zip(uneven(seed, SHAPE))
                .for_each(|(value, noise)| *value = scale * (*value + noise));
            let (view, mut restored) = (TensorView::new(&values, &SHAPE).unwrap(), new());
            restored.restore(&feedback.save()).unwrap();
            let frame = feedback.compress("w", &view, &mut cx).unwrap();
            feedback.commit();
            assert!(restored.compress("w", &view, &mut cx).unwrap() == frame, "step {seed}{options}");
            assert!((budget(bits, len) * 95 / 100..=budget(bits, len) + HEADER).contains(&frame.len()));
            let (snr, alone) = (snr_db(&values, &decompress(&frame)), snr_at(bits, options, &values, &SHAPE));
            assert!(snr > alone - 0.25, "{snr} dB against {alone} at step {seed}{options}");
        }
    }
}

#[test]
fn summing_adds_exactly_what_decoding_gives() {
    for shape in [[700, 403], [300, 1024], [9, 7001], [5003, 12]] {
        let mut values = outer_products(1, shape, &[4e-3]);
        values.iter_mut().zip(uneven(2, shape)).for_each(|(value, noise)| *value += noise);
        values.iter_mut().step_by(4095).for_each(|value| *value = 0.0);
        values[4096] = 1.0;
        for descriptor in ["RATE:bits=2", "RATE:bits=2,rank=3"] {
            let (frame, mut sum) = (compress(descriptor, &values, &shape), values.clone());
            REGISTRY.accumulate(&frame, &mut sum, -0.5, &mut context()).unwrap();
            let expected =
                values.iter().zip(decompress(&frame)).map(|(value, decoded)| value - 0.5 * decoded);
            assert!(expected.eq(sum), "{descriptor} {shape:?}");
        }
    }
}
