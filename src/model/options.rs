//! The settings of saving and loading.

use std::fmt;
use std::num::NonZero;

use super::Base;
use crate::error::Result;
use crate::exec::Context;

/// How an archive is saved or loaded. Of these only the seed and the base affect its bytes.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Options<'a> {
    /// By default, one for each core that this process may use.
    pub threads: usize,
    /// What random codecs draw from. Without it they draw afresh.
    pub seed: Option<u64>,
    /// What saving codes each tensor against. To load, see [`Loader::against`](super::Loader::against).
    pub base: Option<&'a Base<'a>>,
    /// The most that one tensor may decode to, and all that are loaded together.
    pub max_bytes: u64,
    /// Whether to decode each lossy frame again, so that the [`Report`](super::Report) has its error.
    pub measure_error: bool,
    /// Is told on the calling thread of each further count of tensor bytes done. Its error stops the work.
    pub progress: &'a dyn Fn(u64) -> Result<()>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().map_or(1, NonZero::get).min(Context::MAX_THREADS),
            seed: None,
            base: None,
            max_bytes: Context::DEFAULT_MAX_BYTES,
            measure_error: false,
            progress: &|_| Ok(()),
        }
    }
}

impl fmt::Debug for Options<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { threads, seed, max_bytes, .. } = self;
        write!(f, "Options({threads} threads, seed {seed:?}, at most {max_bytes} bytes)")
    }
}
