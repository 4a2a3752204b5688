//! fp8 and MX elements against the formulas of the OCP specifications.

use super::{largest, normal, payload, with_payload};
use crate::common::{bits, compress, decompress, round_trip, snr_db};

#[derive(Clone, Copy, PartialEq)]
struct Spec {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The first code that is not finite, or the sign bit if all are.
    finite_codes: u8,
    largest: f64,
}

const E4M3: Spec = Spec { exponent_bits: 4, mantissa_bits: 3, finite_codes: 0x7F, largest: 448.0 };
const E5M2: Spec = Spec { exponent_bits: 5, mantissa_bits: 2, finite_codes: 0x7C, largest: 57344.0 };
const E2M1: Spec = Spec { exponent_bits: 2, mantissa_bits: 1, finite_codes: 8, largest: 6.0 };
/// Each MX descriptor, with its format byte.
const MX: [(&str, Spec, u8); 3] =
    [("MXFP4", E2M1, 0x49), ("MXFP8", E4M3, 0x4A), ("MXFP8:element=e5m2", E5M2, 0x4B)];

impl Spec {
    fn sign_bit(self) -> u8 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn value(self, code: u8) -> f64 {
        let (unsigned, bias) = (code & (self.sign_bit() - 1), (1 << (self.exponent_bits - 1)) - 1);
        let fraction = (f64::from(unsigned) / f64::from(1 << self.mantissa_bits)).fract();
        let magnitude = match i32::from(unsigned >> self.mantissa_bits) {
            _ if self == E5M2 && unsigned == self.finite_codes => f64::INFINITY,
            _ if unsigned >= self.finite_codes => f64::NAN,
            0 => 2f64.powi(1 - bias) * fraction,
            exponent => 2f64.powi(exponent - bias) * (1.0 + fraction),
        };
        if code & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    /// By search: the nearest finite code, and of two the even one.
    fn code(self, value: f64) -> u8 {
        let key = |&code: &u8| ((self.value(code) - value.abs()).abs().to_bits(), code % 2);
        (0..self.finite_codes).min_by_key(key).unwrap()
            | if value.is_sign_negative() { self.sign_bit() } else { 0 }
    }

    /// Every finite value, every tie between two, and the floats on either side of each tie.
    fn hard_cases(self) -> Vec<f32> {
        assert_eq!(self.value(self.finite_codes - 1), self.largest);
        let cases = (1..self.finite_codes).flat_map(|code| {
            let tie = ((self.value(code - 1) + self.value(code)) / 2.0) as f32;
            [tie.next_down(), tie, tie.next_up(), self.value(code) as f32]
        });
        cases.chain([0.0]).flat_map(|value| [value, -value]).collect()
    }

    fn pack(self, codes: &[u8]) -> Vec<u8> {
        if self == E2M1 {
            codes.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect()
        } else {
            codes.to_vec()
        }
    }
}

fn assert_same(decoded: &[f32], expected: impl Iterator<Item = f64>, what: &str) {
    for (index, (decoded, expected)) in decoded.iter().zip(expected).enumerate() {
        let same =
            decoded.to_bits() == (expected as f32).to_bits() || (decoded.is_nan() && expected.is_nan());
        assert!(same, "{what}: value {index} is {decoded}, not {expected}");
    }
}

#[test]
fn fp8_rounds_to_the_specified_code_at_every_boundary() {
    for (name, spec) in [("E4M3", E4M3), ("E5M2", E5M2)] {
        let cases = spec.hard_cases();
        let codes: Vec<u8> = cases.iter().map(|&value| spec.code(value.into())).collect();
        for scale in [1.0, 2f32.powi(-40)] {
            let values: Vec<f32> = cases.iter().map(|value| value * scale).collect();
            let frame = compress(name, &values, &[values.len()]);
            assert_eq!(
                payload(&frame, codes.len() + 4),
                [&codes[..], &scale.to_le_bytes()].concat(),
                "{name}"
            );
        }
    }
}

#[test]
fn fp8_decodes_every_code_as_specified() {
    for (name, spec, format) in [("E4M3", E4M3, 0x3A), ("E5M2", E5M2, 0x3B)] {
        let frame = compress(name, &[0f32; 256], &[256]);
        let every = [format, 0x80, 2].into_iter().chain(0..=255).chain(0.5f32.to_le_bytes());
        let decoded = decompress(&with_payload(&frame, &every.collect::<Vec<_>>()));
        assert_same(&decoded, (0..=255).map(|code| spec.value(code) / 2.0), name);
    }
}

#[test]
fn fp8_keeps_the_neighbours_of_values_that_are_not_finite() {
    let mut values = vec![480.0; 200];
    (values[3], values[70], values[199]) = (f32::NEG_INFINITY, f32::NAN, f32::INFINITY);
    for (name, infinity) in [("E4M3", f64::NAN), ("E5M2:block=64", f64::INFINITY)] {
        let expected =
            values.iter().map(|&x| if x.is_infinite() { f64::from(x) * infinity } else { x.into() });
        let decoded: Vec<f32> = round_trip(name, &values).into_iter().map(f32::round).collect();
        assert_same(&decoded, expected, name);
    }
}

#[test]
fn mx_follows_the_specified_conversion() {
    for (name, spec, format) in MX {
        // Blocks whose scale is a known power of two, then ones that saturate, at every exponent of f32.
        let mut values = Vec::new();
        for cases in spec.hard_cases().chunks(31) {
            values
                .extend(cases.iter().chain(&[spec.largest as f32; 32]).take(32).map(|value| value / 1024.0));
        }
        for (block, exponent) in normal(32 * 280).chunks(32).zip(-154..) {
            values.extend(block.iter().map(|&value| (f64::from(value) * 2f64.powi(exponent)) as f32));
        }
        values.extend([f32::MAX, -f32::MAX]);

        let top = spec.largest.log2().floor() as i32;
        let exponent = |block| (f64::from(largest(block)).log2().floor() as i32).max(top - 127) - top;
        let exponents: Vec<i32> = values.chunks(32).map(exponent).collect();
        let scale = |index: usize| 2f64.powi(exponents[index / 32]);
        let codes: Vec<u8> = (0..values.len()).map(|i| spec.code(f64::from(values[i]) / scale(i))).collect();
        let scales = exponents.iter().map(|exponent| (exponent + 127) as u8).collect();
        let expected = [vec![format, 32], spec.pack(&codes), scales].concat();

        let frame = compress(name, &values, &[values.len()]);
        assert!(payload(&frame, expected.len()) == expected, "{name}");
        let products = codes.iter().enumerate().map(|(i, &code)| spec.value(code) * scale(i));
        assert_same(&decompress(&frame), products, name);
    }
}

#[test]
fn mx_decodes_every_code_under_every_scale() {
    for (name, spec, format) in MX {
        let codes: Vec<u8> = (0..=255).cycle().take(1 << 16).collect();
        let scales: Vec<u8> = (0..=255).flat_map(|scale| [scale; 8]).collect();
        let codes: Vec<u8> = codes.iter().map(|code| if spec == E2M1 { code % 16 } else { *code }).collect();
        let frame = compress(name, &vec![0f32; 1 << 16], &[1 << 16]);
        let frame = with_payload(&frame, &[vec![format, 32], spec.pack(&codes), scales].concat());
        let scale = |byte: usize| if byte == 255 { f64::NAN } else { 2f64.powi(byte as i32 - 127) };
        let products = codes.iter().enumerate().map(|(i, &code)| spec.value(code) * scale(i / 256));
        assert_same(&decompress(&frame), products, name);
    }
}

#[test]
fn a_loss_scale_changes_nothing_but_the_exponent() {
    let values = normal(4096);
    for (name, least_db) in
        [("E4M3", 31.0), ("E5M2:block=128", 25.0), ("MXFP4", 18.0), ("QUANT", 42.5), ("SIGN", 4.2)]
    {
        let plain = round_trip(name, &values);
        assert!(snr_db(&values, &plain) > least_db, "{name}: {}", snr_db(&values, &plain));
        for scale in [2f32.powi(-100), 2f32.powi(100)] {
            let scaled = |values: &[f32]| values.iter().map(|value| value * scale).collect::<Vec<_>>();
            assert!(bits(&round_trip(name, &scaled(&values))) == bits(&scaled(&plain)), "{name}");
        }
    }
}
