//! Threads across tensors.

use std::iter::Peekable;
use std::vec;

use super::Options;
use crate::error::Result;
use crate::exec::Context;

/// A batch may have this many bytes for each thread, or as many as the largest tensor if that is more.
const BATCH_BYTES_PER_THREAD: usize = 4 << 20;
/// A thread gets at least this many of a batch's tensors, so that none waits long for the last.
const TENSORS_PER_THREAD: usize = 4;
/// What the least tensor counts as, for its result's own memory.
const LEAST_BYTES: usize = 1 << 10;

/// Runs a job for each tensor. Small tensors get a thread each, and the threads share a large one's chunks.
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

    /// The results of `jobs` in order, worked out a batch at a time as they are asked for. Each job comes
    /// with its tensor's bytes, and memory follows the largest of those.
    pub(crate) fn map<Job: Send, T: Send>(
        &mut self,
        jobs: Vec<(Job, usize)>,
        work: impl Fn(Job, &mut Context) -> Result<T> + Sync,
    ) -> impl Iterator<Item = Result<T>> {
        let largest = jobs.iter().map(|job| job.1).max().unwrap_or(0);
        let batch_bytes = largest.max(self.cx.threads() * BATCH_BYTES_PER_THREAD);
        let (mut jobs, mut ready) = (jobs.into_iter().peekable(), Vec::new().into_iter());
        std::iter::from_fn(move || {
            if ready.as_slice().is_empty() {
                match self.run_batch(&mut jobs, batch_bytes, &work) {
                    Ok(results) => ready = results.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            ready.next().flatten().map(Ok)
        })
    }

    fn run_batch<Job: Send, T: Send>(
        &mut self,
        jobs: &mut Peekable<vec::IntoIter<(Job, usize)>>,
        batch_bytes: usize,
        work: &(impl Fn(Job, &mut Context) -> Result<T> + Sync),
    ) -> Result<Vec<Option<T>>> {
        let threads = self.cx.threads();
        let small = if threads == 1 { 0 } else { batch_bytes / (threads * TENSORS_PER_THREAD) };
        let (mut batch, mut room) = (Vec::new(), batch_bytes);
        while let Some((job, bytes)) = jobs.next_if(|job| job.1.max(LEAST_BYTES) <= small.min(room)) {
            room -= bytes.max(LEAST_BYTES);
            batch.push(job);
        }
        if batch.len() <= 1 {
            let job = batch.pop().or_else(|| Some(jobs.next()?.0));
            return Ok(vec![job.map(|job| self.cx.call(|cx| work(job, cx))).transpose()?]);
        }
        let mut results: Vec<_> = batch.iter().map(|_| None).collect();
        self.cx.for_each_alone(batch.into_iter().zip(&mut results), |(job, result), cx| {
            cx.call(|cx| work(job, cx)).map(|value| *result = Some(value))
        })?;
        Ok(results)
    }
}
