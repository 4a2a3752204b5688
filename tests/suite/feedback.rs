//! Error feedback, threshold control and summing.

use gradpack::{Compressor, ErrorFeedback, FeedbackOptions, SimdLevel, TensorView, ThresholdControl, TypeEx};

use crate::common::*;

const SHAPE: [usize; 2] = [130, 530];
const LEN: usize = SHAPE[0] * SHAPE[1];

fn options() -> FeedbackOptions {
    FeedbackOptions::default()
}

fn feedback(descriptor: &str, options: FeedbackOptions) -> ErrorFeedback {
    ErrorFeedback::new(compressor(descriptor), options).unwrap()
}

fn lossy_compressors() -> impl Iterator<Item = Compressor> {
    every_compressor().into_iter().filter(Compressor::is_lossy)
}

/// One committed step of a vector under the key "w", and what the receiver gets.
fn step(feedback: &mut ErrorFeedback, gradient: &[f32]) -> Vec<f32> {
    let frame = feedback.compress("w", &TensorView::from_slice(gradient), &mut context()).unwrap();
    assert!(feedback.commit());
    decompress(&frame)
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt()
}

#[test]
fn what_was_sent_plus_the_residual_is_what_came_in() {
    let mut cx = context();
    for type_ex in [TypeEx::Float, TypeEx::Bfloat16, TypeEx::Float16, TypeEx::Double] {
        let gradients: Vec<_> =
            (0..3).map(|seed| tensor(&gaussian(seed, LEN, 1e-3), type_ex, &SHAPE)).collect();
        for compressor in every_compressor() {
            let mut feedback = ErrorFeedback::new(compressor.clone(), options().decay(1.0)).unwrap();
            let (mut owed, mut peak) = (vec![0f64; LEN], 0f32);
            for gradient in &gradients {
                let frame = feedback.compress("w", &gradient.view(), &mut cx).unwrap();
                assert!(feedback.commit(), "{compressor}");
                let decoded = REGISTRY.decompress(&frame, &mut cx).unwrap();
                assert_eq!(decoded.layout(), gradient.layout());
                let (input, sent, stats) = (floats(gradient), floats(&decoded), feedback.stats());
                owed.iter_mut()
                    .zip(input.iter().zip(&sent))
                    .for_each(|(owed, (&x, &y))| *owed += f64::from(x) - f64::from(y));
                peak = sent.iter().chain(&input).fold(peak, |peak, x| peak.max(x.abs()));

                let close = |a: f64, b: f64| (a - b).abs() <= 1e-3 * b + 1e-7;
                assert_eq!(
                    (stats.encoded_bytes(), stats.input_bytes()),
                    (frame.len(), gradient.as_bytes().len())
                );
                assert_eq!(
                    stats.density(),
                    sent.iter().filter(|&&y| y != 0.0).count() as f64 / LEN as f64,
                    "{compressor}"
                );
                assert!(
                    close(stats.error_norm(), norm(input.iter().zip(&sent).map(|(x, y)| x - y))),
                    "{compressor}"
                );
                assert!(
                    close(stats.residual_norm(), norm(feedback.residual("w").unwrap().iter().copied())),
                    "{compressor}"
                );
            }
            let gaps = owed
                .iter()
                .zip(feedback.residual("w").unwrap())
                .map(|(owed, &kept)| (owed - f64::from(kept)).abs());
            assert!(
                gaps.fold(0.0, f64::max) <= f64::from(6.0 * f32::EPSILON * peak),
                "{compressor} on {type_ex}"
            );
        }
    }
}

#[test]
fn a_lossless_codec_stays_lossless() {
    let doubles = [0.1f64, 1e-300, -1e300];
    let frame =
        feedback("ZSTD", options()).compress("w", &TensorView::from_slice(&doubles), &mut context()).unwrap();
    assert_eq!(REGISTRY.decompress(&frame, &mut context()).unwrap().as_slice::<f64>().unwrap(), doubles);
}

#[test]
fn a_restored_run_continues_bit_for_bit_at_any_level_and_thread_count() {
    let gradients: Vec<_> =
        (0..4).map(|seed| tensor(&gaussian(seed, LEN, 1e-3), TypeEx::Float, &SHAPE)).collect();
    let adaptive = options().threshold_control(ThresholdControl::default()).residual_clipping(2.0, 3);
    let plain =
        lossy_compressors().map(|compressor| (compressor, options().momentum(0.5).decay(0.9).clip(0.2)));
    for (compressor, options) in plain.chain([(compressor("THRESHOLD"), adaptive)]) {
        let (mut unbroken, mut cx) = (ErrorFeedback::new(compressor.clone(), options).unwrap(), context());
        let mut other_cx = context();
        other_cx.set_simd(SimdLevel::Scalar).unwrap();
        other_cx.set_threads(2).unwrap();
        for gradient in &gradients {
            unbroken.rescale(2.0).unwrap();
            let mut resumed = ErrorFeedback::new(compressor.clone(), options).unwrap();
            resumed.restore(&unbroken.save()).unwrap();
            let frame = unbroken.compress("w", &gradient.view(), &mut cx).unwrap();
            assert!(frame == resumed.compress("w", &gradient.view(), &mut other_cx).unwrap(), "{compressor}");
            assert!(
                unbroken.commit() && resumed.commit() && unbroken.save() == resumed.save(),
                "{compressor}"
            );
            assert_eq!(unbroken.stats(), resumed.stats());
        }
    }
}

#[test]
fn one_non_finite_value_voids_the_whole_step() {
    let (clean, mut cx) = (gaussian(1, LEN, 1e-3), context());
    for (compressor, poison) in lossy_compressors().flat_map(|c| [(c.clone(), f32::INFINITY), (c, f32::NAN)])
    {
        let mut feedback = ErrorFeedback::new(compressor.clone(), options().momentum(0.9).clip(1.0)).unwrap();
        let mut run = |feedback: &mut ErrorFeedback, late: &[f32]| {
            feedback.compress("early", &TensorView::from_slice(&clean[..99]), &mut cx).unwrap();
            let frame = feedback.compress("late", &TensorView::new(late, &SHAPE).unwrap(), &mut cx).unwrap();
            (feedback.commit(), decompress(&frame).iter().all(|x| x.is_finite()))
        };
        assert_eq!(run(&mut feedback, &clean), (true, true));
        let (before, mut poisoned) = (feedback.save(), clean.clone());
        poisoned[LEN - 7] = poison;
        assert_eq!(
            run(&mut feedback, &poisoned),
            (false, !compressor.policy().keeps_finiteness && compressor.info().name().contains("INT")),
            "{compressor}"
        );
        assert!(feedback.save() == before && !feedback.stats().is_finite(), "{compressor}");
        assert_eq!(run(&mut feedback, &clean), (true, true), "{compressor}");
    }
}

#[test]
fn abandoned_and_failed_steps_leave_no_trace() {
    let (mut feedback, mut cx) = (feedback("TOPK:k=1", options()), context());
    let gradient = TensorView::from_slice(&[3.0f32, 2.0]);
    feedback.compress("w", &TensorView::from_slice(&[1.0f32]), &mut cx).unwrap();
    feedback.abandon();
    assert_eq!((feedback.residual("w"), feedback.steps()), (None, 0));
    step(&mut feedback, &[3.0, 2.0]);

    assert_fails(
        feedback.compress("w", &TensorView::from_slice(&[1.0f32]), &mut cx),
        "its residual has shape [2]",
    );
    assert_fails(feedback.compress_into("w", &gradient, &mut [0; 9], &mut cx), "the buffer has 9");
    feedback.compress("w", &gradient, &mut cx).unwrap();
    assert_fails(feedback.compress("w", &gradient, &mut cx), "already compressed");
    feedback.compress("other", &gradient, &mut cx).unwrap();
    let encoded = |key| feedback.tensor_stats(key).map(|stats| stats.encoded_bytes());
    assert_eq!(encoded("w").unwrap() + encoded("other").unwrap(), feedback.stats().encoded_bytes());
    assert_eq!(encoded("unknown"), None);
    assert!(feedback.commit());
    assert_eq!(feedback.residual("w"), Some(&[3.0, 0.0][..]));
    assert_eq!(feedback.residual("other"), Some(&[0.0, 2.0][..]));
    feedback.forget("w");
    assert_eq!(step(&mut feedback, &[1.0]), [1.0]);
}

#[test]
fn decay_momentum_clipping_and_rescaling_follow_their_formulas() {
    let mut decayed = feedback("TOPK:k=1", options().decay(0.5));
    step(&mut decayed, &[3.0, 2.0]);
    assert_eq!(step(&mut decayed, &[0.0, 1.0]), [0.0, 2.0]);

    let mut momentum = feedback("TOPK:k=1", options().momentum(0.5));
    step(&mut momentum, &[3.0, 2.0]);
    assert_eq!(
        (step(&mut momentum, &[0.0, 0.0]), momentum.residual("w").unwrap()),
        (vec![0.0, 3.0], &[1.5, 0.0][..])
    );

    let mut clipped = feedback("NOOP", options().clip(2.5));
    assert_eq!([step(&mut clipped, &[3.0, 4.0]), step(&mut clipped, &[1.0, 1.0])], [[1.5, 2.0], [1.0, 1.0]]);

    let options = options().momentum(0.5).clip(9.0);
    let [mut plain, mut scaled] = [(); 2].map(|()| feedback("THRESHOLD:threshold=0.5", options));
    let mut scale = 1.0;
    for (seed, factor) in [1024.0, 0.5, 2.0].into_iter().enumerate() {
        scale *= factor;
        scaled.rescale(factor).unwrap();
        let gradient = gaussian(seed as u64, 100, 1.0);
        let times = |values: &[f32]| values.iter().map(|x| x * scale).collect::<Vec<_>>();
        assert_eq!(step(&mut scaled, &times(&gradient)), times(&step(&mut plain, &gradient)));
    }
}

#[test]
fn random_codecs_draw_anew_for_each_step_and_tensor() {
    let (mut feedback, ones) = (feedback("RANDK:ratio=0.1", options().decay(0.0)), [1.0; 500]);
    let other = feedback.compress("other", &TensorView::from_slice(&ones), &mut context()).unwrap();
    let (first, second) = (step(&mut feedback, &ones), step(&mut feedback, &ones));
    assert!(first != second && first != decompress(&other));
}

#[test]
fn threshold_control_follows_dl4j() {
    let decay = 0.5f64.powf(1.0 / 20.0);
    let after = |mut control: ThresholdControl, sparsity| {
        control.update(sparsity);
        control.threshold()
    };
    let target = ThresholdControl::target_sparsity(1e-4, 1e-3).unwrap();
    for (control, sparsity, factor) in [
        (ThresholdControl::default(), 9e-5, decay),
        (ThresholdControl::default(), 1e-4, 1.0),
        (ThresholdControl::default(), 1e-2, 1.0),
        (ThresholdControl::default(), 1.0 / 16.0, 1.0 / decay),
        (target, 9e-4, decay),
        (target, 1e-3, 1.0),
        (target, 2e-3, 1.0 / decay),
        (ThresholdControl::fixed(1e-4).unwrap(), 0.0, 1.0),
    ] {
        assert!((after(control, sparsity) / 1e-4 - factor).abs() < 1e-14, "{control:?} at {sparsity}");
    }
    let workers = [1.0, 2.0].map(|threshold| ThresholdControl::fixed(threshold).unwrap());
    assert_eq!(ThresholdControl::merged(&workers).unwrap().threshold(), 1.5);

    let mut clipped = feedback("THRESHOLD:threshold=1", options().residual_clipping(5.0, 2));
    let residuals = [(); 4].map(|()| (step(&mut clipped, &[-10.0]), clipped.residual("w").unwrap()[0]).1);
    assert_eq!(residuals, [-9.0, -18.0, -5.0, -14.0]);
}

#[test]
fn the_threshold_follows_the_gradient_up_and_down() {
    let control = ThresholdControl::target_sparsity(1e-4, 0.01).unwrap();
    let mut feedback = feedback("THRESHOLD", options().threshold_control(control).residual_clipping(5.0, 5));
    let [low, high, low_again] = [1e-4, 1e-2, 1e-4].map(|scale| {
        let densities = (0..900)
            .map(|seed| (step(&mut feedback, &gaussian(seed, 2000, scale)), feedback.stats().density()).1);
        let density = densities.collect::<Vec<_>>()[600..].iter().sum::<f64>() / 300.0;
        assert!((0.003..0.03).contains(&density), "{density} at {scale}");
        feedback.threshold("w").unwrap()
    });
    assert!(high > 30.0 * low && high > 30.0 * low_again, "{low} {high} {low_again}");
}

#[test]
fn bad_options_and_checkpoints_are_named() {
    let new = |descriptor, options| ErrorFeedback::new(compressor(descriptor), options);
    let controlled = options().threshold_control(ThresholdControl::default());
    assert_fails(new("TOPK", options().decay(1.5)), "decay");
    assert_fails(new("TOPK", options().momentum(f32::NAN)), "momentum");
    assert_fails(new("TOPK", options().clip(0.0)), "clipping norm");
    assert_fails(new("TOPK", controlled), "need THRESHOLD");
    assert_fails(new("THRESHOLD:threshold=1", controlled), "both");
    assert_fails(ThresholdControl::adaptive(1e-4, 0.1, 0.01), "least <= most");

    let mut feedback = feedback("TOPK:k=1", options());
    assert_fails(feedback.rescale(f32::INFINITY), "finite");
    step(&mut feedback, &[3.0, 2.0]);
    let saved = feedback.save();
    for bit in 0..8 * saved.len() {
        let mut damaged = saved.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(feedback.restore(&damaged).is_err() && feedback.restore(&saved[..bit / 8]).is_err());
    }
    assert_eq!(feedback.save(), saved);
}

#[test]
fn means_are_taken_in_f32_without_overflow() {
    for (descriptor, value) in [("FLOAT16", 40000.0), ("NOOP", 2f32.powi(127))] {
        let frame = compress(descriptor, &[value], &[1]);
        for senders in 1..=7 {
            let mut mean = [f32::NAN];
            REGISTRY.mean(&vec![&frame[..]; senders], &mut mean, &mut context()).unwrap();
            assert_eq!(mean, [value]);
        }
    }
    let [big, one, minus_big] = [1e8, 1.0, -1e8].map(|value| compress("NOOP", &[value], &[1]));
    let mean_of = |frames: &[&[u8]]| {
        let mut mean = [0.0];
        REGISTRY.mean(frames, &mut mean, &mut context()).map(|()| mean[0]).unwrap()
    };
    assert_eq!([mean_of(&[&big, &one, &minus_big]), mean_of(&[&big, &minus_big, &one])], [0.0, 1.0 / 3.0]);
}

#[test]
fn means_of_doubles_and_integers_are_those_of_plain_arithmetic() {
    fn frame<T: gradpack::Element>(values: &[T]) -> Vec<u8> {
        compressor("EXACT").compress(&TensorView::from_slice(values), &mut context()).unwrap()
    }
    let mean_of = |frames: &[Vec<u8>], weights: &[f64]| {
        let mut mean = [0.0f64; 2];
        let out = (bytemuck::cast_slice_mut(&mut mean), TypeEx::Double);
        REGISTRY.weighted_mean(frames, weights, out, &mut context()).map(|()| mean)
    };
    let doubles = [frame(&[1.0 + 1e-12, 1e100]), frame(&[1.0 + 1e-12, -1e100])];
    assert_eq!(mean_of(&doubles, &[1.0; 2]).unwrap(), [1.0 + 1e-12, 0.0]);
    let integers = [frame(&[16_777_217i64, 1]), frame(&[16_777_217i32, 5])];
    assert_eq!(mean_of(&integers, &[3.0, 1.0]).unwrap(), [16_777_217.0, 2.0]);
    for weights in [&[1.0, -1.0][..], &[0.0, 0.0], &[1.0, f64::NAN], &[1.0]] {
        assert_fails(mean_of(&integers, weights), "weights");
    }
    let mut floats = [9.0f32; 2];
    REGISTRY.mean(&doubles, &mut floats, &mut context()).unwrap();
    assert_eq!(floats, [1.0, 0.0]);
    REGISTRY.accumulate(&doubles[0], &mut floats, 1.0, &mut context()).unwrap();
    assert_eq!(floats, [2.0, f32::INFINITY]);
}

#[test]
fn doubles_outside_the_range_of_f32_are_kept_or_refused() {
    for (compressor, scale) in lossy_compressors().flat_map(|it| [(it.clone(), 1e-60), (it, 1e60)]) {
        let values: Vec<f64> =
            gaussian(1, 2000, 1.0).into_iter().map(|value| f64::from(value) * scale).collect();
        let view = TensorView::from_slice(&values);
        let mut feedback = ErrorFeedback::new(compressor.clone(), options()).unwrap();
        assert_fails(feedback.compress("w", &view, &mut context()), "range of f32");
        let frame = compressor.compress(&view, &mut context());
        if compressor.policy().error_bound.is_some() {
            drop(frame.unwrap())
        } else {
            assert_fails(frame, "range of f32")
        }
    }
}

#[test]
fn no_codec_s_default_feedback_diverges() {
    for compressor in lossy_compressors() {
        let mut feedback = ErrorFeedback::new(compressor.clone(), options()).unwrap();
        let sent = (0..60).map(|seed| step(&mut feedback, &gaussian(seed, 3000, 1e-3))).last().unwrap();
        assert!(norm(sent.into_iter()) < 5.0 * 1e-3 * 3000f64.sqrt(), "{compressor}");
    }
}

#[test]
fn the_residual_follows_gradients_that_suddenly_shrink() {
    let gradient = |seed, scale| gaussian(seed, 4000, scale);
    for descriptor in ["TOPK", "SIGN"] {
        let mut feedback = feedback(descriptor, options());
        let mut after = |seeds: std::ops::Range<u64>, scale: f32| {
            seeds.for_each(|seed| drop(step(&mut feedback, &gradient(seed, scale))));
            feedback.stats().residual_norm() / f64::from(scale)
        };
        let usual = after(0..100, 1.0);
        assert!(after(100..101, 0.4) > 2.0 * usual, "{descriptor}: a small batch lost what was carried");
        after(101..102, 1e5);
        assert!(after(102..103, 1.0) < usual, "{descriptor}: the spike stayed");
        after(103..200, 1.0);
        assert!(after(200..201, 1.0 / 64.0) < 1.5 * usual, "{descriptor}: the old scale stayed");
    }
}

#[test]
fn with_no_seed_every_call_draws_anew() {
    let (values, mut cx) = (gaussian(1, 3000, 1.0), gradpack::Context::new().unwrap());
    let frame = |cx: &mut _| compressor("RANDK").compress(&TensorView::from_slice(&values), cx).unwrap();
    assert!(frame(&mut cx) != frame(&mut cx));
    cx.set_seed(gradpack::Seed::new(1));
    assert!(frame(&mut cx) == frame(&mut cx));
    cx.set_seed(None);
    assert!(frame(&mut cx) != frame(&mut cx));
}

#[test]
fn a_threshold_that_nobody_chose_keeps_up_with_any_loss_scale() {
    for scale in [1e-3, 1.0, 65536.0] {
        let (mut feedback, gradient) = (feedback("THRESHOLD", options()), |seed| gaussian(seed, 3000, scale));
        let sent = (0..50).map(|seed| step(&mut feedback, &gradient(seed))).last().unwrap();
        let size = norm(gradient(0).into_iter());
        assert!(
            norm(sent.into_iter()) > 0.5 * size && feedback.stats().residual_norm() < 2.0 * size,
            "at {scale}"
        );
    }
}

#[test]
fn blocks_of_bytes_give_the_frame_of_their_corrected_values() {
    let mut gradient = gaussian(1, LEN, 1e-3);
    gradient[..256].fill(0.0);
    gradient[256..512].iter_mut().for_each(|value| *value *= 1e-36);
    (gradient[600], gradient[601]) = (1e30, -1e30);
    for descriptor in ["QUANT:bits=8,block=64", "QUANT:bits=8,block=256", "QUANT:bits=8,block=1024"] {
        let (mut feedback, mut due) = (feedback(descriptor, options()), vec![0.0; LEN]);
        for _ in 0..3 {
            due.iter_mut().zip(&gradient).for_each(|(due, value)| *due += value);
            let sent = step(&mut feedback, &gradient);
            assert!(sent == round_trip(descriptor, &due), "{descriptor}");
            due.iter_mut().zip(&sent).for_each(|(due, value)| *due -= value);
            assert!(feedback.residual("w").unwrap() == due, "{descriptor}");
        }
        for poison in [f32::NAN, f32::NEG_INFINITY] {
            let poisoned = [&gradient[..2000], &[poison], &gradient[2001..]].concat();
            let frame = feedback.compress("w", &TensorView::from_slice(&poisoned), &mut context()).unwrap();
            assert!(!feedback.commit() && decompress(&frame)[2000].is_nan(), "{descriptor}");
        }
    }
}
