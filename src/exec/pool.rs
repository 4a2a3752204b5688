//! Running tensors and their chunks on threads.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use super::{Scratch, SpareScratch};
use crate::error::{Error, Result, error};
use crate::simd::with_standard_floats;

/// For each thread, the most jobs that are begun ahead of the one that is awaited.
const JOBS_AHEAD: usize = 16;

/// The results of [`Pool::map`], in the order of their jobs.
pub(crate) type Results<'a, T> = &'a mut dyn Iterator<Item = Result<T>>;

/// Locks without minding poison: the panic behind it already reaches the caller through the pool.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread count, and the threads once they are needed. A clone shares them.
#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub(super) threads: usize,
    /// Kept while the count is 1, since callers go back and forth between that and another.
    helpers: Option<Arc<Helpers>>,
}

#[derive(Debug)]
struct Helpers {
    /// `None` only while they are dropped.
    pool: Option<rayon::ThreadPool>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
    /// Those that run or wait for a thread.
    tasks: AtomicUsize,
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
        Ok(Self { pool: Some(pool), threads, process: std::process::id(), tasks: 0.into() })
    }

    /// Runs `body` on the calling thread, and then waits for the tasks that it has spawned.
    fn scope<'s, R>(&self, body: impl FnOnce(&rayon::Scope<'s>) -> R) -> R {
        self.pool.as_ref().expect("helpers have a pool until they are dropped").in_place_scope(body)
    }

    fn spawn<'s>(&'s self, scope: &rayon::Scope<'s>, task: impl FnOnce() + Send + 's) {
        struct Counted<'a>(&'a AtomicUsize);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.tasks.fetch_add(1, Relaxed);
        scope.spawn(|_| {
            let _counted = Counted(&self.tasks);
            with_standard_floats(task)
        });
    }

    fn has_idle_thread(&self) -> bool {
        self.tasks.load(Relaxed) < self.threads.len()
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

impl Pool {
    pub(crate) fn with_threads(threads: usize) -> Self {
        Self { threads, helpers: None }
    }

    /// Runs `work` on every job, handing them out in order, on the calling thread and on any that is or falls
    /// idle. `start` makes each thread's own state.
    ///
    /// After a failure no job starts, and the error is that of the earliest job, whatever the thread count.
    pub(crate) fn for_each<Job: Send, State>(
        &mut self,
        (own, spares): (&mut Scratch, &SpareScratch),
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        start: impl Fn() -> Result<State> + Sync,
        work: impl Fn(Job, &mut State, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        let (count, most_helpers) = (jobs.len(), self.threads - 1);
        if most_helpers == 0 || count <= 1 {
            let mut state = start()?;
            return { jobs }.try_for_each(|job| work(job, &mut state, own));
        }
        let queue = Mutex::new((jobs.enumerate(), None::<(usize, Error)>));
        let next = || match &mut *lock(&queue) {
            (jobs, None) => jobs.next(),
            _ => None,
        };
        let drain = |scratch: &mut Scratch, before_each: &mut dyn FnMut(usize)| {
            let outcome = start().map_err(|error| (0, error)).and_then(|mut state| {
                std::iter::from_fn(next).try_for_each(|(index, job)| {
                    before_each(index);
                    work(job, &mut state, scratch).map_err(|error| (index, error))
                })
            });
            if let Err(failure) = outcome {
                let earliest = &mut lock(&queue).1;
                *earliest = earliest.take().into_iter().chain([failure]).min_by_key(|(index, _)| *index);
            }
        };
        let (helpers, mut joined) = (self.helpers()?, 0);
        helpers.scope(|scope| {
            drain(own, &mut |index| {
                while joined < most_helpers.min(count - index - 1) && helpers.has_idle_thread() {
                    joined += 1;
                    helpers.spawn(scope, || spares.lend(0, |scratch| drain(scratch, &mut |_| ())));
                }
            })
        });
        lock(&queue).1.take().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Runs `work` on jobs, each on a thread of the pool, while `consume` takes the results on the calling one.
    ///
    /// Each job comes with its bytes. From its start until `consume` asks for the result after it, it counts
    /// toward `most_bytes`, which only a job that is alone may pass. `work` may call [`for_each`](Self::for_each).
    pub(crate) fn map<Job: Send, T: Send, R>(
        &mut self,
        jobs: Vec<(Job, usize)>,
        most_bytes: usize,
        work: impl Fn(Job, usize, Self) -> Result<T> + Sync,
        consume: impl FnOnce(Results<T>) -> Result<R>,
    ) -> Result<R> {
        self.helpers()?;
        let (pool, work, is_over) = (&*self, &work, &AtomicBool::new(false));
        let helpers = pool.helpers.as_ref().expect("they have been started");
        helpers.scope(|scope| {
            let (mut jobs, mut begun, mut held) = (jobs.into_iter().peekable(), VecDeque::new(), 0usize);
            let consumed = consume(&mut std::iter::from_fn(|| {
                while let Some((job, bytes)) = jobs.next_if(|(_, bytes)| {
                    let has_room = held.saturating_add(*bytes) <= most_bytes;
                    begun.is_empty() || has_room && begun.len() < JOBS_AHEAD * pool.threads
                }) {
                    let (sender, result) = sync_channel(1);
                    held += bytes;
                    begun.push_back((result, bytes));
                    helpers.spawn(scope, move || {
                        if !is_over.load(Relaxed) {
                            _ = sender.send(work(job, bytes, pool.clone()));
                        }
                    });
                }
                let (result, bytes) = begun.pop_front()?;
                held -= bytes;
                // The scope then resumes the panic.
                Some(result.recv().unwrap_or_else(|_| Err(error!(InvalidInput, "a codec panicked"))))
            }));
            is_over.store(true, Relaxed);
            consumed
        })
    }

    fn helpers(&mut self) -> Result<&Helpers> {
        let kept = self.helpers.take().filter(|it| it.threads.len() == self.threads && !it.are_inherited());
        Ok(self.helpers.insert(kept.map_or_else(|| Helpers::start(self.threads).map(Arc::new), Ok)?))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    fn each_chunk(pool: &mut Pool, count: usize, work: impl Fn(usize) + Sync) -> Result<()> {
        let scratch = (&mut Scratch::default(), &SpareScratch::default());
        pool.for_each(
            scratch,
            0..count,
            || Ok(()),
            |index, (), _| {
                work(index);
                Ok(())
            },
        )
    }

    #[test]
    fn results_come_in_order_and_jobs_keep_to_their_bytes() {
        let (held, sizes) = (AtomicUsize::new(0), [3, 5, 2, 2, 30, 1, 9, 1, 10, 4].repeat(20));
        let work = |index, bytes, _| {
            let before = held.fetch_add(bytes, SeqCst);
            assert!(before == 0 || before + bytes <= 10, "job {index} began beside {before} bytes");
            Ok(index)
        };
        let consume = |results: Results<usize>| {
            results.inspect(|index| _ = held.fetch_sub(sizes[*index.as_ref().unwrap()], SeqCst)).collect()
        };
        let order: Result<Vec<_>> =
            Pool::with_threads(4).map(sizes.iter().copied().enumerate().collect(), 10, work, consume);
        assert!(order.unwrap().into_iter().eq(0..sizes.len()));
    }

    #[test]
    fn jobs_run_beside_each_other_and_beside_the_caller() {
        let met = Barrier::new(3);
        let work = |index, _, _| Ok(index > 0 && met.wait().is_leader());
        let consume = |results: Results<bool>| {
            results.next();
            let leaders = usize::from(met.wait().is_leader());
            Ok(leaders + results.filter(|is_leader| *is_leader.as_ref().unwrap()).count())
        };
        assert_eq!(Pool::with_threads(2).map(vec![(0, 1), (1, 1), (2, 1)], 3, work, consume).unwrap(), 1);
    }

    #[test]
    fn a_thread_that_falls_idle_joins_the_chunks_of_another_job() {
        let (both_busy, threads) = (Barrier::new(2), Mutex::new(Vec::new()));
        let work = |is_long, _, mut pool| match is_long {
            false => each_chunk(&mut pool, 1, |_| _ = both_busy.wait()),
            true => each_chunk(&mut pool, 10_000, |index| {
                let (mut seen, id) = (lock(&threads), std::thread::current().id());
                if !seen.contains(&id) {
                    seen.push(id);
                }
                let is_alone = seen.len() == 1;
                drop(seen);
                match index {
                    0 => _ = both_busy.wait(),
                    _ => std::thread::sleep(std::time::Duration::from_millis(is_alone.into())),
                }
            }),
        };
        Pool::with_threads(2)
            .map(vec![(false, 1), (true, 1)], 2, work, |all| all.collect::<Result<()>>())
            .unwrap();
        assert_eq!(lock(&threads).len(), 2);
    }

    #[test]
    fn the_earliest_error_ends_the_work_and_a_panic_reaches_the_caller() {
        let (mut pool, begun, jobs) =
            (Pool::with_threads(3), AtomicUsize::new(0), || (0..1000).map(|job| (job, 1)).collect());
        let fail = |job, _, _| {
            begun.fetch_add(1, SeqCst);
            if job < 5 { Ok(()) } else { Err(error!(Corrupt, "job {job}")) }
        };
        let error = pool.map(jobs(), 1000, fail, |all| all.collect::<Result<()>>()).unwrap_err();
        assert!(error.to_string().ends_with("job 5") && begun.into_inner() <= 5 + 3 * JOBS_AHEAD);
        let panic = |job, _, _| if job == 7 { panic!("job 7") } else { Ok(()) };
        let run =
            std::panic::AssertUnwindSafe(|| pool.map(jobs(), 1000, panic, |all| all.collect::<Result<()>>()));
        assert_eq!(std::panic::catch_unwind(run).unwrap_err().downcast_ref(), Some(&"job 7"));
        assert_eq!(pool.helpers().unwrap().tasks.load(SeqCst), 0);
    }

    #[test]
    #[cfg(not(windows))]
    fn no_helper_outlives_its_pool() {
        use std::cell::Cell;

        static ENDED: AtomicUsize = AtomicUsize::new(0);
        struct SlowToEnd;
        impl Drop for SlowToEnd {
            fn drop(&mut self) {
                std::thread::sleep(std::time::Duration::from_millis(50));
                ENDED.fetch_add(1, SeqCst);
            }
        }
        thread_local!(static MARK: Cell<Option<SlowToEnd>> = const { Cell::new(None) });

        let (mut pool, all_busy) = (Pool::with_threads(3), Barrier::new(3));
        let mark = |_| {
            all_busy.wait();
            MARK.set(Some(SlowToEnd));
        };
        each_chunk(&mut pool, 3, mark).unwrap();
        drop(pool);
        assert_eq!(ENDED.load(SeqCst), 2);
    }
}
