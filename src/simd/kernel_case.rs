//! One signature for every kernel, so that one test and one benchmark can run them all.

use super::random::Random;
use super::{Isa, Store};

/// What a case may read. `bytes` holds four for each float.
pub(crate) struct Input<'a> {
    /// Normal deviates; in tests, mixed with NaN, infinities, subnormals, ties and arbitrary bits.
    pub(crate) floats: &'a [f32],
    /// Normal deviates alone.
    pub(crate) finite: &'a [f32],
    pub(crate) bytes: &'a [u8],
    pub(crate) store: Store,
}

/// What a case may write, sized as its input. All of it is compared between instruction sets.
pub(crate) struct Output<'a> {
    pub(crate) floats: &'a mut [f32],
    pub(crate) bytes: &'a mut [u8],
    pub(crate) word: u64,
}

type Run = dyn Fn(Isa, &Input, &mut Output);

pub(crate) struct KernelCase {
    pub(crate) name: String,
    /// Whether memory rather than arithmetic sets the pace, so that no vector form is expected to win in cache.
    pub(crate) memory_bound: bool,
    pub(crate) run: Box<Run>,
}

#[derive(Default)]
pub(crate) struct KernelCases(pub(crate) Vec<KernelCase>);

impl KernelCases {
    pub(crate) fn add(&mut self, name: impl Into<String>, run: impl Fn(Isa, &Input, &mut Output) + 'static) {
        self.0.push(KernelCase { name: name.into(), memory_bound: false, run: Box::new(run) });
    }

    pub(crate) fn add_memory_bound(&mut self, name: &str, run: impl Fn(Isa, &Input, &mut Output) + 'static) {
        self.0.push(KernelCase { name: name.into(), memory_bound: true, run: Box::new(run) });
    }
}

/// Seeded values of roughly a standard normal distribution.
pub(crate) fn normal_deviates(seed: u64, len: usize) -> Vec<f32> {
    let random = Random::new(seed, 0);
    (0..len).map(|i| (0..12).map(|term| random.unit(12 * i + term)).sum::<f32>() - 6.0).collect()
}

pub(crate) fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let random = Random::new(seed, 0);
    (0..len).map(|i| random.bits(i) as u8).collect()
}
