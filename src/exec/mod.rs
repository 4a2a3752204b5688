//! The settings, threads and memory that one caller's work runs with.

mod pool;
mod scratch;
mod seed;
mod workspace;

use pool::Pool;
pub(crate) use pool::lock;
pub(crate) use scratch::{Buffer, Scratch, grown};
pub use seed::Seed;
pub use workspace::{Scope, Workspace};

use crate::error::{Result, ensure};
use crate::simd::{Isa, SimdLevel};

/// Settings and reusable memory for compressing and decompressing.
///
/// Keep one for each thread that calls the library: after the first few calls it allocates no buffers.
/// Of its settings only the [`Seed`] affects the bytes of a frame.
#[derive(Debug)]
pub struct Context {
    pub(crate) isa: Isa,
    pub(crate) seed: Seed,
    pool: Pool,
    pub(crate) workspace: Workspace,
    max_bytes: u64,
}

impl Context {
    /// The most bytes that a frame may decode to, until [`set_max_bytes`](Self::set_max_bytes) says otherwise.
    pub const DEFAULT_MAX_BYTES: u64 = 32 << 30;
    /// The most threads that [`set_threads`](Self::set_threads) takes.
    pub const MAX_THREADS: usize = 1024;

    /// One thread, seed 0, and the widest SIMD level unless `GRADPACK_SIMD` names one.
    ///
    /// Fails if that variable names an unknown level or one that this CPU lacks.
    pub fn new() -> Result<Self> {
        Ok(Self {
            isa: Isa::preferred()?,
            seed: Seed::default(),
            pool: Pool::default(),
            workspace: Workspace::default(),
            max_bytes: Self::DEFAULT_MAX_BYTES,
        })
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
        self.pool.threads()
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
        self.pool.resize(threads);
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

    /// What random codecs draw from.
    pub fn seed(&self) -> Seed {
        self.seed
    }

    /// Sets what random codecs draw from. Equal seeds give equal frames, so vary it from step to step.
    pub fn set_seed(&mut self, seed: Seed) {
        self.seed = seed;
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
        let result = work(self);
        self.workspace.trim();
        result
    }

    /// The calling thread's scratch.
    pub(crate) fn scratch(&mut self) -> &mut Scratch {
        &mut self.workspace.scratch(self.pool.threads())[0]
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
        self.pool.for_each(self.workspace.scratch(self.pool.threads()), jobs, start, work)
    }
}
