//! Conversions against an oracle that shares no code with them: it lists each format's values from its
//! definition and picks the nearest.

use gradpack::{SimdLevel, TensorView, TypeEx, convert};

use crate::common::*;

/// Exponent bits, mantissa bits, and whether the top exponent means infinity and NaN.
const FLOATS: [(TypeEx, i32, i32, bool); 5] = [
    (TypeEx::Float16, 5, 10, true),
    (TypeEx::Bfloat16, 8, 7, true),
    (TypeEx::Float8, 3, 4, true),
    (TypeEx::E5m2, 5, 2, true),
    (TypeEx::E4m3, 4, 3, false),
];
const INTEGERS: [(TypeEx, f64, f64); 8] = [
    (TypeEx::Int8, -128.0, 127.0),
    (TypeEx::Uint8, 0.0, 255.0),
    (TypeEx::Int16, -32768.0, 32767.0),
    (TypeEx::Uint16, 0.0, 65535.0),
    (TypeEx::Int32, -2147483648.0, 2147483647.0),
    (TypeEx::Uint32, 0.0, 4294967295.0),
    (TypeEx::Int64, -9223372036854775808.0, 9223372036854775808.0),
    (TypeEx::Uint64, 0.0, 18446744073709551616.0),
];

/// The value of each unsigned code that is not NaN. Infinity stands where the next finite value would.
fn ladder(exponent_bits: i32, mantissa_bits: i32, has_infinity: bool) -> Vec<f64> {
    let bias = (1 << (exponent_bits - 1)) - 1;
    let last = if has_infinity { ((1 << exponent_bits) - 1) << mantissa_bits } else { 0x7E };
    let value = |code: i32| {
        let (exponent, fraction) =
            (code >> mantissa_bits, f64::from(code % (1 << mantissa_bits)) / 2f64.powi(mantissa_bits));
        if exponent == 0 {
            fraction * 2f64.powi(1 - bias)
        } else {
            (1.0 + fraction) * 2f64.powi(exponent - bias)
        }
    };
    (0..=last).map(value).collect()
}

fn converted(src: &[u8], from: TypeEx, to: TypeEx) -> Vec<u8> {
    let mut dst = vec![0; src.len() / from.width() * to.width()];
    convert(src, from, &mut dst, to).unwrap();
    dst
}

fn items(bytes: &[u8], type_ex: TypeEx) -> impl Iterator<Item = u64> {
    bytes
        .chunks_exact(type_ex.width())
        .map(|item| item.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Checks every cast of the floats with these bits. Runs of rising magnitude are the quickest.
fn check_casts(ladders: &[Vec<f64>], bits: &[u32]) {
    let (bytes, values): (&[u8], &[f32]) = (bytemuck::cast_slice(bits), bytemuck::cast_slice(bits));
    for ((to, _, _, has_infinity), ladder) in FLOATS.into_iter().zip(ladders) {
        let (sign, mut below) = (1 << (8 * to.width() - 1), 0);
        for (&value, code) in values.iter().zip(items(&converted(bytes, TypeEx::Float, to), to)) {
            if value.is_nan() || (value.is_infinite() && !has_infinity) {
                assert!(code & !sign >= ladder.len() as u64, "{value} to {to} gave {code:#x}");
                continue;
            }
            let magnitude = f64::from(value.abs());
            if magnitude < ladder[below] || ladder.get(below + 1).is_some_and(|&above| above <= magnitude) {
                below = ladder.partition_point(|&rung| rung <= magnitude) - 1;
            }
            let middle = ladder.get(below + 1).map_or(f64::INFINITY, |above| (ladder[below] + above) / 2.0);
            let up = magnitude > middle || (magnitude == middle && below % 2 == 1);
            let expected = (below + usize::from(up)) as u64 | if value.is_sign_negative() { sign } else { 0 };
            assert_eq!(code, expected, "{value:e} to {to}");
        }
    }
    for (to, least, most) in INTEGERS {
        let mask = u64::MAX >> (64 - 8 * to.width());
        for (&value, code) in values.iter().zip(items(&converted(bytes, TypeEx::Float, to), to)) {
            let clamped = if value.is_nan() { 0.0 } else { f64::from(value).clamp(least, most) };
            let magnitude =
                (clamped.abs() as u64).min(if least < 0.0 && clamped > 0.0 { mask >> 1 } else { mask });
            let expected = if clamped < 0.0 { magnitude.wrapping_neg() & mask } else { magnitude };
            assert_eq!(code, expected, "{value:e} to {to}");
        }
    }
    let truths = converted(bytes, TypeEx::Float, TypeEx::Bool);
    assert!(bits.iter().zip(truths).all(|(bits, truth)| truth == u8::from(bits << 1 != 0)));
}

fn ladders() -> Vec<Vec<f64>> {
    FLOATS.iter().map(|&(_, exponent, mantissa, infinity)| ladder(exponent, mantissa, infinity)).collect()
}

#[test]
fn casts_match_the_oracle_on_a_sample() {
    // Every tie of every format has its low 12 bits clear, so this visits each with both its neighbours.
    let near_ties =
        (0..1u32 << 20).flat_map(|high| [(high << 12).wrapping_sub(1), high << 12, high << 12 | 1]);
    check_casts(&ladders(), &near_ties.chain(random_words(1).take(1 << 16)).collect::<Vec<_>>());
}

#[test]
#[ignore = "takes minutes: run with --release, and with GRADPACK_SIMD for each level"]
fn casts_match_the_oracle_on_all_inputs() {
    let ladders = ladders();
    for high in 0..1u32 << 18 {
        check_casts(&ladders, &(0..1 << 14).map(|low| high << 14 | low).collect::<Vec<_>>());
    }
}

#[test]
fn every_narrow_code_decodes_right() {
    let decode_all = |from: TypeEx| {
        let codes: Vec<u8> = (0..1u32 << (8 * from.width()))
            .flat_map(|code| code.to_le_bytes().into_iter().take(from.width()))
            .collect();
        bytemuck::pod_collect_to_vec::<u8, f32>(&converted(&codes, from, TypeEx::Float))
    };
    for ((from, _, _, has_infinity), ladder) in FLOATS.into_iter().zip(ladders()) {
        let decoded = decode_all(from);
        for (code, value) in decoded.iter().enumerate() {
            let (unsigned, sign) =
                (code % (decoded.len() / 2), if code < decoded.len() / 2 { 1.0 } else { -1.0 });
            match ladder.get(unsigned) {
                None => assert!(value.is_nan(), "{from} {code:#x}"),
                Some(_) if has_infinity && unsigned + 1 == ladder.len() => {
                    assert_eq!(*value, sign * f32::INFINITY)
                }
                Some(&rung) => {
                    assert_eq!(value.to_bits(), (sign * rung as f32).to_bits(), "{from} {code:#x}")
                }
            }
        }
    }
    for &(from, least, most) in &INTEGERS[..4] {
        for (code, value) in (0..).map(f64::from).zip(decode_all(from)) {
            assert_eq!(f64::from(value), if code > most { code + 2.0 * least } else { code }, "{from}");
        }
    }
    assert_eq!(decode_all(TypeEx::Bool)[..3], [0.0, 1.0, 1.0]);
}

#[test]
fn any_type_converts_to_any_at_any_alignment() {
    let values: Vec<f32> = (0..1100).map(|i| (i % 7) as f32).collect();
    for &from in TypeEx::ALL {
        let src = [&[0], tensor(&values, from, &[1100]).as_bytes()].concat();
        for &to in TypeEx::ALL {
            let expected: Vec<f32> =
                values.iter().map(|&x| if from == TypeEx::Bool { x.min(1.0) } else { x }).collect();
            let mut dst = vec![9; 1 + 1100 * to.width()];
            convert(&src[1..], from, &mut dst[1..], to).unwrap();
            assert_eq!(dst[1..], *tensor(&expected, to, &[1100]).as_bytes(), "{from} to {to}");
        }
    }
}

#[test]
fn wide_types_round_once_and_saturate() {
    let cast = |bytes: &[u8], from, to| items(&converted(bytes, from, to), to).next().unwrap();
    // Just above a tie in f16, and exactly on it once rounded to f32.
    assert_eq!(
        cast(&(1.0 + 2f64.powi(-11) + 2f64.powi(-40)).to_le_bytes(), TypeEx::Double, TypeEx::Float16),
        0x3C01
    );
    assert_eq!(cast(&((1u64 << 62) + (1 << 54) + 1).to_le_bytes(), TypeEx::Uint64, TypeEx::Bfloat16), 0x5E81);
    assert_eq!(cast(&0.999_999_999_999f64.to_le_bytes(), TypeEx::Double, TypeEx::Int8), 0);
    assert_eq!(cast(&1e-300f64.to_le_bytes(), TypeEx::Double, TypeEx::Bool), 1);
    assert_eq!(cast(&1e300f64.to_le_bytes(), TypeEx::Double, TypeEx::E4m3), 0x7E);
    assert_eq!(cast(&1e300f64.to_le_bytes(), TypeEx::Double, TypeEx::Float), 0x7F80_0000);
    assert_eq!(cast(&(i64::MAX - 1).to_le_bytes(), TypeEx::Int64, TypeEx::Uint64), (1 << 63) - 2);
    assert_eq!(cast(&(-5i64).to_le_bytes(), TypeEx::Int64, TypeEx::Uint32), 0);
    assert_eq!(cast(&u64::MAX.to_le_bytes(), TypeEx::Uint64, TypeEx::Int32), 0x7FFF_FFFF);
    assert_eq!(cast(&16_777_217i32.to_le_bytes(), TypeEx::Int32, TypeEx::Double), 16_777_217f64.to_bits());
}

#[test]
fn convert_names_a_wrong_length() {
    assert_fails(convert(&[0; 7], TypeEx::Float, &mut [0; 2], TypeEx::Int8), "not a whole number of FLOAT");
    assert_fails(convert(&[0; 8], TypeEx::Float, &mut [0; 3], TypeEx::Float16), "the output has 3 bytes");
}

#[test]
fn plain_casts_are_those_of_nd4j() {
    let odd = [-3.7, 1005.0, f32::NAN, 3e9, f32::NEG_INFINITY, 0.9];
    assert_eq!(round_trip("INT8:scale=none", &odd), [-3.0, 127.0, 0.0, 127.0, -128.0, 0.0]);
    assert_eq!(round_trip("UINT8:scale=none", &odd), [0.0, 255.0, 0.0, 255.0, 0.0, 0.0]);
    assert_eq!(round_trip("INT16:scale=none", &odd), [-3.0, 1005.0, 0.0, 32767.0, -32768.0, 0.0]);
    assert_eq!(
        round_trip("FLOAT16:scale=none", &[65519.0, 65520.0, 2f32.powi(-25)]),
        [65504.0, f32::INFINITY, 0.0]
    );
    let float8 = [1.0f32, -2.5, 0.2, 0.1, 1.0 / 128.0, 15.75, 17.0, 32.0, 100.0, 1e-5, f32::NAN];
    let codes = [0x30, 0xC4, 0x0D, 0x06, 0, 0x70, 0x70, 0x70, 0x70, 0, 0x7F];
    assert_eq!(converted(bytemuck::cast_slice(&float8), TypeEx::Float, TypeEx::Float8), codes);
}

#[test]
fn casts_keep_gradients_of_any_scale() {
    let casts = [
        ("FLOAT16", 73.0),
        ("FLOAT16:scale=auto", 73.0),
        ("FLOAT8", 35.0),
        ("INT8", 33.0),
        ("UINT8", 33.0),
        ("INT16", 81.0),
    ];
    for scale in [1e-30, 1e-7, 5e-4, 1.0, 1e30] {
        let values = gaussian(1, 70_000, scale);
        for (descriptor, least) in casts {
            let snr = snr_db(&values, &round_trip(descriptor, &values));
            assert!(snr > least, "{descriptor} gives {snr} dB at {scale}");
        }
    }
}

#[test]
fn halves_fit_values_far_above_a_chunks_first() {
    for first in [0.0, 1e-12] {
        let values = [vec![first; 2000], gaussian(1, 2000, 1e-6)].concat();
        assert!(snr_db(&values, &round_trip("FLOAT16", &values)) > 73.0, "after {first}");
    }
}

#[test]
fn whole_numbers_that_fit_come_back_exactly() {
    let ranges = [
        ("INT8", -128, 127),
        ("UINT8", 0, 255),
        ("INT16", -32768, 32767),
        ("FLOAT8", -15, 15),
        ("FLOAT16", -2048, 2048),
    ];
    for (descriptor, least, most) in ranges {
        for range in [least..=most, least..=1, 0..=most, 0..=5] {
            let values: Vec<f32> = range.map(|number| number as f32).collect();
            assert_eq!(round_trip(descriptor, &values), values, "{descriptor}");
        }
    }
    let halves = [65504.0, 2f32.powi(-24)].repeat(1000);
    assert_eq!(round_trip("FLOAT16", &halves), halves);
}

#[test]
fn casts_keep_the_largest_values_finite_and_show_the_others() {
    for descriptor in ["FLOAT16", "BFLOAT16", "FLOAT8", "INT8", "UINT8", "INT16"] {
        assert!(compressor(descriptor).policy().keeps_finiteness);
        for extreme in [f32::MAX, f32::MIN] {
            let decoded = round_trip(descriptor, &[extreme; 2000]);
            assert!(decoded.iter().all(|value| (0.96..=1.0).contains(&(value / extreme))), "{descriptor}");
        }
        for odd in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(!round_trip(descriptor, &[1.0, odd])[1].is_finite(), "{descriptor} hides {odd}");
        }
    }
}

#[test]
fn a_cast_that_would_save_nothing_loses_nothing() {
    let (values, mut cx) = (gaussian(1, 1000, 1.0), context());
    for (descriptor, type_ex) in
        [("BFLOAT16", TypeEx::Float16), ("INT16", TypeEx::Bfloat16), ("FLOAT16", TypeEx::E4m3)]
    {
        let input = tensor(&values, type_ex, &[1000]);
        let frame = compressor(descriptor).compress(&input.view(), &mut cx).unwrap();
        assert!(
            frame.len() < input.as_bytes().len() + 64
                && REGISTRY.decompress(&frame, &mut cx).unwrap() == input
        );
    }
    let input = tensor(&[2.5, -0.5], TypeEx::Bfloat16, &[2]);
    let frame = compressor("INT16:scale=none").compress(&input.view(), &mut cx).unwrap();
    assert_eq!(floats(&REGISTRY.decompress(&frame, &mut cx).unwrap()), [2.0, 0.0]);
}

/// Outputs of 2 MiB and more are written past the cache, by a path of their own.
#[test]
fn large_outputs_decode_alike_at_any_alignment() {
    let values = gaussian(2, (2 << 20) + 77, 1e-3);
    let (mut cx, mut out) = (context(), vec![1.0f32; values.len() + 4]);
    for info in REGISTRY.codecs().filter(|info| !["GZIP", "LZ4", "ZSTD"].contains(&info.name())) {
        let frame =
            compressor(&info.examples()[0]).compress(&TensorView::from_slice(&values), &mut cx).unwrap();
        let expected = decompress(&frame);
        for (level, skew) in SimdLevel::available().skip(1).flat_map(|level| [(level, 0), (level, 1)]) {
            cx.set_simd(level).unwrap();
            out.fill(1.0);
            REGISTRY.decompress_into(&frame, &mut out[skew..][..values.len()], &mut cx).unwrap();
            assert!(bits(&out[skew..][..values.len()]) == bits(&expected), "{} at {level}", info.name());
        }
    }
}
