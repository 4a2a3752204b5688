//! Large matrices under error feedback, which are planned from a sample.

use gradpack::{ErrorFeedback, FeedbackOptions, SimdLevel, TypeEx};

use super::*;

/// Rows are no multiple of a block, and nor is the last chunk.
const SHAPE: [usize; 2] = [601, 901];
const LEN: usize = SHAPE[0] * SHAPE[1];

/// With no residual carried over, a step codes the values that it is given.
fn forgetful(descriptor: &str) -> ErrorFeedback {
    ErrorFeedback::new(compressor(descriptor), FeedbackOptions::default().decay(0.0)).unwrap()
}

fn step(feedback: &mut ErrorFeedback, values: &[f32]) -> Vec<u8> {
    let frame = feedback.compress("w", &TensorView::new(values, &SHAPE).unwrap(), &mut context()).unwrap();
    feedback.commit();
    frame
}

#[test]
fn it_costs_under_a_tenth_of_a_decibel() {
    const STEPS: u64 = 8;
    for (bits, options) in [(0.7, ""), (1.5, ""), (9.0, ""), (3.0, ",rounding=stochastic")] {
        let (mut feedback, mut loss) = (forgetful(&format!("RATE:bits={bits}{options}")), 0.0);
        for seed in 0..STEPS {
            let values = uneven(seed, SHAPE);
            let frame = step(&mut feedback, &values);
            assert!((budget(bits, LEN) * 95 / 100..=budget(bits, LEN) + HEADER).contains(&frame.len()));
            loss += snr_at(bits, options, &values, &SHAPE) - snr_db(&values, &decompress(&frame));
        }
        assert!(loss < 0.1 * STEPS as f64, "{loss} dB in all at {bits}{options}");
    }
}

#[test]
fn a_sample_that_misleads_costs_neither_the_budget_nor_quality() {
    let ordinary = uneven(1, SHAPE);
    let changed = |change: &dyn Fn(usize, f32) -> f32| (0..LEN).map(|i| change(i, ordinary[i])).collect();
    let hidden = [
        ("a few large rows", changed(&|i, x| if i / SHAPE[1] % 97 == 5 { 1e5 * x } else { x })),
        ("one row", changed(&|i, x| if i / SHAPE[1] == 300 { x } else { 0.0 })),
        ("offset", changed(&|_, x| x + 1.0)),
        ("zeros", vec![0.0; LEN]),
    ];
    for (name, values) in awkward(LEN).into_iter().chain(hidden) {
        let mut feedback = forgetful("RATE:bits=2");
        step(&mut feedback, &ordinary);
        for values in [&values, &ordinary] {
            let frame = step(&mut feedback, values);
            assert!(frame.len() <= budget(2.0, LEN) + HEADER, "{name}");
            let (snr, alone) = (snr_db(values, &decompress(&frame)), snr_at(2.0, "", values, &SHAPE));
            // Its size jumps as the step moves, so even without feedback nearly equal budgets differ by 2 dB.
            let slack = if name == "disguised" && *values != ordinary { 1.0 } else { 0.6 };
            assert!(snr > alone - slack || alone.is_nan() || snr > 130.0, "{name}: {snr} dB against {alone}");
        }
    }
}

#[test]
fn a_matrix_that_is_only_just_smooth_keeps_its_factors() {
    let mut feedback = forgetful("RATE:bits=2");
    for seed in 0..12 {
        let (noise, by_row) = (gaussian(seed, LEN, 1.0), gaussian(seed + 50, SHAPE[0], 2.7));
        let trend = |i: usize| by_row[i / SHAPE[1]] * (i % SHAPE[1]) as f32 * 2.0 / SHAPE[1] as f32;
        let values: Vec<_> = (0..LEN).map(|i| noise[i] + 0.65 * trend(i)).collect();
        let snr = snr_db(&values, &decompress(&step(&mut feedback, &values)));
        let alone = snr_at(2.0, "", &values, &SHAPE);
        assert!(snr > alone - 0.6, "step {seed}: {snr} dB against {alone}");
    }
}

#[test]
fn outliers_and_values_that_are_not_finite_come_back_in_place() {
    let (mut values, places) = (uneven(2, SHAPE), [0, 8191, 8192, 300_000, LEN - 1]);
    for (place, value) in places.into_iter().zip([f32::INFINITY, 1e20, f32::NAN, -3e30, f32::NEG_INFINITY]) {
        values[place] = value;
    }
    let decoded = decompress(&step(&mut forgetful("RATE:bits=3"), &values));
    for place in places {
        assert!(decoded[place] == values[place] || decoded[place].is_nan() && values[place].is_nan());
    }
    assert_eq!(decoded.iter().filter(|value| !value.is_finite()).count(), 3);
    let spoiled = decompress(&step(&mut forgetful("RATE:bits=3"), &vec![f32::NAN; LEN]));
    assert!(spoiled.iter().all(|value| value.is_nan()));
}

#[test]
fn everything_arrives_in_the_same_frames_at_any_level_thread_count_and_stride() {
    let new =
        || ErrorFeedback::new(compressor("RATE:bits=2"), FeedbackOptions::default().decay(1.0)).unwrap();
    let (mut feedback, mut missing) = (new(), vec![0.0; LEN]);
    for seed in 0..3 {
        let (values, saved) = (uneven(seed, SHAPE), feedback.save());
        let frame = step(&mut feedback, &values);
        let by_column: Vec<_> = (0..LEN).map(|i| values[i % SHAPE[0] * SHAPE[1] + i / SHAPE[0]]).collect();
        let strides = [1, SHAPE[0] as isize];
        let view = TensorView::strided(bytemuck::cast_slice(&by_column), TypeEx::Float, &SHAPE, &strides, 0);
        for (threads, level) in (2..).zip(SimdLevel::available()) {
            let (mut restored, mut cx) = (new(), context());
            restored.restore(&saved).unwrap();
            cx.set_threads(threads).unwrap();
            cx.set_simd(level).unwrap();
            assert!(restored.compress("w", view.as_ref().unwrap(), &mut cx).unwrap() == frame, "{level}");
        }
        for ((missing, value), got) in missing.iter_mut().zip(values).zip(decompress(&frame)) {
            *missing += value - got;
        }
    }
    assert!(snr_db(&missing, feedback.residual("w").unwrap()) > 100.0);
}
