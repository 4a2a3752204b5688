//! Threads across tensors.

use super::Options;
use crate::error::Result;
use crate::exec::{Context, Results};

/// The tensors in progress may have this many bytes for each thread, or as many as the largest if that is more.
const BYTES_PER_THREAD: usize = 2 << 20;

/// Runs a job for each tensor.
pub(crate) struct Workers {
    cx: Context,
}

impl Workers {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        let mut cx = Context::new()?;
        cx.set_threads(options.threads)?;
        cx.set_max_bytes(options.max_bytes);
        Ok(Self { cx })
    }

    /// Gives `consume` the results of `jobs` in order, while later ones are worked out. Each job comes with its
    /// tensor's bytes, and memory follows the largest of those.
    pub(crate) fn map<Job: Send, T: Send, R>(
        &mut self,
        jobs: Vec<(Job, usize)>,
        work: impl Fn(Job, &mut Context) -> Result<T> + Sync,
        consume: impl FnOnce(Results<T>) -> Result<R>,
    ) -> Result<R> {
        let most_bytes = jobs.iter().map(|job| job.1).fold(self.cx.threads() * BYTES_PER_THREAD, usize::max);
        self.cx.map(jobs, most_bytes, |job, cx| cx.call(|cx| work(job, cx)), consume)
    }

    /// Runs `jobs`, and tells `done` each one's result, in order.
    pub(crate) fn for_each<Job: Send, T: Send>(
        &mut self,
        jobs: Vec<(Job, usize)>,
        work: impl Fn(Job, &mut Context) -> Result<T> + Sync,
        mut done: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.map(jobs, work, |mut results| (&mut results).try_for_each(|result| done(result?)))
    }
}
