//! The key of the random stream.

use std::hash::{BuildHasher, RandomState};

use crate::simd::random::mix;

/// Picks the random stream of one frame. Frames that differ in any part draw independent numbers.
///
/// ```
/// let seed = gradpack::Seed::new(7).step(120).sender(3).tensor(0);
/// assert_ne!(seed, seed.step(121));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seed {
    run: u64,
    step: u64,
    sender: u64,
    tensor: u64,
}

impl Seed {
    /// The seed of a whole run, at step 0, sender 0 and tensor 0.
    pub fn new(run: u64) -> Self {
        Self { run, ..Self::default() }
    }

    /// A run's number that no other call or process gets.
    pub(crate) fn fresh_run() -> u64 {
        // A forked child inherits the hasher's keys, but not the process id.
        RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
    }

    /// At another training step.
    #[must_use]
    pub fn step(self, step: u64) -> Self {
        Self { step, ..self }
    }

    /// For another sender, such as a rank.
    #[must_use]
    pub fn sender(self, sender: u64) -> Self {
        Self { sender, ..self }
    }

    /// For another tensor of the same step.
    #[must_use]
    pub fn tensor(self, tensor: u64) -> Self {
        Self { tensor, ..self }
    }

    pub(crate) fn key(self) -> u64 {
        [self.run, self.step, self.sender, self.tensor].into_iter().fold(0, |key, part| mix(key ^ part))
    }
}
