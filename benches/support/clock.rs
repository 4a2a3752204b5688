//! Timing one run.

pub fn seconds<R>(work: impl FnOnce() -> R) -> f64 {
    let start = std::time::Instant::now();
    std::hint::black_box(work());
    start.elapsed().as_secs_f64()
}
