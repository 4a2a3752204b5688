//! Which instruction set gets picked.

use gradpack::{Context, SimdLevel};

/// An emulator that lacks a level falls back quietly, so `scripts/test-other-cpus` names the one it expects.
#[test]
fn the_widest_level_is_picked() {
    let widest = SimdLevel::available().last().unwrap();
    let named = |variable| std::env::var(variable).ok().map(|name| name.parse().unwrap());
    assert_eq!(Context::new().unwrap().simd(), named("GRADPACK_SIMD").unwrap_or(widest));
    assert_eq!(widest, named("EXPECTED_SIMD").unwrap_or(widest));
}
