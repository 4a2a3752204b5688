//! `RATE`, beyond the contract of every codec.

mod budget;
mod damage;
mod feedback;
mod one_pass;
mod quality;
mod rank;
mod transforms;

use gradpack::{Seed, TensorView};

use crate::common::*;

/// What a frame may take beside its bits, for up to four dimensions.
const HEADER: usize = 64;

/// Noise whose rows and columns each have their own scale, an octave or so apart, as a gradient's do.
fn uneven(seed: u64, [rows, columns]: [usize; 2]) -> Vec<f32> {
    let (by_row, by_column) = (gaussian(seed + 100, rows, 1.0), gaussian(seed + 200, columns, 1.0));
    let values = gaussian(seed, rows * columns, 1e-3).into_iter().enumerate();
    values.map(|(i, value)| value * (by_row[i / columns] + by_column[i % columns]).exp2()).collect()
}

/// Tensors that are hard on a quantiser or on a sample, by name.
fn awkward(len: usize) -> Vec<(&'static str, Vec<f32>)> {
    let noise = gaussian(9, len, 1.0);
    let shaped =
        |shape: &dyn Fn(usize, f32) -> f32| noise.iter().enumerate().map(|(i, &x)| shape(i, x)).collect();
    vec![
        ("constant", vec![0.37; len]),
        ("signs", shaped(&|_, x| 0.01f32.copysign(x))),
        ("outlier", shaped(&|i, x| if i == len / 3 { 1e27 } else { 1e-3 * x })),
        ("subnormal", shaped(&|_, x| x * 1e-41)),
        ("huge", shaped(&|_, x| x.clamp(-3.0, 3.0) * 1e38)),
        ("rectified", shaped(&|_, x| x.max(0.0))),
        ("sparse", shaped(&|i, x| if x.abs() > 2.6 || i == 0 { x } else { 0.0 })),
        ("heavy", shaped(&|_, x| x.signum() * (8.0 * x).exp2())),
        ("ramp", shaped(&|i, x| x * (60.0 * i as f32 / len as f32 - 30.0).exp2())),
        // Blocks of equal mean magnitude, which nothing short of coding them tells apart.
        (
            "disguised",
            shaped(&|i, x| if i / 64 % 50 == 7 { x * 1.25 } else { f32::from(i % 64 == 0) * 64.0 }),
        ),
    ]
}

fn budget(bits: f64, len: usize) -> usize {
    (bits * len as f64 / 8.0) as usize
}

/// The signal-to-noise ratio of a frame, which must keep to `bits`.
fn snr_at(bits: f64, options: &str, values: &[f32], shape: &[usize]) -> f64 {
    let frame = compress(&format!("RATE:bits={bits}{options}"), values, shape);
    assert!(frame.len() <= budget(bits, values.len()) + HEADER, "{} bytes at {bits}{options}", frame.len());
    snr_db(values, &decompress(&frame))
}

#[test]
fn one_goal_at_a_time() {
    assert_fails(REGISTRY.compressor("RATE:bits=2,snr=20"), "not bits and snr");
    assert_fails(REGISTRY.compressor("RATE:max_error=1,snr=20"), "not snr and max_error");
    assert_fails(REGISTRY.compressor("RATE:bits=0.01"), "from 0.05 to 12");
    assert_fails(REGISTRY.compressor("RATE:max_error=0"), "max_error");
}

#[test]
fn exact_zeros_stay_zero() {
    let mut values = crate::lowrank::outer_products(1, [200, 300], &[1.0, 0.5]);
    let is_zero = |i: usize| i.is_multiple_of(211) || i / 300 % 9 == 2 || i % 300 == 17;
    for (i, (value, noise)) in values.iter_mut().zip(gaussian(2, 60_000, 0.05)).enumerate() {
        *value = if is_zero(i) { 0.0 } else { *value + noise };
    }
    for goal in ["bits=0.3", "bits=2", "bits=11", "snr=35", "max_error=0.02"] {
        for options in ["", ",rank=4", ",rounding=stochastic", ",rank=4,rounding=stochastic"] {
            let decoded = decompress(&compress(&format!("RATE:{goal}{options}"), &values, &[200, 300]));
            assert!((0..decoded.len()).filter(|&i| is_zero(i)).all(|i| decoded[i] == 0.0), "{goal}{options}");
        }
    }
    let [plain, factored] = ["", ",rank=4"].map(|options| snr_at(2.0, options, &values, &[200, 300]));
    assert!(factored > plain + 10.0, "the factors were not used: {factored} against {plain}");
}

#[test]
fn a_few_non_finite_values_come_back_in_place_and_many_spoil_all() {
    let mut values = gaussian(3, 5000, 1.0);
    (values[7], values[800], values[4999]) = (f32::INFINITY, f32::NAN, f32::NEG_INFINITY);
    for descriptor in ["RATE:bits=4", "RATE:snr=20", "RATE:max_error=0.1", "RATE:bits=4,rank=2"] {
        let decoded = decompress(&compress(descriptor, &values, &[50, 100]));
        for (value, decoded) in values.iter().zip(decoded) {
            let kept = if value.is_finite() {
                (value - decoded).abs() < 0.4
            } else {
                value.to_bits() == decoded.to_bits()
            };
            assert!(kept, "{descriptor} made {decoded} of {value}");
        }
    }
    values.iter_mut().step_by(3).for_each(|value| *value = f32::INFINITY);
    let frame = compress("RATE:bits=1", &values, &[5000]);
    assert!(frame.len() <= HEADER && decompress(&frame).iter().all(|value| value.is_nan()));
}

#[test]
fn stochastic_rounding_is_unbiased() {
    const DRAWS: u64 = 600;
    let mut values = crate::lowrank::outer_products(4, [24, 32], &[1.0]);
    values.iter_mut().zip(gaussian(5, 768, 0.3)).for_each(|(value, noise)| *value += noise);
    let (view, mut cx) = (TensorView::new(&values, &[24, 32]).unwrap(), context());
    for goal in ["bits=0.7", "bits=3", "bits=2,rank=1", "max_error=0.5"] {
        let compressor = compressor(&format!("RATE:{goal},rounding=stochastic"));
        let (mut sums, mut noise) = (vec![0.0; values.len()], 0.0);
        for draw in 0..DRAWS {
            cx.set_seed(Seed::new(draw));
            let decoded = decompress(&compressor.compress(&view, &mut cx).unwrap());
            for ((sum, value), decoded) in sums.iter_mut().zip(&values).zip(decoded) {
                *sum += f64::from(decoded - value);
                noise += f64::from(decoded - value).powi(2);
            }
        }
        // Without bias, errors add up as a random walk, and do not lean toward or away from zero.
        let walk = sums.iter().map(|sum| sum * sum).sum::<f64>() / noise;
        let lean = sums.iter().zip(&values).map(|(sum, value)| sum * f64::from(value.signum())).sum::<f64>();
        assert!((0.8..1.2).contains(&walk) && lean.abs() < 4.0 * noise.sqrt(), "{goal}: {walk}, {lean}");
    }
}
