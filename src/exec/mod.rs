//! The settings, threads and memory that one caller's work runs with.

mod pool;
mod scratch;
mod seed;
mod workspace;

use pool::Pool;
pub(crate) use pool::{Results, lock};
use scratch::SpareScratch;
pub(crate) use scratch::{Buffer, Scratch, grown};
pub use seed::Seed;
pub use workspace::{Scope, Workspace};

use std::sync::OnceLock;

use crate::error::{Result, ensure};
use crate::simd::{Isa, SimdLevel, with_standard_floats};

/// Settings and reusable memory for compressing and decompressing.
///
/// Keep one for each thread that calls the library: after the first few calls it allocates no buffers.
/// Of its settings only the [`Seed`] affects the bytes of a frame.
#[derive(Debug)]
pub struct Context {
    pub(crate) isa: Isa,
    pub(crate) seed: Option<Seed>,
    fresh_run: OnceLock<u64>,
    pool: Pool,
    pub(crate) workspace: Workspace,
    max_bytes: u64,
}

impl Context {
    /// The most bytes that a frame may decode to, until [`set_max_bytes`](Self::set_max_bytes) says otherwise.
    pub const DEFAULT_MAX_BYTES: u64 = 32 << 30;
    /// The most threads that [`set_threads`](Self::set_threads) takes.
    pub const MAX_THREADS: usize = 1024;

    /// One thread, no fixed seed, and the widest SIMD level unless `GRADPACK_SIMD` names one.
    ///
    /// Fails if that variable names an unknown level or one that this CPU lacks.
    pub fn new() -> Result<Self> {
        Isa::preferred().map(Self::with_isa)
    }

    fn with_isa(isa: Isa) -> Self {
        Self {
            isa,
            seed: None,
            fresh_run: OnceLock::new(),
            pool: Pool::with_threads(1),
            workspace: Workspace::default(),
            max_bytes: Self::DEFAULT_MAX_BYTES,
        }
    }

    /// The instruction set that kernels run on.
    pub fn simd(&self) -> SimdLevel {
        self.isa.id()
    }

    /// Forces an instruction set; one that this CPU lacks is an error.
    pub fn set_simd(&mut self, isa: SimdLevel) -> Result<()> {
        self.isa = Isa::new(isa)?;
        Ok(())
    }

    /// How many threads, the caller's included, share a tensor's chunks.
    pub fn threads(&self) -> usize {
        self.pool.threads
    }

    /// Sets the thread count. The extra threads start when a tensor first has chunks for them, and end
    /// with the context.
    pub fn set_threads(&mut self, threads: usize) -> Result<()> {
        let most = Self::MAX_THREADS;
        ensure!(
            (1..=most).contains(&threads),
            InvalidInput,
            "the thread count must be from 1 to {most}, not {threads}"
        );
        self.pool.threads = threads;
        Ok(())
    }

    /// The most bytes that one frame may decode to.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Limits what one frame may decode to. A sparse frame expands without bound, so the limit is absolute.
    pub fn set_max_bytes(&mut self, max_bytes: u64) {
        self.max_bytes = max_bytes;
    }

    /// What random codecs draw from: the seed that was set, or else a fresh one, which lasts for one call.
    pub fn seed(&self) -> Seed {
        self.seed.unwrap_or_else(|| Seed::new(*self.fresh_run.get_or_init(Seed::fresh_run)))
    }

    /// Sets what random codecs draw from, or with `None` returns to fresh randomness for each call.
    /// Equal seeds give equal frames, so vary it from step to step.
    pub fn set_seed(&mut self, seed: impl Into<Option<Seed>>) {
        self.seed = seed.into();
    }

    /// Where all scratch memory is kept. Assign to it to change its cap or release its memory.
    ///
    /// ```
    /// let mut cx = gradpack::Context::new()?;
    /// *cx.workspace_mut() = gradpack::Workspace::with_cap(16 << 20);
    /// assert_eq!(cx.workspace_mut().size(), 0);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn workspace_mut(&mut self) -> &mut Workspace {
        &mut self.workspace
    }

    /// Surrounds the work of each public call.
    pub(crate) fn call<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let result = with_standard_floats(|| work(self));
        self.fresh_run.take();
        self.workspace.trim();
        result
    }

    /// Runs `work` with `seed` in place of the context's own.
    pub(crate) fn with_seed<R>(&mut self, seed: Seed, work: impl FnOnce(&mut Self) -> R) -> R {
        let own = self.seed.replace(seed);
        let result = work(self);
        self.seed = own;
        result
    }

    /// As [`Pool::map`], for jobs that are whole tensors. Several are worked on at once, since planning one is
    /// mostly serial, and threads that have none help with the chunks of the others.
    pub(crate) fn map<Job: Send, T: Send, R>(
        &mut self,
        jobs: Vec<(Job, usize)>,
        most_bytes: usize,
        work: impl Fn(Job, &mut Self) -> Result<T> + Sync,
        consume: impl FnOnce(Results<T>) -> Result<R>,
    ) -> Result<R> {
        if self.threads() == 1 || jobs.len() <= 1 {
            return consume(&mut jobs.into_iter().map(|(job, _)| work(job, self)));
        }
        let (isa, seed, max_bytes) = (self.isa, self.seed, self.max_bytes);
        let Workspace { spares, cap, .. } = &self.workspace;
        let work = |job, bytes, pool| {
            let workspace = Workspace::sharing(spares.clone(), *cap);
            let mut cx = Self { isa, seed, fresh_run: OnceLock::new(), pool, workspace, max_bytes };
            spares.lend(bytes, |scratch| {
                std::mem::swap(cx.scratch(), scratch);
                let result = work(job, &mut cx);
                std::mem::swap(cx.scratch(), scratch);
                result
            })
        };
        self.pool.map(jobs, most_bytes, work, consume)
    }

    /// The calling thread's scratch.
    pub(crate) fn scratch(&mut self) -> &mut Scratch {
        &mut self.workspace.scratch
    }

    /// Lends `work` the calling thread's one `T`.
    pub(crate) fn with_scratch<T: Default + Send + 'static, R>(
        &mut self,
        work: impl FnOnce(&mut T, &mut Self) -> R,
    ) -> R {
        let mut value = self.scratch().take();
        let result = work(&mut value, self);
        self.scratch().put(value);
        result
    }

    /// As [`Pool::for_each`], on this context's threads and their scratch.
    pub(crate) fn for_each<Job: Send, State>(
        &mut self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        start: impl Fn() -> Result<State> + Sync,
        work: impl Fn(Job, &mut State, &mut Scratch) -> Result<()> + Sync,
    ) -> Result<()> {
        self.pool.for_each((&mut self.workspace.scratch, &self.workspace.spares), jobs, start, work)
    }
}
