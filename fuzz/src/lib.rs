//! Fuzz targets over a [`gradpack::Registry`]. `docs/fuzzing.md` says how to run them on a codec of your own.
//!
//! Each target is a module with `run`, which panics on a broken promise, and `seeds`.

pub mod decoder;
pub mod descriptor;
pub mod differential;
pub mod exchange;
pub mod feedback;
pub mod files;
pub mod frame;
pub mod nd4j;
pub mod round_trip;
pub mod update;

mod input;
mod payloads;
mod samples;
mod values;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

#[doc(hidden)]
pub use gradpack;
use gradpack::{CodecInfo, Context, Registry};

/// The decoded size that the targets allow, so that any large allocation is a finding.
const MAX_BYTES: usize = 1 << 20;

/// Makes this binary a fuzzer: `target!(decoder, registry_with_my_codec())`.
#[macro_export]
macro_rules! target {
    ($target:ident, $registry:expr) => {
        static REGISTRY: std::sync::LazyLock<$crate::gradpack::Registry> =
            std::sync::LazyLock::new(|| $registry);

        ::libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds(|| $crate::$target::seeds(&REGISTRY)),
            |input: &[u8]| $crate::$target::run(&REGISTRY, input)
        );
        ::libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], len: usize, max_len: usize, seed: u32| {
            $crate::mutate(input, len, max_len, seed)
        });
    };
}

/// Adds seeds to the corpus directory that the command line names, if it names one.
#[doc(hidden)]
pub fn write_seeds(seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(corpus) = std::env::args_os().skip(1).map(PathBuf::from).find(|path| path.is_dir()) else {
        return;
    };
    for seed in seeds() {
        let mut hasher = DefaultHasher::new();
        seed.hash(&mut hasher);
        std::fs::write(corpus.join(format!("seed-{:016x}", hasher.finish())), seed).unwrap();
    }
}

/// Spends a third of the mutations on an input's start, where the few bytes that steer a decoder lie.
#[doc(hidden)]
pub fn mutate(input: &mut [u8], len: usize, max_len: usize, seed: u32) -> usize {
    const START_LEN: usize = 48;
    if len <= START_LEN || len > max_len || !seed.is_multiple_of(3) {
        return libfuzzer_sys::fuzzer_mutate(input, len, max_len);
    }
    let start_len = libfuzzer_sys::fuzzer_mutate(input, START_LEN, START_LEN);
    input.copy_within(START_LEN..len, start_len);
    len - START_LEN + start_len
}

/// Whether `GRADPACK_FUZZ_CODECS`, a list of names with commas between, is unset or has this codec.
fn is_chosen(info: &CodecInfo) -> bool {
    std::env::var("GRADPACK_FUZZ_CODECS")
        .map_or(true, |names| names.split(',').any(|name| name.trim().eq_ignore_ascii_case(info.name())))
}

fn chosen_codecs(registry: &Registry) -> impl Iterator<Item = &CodecInfo> {
    registry.codecs().filter(|info| is_chosen(info))
}

fn context() -> Context {
    let mut cx = Context::new().unwrap();
    cx.set_seed(gradpack::Seed::new(0));
    cx.set_max_bytes(MAX_BYTES as u64);
    cx
}
