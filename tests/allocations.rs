//! With buffers reused, a frame of many chunks takes no more allocations than one of few.
//! This has a binary of its own because the allocator counts for the whole process.

#[allow(dead_code)]
#[path = "suite/common.rs"]
mod common;

use std::alloc::System;

use common::{REGISTRY, context, every_compressor, gaussian, tensor};
use gradpack::{Compressor, ErrorFeedback, FeedbackOptions, TensorView, TypeEx};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The allocations, and their bytes, of a round that follows two of warming up.
fn steady_state(compressor: &Compressor, input: &TensorView) -> (usize, usize) {
    let (layout, mut cx) = (input.layout(), context());
    let mut frame = vec![0; compressor.max_compressed_len(layout).unwrap()];
    let (mut decoded, mut sum) = (vec![0u8; layout.byte_len()], vec![0.0; layout.len()]);
    let mut feedback = ErrorFeedback::new(compressor.clone(), FeedbackOptions::default().decay(0.0)).unwrap();
    let counts = [(); 3].map(|()| {
        let region = Region::new(ALLOCATOR);
        compressor.compress_into(input, &mut frame, &mut cx).unwrap();
        REGISTRY.decompress_into(&frame, &mut decoded, &mut cx).unwrap();
        REGISTRY.accumulate(&frame, &mut sum, 1.0, &mut cx).unwrap();
        feedback.compress_into("w", input, &mut frame, &mut cx).unwrap();
        feedback.abandon();
        let change = region.change();
        (change.allocations + change.reallocations, change.bytes_allocated)
    });
    counts[2]
}

#[test]
fn nothing_is_allocated_per_chunk() {
    const COLUMNS: usize = 1024;
    let values = gaussian(1, 18 << 16, 1e-3);
    let mut failures = Vec::new();
    for compressor in every_compressor() {
        // Below some size, fewer tables pay for themselves, and a plan takes fewer allocations.
        let [few, many] = [10 << 16, 18 << 16].map(|len| {
            let packed = TensorView::new(&values[..len], &[len / COLUMNS, COLUMNS]).unwrap();
            steady_state(&compressor, &packed)
        });
        let halves = tensor(&values, TypeEx::Bfloat16, &[COLUMNS, values.len() / COLUMNS]);
        let transposed = steady_state(&compressor, &halves.view().permute(&[1, 0]).unwrap());
        println!("{compressor}: {few:?} for 10 chunks, {many:?} for 18, {transposed:?} transposed in bf16");
        // One allocation a chunk would add 8, and one buffer of a chunk's size a call would add 1 MiB.
        if [many, transposed].iter().any(|&(count, bytes)| count >= few.0 + 8 || bytes >= 1 << 20) {
            failures.push(compressor.to_string());
        }
    }
    assert!(failures.is_empty(), "{failures:?}");
}
