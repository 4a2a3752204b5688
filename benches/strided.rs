//! `FLOAT16` of 25 MiB tensors that are not row-major, as multiples of memcpy in the same run.

#[path = "support/clock.rs"]
mod clock;
#[allow(dead_code)]
#[path = "../tests/suite/common.rs"]
mod common;

use std::hint::black_box;

use clock::seconds;
use gradpack::{Storage, TensorView, TypeEx};

const BYTES: usize = 25 << 20;
const ROUNDS: usize = 9;

fn views(bytes: &[u8]) -> Vec<(&'static str, TensorView<'_>)> {
    let view = |type_ex, shape: &[usize], strides: &[isize]| {
        TensorView::strided(bytes, type_ex, shape, strides, 0).unwrap()
    };
    let transposed = |type_ex: TypeEx, rows: usize| {
        ("transposed", view(type_ex, &[rows, BYTES / type_ex.width() / rows], &[1, rows as isize]))
    };
    let mut views = vec![("row-major", view(TypeEx::Float, &[2560, 2560], &[2560, 1]))];
    let rows = [2560, 2557, 1024, 4096, 768, 8533, 256, 25_600, 64, 102_400, 16, 409_600, 8, 3, 2_184_533];
    views.extend(rows.map(|rows| transposed(TypeEx::Float, rows)));
    views.extend([
        transposed(TypeEx::Bfloat16, 3620),
        transposed(TypeEx::Double, 1810),
        ("channels-last", view(TypeEx::Float, &[1422, 512, 3, 3], &[4608, 1, 1536, 512])),
        ("channels-last", view(TypeEx::Float, &[32, 64, 56, 56], &[200_704, 1, 3584, 64])),
        ("channels-last", view(TypeEx::Float, &[43, 3, 224, 224], &[150_528, 1, 672, 3])),
        ("sliced", view(TypeEx::Float, &[2560, 2500], &[2560, 1])),
        ("every other", view(TypeEx::Float, &[2560, 1280], &[2560, 2])),
    ]);
    views
}

fn main() {
    let values = common::gaussian(1, 1 << 16, 1e-3);
    let mut source = Storage::<f32>::zeros(BYTES / 4).unwrap();
    source.chunks_mut(values.len()).for_each(|chunk| chunk.copy_from_slice(&values));
    let source: &[u8] = bytemuck::cast_slice(&source);
    let (mut copy, mut frame) = (vec![1u8; BYTES], vec![1u8; 2 * BYTES]);
    let (compressor, mut cx) = (common::compressor("FLOAT16"), common::context());

    println!("{:<48} {:>9} {:>6}", "FLOAT16 encode, one thread", "of memcpy", "GB/s");
    for (name, view) in views(source) {
        let (layout, len) = (view.layout(), view.layout().byte_len());
        let mut rounds = [(); ROUNDS].map(|()| {
            let memcpy = seconds(|| black_box(&mut copy[..len]).copy_from_slice(&source[..len]));
            let encode = seconds(|| compressor.compress_into(&view, &mut frame, &mut cx).unwrap());
            (memcpy / encode, len as f64 / encode / 1e9)
        });
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (ratio, speed) = rounds[ROUNDS / 2];
        println!(
            "{:<48} {ratio:>9.2} {speed:>6.1}",
            format!("{name} {} {:?}", layout.type_ex(), layout.shape())
        );
    }
}
