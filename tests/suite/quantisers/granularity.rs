//! Which values share a scale.

use gradpack::{SimdLevel, TensorView};

use super::{DESCRIPTORS, normal, round_trip};
use crate::common::{REGISTRY, assert_fails, bits, compress, context, decompress};

#[test]
fn an_axis_gives_each_index_along_it_a_scale() {
    let shapes =
        [(&[5, 7, 9][..], 1), (&[300, 260], 0), (&[300, 260], 1), (&[40, 50, 48], 1), (&[270_000, 2], 1)];
    for (shape, axis) in shapes {
        let (count, run) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let channel = |index: usize| index / run % count;
        let mut values = normal(shape.iter().product());
        values.iter_mut().enumerate().for_each(|(i, value)| *value *= 10f32.powi(channel(i) as i32 % 9 - 8));
        let by_channel = |values: &[f32]| {
            let mut channels = vec![Vec::new(); count];
            values.iter().enumerate().for_each(|(i, &value)| channels[channel(i)].push(value));
            channels
        };
        for codec in ["QUANT:bits=5,", "E4M3:", "SIGN:"] {
            let decoded = round_trip(&format!("{codec}axis={axis}"), &values, shape);
            let from_end = format!("{codec}axis=-{}", shape.len() - axis);
            assert!(decoded == round_trip(&from_end, &values, shape));
            for (values, decoded) in
                by_channel(&values).iter().zip(by_channel(&decoded)).step_by(count.div_ceil(9))
            {
                let alone = round_trip(&format!("{codec}scale=tensor"), values, &[values.len()]);
                assert!(decoded == alone, "{codec} along {axis} of {shape:?}");
            }
        }
    }
}

#[test]
fn a_vector_beside_matrices_gets_one_scale() {
    let values = normal(100);
    for axis in -2..=1 {
        assert_eq!(
            compress(&format!("E4M3:axis={axis}"), &values, &[100]),
            compress("E4M3", &values, &[100])
        );
    }
}

#[test]
fn senseless_sharing_is_refused() {
    for (descriptor, cause) in [
        ("QUANT:axis=2", "[2, 2] has no axis 2"),
        ("E4M3:axis=-3", "no axis -3"),
        ("QUANT:block=32,axis=0", "not block and axis"),
        ("SIGN:block=0", "from 1 to"),
        ("QUANT:bits=1", "from 2 to 8"),
        ("MXFP4:block=16", "no key"),
    ] {
        let matrix = TensorView::new(&[0f32; 4], &[2, 2]).unwrap();
        assert_fails(REGISTRY.compress(&matrix, descriptor, &mut context()), cause);
    }
}

#[test]
fn zero_rows_stay_zero_under_the_default_sign() {
    for width in [4, 50, 384, 768, 1031, 4096, 70_001] {
        let rows = 4 + 140_000 / width;
        let mut values = normal(rows * width);
        values.chunks_mut(width).step_by(3).for_each(|row| row.fill(0.0));
        let decoded = round_trip("SIGN", &values, &[rows, width]);
        for (index, row) in decoded.chunks(width).enumerate() {
            assert!(
                row.iter().all(|value| (value.to_bits() == 0) == (index % 3 == 0)),
                "row {index} of {width}"
            );
        }
    }
}

#[test]
fn strides_levels_and_threads_change_no_byte() {
    let values = normal(301 * 450);
    let transposed = TensorView::new(&values, &[450, 301]).unwrap().permute(&[1, 0]).unwrap();
    let packed = transposed.to_tensor().unwrap();
    for descriptor in DESCRIPTORS {
        let expected = compress(descriptor, packed.as_slice().unwrap(), &[301, 450]);
        let decoded = decompress(&expected);
        for (threads, level) in (1..).zip(SimdLevel::available()) {
            let mut cx = context();
            cx.set_simd(level).and_then(|()| cx.set_threads(threads)).unwrap();
            assert!(
                REGISTRY.compress(&transposed, descriptor, &mut cx).unwrap() == expected,
                "{descriptor} at {level}"
            );
            let mut sum = values.clone();
            REGISTRY.accumulate(&expected, &mut sum, 0.3, &mut cx).unwrap();
            let added: Vec<f32> = values.iter().zip(&decoded).map(|(sum, value)| sum + 0.3 * value).collect();
            assert!(bits(&sum) == bits(&added), "{descriptor} at {level}");
        }
    }
}

#[test]
fn mx_blocks_give_the_values_of_rows_padded_with_zeros() {
    for shape in [&[5usize, 50][..], &[7, 3, 20], &[2100, 33], &[6, 40, 1, 1], &[2, 70_001]] {
        let (len, row) = (shape.iter().product(), *shape.iter().rfind(|&&extent| extent > 1).unwrap());
        let mut values = crate::common::gaussian(1, len, 1.0);
        values.chunks_mut(row).step_by(2).flatten().for_each(|value| *value *= 1e-6);
        let padded_row = row.next_multiple_of(32);
        let padded: Vec<f32> =
            values.chunks(row).flat_map(|row| [row, &[0.0; 32][..padded_row - row.len()]].concat()).collect();
        for descriptor in ["MXFP4", "MXFP8"] {
            let whole = round_trip(descriptor, &padded, &[padded.len()]);
            let expected: Vec<f32> =
                whole.chunks(padded_row).flat_map(|padded| &padded[..row]).copied().collect();
            assert!(round_trip(descriptor, &values, shape) == expected, "{descriptor} on {shape:?}");
        }
    }
}
