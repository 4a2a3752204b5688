//! `bits=`: never more, hardly less, and little error for it.

use gradpack::TypeEx;
use proptest::prelude::*;

use super::*;

#[test]
fn dense_tensors_use_97_percent_of_the_budget() {
    for (values, shape) in [
        (gaussian(1, 65_536, 1.0), &[65_536][..]),
        (uneven(2, [256, 256]), &[256, 256]),
        (uneven(3, [700, 999]), &[700, 999]),
        (uneven(4, [600, 501]), &[300_600]),
    ] {
        for bits in [0.05, 0.2, 1.0, 2.0, 4.5, 12.0] {
            for options in ["", ",rounding=stochastic", ",rank=8"] {
                let len = compress(&format!("RATE:bits={bits}{options}"), &values, shape).len();
                let budget = budget(bits, values.len());
                assert!(
                    (budget * 97 / 100..=budget + HEADER).contains(&len),
                    "{len} of {budget} bytes at {bits}{options} on {shape:?}"
                );
            }
        }
    }
}

#[test]
fn even_noise_has_no_budget_that_it_cannot_fill() {
    let values = gaussian(6, 65_536, 1.0);
    for bits in (0..60).map(|power| 0.05 * 1.08f64.powi(power)) {
        let len = compress(&format!("RATE:bits={bits}"), &values, &[values.len()]).len();
        assert!(len >= budget(bits, values.len()) * 97 / 100, "{len} bytes at {bits}");
    }
}

#[test]
fn awkward_tensors_keep_the_budget() {
    for shape in [[7, 9], [60, 70], [410, 400]] {
        for (name, values) in awkward(shape[0] * shape[1]) {
            for bits in [0.05, 1.0, 6.0] {
                for options in ["", ",rounding=stochastic", ",rank=4"] {
                    let snr = snr_at(bits, options, &values, &shape);
                    let least = match (options.contains("stochastic"), bits) {
                        (_, 6.0) => 20.0,
                        (false, _) => 0.0,
                        (true, _) => f64::MIN,
                    };
                    assert!(snr >= least, "{snr} dB on {name} {shape:?} at {bits}{options}");
                }
            }
        }
    }
}

#[test]
fn noise_of_any_length_comes_close_to_the_best_scalar_quantiser() {
    // At 4 bits that is 1.53 dB short of 6.02 dB a bit. A short tensor also loses a byte or so.
    for len in [100, 768, 3072, 30_000, 200_000] {
        let snrs = (0..8).map(|seed| snr_at(4.0, "", &gaussian(seed, len, 1.0), &[len]));
        let mean = snrs.sum::<f64>() / 8.0;
        assert!(mean > 4.0 * 6.02 - 1.53 - 0.3 - 60.0 / len as f64, "{mean} dB on {len} values");
    }
}

#[test]
fn values_of_one_magnitude_cost_little_more_than_their_signs() {
    for len in [1000, 60_000, 300_000] {
        let signs = gaussian(1, len, 1.0).into_iter().map(|value| 0.1f32.copysign(value)).collect();
        let nearly = gaussian(2, len, 1e-3).into_iter().map(|value| 0.1 + value).collect();
        for values in [vec![1.0; len], signs, nearly] {
            for bits in [1.25, 1.5, 2.0, 3.0] {
                let snr = snr_at(bits, "", &values, &[len]);
                assert!(snr > 35.0, "{snr} dB at {bits} bits on {len} values like {:?}", &values[..3]);
            }
        }
    }
}

#[test]
fn one_bit_sends_nearly_all_that_signs_would() {
    let uniform = |len| random_words(3).take(len).map(|word| word as f32 / 2f32.powi(31) - 1.0);
    for len in [20_000, 300_000] {
        // Two levels leave 6 dB of even values, and a bit is enough for 63% of three-valued ones, or 4.3 dB.
        let kinds: [fn(f32) -> f32; 3] = [|x| x, f32::signum, |x| (1.5 * x).round()];
        for (kind, least) in kinds.into_iter().zip([5.4, 14.0, 4.0]) {
            let values: Vec<f32> = uniform(len).map(kind).collect();
            let snr = snr_at(1.0, "", &values, &[len]);
            assert!(snr > least, "{snr} dB on {len} values like {:?}", &values[..3]);
        }
    }
}

#[test]
fn a_budget_too_small_for_every_sign_sends_a_share_of_the_values() {
    for len in [1000, 300_000] {
        let rounded = |step: fn(f32) -> f32| gaussian(1, len, 1.0).into_iter().map(step).collect::<Vec<_>>();
        for values in [vec![0.37; len], rounded(f32::signum), rounded(|x| (1.2 * x).round().clamp(-1.0, 1.0))]
        {
            // A share p of them costs H(p) + p bits, and leaves 1 - p of the energy: 0.4 and 1.1 dB at best.
            for (bits, least) in [(0.13, 0.0), (0.5, 0.15), (1.0, 0.7), (1.02, 0.7)] {
                let snr = snr_at(bits, "", &values, &[len]);
                assert!(snr > least, "{snr} dB at {bits} bits on {len} values like {:?}", &values[..3]);
            }
        }
    }
}

#[test]
fn a_share_of_a_short_tensor_comes_back_no_larger_than_it_was() {
    for len in (8..200).chain((200..2048).step_by(37)) {
        for values in [vec![1.0; len], gaussian(len as u64, len, 1.0).into_iter().map(f32::signum).collect()]
        {
            for bits in [0.05, 0.1, 0.5, 1.0] {
                let decoded = decompress(&compress(&format!("RATE:bits={bits}"), &values, &[len]));
                let wrong =
                    values.iter().zip(&decoded).find(|(value, back)| !(0.0..2.0).contains(&(*value * *back)));
                assert_eq!(wrong, None, "{len} values at {bits} bits");
            }
        }
    }
}

#[test]
fn one_nan_does_not_erase_values_of_one_magnitude() {
    let mut values = vec![0.37; 10_000];
    values[0] = f32::NAN;
    let decoded = decompress(&compress("RATE:bits=1", &values, &[10_000]));
    assert!(decoded[0].is_nan() && snr_db(&values[1..], &decoded[1..]) > 0.7);
}

#[test]
fn one_outlier_costs_the_rest_little() {
    let mut values = gaussian(5, 100_000, 1e-3);
    let clean = snr_at(2.0, "", &values, &[250, 400]);
    values[0] = 1e27;
    let decoded = decompress(&compress("RATE:bits=2", &values, &[250, 400]));
    assert_eq!(decoded[0], 1e27);
    assert!(snr_db(&values[1..], &decoded[1..]) > clean - 0.3);
}

#[test]
fn a_shape_buys_more_than_a_decibel() {
    let values = uneven(7, [400, 500]);
    for bits in [1.0, 4.0] {
        let [flat, shaped] = [&[200_000][..], &[400, 500]].map(|shape| snr_at(bits, "", &values, shape));
        assert!(shaped > flat + 1.0, "{shaped} against {flat} at {bits} bits");
    }
}

#[test]
fn rows_of_zeros_cost_next_to_nothing() {
    let rows = gaussian(8, 100 * 384, 1.0);
    let spread: Vec<f32> = rows.chunks(384).flat_map(|row| [row, &[0.0; 9 * 384]].concat()).collect();
    assert!(snr_at(0.4, "", &spread, &[1000, 384]) > snr_at(4.0, "", &rows, &[100, 384]) - 0.6);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_bits_keep_any_budget(
        type_ex in prop::sample::select(&[TypeEx::Float, TypeEx::Bfloat16, TypeEx::Float16, TypeEx::Double][..]),
        shape in prop::collection::vec(1..14usize, 0..=4),
        log_bits in -4.3..3.58f64,
        options in prop::sample::select(&["", ",rounding=stochastic", ",rank=3"][..]),
        seed: u64,
        kept in 1..=8u32,
    ) {
        let (len, bits) = (shape.iter().product::<usize>(), log_bits.exp2());
        let bytes: Vec<u8> = random_words(seed).map(|word| (word >> (32 - kept)) as u8).take(len * type_ex.width()).collect();
        let view = TensorView::from_bytes(&bytes, type_ex, &shape).unwrap();
        let frame = compressor(&format!("RATE:bits={bits}{options}")).compress(&view, &mut context());
        if type_ex == TypeEx::Double && frame.is_err() {
            assert_fails(frame, "outside the range of f32");
            return Ok(());
        }
        let frame = frame.unwrap();
        prop_assert!(frame.len() <= budget(bits, len) + HEADER);
        let is_finite = |values: Vec<f32>| values.iter().all(|value| value.is_finite());
        if type_ex != TypeEx::Double {
            prop_assert_eq!(is_finite(decompress(&frame)), is_finite(floats(&view.to_tensor().unwrap())));
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_gpt2_joined_passes_the_order_0_ideal() {
    let values = shared_vector("gpt2-f32");
    for (bits, least) in [(8.5, 56.0), (4.5, 31.8), (1.125, 11.3), (0.64, 8.7)] {
        let snr = snr_at(bits, "", &values, &[values.len()]);
        assert!(snr >= least, "{snr} dB at {bits} bits");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_gpt2_matrices_beat_the_order_0_ideal_by_a_decibel() {
    let tensors = shared_gradients("gpt2-f32");
    for tensor in tensors.iter().filter(|tensor| tensor.layout().rank() == 2) {
        let values = floats(tensor);
        let mean = values.iter().map(|value| f64::from(value.abs())).sum::<f64>() / values.len() as f64;
        for step in [2.5 * mean, 0.2 * mean] {
            let integers: Vec<i32> =
                values.iter().map(|&value| (f64::from(value) / step).round() as i32).collect();
            let rounded: Vec<f32> =
                integers.iter().map(|&integer| (f64::from(integer) * step) as f32).collect();
            let entropy = |chunk: &[i32]| {
                let mut sorted = chunk.to_vec();
                sorted.sort_unstable();
                let counts = sorted.chunk_by(i32::eq).map(|run| run.len() as f64);
                counts.map(|count| count * (chunk.len() as f64 / count).log2()).sum::<f64>()
            };
            let bits = integers.chunks(65_536).map(entropy).sum::<f64>() / values.len() as f64;
            let (snr, ideal) =
                (snr_at(bits, "", &values, tensor.layout().shape()), snr_db(&values, &rounded));
            assert!(snr > ideal + 1.0, "{snr} against {ideal} at {bits} bits on {:?}", tensor.layout());
        }
    }
}
