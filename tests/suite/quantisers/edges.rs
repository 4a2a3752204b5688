//! The ends of the range of floats, and payloads that lie.

use gradpack::TypeEx;

use super::{DESCRIPTORS, normal, payload, round_trip, with_payload};
use crate::common::{REGISTRY, assert_fails, bits, compress, context, decompress, snr_db, tensor};

/// Within one chunk, and across two.
const SHAPES: [[usize; 2]; 3] = [[1, 2], [5, 51], [130, 520]];

fn cases() -> impl Iterator<Item = (&'static str, [usize; 2], usize)> {
    DESCRIPTORS.into_iter().flat_map(|name| SHAPES.map(|shape| (name, shape, shape[0] * shape[1])))
}

#[test]
fn what_is_not_finite_reaches_the_receiver() {
    let clean = normal(130 * 520);
    for (name, shape, len) in cases() {
        for (at, poison) in
            [(0, f32::INFINITY), (len / 2, -f32::NAN), (len - 1, f32::NEG_INFINITY), (1, f32::NAN)]
        {
            let mut values = clean[..len].to_vec();
            values[at] = poison;
            assert!(!round_trip(name, &values, &shape)[at].is_finite(), "{name}, {poison} at {at} of {len}");
        }
    }
}

#[test]
fn finite_values_stay_finite() {
    let signs = normal(130 * 520);
    for (name, shape, len) in cases() {
        let filled = |magnitude: f32| signs[..len].iter().map(move |&sign| magnitude.copysign(sign));
        for magnitude in [f32::MAX, 3.39e38, 2e-36, f32::MIN_POSITIVE, 1e-41, 1e-45] {
            let values: Vec<f32> = filled(magnitude).collect();
            let decoded = round_trip(name, &values, &shape);
            assert!(decoded.iter().all(|value| value.is_finite()), "{name} at {magnitude}");
            assert!(magnitude < 2e-36 || snr_db(&values, &decoded) > 3.0, "{name} at {magnitude}");
        }
        for (type_ex, magnitude) in [(TypeEx::Float16, 65504.0), (TypeEx::Bfloat16, 3.39e38)] {
            let narrow = tensor(&filled(magnitude).collect::<Vec<_>>(), type_ex, &shape);
            let frame = REGISTRY.compress(&narrow.view(), name, &mut context()).unwrap();
            assert!(decompress(&frame).iter().all(|value| value.is_finite()), "{name} on {type_ex}");
        }
    }
}

#[test]
fn zeros_decode_as_exact_zeros() {
    for (name, shape, len) in cases() {
        assert!(bits(&round_trip(name, &vec![0.0; len], &shape)) == vec![0; len], "{name}");
    }
    let mut values = normal(1536);
    values[512..1024].fill(0.0);
    for name in ["QUANT", "QUANT:rounding=stochastic", "SIGN", "E4M3:block=128", "E5M2", "MXFP4", "MXFP8"] {
        assert_eq!(bits(&round_trip(name, &values, &[1536])[512..1024]), [0; 512], "{name}");
    }
}

#[test]
fn empty_tensors_and_scalars_round_trip() {
    for name in DESCRIPTORS {
        for shape in [&[0][..], &[3, 0], &[0, 3]] {
            assert!(round_trip(name, &[], shape).is_empty(), "{name}");
        }
        assert!((round_trip(name, &[-3f32], &[])[0] + 3.0).abs() < 1e-5, "{name}");
    }
}

#[test]
fn a_heading_that_does_not_fit_its_payload_is_refused() {
    let frame = compress("QUANT:bits=4,block=32", &normal(64), &[64]);
    let honest = payload(&frame, 38);
    assert_eq!(with_payload(&frame, honest), frame);
    for (at, byte, cause) in [
        (0, 0x49, "formats"),
        (0, 0x01, "formats"),
        (0, 0x05, "cut short"),
        (1, 0, "no values"),
        (1, 64, "too many"),
    ] {
        let mut forged = honest.to_vec();
        forged[at] = byte;
        assert_fails(REGISTRY.decompress(&with_payload(&frame, &forged), &mut context()), cause);
    }
}
