//! `EXACT` against a base beside XOR and zstd, on one thread: sizes tensor by tensor, and speeds on 14 MB or more.
//!
//! `cargo bench --bench updates -- [BASE NEW...]` takes safetensors files with the same tensors.
//! Without files it moves bell-shaped weights by bell-shaped steps.

#[path = "support/clock.rs"]
mod clock;
#[allow(dead_code)]
#[path = "../tests/suite/common.rs"]
mod common;

use std::collections::HashMap;
use std::path::Path;

use clock::seconds;
use common::{REGISTRY, compressor, context, gaussian, read_safetensors, tensor};
use gradpack::{Tensor, TensorView, TypeEx};

const TIMED_BYTES: usize = 14_000_000;
const ROUNDS: usize = 25;

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// The bits that the steps of a bf16 tensor take given the old exponent, tables aside.
fn entropy_bits(old: &Tensor, new: &Tensor) -> f64 {
    let [old, new]: [&[u16]; 2] = [old, new].map(|tensor| bytemuck::cast_slice(tensor.as_bytes()));
    let ordered = |code: u16| if code >> 15 == 1 { -i32::from(code & 0x7FFF) } else { i32::from(code) };
    let (mut totals, mut counts) = ([0.0f64; 256], HashMap::<_, f64>::new());
    for (&old, &new) in old.iter().zip(new) {
        totals[usize::from((old >> 7) as u8)] += 1.0;
        *counts.entry(((old >> 7) as u8, ordered(new) - ordered(old))).or_default() += 1.0;
    }
    counts.iter().map(|(key, count)| count * (totals[usize::from(key.0)] / count).log2()).sum()
}

fn sizes(base: &[Tensor], new: &[Tensor]) {
    let (exact, mut cx) = (compressor("EXACT"), context());
    let ratio = |name: &str, bytes: &mut dyn FnMut(&Tensor, &Tensor) -> usize| {
        let total: usize = base.iter().zip(new).map(|(old, new)| bytes(old, new)).sum();
        let raw: usize = new.iter().map(|tensor| tensor.as_bytes().len()).sum();
        println!("  {name:<32} {:>8.3}x", raw as f64 / total as f64);
    };
    ratio("EXACT", &mut |old, new| exact.compress_against(&new.view(), &old.view(), &mut cx).unwrap().len());
    if new.iter().all(|tensor| tensor.layout().type_ex() == TypeEx::Bfloat16) {
        ratio("entropy, given the exponent", &mut |old, new| (entropy_bits(old, new) / 8.0) as usize);
    }
    let packed = |bytes: &[u8], level| zstd::bulk::compress(bytes, level).unwrap().len();
    ratio("XOR, zstd 1", &mut |old, new| packed(&xor(old.as_bytes(), new.as_bytes()), 1));
    ratio("XOR, byte planes, zstd 3", &mut |old, new| {
        let (bytes, width) = (xor(old.as_bytes(), new.as_bytes()), new.layout().type_ex().width());
        (0..width)
            .map(|plane| packed(&Vec::from_iter(bytes.iter().skip(plane).step_by(width).copied()), 3))
            .sum()
    });
}

fn speeds(base: &[Tensor], new: &[Tensor]) {
    let type_ex = new[0].layout().type_ex();
    let [old, new] = [base, new].map(|tensors| {
        let alike = tensors.iter().filter(|tensor| tensor.layout().type_ex() == type_ex);
        let bytes = alike.map(Tensor::as_bytes).collect::<Vec<_>>().concat();
        bytes.repeat(TIMED_BYTES.div_ceil(bytes.len()))
    });
    let [old_view, new_view] = [&old, &new]
        .map(|bytes| TensorView::from_bytes(bytes, type_ex, &[old.len() / type_ex.width()]).unwrap());
    let (exact, mut cx) = (compressor("EXACT"), context());
    let (mut packer, mut unpacker) =
        (zstd::bulk::Compressor::new(1).unwrap(), zstd::bulk::Decompressor::new().unwrap());
    let (mut frame, mut flips, mut weights) = (vec![1; 2 * old.len()], old.clone(), old.clone());

    // The best of many rounds, each with the peer beside ours. Both receivers update their weights in place.
    let (mut best, mut len) = ([f64::INFINITY; 4], 0);
    for _ in 0..ROUNDS {
        let mut round = [0.0; 4];
        round[0] =
            seconds(|| len = exact.compress_against_into(&new_view, &old_view, &mut frame, &mut cx).unwrap());
        weights.copy_from_slice(&old);
        round[1] = seconds(|| REGISTRY.apply(&frame[..len], &mut weights, &mut cx).unwrap());
        assert!(weights == new);
        round[2] = seconds(|| {
            flips.iter_mut().zip(old.iter().zip(&new)).for_each(|(flip, (old, new))| *flip = old ^ new);
            len = packer.compress_to_buffer(&flips, &mut frame[..]).unwrap();
        });
        weights.copy_from_slice(&old);
        round[3] = seconds(|| {
            unpacker.decompress_to_buffer(&frame[..len], &mut flips[..]).unwrap();
            weights.iter_mut().zip(&flips).for_each(|(weight, flip)| *weight ^= flip);
        });
        assert!(weights == new);
        best = std::array::from_fn(|index| best[index].min(round[index]));
    }
    for (name, ours, peer) in [("encode", best[0], best[2]), ("apply", best[1], best[3])] {
        let [speed, peer_speed] = [ours, peer].map(|seconds| old.len() as f64 / seconds / 1e9);
        println!("  {name:<6} {speed:>5.2} GB/s, {:.2} times XOR and zstd 1 at {peer_speed:.2}", peer / ours);
    }
}

fn main() {
    let report = |name: &str, base: &[Tensor], new: &[Tensor]| {
        println!("{name}");
        sizes(base, new);
        speeds(base, new);
    };
    let paths: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if let [base, others @ ..] = &paths[..] {
        let base = read_safetensors(Path::new(base));
        return others.iter().for_each(|path| report(path, &base, &read_safetensors(Path::new(path))));
    }
    let weights = gaussian(1, 1 << 21, 0.02);
    for (type_ex, rate) in [(TypeEx::Bfloat16, 5e-7), (TypeEx::Bfloat16, 1e-5), (TypeEx::Float, 1e-5)] {
        let moved: Vec<_> =
            gaussian(2, weights.len(), rate).iter().zip(&weights).map(|(step, x)| x + step).collect();
        let [base, new] = [&weights, &moved].map(|values| [tensor(values, type_ex, &[values.len()])]);
        report(&format!("{type_ex}, steps of {rate:e}"), &base, &new);
    }
}
