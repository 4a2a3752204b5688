//! `EXACT`: every bit back, in few bytes, and damage refused.

use std::ops::Range;

use gradpack::{ErrorKind, SimdLevel, Tensor, TensorView, TypeEx};

use crate::common::*;

const MODES: [&str; 2] = ["EXACT", "EXACT:mode=small"];

fn from_bytes(bytes: &[u8], type_ex: TypeEx, shape: &[usize]) -> Tensor {
    TensorView::from_bytes(bytes, type_ex, shape).unwrap().to_tensor().unwrap()
}

/// A vector of the low bytes of each of `values`.
fn from_words(values: impl Iterator<Item = u64>, type_ex: TypeEx) -> Tensor {
    let bytes: Vec<u8> =
        values.flat_map(|value| value.to_le_bytes().into_iter().take(type_ex.width())).collect();
    from_bytes(&bytes, type_ex, &[bytes.len() / type_ex.width()])
}

fn noise(seed: u64, len: usize) -> impl Iterator<Item = u64> {
    random_words(seed)
        .zip(random_words(!seed))
        .map(|(low, high)| u64::from(high) << 32 | u64::from(low))
        .take(len)
}

/// A matrix whose rows and columns differ in scale, as a gradient's do.
fn gradient(rows: usize, columns: usize) -> Vec<f32> {
    let (row_scales, column_scales) = (gaussian(1, rows, 1.0), gaussian(2, columns, 1.0));
    let scale = |i: usize| (row_scales[i / columns] + column_scales[i % columns]).exp2();
    gaussian(3, rows * columns, 1.0).iter().enumerate().map(|(i, value)| value * scale(i)).collect()
}

/// The frame of `input`, once every level has written the same one and got every bit back from it.
#[track_caller]
fn checked_frame(descriptor: &str, input: &Tensor) -> Vec<u8> {
    let (mut cx, mut first) = (context(), None);
    for level in SimdLevel::available() {
        cx.set_simd(level).unwrap();
        let frame = compressor(descriptor).compress(&input.view(), &mut cx).unwrap();
        let case = format!("{descriptor} at {level} on {:?}", input.layout());
        assert!(
            REGISTRY.decompress(&frame, &mut cx).unwrap().as_bytes() == input.as_bytes(),
            "{case} lost bits"
        );
        assert!(*first.get_or_insert_with(|| frame.clone()) == frame, "{case} wrote other bytes");
    }
    first.unwrap()
}

#[track_caller]
fn assert_bits_below(most: f64, input: &Tensor) {
    for descriptor in MODES {
        let bits = 8.0 * checked_frame(descriptor, input).len() as f64 / input.layout().len() as f64;
        assert!(bits < most, "{descriptor} takes {bits} bits an element of {:?}", input.layout());
    }
}

#[test]
fn odd_bits_among_ordinary_values_come_back_in_every_type() {
    let (shape, values) = ([67, 300], gradient(67, 300));
    for &type_ex in TypeEx::ALL {
        let (width, ordinary) = (type_ex.width(), tensor(&values, type_ex, &shape));
        let sign = 1 << (8 * width - 1);
        let infinity = tensor(&[f32::INFINITY], type_ex, &[]);
        let infinity = infinity.as_bytes().iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        for one_in in [2, 40, 3000] {
            let mut input = ordinary.clone();
            for (element, word) in input.as_bytes_mut().chunks_mut(width).zip(noise(4, usize::MAX)) {
                // Both zeros, subnormals, anything, and NaN of either sign with a payload.
                let odd = [0, sign, word & (sign - 1) >> 12, word, word | infinity];
                if (word >> 40) % one_in == 0 {
                    element.copy_from_slice(&odd[(word >> 20) as usize % odd.len()].to_le_bytes()[..width]);
                }
            }
            for descriptor in MODES {
                let len = checked_frame(descriptor, &input).len();
                // The raw form would bring every bit back too, but prove nothing.
                assert!(one_in == 2 || len < input.as_bytes().len(), "{type_ex} was not coded");
            }
        }
    }
}

#[test]
fn every_top_sixteen_bits_come_back() {
    for type_ex in [TypeEx::Float16, TypeEx::Bfloat16, TypeEx::Float, TypeEx::Double, TypeEx::Int16] {
        // The zeros between them keep chunks from being stored raw, and the odd factor hides the order.
        let words = (0..1u64 << 18)
            .map(|i| if i % 4 == 0 { (i / 4 * 40_503) << (8 * type_ex.width() - 16) } else { 0 });
        assert_bits_below(8.0, &from_words(words, type_ex));
    }
}

#[test]
fn rows_may_end_anywhere_in_tiles_and_chunks() {
    for shape in [
        &[1100, 65][..],
        &[17, 8193],
        &[2, 40_000],
        &[9000, 3],
        &[48, 40, 3, 3],
        &[3, 100, 250],
        &[8192],
        &[8193],
    ] {
        let (len, columns) = (shape.iter().product::<usize>(), shape[shape.len() - 1]);
        let mut values = gradient(len / columns, columns);
        values[len / 3..len / 2].fill(0.0);
        assert_bits_below(24.0, &tensor(&values, TypeEx::Float, shape));
    }
}

#[test]
fn floats_cost_little_more_than_their_entropy() {
    // A normal deviate's exponent holds 2.55 bits, once the scales of its row and column are known.
    let (shape, values) = ([300, 500], gradient(300, 500));
    for (type_ex, most) in
        [(TypeEx::Float, 26.7), (TypeEx::Bfloat16, 10.7), (TypeEx::Float16, 13.7), (TypeEx::Double, 26.8)]
    {
        assert_bits_below(most, &tensor(&values, type_ex, &shape));
    }
    let widened = floats(&tensor(&values, TypeEx::Bfloat16, &shape));
    assert_bits_below(10.7, &tensor(&widened, TypeEx::Float, &shape));
    let magnitudes: Vec<f32> = widened.iter().map(|value| value.abs()).collect();
    assert_bits_below(9.7, &tensor(&magnitudes, TypeEx::Bfloat16, &shape));
    assert_bits_below(6.7, &tensor(&gaussian(5, 100_000, 1.0), TypeEx::E4m3, &[100_000]));
    assert_bits_below(27.4, &tensor(&gaussian(6, 768, 1e-4), TypeEx::Float, &[768]));
}

#[test]
fn weights_cost_less_than_their_exponents_and_raw_mantissas() {
    // Those take 10.55 bits of a normal deviate under an ideal coder, and over 10.6 under a prefix code.
    let shape = [300, 1001];
    for (scale, mean, most) in
        [(0.02, 0.0, 10.53), (0.025, 0.0, 10.53), (0.03, 0.0, 10.535), (0.02, 0.015, 10.3)]
    {
        let values: Vec<f32> = gaussian(1, 300_300, scale).iter().map(|value| value + mean).collect();
        for (type_ex, more) in [(TypeEx::Bfloat16, 0.0), (TypeEx::Float16, 3.0), (TypeEx::Float, 16.0)] {
            assert_bits_below(most + more, &tensor(&values, type_ex, &shape));
        }
    }
}

#[test]
fn zeros_constants_and_odd_bits_among_weights_come_back() {
    let mut values = gaussian(1, 200_000, 0.02);
    values[20_000..45_000].fill(1.0);
    values[60_000..70_000].fill(0.0);
    for (index, word) in random_words(2).take(20_000).enumerate() {
        values[100_000 + index] *= f32::from(word % 3 > 0);
        values[word as usize % 300 * 661] = f32::from_bits(word);
    }
    for shape in [&[200, 1000][..], &[2500, 80], &[200_000]] {
        assert_bits_below(11.0, &tensor(&values, TypeEx::Bfloat16, shape));
    }
}

#[test]
fn no_byte_stage_beats_it_on_repeats() {
    let (noise, len) = (gaussian(1, 160_000, 1.0), 160_000);
    let picks: Vec<usize> = random_words(2).take(400).map(|word| word as usize % 300).collect();
    let sources: [&dyn Fn(usize) -> f32; 6] = [
        &|i| if i < len / 2 { noise[i % 400] } else { 0.0 },
        &|i| if i < len / 2 { 0.0 } else { noise[i % 400] },
        &|i| if i < len / 3 { noise[i % 400] } else { noise[i] },
        &|i| noise[i % 20_011],
        &|i| noise[picks[i / 400] * 400 + i % 400],
        &|i| noise[i / 800 * 400 + i % 400],
    ];
    for (index, source) in sources.iter().enumerate() {
        let values: Vec<f32> = (0..len).map(|i| 50.0 * source(i)).collect();
        for type_ex in [TypeEx::Float, TypeEx::Bfloat16, TypeEx::Int16] {
            let input = tensor(&values, type_ex, &[400, 400]);
            let size =
                |descriptor| compressor(descriptor).compress(&input.view(), &mut context()).unwrap().len();
            let (own, other) = (checked_frame("EXACT", &input).len(), size("ZSTD").min(size("LZ4")));
            assert!(
                own < other + other / 100 + 32,
                "source {index} of {type_ex} takes {own} bytes against {other}"
            );
        }
    }
}

#[test]
fn a_sample_of_a_few_rows_does_not_mislead_it() {
    let (levels, noise) = (gaussian(1, 256, 1.0), gaussian(2, 256 * 512, 1.0));
    let by_row = |value: fn(f32, f32) -> f32| {
        let values: Vec<f32> = noise.iter().enumerate().map(|(i, &x)| value(levels[i / 512], x)).collect();
        tensor(&values, TypeEx::Float, &[256, 512])
    };
    assert_bits_below(12.0, &by_row(|scale, x| scale * (3.0 * x).round().clamp(-8.0, 7.0)));
    assert_bits_below(27.0, &by_row(|level, x| level + 0.05 * x));
}

#[test]
fn halves_made_from_bfloat16_cost_little_more_than_that() {
    // Only their subnormals use the three lowest bits.
    for (scale, most) in [(0.2, 10.6), (0.02, 10.65), (0.004, 10.85)] {
        let narrow = floats(&tensor(&gaussian(1, 300_000, scale), TypeEx::Bfloat16, &[300, 1000]));
        assert_bits_below(most, &tensor(&narrow, TypeEx::Float16, &[300, 1000]));
    }
}

#[test]
fn clustered_floats_are_no_larger_than_under_a_byte_stage() {
    let (levels, noise) = (gaussian(1, 256, 1.0), gaussian(2, 256 * 512, 1.0));
    let sources: [&dyn Fn(usize) -> f32; 4] = [
        &|i| 1.0 + 0.02 * noise[i],
        &|i| levels[i / 512] + 0.05 * noise[i],
        &|i| noise[i / 2 * 2 + (1 - i % 2)].signum() + 0.1 * noise[i],
        &|i| (i as f32 / 50.0).sin(),
    ];
    for (index, source) in sources.iter().enumerate() {
        for type_ex in [TypeEx::Float, TypeEx::Bfloat16] {
            let input = tensor(&(0..noise.len()).map(source).collect::<Vec<_>>(), type_ex, &[256, 512]);
            let other = compressor("ZSTD").compress(&input.view(), &mut context()).unwrap().len();
            let own = checked_frame("EXACT", &input).len();
            assert!(
                own < other + other / 50,
                "source {index} of {type_ex} takes {own} bytes against {other}"
            );
        }
    }
}

#[test]
fn sinusoidal_position_tables_are_no_larger_than_under_a_byte_stage() {
    for (rows, columns) in [(128, 256), (512, 768), (2048, 64)] {
        let entry = |i: usize| {
            let angle = (i / columns) as f32 * 1e-4f32.powf((i % columns / 2 * 2) as f32 / columns as f32);
            [angle.sin(), angle.cos()][i % 2]
        };
        for type_ex in [TypeEx::Float, TypeEx::Float16, TypeEx::Bfloat16] {
            let input = tensor(&Vec::from_iter((0..rows * columns).map(entry)), type_ex, &[rows, columns]);
            let other = compressor("ZSTD").compress(&input.view(), &mut context()).unwrap().len();
            let own = checked_frame("EXACT", &input).len();
            assert!(own < other + other / 50, "{rows} rows of {type_ex} take {own} bytes against {other}");
        }
    }
}

#[test]
fn gains_and_offset_biases_are_no_larger_than_under_a_byte_stage() {
    for (len, mean, deviation) in [(384, 1.0, 0.02), (768, 1.0, 0.05), (768, 0.2, 0.03), (3072, -0.1, 0.02)] {
        let values: Vec<_> = gaussian(3, len, deviation).iter().map(|noise| mean + noise).collect();
        for type_ex in [TypeEx::Float, TypeEx::Float16, TypeEx::Bfloat16] {
            let input = tensor(&values, type_ex, &[len]);
            let other = compressor("ZSTD").compress(&input.view(), &mut context()).unwrap().len();
            let own = checked_frame("EXACT", &input).len();
            assert!(
                own <= other + other / 100,
                "{len} {type_ex} around {mean} take {own} bytes against {other}"
            );
        }
    }
}

#[test]
fn rows_that_were_never_trained_keep_their_saving() {
    // Such rows of an embedding still hold the halves that they were made from, and lack 13 bits.
    for rows in [40, 200, 400] {
        let mut values = gaussian(1, 1000 * 384, 0.05);
        let halves = floats(&tensor(&values[..rows * 384], TypeEx::Float16, &[rows, 384]));
        values[..halves.len()].copy_from_slice(&halves);
        assert_bits_below(26.75 - 0.013 * rows as f64, &tensor(&values, TypeEx::Float, &[1000, 384]));
    }
}

#[test]
fn columns_that_lean_to_one_sign_save_on_it() {
    let (rows, columns) = (4100, 100);
    let noise = gaussian(1, rows * columns, 0.05);
    // Five signs in six are their column's, which saves a third of a bit.
    let leaning =
        |i: usize| if i.is_multiple_of(700) { 0.0 * noise[i] } else { noise[i] + [0.05, -0.05][i % 2] };
    for (type_ex, most) in [(TypeEx::Bfloat16, 10.2), (TypeEx::Float16, 13.2), (TypeEx::Float, 26.2)] {
        let mut values = Vec::from_iter((0..noise.len()).map(leaning));
        assert_bits_below(most, &tensor(&values, type_ex, &[rows, columns]));
        // Tiles of one exponent go around the joint code, with and without zeros.
        for (i, value) in values.iter_mut().enumerate().take(40_000) {
            *value = if i > 20_000 && i % 9 == 0 { 0.0 } else { (1.0 + noise[i].abs()).copysign(*value) };
        }
        assert_bits_below(most + 0.3, &tensor(&values, type_ex, &[rows, columns]));
    }
}

#[test]
fn signs_save_as_much_where_columns_differ_widely_in_scale() {
    let (rows, columns) = (4100, 128);
    let noise = gaussian(1, rows * columns, 0.05);
    let leaning = |i: usize| (noise[i] + [0.05, -0.05][i % 2]) * [1.0, 1.0, 4.0, 16.0][i / 2 % 4];
    let values = Vec::from_iter((0..noise.len()).map(leaning));
    assert_bits_below(10.2, &tensor(&values, TypeEx::Bfloat16, &[rows, columns]));
    assert_bits_below(26.2, &tensor(&values, TypeEx::Float, &[rows, columns]));
}

#[test]
fn zeros_and_constants_cost_next_to_nothing() {
    let values = gaussian(1, 200_000, 1.0);
    let keeping = |kept: &dyn Fn(usize, u32) -> bool| {
        let sparse = values
            .iter()
            .zip(random_words(2))
            .enumerate()
            .map(|(i, (&x, word))| if kept(i, word) { x } else { 0.0 });
        tensor(&sparse.collect::<Vec<_>>(), TypeEx::Float, &[500, 400])
    };
    assert_bits_below(0.56, &keeping(&|i, _| i / 400 % 50 == 7));
    assert_bits_below(0.40, &keeping(&|_, word| word % 100 == 0));
    assert_bits_below(14.4, &keeping(&|_, word| word % 2 == 0));
    for &type_ex in TypeEx::ALL {
        for constant in [0, 0x3C23_D70A_3C23_D70A] {
            assert_bits_below(0.03, &from_words(std::iter::repeat_n(constant, 100_000), type_ex));
        }
    }
}

#[test]
fn integers_cost_the_bits_that_they_use() {
    let len = 100_000;
    assert_bits_below(15.1, &from_words(noise(1, len).map(|word| word % 32_768), TypeEx::Int64));
    assert_bits_below(
        4.05,
        &from_words(noise(2, len).map(|word| (word % 16).wrapping_sub(8)), TypeEx::Int32),
    );
    assert_bits_below(3.4, &from_words(noise(3, len).map(|word| word % 10), TypeEx::Uint16));
    assert_bits_below(1.02, &from_words(noise(4, len).map(|word| word & 1), TypeEx::Bool));
    assert_bits_below(0.10, &from_words(noise(5, len).map(|word| (word % 100 == 0).into()), TypeEx::Bool));
}

#[test]
fn patterns_cost_less_than_their_fields_would() {
    assert_bits_below(0.5, &tensor(&gaussian(1, 200, 1.0).repeat(500), TypeEx::Float, &[500, 200]));
    for type_ex in [TypeEx::Uint8, TypeEx::Int16, TypeEx::Int32, TypeEx::Int64] {
        assert_bits_below(0.1, &from_words(0..100_000, type_ex));
        let walk = noise(2, 100_000).scan(0u64, |sum, word| {
            *sum = sum.wrapping_add(word % 8).wrapping_sub(4);
            Some(*sum)
        });
        assert_bits_below(3.2, &from_words(walk, type_ex));
    }
    let ramp: Vec<f32> = (0..100_000).map(|i| 1.0 + i as f32 * 1e-5).collect();
    assert_bits_below(2.0, &tensor(&ramp, TypeEx::Float, &[100_000]));

    // A palette holds 256 values, and a chunk that has one more does without.
    let levels = gaussian(3, 257, 1.0);
    let mut values: Vec<f32> = noise(4, 200_000).map(|word| levels[word as usize % 256]).collect();
    assert_bits_below(8.3, &tensor(&values, TypeEx::Float, &[200_000]));
    values[5] = levels[256];
    assert_bits_below(15.0, &tensor(&values, TypeEx::Float, &[200_000]));
}

#[test]
fn matrices_in_a_flat_tensor_cost_little_more_than_with_their_shapes() {
    let parts = [gradient(1100, 320), gaussian(4, 100_160, 1.0), gradient(400, 1280), gradient(2000, 192)];
    let bucket = parts.concat();
    // Without their columns they would take over 10.9 bits.
    assert_bits_below(10.76, &tensor(&bucket, TypeEx::Bfloat16, &[bucket.len()]));
}

#[test]
fn random_bits_grow_by_under_a_thousandth() {
    for &type_ex in TypeEx::ALL {
        let input = from_words(noise(1, 300_000 / type_ex.width()), type_ex);
        assert_bits_below(1.001 * 8.0 * type_ex.width() as f64, &input);
    }
}

#[test]
fn strides_do_not_change_the_frame() {
    let matrix = tensor(&gradient(130, 200), TypeEx::Float, &[130, 200]);
    let transposed = matrix.view().permute(&[1, 0]).unwrap();
    let frame = compressor("EXACT").compress(&transposed, &mut context()).unwrap();
    assert!(frame == checked_frame("EXACT", &transposed.to_tensor().unwrap()));
}

#[test]
#[ignore = "needs ../shared"]
fn shared_files_reach_their_ratios() {
    let targets = [
        ("gpt2-f32", 1.203),
        ("resnet18-f32", 1.203),
        ("smollm-autocast-f32", 3.0),
        ("smollm-bf16", 1.5),
        ("smollm-weights-bf16", 1.497),
        ("embedding-f32", 16.2),
    ];
    for (stem, target) in targets {
        let tensors = shared_gradients(stem);
        let original: usize = tensors.iter().map(|tensor| tensor.as_bytes().len()).sum();
        let [fast, small] = MODES.map(|descriptor| {
            let sizes = tensors.iter().map(|tensor| {
                let frame = compressor(descriptor).compress(&tensor.view(), &mut context()).unwrap();
                assert!(REGISTRY.decompress(&frame, &mut context()).unwrap().as_bytes() == tensor.as_bytes());
                frame.len()
            });
            original as f64 / sizes.sum::<usize>() as f64
        });
        assert!(fast >= target && small >= 0.999 * fast, "{stem} reaches {fast} and {small}");
    }
    let bucket = shared_vector("gpt2-f32");
    let ratio = size_of_val(&*bucket) as f64 / compress("EXACT", &bucket, &[bucket.len()]).len() as f64;
    assert!(ratio > 1.2, "the flat bucket reaches {ratio}");
}

/// Where the payloads of a frame's records lie: its side information, if it has any, and its chunks.
pub fn payloads(frame: &[u8]) -> Vec<Range<usize>> {
    let (mut at, mut payloads) = (usize::from(u16::from_le_bytes([frame[6], frame[7]])), Vec::new());
    while at < frame.len() {
        let end = at + 4 + bytemuck::pod_read_unaligned::<u32>(&frame[at..at + 4]) as usize;
        payloads.push(at + 4..end);
        at = end + 8;
    }
    payloads
}

/// `frame` with one payload changed, and its lengths and checksums made to agree.
pub fn forged(frame: &[u8], target: usize, change: impl Fn(&mut Vec<u8>)) -> Vec<u8> {
    let (payloads, has_side_info, hash) =
        (payloads(frame), frame[5] & 2 != 0, twox_hash::XxHash3_64::oneshot);
    let header_len = payloads[0].start - 4;
    let (mut forged, mut salt) = (frame[..header_len].to_vec(), u64::from(!has_side_info));
    for (index, range) in payloads.into_iter().enumerate() {
        let mut payload = frame[range].to_vec();
        if index == target {
            change(&mut payload);
        }
        let checksum = hash(&payload).wrapping_add(salt);
        salt = if index == 0 && has_side_info { checksum } else { salt }.wrapping_add(1);
        forged
            .extend([&(payload.len() as u32).to_le_bytes()[..], &payload, &checksum.to_le_bytes()].concat());
    }
    let len = forged.len() as u64;
    forged[8..14].copy_from_slice(&len.to_le_bytes()[..6]);
    let checksum = hash(&forged[..header_len - 4]) as u32;
    forged[header_len - 4..header_len].copy_from_slice(&checksum.to_le_bytes());
    forged
}

/// Short frames that between them use every coder and mode.
fn varied_frames() -> Vec<Vec<u8>> {
    let mut values = gradient(40, 64);
    values.iter_mut().step_by(9).for_each(|value| *value *= 0.0);
    let inputs = [
        tensor(&values[..300], TypeEx::Float16, &[300]),
        tensor(&values, TypeEx::Bfloat16, &[40, 64]),
        tensor(&gaussian(1, 20_001, 1.0), TypeEx::Bfloat16, &[20_001]),
        tensor(&values, TypeEx::Int8, &[2560]),
        from_words(noise(1, 900).map(|word| if word % 50 == 0 { word >> 48 } else { 1 }), TypeEx::Uint16),
        from_words(0..2000, TypeEx::Int32),
        from_words(noise(2, 1500).map(|word| (word % 5).wrapping_mul(0x1234_5679)), TypeEx::Uint32),
    ];
    inputs.iter().map(|input| checked_frame("EXACT:mode=small", input)).collect()
}

#[test]
fn damaged_tables_and_streams_are_refused_or_read_alike_at_every_level() {
    let mut cx = context();
    for frame in varied_frames() {
        assert!(forged(&frame, 0, |_| ()) == frame);
        for (index, range) in payloads(&frame).into_iter().enumerate() {
            let mut refused = 0;
            for at in (0..range.len()).filter(|at| *at < 150 || at % (range.len() / 500).max(7) == 0) {
                let damaged = forged(&frame, index, |payload| payload[at] ^= [1, 0x12, 0x80, 0xFF][at % 4]);
                let outcomes = SimdLevel::available().map(|level| {
                    cx.set_simd(level).unwrap();
                    REGISTRY
                        .decompress(&damaged, &mut cx)
                        .map(|tensor| tensor.as_bytes().to_vec())
                        .map_err(|error| error.kind())
                });
                let outcomes: Vec<_> = outcomes.collect();
                assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "levels differ on byte {at}");
                refused += usize::from(outcomes[0].is_err());

                // Without side information a frame has the standard scheme, which may happen to fit.
                let cut =
                    REGISTRY.decompress(&forged(&frame, index, |payload| payload.truncate(at)), &mut cx);
                assert!(
                    at == 0 || cut.is_err_and(|error| error.kind() == ErrorKind::Corrupt),
                    "a cut at {at} passed"
                );
            }
            assert!(refused > 0);
            assert_fails(
                REGISTRY.decompress(&forged(&frame, index, |payload| payload.push(0)), &mut cx),
                "too many",
            );
        }
    }
}

/// Bytes from their bits, the lowest first. `n:k` is `n` in the Exp-Golomb code of order `k`.
fn from_bits(fields: &str) -> Vec<u8> {
    let spell = |field: &str| match field.split_once(':') {
        None => field.to_owned(),
        Some((number, order)) => {
            let (number, order): (u64, usize) = (number.parse().unwrap(), order.parse().unwrap());
            let low: String = format!("{:b}", number + (1 << order))[1..].chars().rev().collect();
            format!("{}1{low}", "0".repeat(low.len() - order))
        }
    };
    let bits: String = fields.split(' ').map(spell).collect();
    bits.as_bytes().chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | (bit - b'0'))).collect()
}

#[test]
fn counts_that_the_frame_cannot_back_are_refused_before_they_are_worked_through() {
    let frame = checked_frame("EXACT", &tensor(&gaussian(1, 9000, 4.0), TypeEx::Int8, &[9000]));
    let refuses = |target, payload: &[u8], cause| {
        let forged = forged(&frame, target, |old| *old = payload.to_vec());
        assert_fails(REGISTRY.decompress(&forged, &mut context()), cause);
    };
    refuses(0, &from_bits("16000000:1"), "too long");
    refuses(0, &from_bits("16000000:1 0:9 0"), "past the tensor's end");
    refuses(0, &from_bits("16000000:1 0:9 0 1000000000000000 0:2"), "too short");
    refuses(0, &from_bits("1:1 200000:9 1 000"), "column");
    // Tiles that end at 5, and then a stream of 2^35 symbols.
    refuses(1, &[0, 5, 0, 0, 0, 0b10, 0x80, 0x80, 0x80, 0x80, 0x80, 1], "symbols for 9000 elements");
    let bitmap = from_bits("10 16000000:2 0000 00000000");
    refuses(1, &[&[0, 5 + bitmap.len() as u8, 0, 0, 0, 1], &bitmap[..], &[0]].concat(), "past its end");
    refuses(1, &[4], "unknown kind");
    // A palette of one, and 9000 indices of 1 as the byte stage stores them raw.
    refuses(1, &[&[3, 0, 7, 0][..], &[1; 9000]].concat(), "past the palette's end");
    refuses(1, &[1, 0, 7], "holds 1 bytes, not 9000");
    refuses(1, &[1, 1, 0xFF, 0xFF, 0xFF, 0x7F], "above this chunk's limit");
}

#[test]
fn every_chunk_of_a_vector_finds_the_repeats_that_a_sample_shows() {
    for row_len in (200..700).step_by(50) {
        let noise = gaussian(1, 800_000, 0.03);
        let twice =
            Vec::from_iter(noise.chunks(row_len).step_by(2).flat_map(|row| [row, row]).flatten().copied());
        let input = tensor(&twice, TypeEx::Bfloat16, &[twice.len()]);
        let other = compressor("ZSTD").compress(&input.view(), &mut context()).unwrap().len();
        assert_bits_below(8.1 * other as f64 / twice.len() as f64, &input);
    }
}

#[test]
fn leaning_signs_cost_nothing_in_short_rows_of_very_different_scales() {
    for (columns, zero_period) in [(65, usize::MAX), (64, 50)] {
        let (noise, scales) = (gaussian(1, 4200 * columns, 0.03), gaussian(2, 4200, 2.0));
        let value = |lean: f32, i: usize| {
            let value = (noise[i] + [lean, -lean][i % 2]) * scales[i / columns].exp2();
            if i % zero_period == 7 { 0.0 } else { value }
        };
        let [even, leaning] = [0.0, 0.02].map(|lean| {
            tensor(
                &Vec::from_iter((0..noise.len()).map(|i| value(lean, i))),
                TypeEx::Bfloat16,
                &[4200, columns],
            )
        });
        assert_bits_below(8.0 * checked_frame("EXACT", &even).len() as f64 / noise.len() as f64, &leaning);
    }
}
