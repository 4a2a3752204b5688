//! `snr=` and `max_error=`, judged on the decoded tensor in its own type.

use gradpack::{Tensor, TypeEx};

use super::*;

const TYPES: [TypeEx; 5] = [TypeEx::Float, TypeEx::Bfloat16, TypeEx::Float16, TypeEx::Double, TypeEx::E4m3];

fn doubles(tensor: &Tensor) -> Vec<f64> {
    let mut values = vec![0.0; tensor.layout().len()];
    let bytes = bytemuck::cast_slice_mut(&mut values);
    gradpack::convert(tensor.as_bytes(), tensor.layout().type_ex(), bytes, TypeEx::Double).unwrap();
    values
}

/// Checks the bound on every finite value, and returns the bits an element.
fn bits_within(bound: f64, options: &str, input: &Tensor) -> f64 {
    let compressor = compressor(&format!("RATE:max_error={bound:e}{options}"));
    let frame = compressor.compress(&input.view(), &mut context()).unwrap();
    let decoded = REGISTRY.decompress(&frame, &mut context()).unwrap();
    for (value, decoded) in doubles(input).into_iter().zip(doubles(&decoded)) {
        let kept = (value - decoded).abs() <= bound || !(value.is_finite() || decoded.is_finite());
        assert!(kept, "{compressor} made {decoded} of {value} in {:?}", input.layout());
    }
    assert!(frame.len() <= input.layout().byte_len() * 1001 / 1000 + HEADER);
    8.0 * frame.len() as f64 / input.layout().len() as f64
}

#[test]
fn the_bound_holds_in_every_type_at_every_scale() {
    let mut values = crate::lowrank::outer_products(1, [50, 70], &[1.0]);
    values.iter_mut().zip(uneven(2, [50, 70])).for_each(|(value, noise)| *value += 100.0 * noise);
    for type_ex in TYPES {
        let input = tensor(&values, type_ex, &[50, 70]);
        for bound in (0..48).map(|power| 30.0 * 0.61f64.powi(power)) {
            for options in ["", ",rounding=stochastic", ",rank=2"] {
                bits_within(bound, options, &input);
            }
        }
    }
}

#[test]
fn the_quality_holds_on_doubles_that_no_f32_comes_near() {
    for value in [1e-170f64, 1e-60, 1e60, 1e170] {
        let (values, mut cx) = ([value; 100], context());
        let frame =
            REGISTRY.compress(&gradpack::TensorView::from_slice(&values), "RATE:snr=30", &mut cx).unwrap();
        assert_eq!(doubles(&REGISTRY.decompress(&frame, &mut cx).unwrap()), values);
    }
}

#[test]
fn the_quality_holds_on_doubles_that_f32_rounds_far_upward() {
    for value in [7.5e-46f64, 1e-45, 2.2e-45] {
        let (values, mut cx) = ([value; 1000], context());
        let frame = REGISTRY.compress(&TensorView::from_slice(&values), "RATE:snr=6", &mut cx).unwrap();
        let decoded = doubles(&REGISTRY.decompress(&frame, &mut cx).unwrap());
        let noise: f64 = decoded.iter().map(|decoded| (decoded / value - 1.0).powi(2)).sum();
        assert!(noise <= 1000.0 / 10f64.powf(0.6), "{value} became {}", decoded[0]);
    }
}

#[test]
fn the_bound_holds_on_awkward_tensors() {
    for shape in [[5, 13], [380, 400]] {
        for (_, values) in awkward(shape[0] * shape[1]) {
            for (bound, options) in [(1e-43, ""), (1e-3, ""), (1e-3, ",rank=2"), (1e37, ""), (1e300, "")] {
                bits_within(bound, options, &tensor(&values, TypeEx::Float, &shape));
            }
        }
    }
}

#[test]
fn the_bound_holds_on_doubles_beyond_f32() {
    let mut values: Vec<f64> = gaussian(3, 3000, 1.0).into_iter().map(|x| f64::from(x) / 3.0).collect();
    values[..4].copy_from_slice(&[1e300, -1e39, 1e-200, 1e9 + 0.123]);
    let input = TensorView::from_slice(&values).to_tensor().unwrap();
    assert!(bits_within(1e-3, "", &input) < 11.0);
    for bound in [1e-7, 1e-9, 1e-250] {
        bits_within(bound, "", &input);
    }
}

#[test]
fn a_bound_costs_about_its_entropy() {
    let values = gaussian(4, 100_000, 1.0);
    for bound in [0.2f64, 1e-2, 1e-4] {
        let entropy = (4.133 / (2.0 * bound)).log2();
        assert!(bits_within(bound, "", &tensor(&values, TypeEx::Float, &[100_000])) < entropy + 0.1);
        // Rounding to a narrow type can double an error, which costs up to a bit.
        assert!(bits_within(bound, "", &tensor(&values, TypeEx::Float16, &[100_000])) < entropy + 1.2);
    }
}

#[test]
fn the_snr_is_met_and_not_by_much() {
    for (type_ex, shape) in
        [(TypeEx::Float, [40, 50]), (TypeEx::Float, [500, 400]), (TypeEx::Bfloat16, [300, 300])]
    {
        let input = tensor(&uneven(5, shape), type_ex, &shape);
        for (db, options) in
            [(1.0, ""), (10.0, ""), (10.0, ",rounding=stochastic"), (25.0, ",rank=4"), (50.0, "")]
        {
            let frame =
                compressor(&format!("RATE:snr={db}{options}")).compress(&input.view(), &mut context());
            let snr = snr_db(&floats(&input), &decompress(&frame.unwrap()));
            assert!((db..db + 0.6).contains(&snr), "{snr} dB for {db}{options} on {type_ex} {shape:?}");
        }
    }
}

#[test]
fn the_snr_is_met_on_awkward_tensors() {
    for len in [3, 150_000] {
        for (name, values) in awkward(len) {
            for db in [6.0, 60.0, 120.0] {
                let decoded = round_trip(&format!("RATE:snr={db}"), &values);
                assert!(decoded == values || snr_db(&values, &decoded) >= db, "{db} dB on {len} of {name}");
            }
        }
    }
}
