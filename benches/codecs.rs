//! Criterion benchmarks of every codec in the registry, for comparing one commit with another.

#[allow(dead_code)]
#[path = "../tests/suite/common.rs"]
mod common;

use std::hint::black_box;
use std::time::Duration;

use common::{REGISTRY, context, every_compressor, gaussian};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gradpack::TensorView;

fn codecs(criterion: &mut Criterion) {
    for (size, shape) in [("256KiB", [256, 256]), ("25MiB", [2560, 2560])] {
        // At this scale THRESHOLD's default sends 1%.
        let values = gaussian(1, shape[0] * shape[1], 3.88e-4);
        let input = TensorView::new(&values, &shape).unwrap();
        let (mut decoded, mut cx) = (values.clone(), context());
        let mut group = criterion.benchmark_group(size);
        group.throughput(Throughput::Bytes(size_of_val(&*values) as u64));
        group.bench_function("memcpy", |b| b.iter(|| black_box(&mut decoded).copy_from_slice(&values)));
        for compressor in every_compressor() {
            let mut frame = vec![0; compressor.max_compressed_len(input.layout()).unwrap()];
            compressor.compress_into(&input, &mut frame, &mut cx).unwrap();
            group.bench_function(format!("{compressor}/encode"), |b| {
                b.iter(|| compressor.compress_into(&input, &mut frame, &mut cx).unwrap());
            });
            group.bench_function(format!("{compressor}/decode"), |b| {
                b.iter(|| REGISTRY.decompress_into(&frame, &mut decoded, &mut cx).unwrap());
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = codecs
}
criterion_main!(benches);
