//! `THRESHOLD`, `TOPK` and `RANDK`.

use gradpack::{Seed, TensorView, TypeEx};
use proptest::prelude::*;

use crate::common::*;

/// The `k` largest magnitudes by a stable sort, so that ties go to the earliest.
fn top_by_sorting(values: &[f32], k: usize) -> Vec<f32> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs()));
    let mut kept = vec![0.0; values.len()];
    order.iter().take(k).for_each(|&index| kept[index] = values[index]);
    kept
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn topk_is_exact(len in 1..150_000usize, fraction in 0.0..1.0f64, seed: u64, grid in prop::sample::select(&[0.3f32, 2.0, 30.0, 1e6][..])) {
        // A coarse grid makes plateaus of ties, and of zeros.
        let values: Vec<f32> = gaussian(seed, len, grid).iter().map(|x| x.round()).collect();
        let k = 1 + (fraction.powi(4) * len as f64) as usize;
        let kept = round_trip(&format!("TOPK:k={k}"), &values);
        prop_assert!(kept == top_by_sorting(&values, k));
    }

    #[test]
    fn threshold_sends_signs_at_any_density(len in 0..140_000usize, threshold in 0.001..4.5f32, seed: u64) {
        let values = gaussian(seed, len, 1.0);
        let expected: Vec<f32> = values.iter().map(|&x| if x.abs() >= threshold { threshold.copysign(x) } else { 0.0 }).collect();
        let frame = compress(&format!("THRESHOLD:threshold={}", f64::from(threshold)), &values, &[len]);
        prop_assert!(decompress(&frame) == expected);
        let hits = expected.iter().filter(|&&x| x != 0.0).count();
        prop_assert!(frame.len() <= 120 + (len / 8).min(2 * hits) + hits / 8, "neither the sparse nor the bitmap size");
    }

    #[test]
    fn randk_draws_exactly_k(len in 1..200_000usize, fraction in 0.0..1.0f64, seed: u64) {
        let (values, k): (Vec<f32>, _) = ((1..=len).map(|i| i as f32).collect(), 1 + (fraction.powi(3) * len as f64) as usize);
        let mut cx = context();
        cx.set_seed(Seed::new(seed));
        let frame = REGISTRY.compress(&TensorView::from_slice(&values), &format!("RANDK:k={k}"), &mut cx).unwrap();
        let decoded = decompress(&frame);
        prop_assert!(decoded.iter().zip(&values).all(|(&y, &x)| y == 0.0 || y == x));
        prop_assert_eq!(decoded.iter().filter(|&&y| y != 0.0).count(), k);
        prop_assert!(frame.len() <= 4 * k + 130, "positions must cost nothing");
    }
}

#[test]
fn topk_is_exact_on_constant_sorted_and_misleading_input() {
    let len = 200_000;
    let ascending: Vec<f32> = (0..len).map(|i| i as f32).collect();
    let descending = ascending.iter().rev().copied().collect();
    for values in [vec![-2.0; len], ascending, descending] {
        assert!(round_trip("TOPK:ratio=0.01", &values) == top_by_sorting(&values, 2000));
    }
    // Some of many seeds draw a sample whose floor lies above the true cut-off.
    for seed in 0..1500 {
        let values = gaussian(seed, 2000, 1.0);
        assert!(round_trip("TOPK:k=30", &values) == top_by_sorting(&values, 30), "seed {seed}");
    }
}

#[test]
fn topk_values_narrow_without_erasing_gradients() {
    let values = gaussian(1, 100_000, 1e-9);
    let top = top_by_sorting(&values, 1000);
    let exact_len = compress("TOPK", &values, &[100_000]).len();
    assert!(exact_len - 4000 < 9 * 1000 / 8 + 50, "more than 9 bits an index");
    for (codec, saved, least_db) in [
        ("float16", 2, 70.0),
        ("bfloat16", 2, 52.0),
        ("e4m3", 3, 29.0),
        ("e5m2", 3, 23.0),
        ("quant", 3, 45.0),
        ("sign", 3, 18.0),
    ] {
        let frame = compress(&format!("TOPK:values={codec}"), &values, &[100_000]);
        assert!(frame.len() <= exact_len - saved * 1000 + 8, "{codec}");
        assert!(snr_db(&top, &decompress(&frame)) > least_db, "{codec}");
    }
    let bf16 = compressor("TOPK")
        .compress(&tensor(&values, TypeEx::Bfloat16, &[100_000]).view(), &mut context())
        .unwrap();
    assert!(bf16.len() < exact_len - 1950, "bf16 values must travel in two bytes");
}

#[test]
#[ignore = "needs ../shared"]
fn shared_top_one_percent_spends_at_most_nine_bits_an_index() {
    let values = shared_vector("gpt2-f32");
    let k = (values.len() as f64 * 0.01).round();
    let bits = 8.0 * compress("TOPK:ratio=0.01", &values, &[values.len()]).len() as f64 / k - 32.0;
    println!("{bits:.2} bits an index, framing included");
    assert!(bits <= 9.0);
}

#[test]
fn threshold_is_inclusive_and_sends_none_or_one() {
    assert_eq!(
        round_trip("THRESHOLD:threshold=0.001", &[1.0, 2.0, 0.0, 9e-4, -1e-3, -1.0]),
        [1e-3, 1e-3, 0.0, 0.0, -1e-3, -1e-3]
    );
    assert_eq!(round_trip("THRESHOLD:threshold=1", &[1e-3; 50]), [0.0; 50]);
    assert_eq!(round_trip("THRESHOLD:threshold=1", &[0.0, 5.0]), [0.0, 1.0]);
    // 0.1 in f16 lies below 0.1 in f32, and 1e-30 is 0 there.
    let halves = tensor(&[0.1, 0.0], TypeEx::Float16, &[2]);
    let through =
        |descriptor| decompress(&compressor(descriptor).compress(&halves.view(), &mut context()).unwrap());
    assert_eq!(through("THRESHOLD:threshold=0.1"), floats(&halves));
    assert_eq!(through("THRESHOLD:threshold=1e-30"), [2f32.powi(-24), 0.0]);
}

#[test]
fn unbiased_randk_averages_to_its_input() {
    const TRIALS: u64 = 20_000;
    let (values, mut cx, mut sum) = ([1.0f32; 23], context(), [0.0; 23]);
    let randk = compressor("RANDK:k=9,scale=unbiased");
    for step in 0..TRIALS {
        cx.set_seed(Seed::new(1).step(step));
        let frame = randk.compress(&TensorView::from_slice(&values), &mut cx).unwrap();
        REGISTRY.accumulate(&frame, &mut sum, 1.0, &mut cx).unwrap();
    }
    // One trial's variance is at most 2, so 0.045 is 4.5 standard errors.
    assert!(sum.iter().all(|total| (total / TRIALS as f32 - 1.0).abs() < 0.045), "{sum:?}");
}

#[test]
fn an_open_threshold_fits_a_tensor_of_any_scale() {
    // The best threshold for normal values takes two thirds off their squared error.
    for scale in [1e-20, 1e-4, 1.0, 1e20] {
        let values = gaussian(1, 70_000, scale);
        assert!(snr_db(&values, &round_trip("THRESHOLD", &values)) > 4.5, "at {scale}");
    }
    assert_eq!(round_trip("THRESHOLD", &[0.0, 6.0, -6.0]), [0.0, 6.0, -6.0]);
}
