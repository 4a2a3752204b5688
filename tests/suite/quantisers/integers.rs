//! QUANT and SIGN: layout, error and bias.

use gradpack::{Seed, TensorView, f16};

use super::{largest, normal, payload, round_trip};
use crate::common::{REGISTRY, compress, context, decompress, gaussian, shared_vector, snr_db};

#[test]
fn payloads_are_laid_out_as_documented() {
    // The range is -4, so the codes are -4, 2, -1, 0, 3 in three bits each.
    let frame = compress("QUANT:bits=3,block=5", &[4f32, -2.0, 1.0, 0.0, -3.0], &[5]);
    assert_eq!(payload(&frame, 6), [0x03, 5, 0b1101_0100, 0b0011_0001, 0x80, 0xC0]);
    let frame = compress("QUANT:bits=2,block=3,rounding=stochastic", &[2f32, 0.0, -2.0], &[3]);
    assert_eq!(payload(&frame, 5), [0x12, 3, 0b11_00_01, 0x00, 0x40]);
    let frame = compress("SIGN:block=2", &[1f32, -3.0, -0.5], &[3]);
    assert_eq!(payload(&frame, 7), [0x21, 2, 0b110, 0x00, 0x40, 0x00, 0x3F]);
    assert_eq!(decompress(&frame), [2.0, -2.0, -0.5]);
}

#[test]
fn every_width_and_block_stays_within_half_a_step() {
    let values = normal(70_001);
    for (bits, block) in
        (2..=8).flat_map(|bits| [1, 9, 32, 48, 100, 256, 3000, 66_000].map(|block| (bits, block)))
    {
        let frame = compress(&format!("QUANT:bits={bits},block={block}"), &values, &[values.len()]);
        let size = values.len() * bits / 8 + 2 * values.len().div_ceil(block);
        assert!((size..size + 96).contains(&frame.len()), "{bits} bits, block {block}: {}", frame.len());
        for (values, decoded) in values.chunks(block).zip(decompress(&frame).chunks(block)) {
            // 1% is for the rounding of the stored scale.
            let half_step = 1.01 * largest(values) / ((1 << bits) - 1) as f32;
            let errors: Vec<f32> = values.iter().zip(decoded).map(|(x, y)| x - y).collect();
            assert!(largest(&errors) <= half_step, "{bits} bits, block {block}");
        }
    }
}

#[test]
fn sign_gives_each_block_its_mean_magnitude() {
    let values = normal(70_001);
    for block in [1, 20, 512, 1500, 70_001] {
        let decoded = round_trip(&format!("SIGN:block={block}"), &values, &[values.len()]);
        for (values, decoded) in values.chunks(block).zip(decoded.chunks(block)) {
            let mean = values.iter().map(|value| value.abs()).sum::<f32>() / values.len() as f32;
            assert!(values.iter().zip(decoded).all(|(x, y)| (y - mean.copysign(*x)).abs() <= mean / 250.0));
        }
    }
}

#[test]
fn a_million_signs_take_about_125_kilobytes() {
    let values = normal(1_000_000);
    for shape in [&[1_000_000][..], &[1000, 1000], &[125_000, 8], &[2, 500_000], &[100, 100, 10, 10]] {
        let len = compress("SIGN", &values, shape).len();
        assert!((125_000..130_000).contains(&len), "{shape:?}: {len}");
    }
}

#[test]
fn stochastic_rounding_is_unbiased() {
    const ROWS: usize = 2048;
    const STEPS: usize = 32;
    let mut cx = context();
    // No bf16 equals this extreme, and the nearest lies below it: a scale rounded that way would clip it.
    let mut row: Vec<f32> = gaussian(3, 64, 1e-5);
    (row[0], row[1], row[2]) = (1.0035 * 2f32.powi(-14), -1.0035 * 2f32.powi(-14), 0.0);
    let values = row.repeat(ROWS);
    let view = TensorView::new(&values, &[ROWS, 64]).unwrap();
    for (bits, granularity) in [(2, "scale=tensor"), (3, "axis=1"), (4, "block=64"), (8, "block=64")] {
        let descriptor = format!("QUANT:bits={bits},{granularity},rounding=stochastic");
        let (mut errors, mut squares) = ([0f64; 64], [0f64; 64]);
        for step in 0..STEPS {
            cx.set_seed(Seed::new(7).step(step as u64));
            let decoded = decompress(&REGISTRY.compress(&view, &descriptor, &mut cx).unwrap());
            for (index, (&x, &y)) in values.iter().zip(&decoded).enumerate() {
                errors[index % 64] += f64::from(y - x);
                squares[index % 64] += f64::from(y - x).powi(2);
            }
        }
        assert_eq!(squares[2], 0.0, "{descriptor}: zero stays zero");
        let scores: Vec<f64> =
            (0..64).filter(|&i| squares[i] > 0.0).map(|i| errors[i] / squares[i].sqrt()).collect();
        assert!(
            scores.len() > 55 && scores.iter().all(|score| score.abs() < 4.5),
            "{descriptor}: {scores:?}"
        );
        // Draws that repeated across rows or steps would inflate this as well.
        let variance = scores.iter().map(|score| score * score).sum::<f64>() / scores.len() as f64;
        assert!(variance < 1.7, "{descriptor}: {variance}");
    }
}

#[test]
fn two_stochastic_bits_are_ternary() {
    let values = normal(70_000);
    let decoded = round_trip("QUANT:bits=2,scale=tensor,rounding=stochastic", &values, &[70_000]);
    let level = largest(&decoded);
    assert!((1.0..1.01).contains(&(level / largest(&values))));
    assert!(values.iter().zip(&decoded).all(|(x, &y)| y == 0.0 || y == level.copysign(*x)));
}

/// What GGUF's Q8_0 or Q4_0 makes of `values`.
fn gguf(bits: u32, values: &[f32]) -> Vec<f32> {
    let block = |block: &[f32]| {
        let extreme =
            block.iter().fold(0f32, |most, &value| if value.abs() > most.abs() { value } else { most });
        let (step, most) = if bits == 8 { (extreme.abs() / 127.0, 127.0) } else { (extreme / -8.0, 7.0) };
        let code = |value: f32| if step == 0.0 { 0.0 } else { (value / step).round().min(most) };
        block.iter().map(|&value| code(value) * f16::from_f32(step).to_f32()).collect::<Vec<_>>()
    };
    values.chunks(32).flat_map(block).collect()
}

/// Holds `block=32` to GGUF's error at GGUF's size, and gives the two signal-to-noise ratios.
fn rival_gguf(values: &[f32]) -> [f64; 2] {
    [8, 4].map(|bits| {
        let frame = compress(&format!("QUANT:bits={bits},block=32"), values, &[values.len()]);
        let size = 8.0 * frame.len() as f64 / values.len() as f64;
        let (ours, theirs) = (snr_db(values, &decompress(&frame)), snr_db(values, &gguf(bits, values)));
        assert!(
            ours >= theirs && size < f64::from(bits) + 0.505,
            "{ours} dB at {size} bits, against {theirs}"
        );
        ours
    })
}

#[test]
fn blocks_of_32_rival_gguf_on_small_values() {
    rival_gguf(&gaussian(2, 1 << 18, 1e-3));
}

#[test]
#[ignore = "needs ../shared"]
fn blocks_of_32_rival_gguf_on_shared_gradients() {
    for name in ["gpt2-f32", "resnet18-f32", "smollm-autocast-f32", "smollm-bf16", "embedding-f32"] {
        let [eight, four] = rival_gguf(&shared_vector(name));
        println!("{name}: {eight:.2} dB and {four:.2} dB");
        assert!(name != "gpt2-f32" || (eight >= 42.2 && four >= 19.3));
    }
}
