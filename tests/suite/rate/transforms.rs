//! Tensors that a quantiser around zero suits badly: those with an offset, and those of few values.

use gradpack::TypeEx;

use super::*;

/// `len` draws from `levels`, the first of them `favoured` times as often as each other.
fn drawn(levels: &[f32], favoured: usize, len: usize) -> Vec<f32> {
    let places = random_words(len as u64).map(|word| (word >> 8) as usize % (levels.len() + favoured - 1));
    places.take(len).map(|place| levels[place.saturating_sub(favoured - 1)]).collect()
}

#[test]
fn an_offset_costs_next_to_nothing() {
    for shape in [[1, 768], [100, 300], [600, 500]] {
        let noise = gaussian(1, shape[0] * shape[1], 0.02);
        for (offset, bits, options) in [
            (1.0, 0.3, ""),
            (-300.0, 1.05, ""),
            (0.02, 4.0, ""),
            (1.0, 2.0, ",rank=4"),
            (1.0, 2.0, ",rounding=stochastic"),
        ] {
            let values: Vec<f32> = noise.iter().map(|noise| noise + offset).collect();
            let frame = compress(&format!("RATE:bits={bits}{options}"), &values, &shape);
            let centred: Vec<f32> = decompress(&frame).iter().map(|value| value - offset).collect();
            let (snr, without) = (snr_db(&noise, &centred), snr_at(bits, options, &noise, &shape));
            assert!(
                snr > without - 0.6,
                "{snr} dB against {without} at {offset}, {bits}{options} on {shape:?}"
            );
        }
    }
}

#[test]
fn an_offset_spares_zeros_and_outliers_and_keeps_a_quality() {
    let mut values: Vec<f32> = gaussian(2, 20_000, 0.02).iter().map(|noise| noise + 1.0).collect();
    let frame = compress("RATE:snr=40", &values, &[20_000]);
    assert!(frame.len() < budget(1.5, 20_000) && snr_db(&values, &decompress(&frame)) >= 40.0);
    (values[0], values[1], values[2]) = (0.0, 1e20, f32::NEG_INFINITY);
    let decoded = decompress(&compress("RATE:bits=1", &values, &[20_000]));
    assert!(decoded[..3] == values[..3] && snr_db(&values[3..], &decoded[3..]) > 37.0);
}

#[test]
fn few_values_come_back_exactly_in_little_more_than_their_entropy() {
    let bytes: Vec<f32> = (0..256).map(|code| 0.013 * code as f32 - 1.0).collect();
    for (levels, favoured, bits) in [
        (&[3e38][..], 1, 0.05),
        (&[0.0, 1.0], 1, 1.06),
        (&[0.9, -0.2], 30, 0.3),
        (&[-0.37, 0.0, 0.37], 1, 1.66),
        (&gaussian(3, 16, 1.0), 1, 4.15),
        (&bytes, 1, 8.5),
    ] {
        for shape in [[200, 150], [700, 500]] {
            let values = drawn(levels, favoured, shape[0] * shape[1]);
            for target in
                [format!("bits={bits}"), "bits=12,rank=4".into(), "snr=90".into(), "max_error=1e-6".into()]
            {
                let frame = compress(&format!("RATE:{target}"), &values, &shape);
                assert!(decompress(&frame) == values, "{} levels at {target} on {shape:?}", levels.len());
                assert!(
                    frame.len() <= budget(bits, values.len()) + HEADER,
                    "{} levels at {target}",
                    levels.len()
                );
            }
        }
    }
}

#[test]
fn a_palette_that_a_type_does_not_fit_keeps_the_quality() {
    let values: Vec<f64> =
        drawn(&[1.0, 2.0, 4.0], 1, 5000).into_iter().map(|value| f64::from(value) / 3.0).collect();
    let view = TensorView::from_bytes(bytemuck::cast_slice(&values), TypeEx::Double, &[5000]).unwrap();
    let frame = compressor("RATE:max_error=1e-12").compress(&view, &mut context()).unwrap();
    assert!(REGISTRY.decompress(&frame, &mut context()).unwrap() == view.to_tensor().unwrap());
}

#[test]
fn a_little_over_a_bit_does_as_well_as_signs() {
    let noise = gaussian(5, 40_000, 1.0);
    let clusters =
        noise.iter().zip(noise.iter().rev()).map(|(sign, noise)| sign.signum() + 0.3 * noise).collect();
    let even = random_words(6).take(40_000).map(|word| word as i32 as f32).collect();
    for mut values in [clusters, even, drawn(&[-1.5, -0.5, 0.5, 1.5], 1, 40_000)] {
        values[9] = 0.0;
        let signs = snr_db(&values, &round_trip("SIGN", &values));
        for bits in [1.04, 1.3, 1.9] {
            let decoded = round_trip(&format!("RATE:bits={bits}"), &values);
            let snr = snr_db(&values, &decoded);
            assert!(snr > signs - 0.1 && decoded[9] == 0.0, "{snr} dB against {signs} at {bits} bits");
        }
    }
}

#[test]
fn quality_rises_with_the_budget() {
    // Until the palette fits, a step that happens to divide the levels can be a decibel or two ahead.
    let lattice = |reach: i32| (-reach..=reach).map(|step| 0.37 * step as f32).collect::<Vec<_>>();
    for levels in [vec![0.0, 1.0], lattice(1), lattice(2), lattice(7), gaussian(4, 6, 1.0)] {
        let (values, mut best) = (drawn(&levels, 1, 40_000), 0.0f64);
        for bits in (1..=30).map(|step| 0.15 * f64::from(step)) {
            let snr = snr_at(bits, "", &values, &[200, 200]);
            assert!(snr >= best - 3.0, "{snr} dB after {best} at {bits} bits on {} levels", levels.len());
            best = best.max(snr);
        }
    }
}

#[test]
fn smooth_matrices_beat_a_scale_for_each_block_unless_factors_are_refused() {
    let (shape, len) = ([200, 512], 200 * 512);
    let (levels, noise) = (gaussian(1, 200, 1.0), gaussian(2, len, 0.05));
    let ramp: Vec<f32> = (0..len).map(|index| index as f32 / len as f32 - 0.4).collect();
    let offsets = (0..len).map(|index| levels[index / 512] + noise[index]).collect();
    for values in [ramp, offsets] {
        for rival in ["SIGN", "QUANT:bits=4,block=32"] {
            let frame = compress(rival, &values, &shape);
            let (bits, least) = (8.0 * frame.len() as f64 / len as f64, snr_db(&values, &decompress(&frame)));
            let snr = snr_at(bits, "", &values, &shape);
            assert!(snr > least, "{snr} dB against {least} under {rival}");
            assert!(snr_at(bits, ",rank=0", &values, &shape) < snr - 3.0);
        }
    }
}
