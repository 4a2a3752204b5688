//! Running chunks on threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Scratch;
use crate::error::{Error, Result, error};

/// Locks without minding poison: the panic behind it already reaches the caller through the pool.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calling thread and any helpers, each with its own scratch.
#[derive(Debug)]
pub(crate) struct Pool {
    scratch: Vec<Scratch>,
    helpers: Option<Helpers>,
}

#[derive(Debug)]
struct Helpers {
    threads: Option<rayon::ThreadPool>,
    process: u32,
}

impl Drop for Helpers {
    fn drop(&mut self) {
        // A forked child has none of these threads, and their locks may be held for ever.
        if self.process != std::process::id() {
            std::mem::forget(self.threads.take());
        }
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self { scratch: vec![Scratch::default()], helpers: None }
    }
}

impl Pool {
    pub(crate) fn threads(&self) -> usize {
        self.scratch.len()
    }

    pub(crate) fn resize(&mut self, threads: usize) {
        if threads != self.threads() {
            self.scratch.resize_with(threads, Scratch::default);
            self.helpers = None;
        }
    }

    /// The calling thread's scratch.
    pub(crate) fn scratch(&mut self) -> &mut Scratch {
        &mut self.scratch[0]
    }

    /// Runs `work` on every job, handing them out in order. `start` makes each thread's own state.
    ///
    /// After a failure no job starts, and the error is that of the earliest job, whatever the thread count.
    pub(crate) fn for_each<Job: Send, State>(
        &mut self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        start: impl Fn() -> Result<State> + Sync,
        work: impl Fn(Job, &mut State, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = self.threads().min(jobs.len());
        if threads <= 1 {
            let mut state = start()?;
            return { jobs }.try_for_each(|job| work(job, &mut state, self.scratch()));
        }
        let queue = Mutex::new((jobs.enumerate(), None::<(usize, Error)>));
        let next = || match &mut *lock(&queue) {
            (jobs, None) => jobs.next(),
            _ => None,
        };
        let drain = |scratch: &mut Scratch| {
            let outcome = start().map_err(|error| (0, error)).and_then(|mut state| {
                std::iter::from_fn(next).try_for_each(|(index, job)| {
                    work(job, &mut state, scratch).map_err(|error| (index, error))
                })
            });
            if let Err(failure) = outcome {
                let earliest = &mut lock(&queue).1;
                *earliest = earliest.take().into_iter().chain([failure]).min_by_key(|(index, _)| *index);
            }
        };
        let helpers = Self::helpers(&mut self.helpers, self.scratch.len() - 1)?;
        let (own, others) = self.scratch[..threads].split_at_mut(1);
        helpers.in_place_scope(|scope| {
            others.iter_mut().for_each(|scratch| scope.spawn(|_| drain(scratch)));
            drain(&mut own[0]);
        });
        lock(&queue).1.take().map_or(Ok(()), |(_, error)| Err(error))
    }

    fn helpers(slot: &mut Option<Helpers>, count: usize) -> Result<&rayon::ThreadPool> {
        let process = std::process::id();
        slot.take_if(|helpers| helpers.process != process);
        let threads = &mut slot.get_or_insert(Helpers { threads: None, process }).threads;
        let pool = match threads.take() {
            Some(pool) => pool,
            None => rayon::ThreadPoolBuilder::new()
                .num_threads(count)
                .thread_name(|index| format!("gradpack-{index}"))
                .build()
                .map_err(|cause| error!(Limit, "cannot start {count} threads: {cause}"))?,
        };
        Ok(threads.insert(pool))
    }
}
