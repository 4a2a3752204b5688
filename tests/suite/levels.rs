//! Which instruction set gets picked.

use gradpack::{Context, SimdLevel};

/// The widest level by the standard library's own feature detection.
fn widest_detected() -> SimdLevel {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        if has!("avx2", "bmi1", "bmi2", "fma", "lzcnt", "f16c") {
            let wide = has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
            return if wide { SimdLevel::Avx512 } else { SimdLevel::Avx2 };
        }
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("neon") {
        return SimdLevel::Neon;
    }
    SimdLevel::Scalar
}

#[test]
fn the_widest_level_is_picked() {
    let widest = widest_detected();
    let named = |variable| std::env::var(variable).ok().map(|name| name.parse().unwrap());
    assert_eq!(SimdLevel::available().last(), Some(widest));
    assert_eq!(Context::new().unwrap().simd(), named("GRADPACK_SIMD").unwrap_or(widest));
    // An emulator that lacks a level falls back quietly, so `scripts/test-other-cpus` names the one it expects.
    if let Some(expected) = named("EXPECTED_SIMD") {
        assert_eq!(widest, expected);
    }
}
