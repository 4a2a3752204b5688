//! Scratch memory that is reused from one call to the next.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Scratch, SpareScratch};
use crate::element::Element;
use crate::error::Result;
use crate::tensor::{ALIGNMENT, DataBufferMut, Storage, Tad, TadCache, TadDescriptor};

const DEFAULT_CAP: usize = 1 << 30;

/// Memory that is kept from call to call, up to a cap, so that a steady loop allocates nothing.
///
/// A [`Context`](crate::Context) keeps all its threads' buffers in one. Its [scopes](Self::scope) lend from an
/// arena: what does not fit is allocated apart, and the arena then grows for the next scope.
///
/// ```
/// let mut workspace = gradpack::Workspace::default();
/// let sum = workspace.scope(|scope| {
///     let mut ones = scope.take::<f32>(1000)?;
///     ones.fill(1.0);
///     Ok::<_, gradpack::Error>(ones.iter().sum::<f32>())
/// })?;
/// assert_eq!(sum, 1000.0);
/// # Ok::<(), gradpack::Error>(())
/// ```
///
/// A buffer cannot outlive its scope:
///
/// ```compile_fail
/// let mut workspace = gradpack::Workspace::default();
/// let escaped = workspace.scope(|scope| scope.take::<f32>(1000));
/// ```
#[derive(Debug)]
pub struct Workspace {
    arena: Storage<u8>,
    /// The calling thread's.
    pub(super) scratch: Scratch,
    /// For the other threads.
    pub(super) spares: Arc<SpareScratch>,
    pub(super) cap: usize,
    tads: TadCache,
}

impl Default for Workspace {
    /// A workspace that keeps at most 1 GiB.
    fn default() -> Self {
        Self::with_cap(DEFAULT_CAP)
    }
}

impl Workspace {
    /// An empty workspace that keeps at most `cap` bytes between calls.
    pub fn with_cap(cap: usize) -> Self {
        Self::sharing(Arc::default(), cap)
    }

    pub(super) fn sharing(spares: Arc<SpareScratch>, cap: usize) -> Self {
        Self {
            arena: Storage::default(),
            scratch: Scratch::default(),
            spares,
            cap,
            tads: TadCache::default(),
        }
    }

    /// The bytes that are kept for the next call.
    pub fn size(&self) -> usize {
        self.arena.len() + self.scratch.size() + self.spares.size()
    }

    /// Releases the threads' buffers if they take it past its cap.
    pub(super) fn trim(&mut self) {
        if self.size() > self.cap {
            self.scratch = Scratch::default();
            self.spares.clear();
        }
    }

    /// The plan for `descriptor`. The 128 most recently used are kept.
    pub fn tad(&mut self, descriptor: TadDescriptor) -> Result<Arc<Tad>> {
        self.tads.plan(descriptor)
    }

    /// Runs `work` with the whole arena, and takes every buffer back afterwards.
    pub fn scope<R>(&mut self, work: impl for<'s> FnOnce(&Scope<'s>) -> R) -> R {
        let scope = Scope { arena: Mutex::new(Arena { free: &mut self.arena, demand: 0 }) };
        let result = work(&scope);
        let wanted = scope.arena.into_inner().unwrap_or_else(PoisonError::into_inner).demand.min(self.cap);
        if wanted > self.arena.len() {
            // Failing to grow loses nothing: the next scope allocates apart and reports the error itself.
            self.arena = Storage::zeros(wanted).unwrap_or_default();
            self.trim();
        }
        result
    }
}

/// Lends out the memory of a [`Workspace`].
#[derive(Debug)]
pub struct Scope<'s> {
    arena: Mutex<Arena<'s>>,
}

#[derive(Debug)]
struct Arena<'s> {
    free: &'s mut [u8],
    /// The size that would have served every request so far.
    demand: usize,
}

impl<'s> Scope<'s> {
    /// `len` elements aligned to 64 bytes. They hold whatever an earlier scope left there.
    pub fn take<T: Element>(&self, len: usize) -> Result<DataBufferMut<'s, T>> {
        let mut arena = self.arena.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = len.saturating_mul(size_of::<T>());
        let padded = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let buffer = match arena.free.split_off_mut(..padded) {
            Some(block) => DataBufferMut::from_bytes(&mut block[..bytes])?,
            None => Storage::zeros(len)?.into(),
        };
        arena.demand = arena.demand.saturating_add(padded);
        Ok(buffer)
    }
}
