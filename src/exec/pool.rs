//! Running chunks on threads.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use super::Scratch;
use crate::error::{Error, Result, error};
use crate::simd::with_standard_floats;

/// Locks without minding poison: the panic behind it already reaches the caller through the pool.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The calling thread and any helpers.
#[derive(Debug)]
pub(crate) struct Pool {
    threads: usize,
    helpers: Option<Helpers>,
}

#[derive(Debug)]
struct Helpers {
    /// `None` only while they are dropped.
    pool: Option<rayon::ThreadPool>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
}

impl Helpers {
    fn start(count: usize) -> Result<Self> {
        let mut threads = Vec::new();
        let spawn = |thread: rayon::ThreadBuilder| {
            let named = std::thread::Builder::new().name(format!("gradpack-{}", thread.index()));
            named.spawn(|| thread.run()).map(|handle| threads.push(handle))
        };
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(count)
            .spawn_handler(spawn)
            .build()
            .map_err(|cause| error!(Limit, "cannot start {count} threads: {cause}"))?;
        Ok(Self { pool: Some(pool), threads, process: std::process::id() })
    }

    /// A forked child has none of these threads, and their locks may be held for ever.
    fn are_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

/// Waits for the threads to end, so that a fork or a leak check that follows does not catch them halfway.
impl Drop for Helpers {
    fn drop(&mut self) {
        let (pool, threads) = (self.pool.take(), std::mem::take(&mut self.threads));
        if self.are_inherited() {
            return std::mem::forget((pool, threads));
        }
        drop(pool);
        // Windows deadlocks on a join in a thread-local's destructor, which is where callers keep contexts.
        if !cfg!(windows) {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self { threads: 1, helpers: None }
    }
}

impl Pool {
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn resize(&mut self, threads: usize) {
        if threads != self.threads {
            *self = Self { threads, helpers: None };
        }
    }

    /// Runs `work` on every job, handing them out in order. `start` makes each thread's own state.
    ///
    /// After a failure no job starts, and the error is that of the earliest job, whatever the thread count.
    pub(crate) fn for_each<Job: Send, State>(
        &mut self,
        scratch: &mut [Scratch],
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        start: impl Fn() -> Result<State> + Sync,
        work: impl Fn(Job, &mut State, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = self.threads().min(jobs.len());
        if threads <= 1 {
            let mut state = start()?;
            return { jobs }.try_for_each(|job| work(job, &mut state, &mut scratch[0]));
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
        let helpers = Self::helpers(&mut self.helpers, self.threads - 1)?;
        let (own, others) = scratch[..threads].split_at_mut(1);
        helpers.in_place_scope(|scope| {
            others.iter_mut().for_each(|scratch| scope.spawn(|_| with_standard_floats(|| drain(scratch))));
            drain(&mut own[0]);
        });
        lock(&queue).1.take().map_or(Ok(()), |(_, error)| Err(error))
    }

    fn helpers(slot: &mut Option<Helpers>, count: usize) -> Result<&rayon::ThreadPool> {
        let kept = slot.take().filter(|helpers| !helpers.are_inherited());
        let helpers = slot.insert(kept.map_or_else(|| Helpers::start(count), Ok)?);
        Ok(helpers.pool.as_ref().expect("helpers have a pool until they are dropped"))
    }
}

#[cfg(all(test, not(windows)))]
mod tests {
    use std::cell::Cell;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn no_helper_outlives_its_pool() {
        static ENDED: AtomicUsize = AtomicUsize::new(0);
        struct SlowToEnd;
        impl Drop for SlowToEnd {
            fn drop(&mut self) {
                std::thread::sleep(std::time::Duration::from_millis(50));
                ENDED.fetch_add(1, SeqCst);
            }
        }
        thread_local!(static MARK: Cell<Option<SlowToEnd>> = const { Cell::new(None) });

        let (mut pool, all_busy) = (Pool::default(), Barrier::new(3));
        pool.resize(3);
        let mark = |_, (): &mut (), _: &mut Scratch| {
            all_busy.wait();
            MARK.set(Some(SlowToEnd));
            Ok(())
        };
        pool.for_each(&mut <[Scratch; 3]>::default(), 0..3, || Ok(()), mark).unwrap();
        drop(pool);
        assert_eq!(ENDED.load(SeqCst), 2);
    }
}
