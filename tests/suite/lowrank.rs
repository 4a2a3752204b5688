//! `LOWRANK`, beyond the contract of every codec.

use gradpack::{ErrorFeedback, FeedbackOptions, TensorView, TypeEx};

use crate::common::*;

/// The sum of seeded outer products, one for each of `strengths`.
pub fn outer_products(seed: u64, [rows, columns]: [usize; 2], strengths: &[f32]) -> Vec<f32> {
    let mut values = vec![0.0; rows * columns];
    for (index, &strength) in (0..).zip(strengths) {
        let left = gaussian(seed << 16 | (2 * index), rows, strength);
        let right = gaussian(seed << 16 | (2 * index + 1), columns, 1.0);
        for (row, weight) in values.chunks_mut(columns).zip(left) {
            row.iter_mut().zip(&right).for_each(|(value, term)| *value += weight * term);
        }
    }
    values
}

#[test]
fn a_matrix_of_low_rank_comes_back_at_any_scale() {
    for scale in [1e-36, 1e-12, 1.0, 1e11, 1e36] {
        let values = outer_products(1, [300, 530], &[scale, 0.3 * scale, 0.01 * scale]);
        for rank in [3, 8] {
            let frame = compress(&format!("LOWRANK:rank={rank}"), &values, &[300, 530]);
            assert!((0..90).contains(&(frame.len() - 4 * rank * (300 + 530))));
            let snr = snr_db(&values, &decompress(&frame));
            assert!(snr > 100.0, "{snr} dB at rank {rank} and scale {scale}");
        }
    }
}

#[test]
fn iterations_reach_the_best_approximation() {
    // A diagonal's singular values are its entries.
    let diagonal = |i: usize| 0.9f32.powi(i as i32);
    let values: Vec<f32> = (0..64 * 64).map(|i| if i % 65 == 0 { diagonal(i / 65) } else { 0.0 }).collect();
    let best = -20.0 * f64::from(diagonal(4)).log10();
    let snr = |iterations| {
        let frame = compress(&format!("LOWRANK:rank=4,iterations={iterations}"), &values, &[64, 64]);
        snr_db(&values, &decompress(&frame))
    };
    assert!(snr(1) < snr(2) && snr(2) < snr(16));
    assert!((best - 0.05..best + 0.001).contains(&snr(16)), "{} dB against {best}", snr(16));
}

#[test]
fn a_sample_of_rows_does_not_miss_the_few_large_ones() {
    let mut values = gaussian(7, 900 * 200, 1.0);
    for row in [5, 333, 334, 898] {
        values[200 * row..][..200].iter_mut().for_each(|value| *value *= 30.0);
    }
    let [usual, best] = [2, 16].map(|iterations| {
        let frame = compress(&format!("LOWRANK:rank=4,iterations={iterations}"), &values, &[900, 200]);
        snr_db(&values, &decompress(&frame))
    });
    assert!(best > 6.0 && usual > best - 0.02, "{usual} dB against {best}");
}

#[test]
fn more_dimensions_join_into_the_squarest_matrix() {
    let values = outer_products(2, [48, 72], &[1.0]);
    for shape in [&[48, 8, 3, 3][..], &[1, 6, 8, 72], &[48, 72, 1]] {
        let frame = compress("LOWRANK:rank=1", &values, shape);
        assert!(
            frame.len() < 4 * (48 + 72) + 70 && snr_db(&values, &decompress(&frame)) > 100.0,
            "{shape:?}"
        );
    }
}

#[test]
fn small_tensors_and_vectors_pass_through() {
    for shape in [&[5000][..], &[1, 5000], &[15, 16], &[4, 1000]] {
        for type_ex in [TypeEx::Float, TypeEx::Bfloat16, TypeEx::Double] {
            let input = tensor(&gaussian(3, shape.iter().product(), 1.0), type_ex, shape);
            let frame = compressor("LOWRANK:rank=8").compress(&input.view(), &mut context()).unwrap();
            assert!(REGISTRY.decompress(&frame, &mut context()).unwrap() == input, "{type_ex} {shape:?}");
        }
    }
}

#[test]
fn rows_and_columns_of_zeros_stay_zero() {
    let is_dead = |i: usize| (i / 90).is_multiple_of(3) || i % 90 == 7;
    let mut values = gaussian(4, 70 * 90, 1.0);
    (0..values.len()).filter(|&i| is_dead(i)).for_each(|i| values[i] = 0.0);
    let decoded = decompress(&compress("LOWRANK:rank=4", &values, &[70, 90]));
    assert!(decoded.iter().enumerate().all(|(i, &value)| (value == 0.0) == is_dead(i)));
}

#[test]
fn error_feedback_starts_warm_and_saves_the_start() {
    let strengths: Vec<f32> = (0..40).map(|index| 0.93f32.powi(index)).collect();
    let values = outer_products(5, [120, 100], &strengths);
    let (view, mut cx) = (TensorView::new(&values, &[120, 100]).unwrap(), context());
    // With no residual carried over, only the warm start can make one step better than the last.
    let options = FeedbackOptions::default().decay(0.0);
    let new = || ErrorFeedback::new(compressor("LOWRANK:rank=2,iterations=1"), options).unwrap();
    let mut step = |feedback: &mut ErrorFeedback| {
        let frame = feedback.compress("w", &view, &mut cx).unwrap();
        feedback.commit();
        frame
    };
    let mut feedback = new();
    let snrs: Vec<f64> = (0..12).map(|_| snr_db(&values, &decompress(&step(&mut feedback)))).collect();
    let best = snr_db(&values, &decompress(&compress("LOWRANK:rank=2,iterations=16", &values, &[120, 100])));
    assert!(snrs[0] < best - 0.3 && snrs[11] > best - 0.05, "{snrs:?} against {best}");

    let mut restored = new();
    restored.restore(&feedback.save()).unwrap();
    assert_eq!(step(&mut restored), step(&mut feedback));
}

#[test]
fn a_start_that_saw_other_columns_finds_the_new_ones() {
    let mut feedback = ErrorFeedback::new(compressor("LOWRANK:rank=1"), FeedbackOptions::default()).unwrap();
    for live in [0..30, 30..60] {
        let mut values = outer_products(6, [50, 60], &[1.0]);
        (0..values.len()).filter(|i| !live.contains(&(i % 60))).for_each(|i| values[i] = 0.0);
        let frame =
            feedback.compress("w", &TensorView::new(&values, &[50, 60]).unwrap(), &mut context()).unwrap();
        feedback.commit();
        assert!(snr_db(&values, &decompress(&frame)) > 80.0);
    }
}
