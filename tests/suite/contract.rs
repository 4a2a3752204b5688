//! What every codec in the registry promises. A new codec is held to all of it through its examples.

use gradpack::{CompressionDescriptor, Compressor, Seed, SimdLevel, Tensor, TensorView, TypeEx};
use proptest::prelude::*;

use crate::common::*;

const GRADIENT_TYPES: [TypeEx; 4] = [TypeEx::Float, TypeEx::Bfloat16, TypeEx::Float16, TypeEx::Double];

/// Every lossy codec but the casts with `scale=none`, which follow IEEE or ND4J.
fn scaled_compressors() -> Vec<Compressor> {
    every_compressor()
        .into_iter()
        .filter(|compressor| compressor.is_lossy() && compressor.policy().keeps_finiteness)
        .collect()
}

/// Checks one tensor against every promise that holds for all inputs.
fn check(compressor: &Compressor, input: &Tensor, skew: usize, threads: &[usize]) {
    let (layout, mut cx) = (input.layout(), context());
    let case = format!("{compressor} on {layout:?}");
    cx.set_simd(SimdLevel::Scalar).unwrap();
    cx.set_seed(Seed::new(5));
    let frame = compressor.compress(&input.view(), &mut cx).unwrap_or_else(|error| panic!("{case}: {error}"));
    let bound = compressor.max_compressed_len(layout).unwrap();
    let descriptor = CompressionDescriptor::read(&frame).unwrap();
    assert_eq!((descriptor.layout(), descriptor.compressed_len()), (layout, frame.len()), "{case}");
    assert_eq!(
        (descriptor.codec(), descriptor.is_lossy()),
        (compressor.info().name(), compressor.is_lossy())
    );
    let decoded = REGISTRY.decompress(&frame, &mut cx).unwrap_or_else(|error| panic!("{case}: {error}"));
    assert_eq!(decoded.layout(), layout, "{case}");
    assert!(compressor.is_lossy() || decoded == *input, "{case} lost bits");
    let expected_sum: Vec<f32> = floats(&decoded).iter().map(|value| 1.5 + -0.3 * value).collect();

    let skewed_input = [&vec![0; skew], input.as_bytes()].concat();
    let view = TensorView::from_bytes(&skewed_input[skew..], layout.type_ex(), layout.shape()).unwrap();
    for (level, &threads) in
        SimdLevel::available().flat_map(|level| threads.iter().map(move |count| (level, count)))
    {
        let case = format!("{case} at {level} on {threads} threads, {skew} bytes off");
        cx.set_simd(level).unwrap();
        cx.set_threads(threads).unwrap();
        let mut buffer = vec![0xA5; skew + bound];
        let len = compressor.compress_into(&view, &mut buffer[skew..], &mut cx).unwrap();
        assert!(buffer[skew..][..len] == frame, "{case}: the frame differs");

        let mut out = vec![0x5Au8; skew + layout.byte_len()];
        REGISTRY.decompress_into(&buffer[skew..], &mut out[skew..], &mut cx).unwrap();
        assert!(out[skew..] == *decoded.as_bytes(), "{case}: the values differ");

        let mut sum = vec![1.5; layout.len()];
        REGISTRY.accumulate(&frame, &mut sum, -0.3, &mut cx).unwrap();
        // Doubles and integers are added in f64, and so rounded once where the oracle rounds three times.
        let in_f32 = layout.type_ex().is_float() && layout.type_ex() != TypeEx::Double;
        let is_close =
            |a: f32, b: f32| !in_f32 && ((a - b).abs() <= 3e-7 * (b.abs() + 1.5) || b.abs() > 1e37);
        let same = |(&a, &b): (&f32, &f32)| a == b || is_close(a, b) || !(a.is_finite() || b.abs() < 1e37);
        assert!(sum.iter().zip(&expected_sum).all(same), "{case}: the sum differs");
    }
}

#[test]
fn every_short_length_and_alignment() {
    let values = gaussian(1, 140, 3.0);
    for compressor in every_compressor() {
        for len in 0..=values.len() {
            check(&compressor, &tensor(&values[..len], TypeEx::Float, &[len]), len % 17, &[1]);
        }
    }
}

#[test]
fn every_type_and_odd_shape() {
    for compressor in every_compressor() {
        for &type_ex in TypeEx::ALL {
            for shape in [&[][..], &[0], &[3, 0], &[0, 3], &[1], &[1, 1, 1], &[37, 51], &[6, 5, 3, 3]] {
                let input = tensor(&gaussian(2, shape.iter().product(), 3.0), type_ex, shape);
                if compressor.info().types().contains(&type_ex) {
                    check(&compressor, &input, 1, &[1]);
                } else {
                    assert_fails(compressor.compress(&input.view(), &mut context()), type_ex.name());
                }
            }
        }
    }
}

#[test]
fn many_chunks_on_any_thread_count() {
    let shape = [301, 701];
    let mut values = gaussian(3, 301 * 701, 1e-3);
    values.iter_mut().enumerate().for_each(|(i, value)| *value *= (i / 701 % 7) as f32);
    for compressor in every_compressor() {
        check(&compressor, &tensor(&values, TypeEx::Float, &shape), 0, &[1, 3]);
        check(&compressor, &tensor(&values, TypeEx::Bfloat16, &shape), 3, &[2]);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn arbitrary_bits(type_ex in prop::sample::select(TypeEx::ALL), rows in 1..40usize, columns in 1..90usize, seed: u64, kept in 0..=8u32) {
        // Masking bytes sweeps from constant tensors, through subnormals, to noise full of NaN.
        let bytes = random_words(seed).map(|word| (word & ((1 << kept) - 1)) as u8);
        let bytes: Vec<u8> = bytes.take(rows * columns * type_ex.width()).collect();
        let input = TensorView::from_bytes(&bytes, type_ex, &[rows, columns]).unwrap().to_tensor().unwrap();
        // Lossy codecs refuse such doubles.
        let magnitudes = input.as_slice::<f64>().unwrap_or_default().iter().map(|x| x.abs());
        let peak = magnitudes.filter(|x| x.is_finite()).fold(0.0, f64::max);
        let is_outside_f32 = peak != 0.0 && !(f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX)).contains(&peak);
        for compressor in every_compressor().iter().filter(|compressor| compressor.info().types().contains(&type_ex)) {
            if !(compressor.is_lossy() && is_outside_f32) {
                check(compressor, &input, seed as usize % 8, &[1]);
            }
        }
    }
}

fn lossy_round_trip(compressor: &Compressor, input: &Tensor) -> Vec<f32> {
    decompress(&compressor.compress(&input.view(), &mut context()).unwrap())
}

#[test]
fn one_non_finite_value_reaches_the_receiver() {
    for compressor in scaled_compressors() {
        for (type_ex, shape) in GRADIENT_TYPES.into_iter().flat_map(|t| [(t, [1, 2]), (t, [90, 801])]) {
            let len = shape[0] * shape[1];
            for (poison, at) in [(f32::INFINITY, 0), (f32::NEG_INFINITY, len / 3), (f32::NAN, len - 1)] {
                let mut values = gaussian(4, len, 1e-2);
                values[at] = poison;
                let decoded = lossy_round_trip(&compressor, &tensor(&values, type_ex, &shape));
                assert!(
                    decoded.iter().any(|x| !x.is_finite()),
                    "{compressor} hid {poison} in {type_ex} {shape:?}"
                );
            }
        }
    }
}

#[test]
fn a_tensor_or_a_stretch_with_nothing_finite_reaches_the_receiver() {
    for compressor in scaled_compressors() {
        for (shape, spoiled) in [([1, 1], 1), ([40, 64], 40 * 64), ([200, 300], 128)] {
            for poison in [f32::NAN, f32::NEG_INFINITY] {
                let mut values = gaussian(4, shape[0] * shape[1], 1e-2);
                values[..spoiled].fill(poison);
                let decoded = lossy_round_trip(&compressor, &tensor(&values, TypeEx::Float, &shape));
                assert!(decoded.iter().any(|x| !x.is_finite()), "{compressor} hid {poison} in {shape:?}");
            }
        }
    }
}

#[test]
fn finite_values_stay_finite() {
    let largest = [
        (TypeEx::Float, f32::MAX),
        (TypeEx::Bfloat16, 3.389e38),
        (TypeEx::Float16, 65504.0),
        (TypeEx::E4m3, 448.0),
    ];
    for compressor in scaled_compressors() {
        for (type_ex, peak) in
            largest.into_iter().chain([(TypeEx::Float, 1e-42), (TypeEx::Float, f32::MIN_POSITIVE)])
        {
            let mixed: Vec<f32> =
                gaussian(5, 80 * 70, 1.0).iter().map(|x| x.clamp(-1.0, 1.0) * peak).collect();
            for values in [mixed, vec![peak; 80 * 70]] {
                let decoded = lossy_round_trip(&compressor, &tensor(&values, type_ex, &[80, 70]));
                assert!(
                    decoded.iter().all(|x| x.is_finite()),
                    "{compressor} overflowed {type_ex} near {peak}"
                );
            }
        }
        let huge = TensorView::new(&[1e300f64, -1e300, 1.0, 0.0], &[2, 2]).unwrap();
        match compressor.compress(&huge, &mut context()) {
            Ok(frame) if compressor.policy().error_bound.is_some() => {
                let decoded = REGISTRY.decompress(&frame, &mut context()).unwrap();
                assert!(decoded.as_slice::<f64>().unwrap().iter().all(|x| x.is_finite()), "{compressor}");
            }
            refused => assert_fails(refused, "f32"),
        }
    }
}

#[test]
fn zeros_decode_as_zeros() {
    for compressor in every_compressor() {
        for shape in [[1, 128], [100, 700]] {
            let zeros = tensor(&vec![0.0; shape[0] * shape[1]], TypeEx::Float, &shape);
            assert!(
                lossy_round_trip(&compressor, &zeros).iter().all(|&x| x == 0.0),
                "{compressor} on {shape:?}"
            );
        }
    }
}

#[test]
fn every_bit_flip_and_truncation_is_an_error() {
    let input = tensor(&gaussian(6, 9 * 8, 1.0), TypeEx::Float, &[9, 8]);
    let mut cx = context();
    for compressor in every_compressor() {
        let mut frame = compressor.compress(&input.view(), &mut cx).unwrap();
        for len in 0..frame.len() {
            assert_fails(REGISTRY.decompress(&frame[..len], &mut cx), "cut short");
        }
        for bit in 0..8 * frame.len() {
            frame[bit / 8] ^= 1 << (bit % 8);
            assert!(
                REGISTRY.decompress(&frame, &mut cx).is_err(),
                "{compressor} accepts a flip of bit {bit}"
            );
            frame[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn a_damaged_frame_leaves_sums_as_they_were() {
    let input = tensor(&gaussian(7, 400 * 400, 1.0), TypeEx::Float, &[400, 400]);
    let mut cx = context();
    for compressor in every_compressor() {
        let sound = compressor.compress(&input.view(), &mut cx).unwrap();
        let mut damaged = sound.clone();
        *damaged.last_mut().unwrap() ^= 1;
        let mut sum = vec![2.0; 400 * 400];
        assert_fails(REGISTRY.accumulate(&damaged, &mut sum, 1.0, &mut cx), "checksum");
        assert_fails(REGISTRY.mean(&[&sound, &damaged], &mut sum, &mut cx), "frame 1");
        assert!(sum.iter().all(|&x| x == 2.0), "{compressor}");
        assert_fails(REGISTRY.decompress_into(&damaged, &mut sum, &mut cx), "checksum");
        assert!(sum.iter().all(|&x| x == 0.0), "{compressor} left part of a tensor");
    }
}

#[test]
fn descriptors_display_as_they_parse() {
    for first in every_compressor() {
        let sloppy =
            first.to_string().to_lowercase().replace(':', " : ").replace('=', " = ").replace('+', " + ");
        assert_eq!(compressor(&format!(" {sloppy}\n")).to_string(), first.to_string());
    }
}
