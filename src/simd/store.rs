//! Writing output through the cache or past it.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::Isa;
use super::dispatch::dispatch;
use super::isa::{PREFETCH_DISTANCE, Simd};

/// How a kernel writes its output. The bytes are the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    /// For output that is small or about to be read.
    Cached,
    /// For output that would only push other data out of the cache: twice as fast for large buffers,
    /// and several times slower for small ones.
    Streamed,
}

impl Store {
    /// The choice for an output of `bytes` in all that the caller will not read back at once.
    pub(crate) fn for_output(bytes: usize) -> Self {
        if bytes >= 8 << 20 { Self::Streamed } else { Self::Cached }
    }

    /// For a tensor that is decoded on its own. It is mostly one of a model's many, which share the last cache.
    pub(crate) fn for_tensor(bytes: usize) -> Self {
        Self::for_output(bytes.saturating_mul(4))
    }

    /// How far ahead a decoder should fetch as it reads `len` bytes. A payload has been in cache since it
    /// was hashed, so for a large output it fetches the next one, and reads then overlap its writes.
    #[inline(always)]
    pub(crate) fn prefetch_distance(self, len: usize) -> usize {
        if self == Self::Streamed { len } else { PREFETCH_DISTANCE }
    }
}

/// Writes vectors as a [`Store`] says, and keeps what it wrote borrowed until its drop has fenced it.
pub(crate) struct Writer<'a, S: Simd> {
    simd: S,
    store: Store,
    /// Whether no [`Batch`] does that for it.
    fences: bool,
    written: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a, S: Simd> Writer<'a, S> {
    #[inline(always)]
    pub(crate) fn new(simd: S, store: Store) -> Self {
        Self { simd, store, fences: true, written: PhantomData }
    }

    /// Writes any 64-byte array.
    #[inline(always)]
    pub(crate) fn put<T: Pod>(&self, to: &'a mut T, vector: S::Vector) {
        match self.store {
            Store::Cached => self.simd.store(to, vector),
            // SAFETY: `to` stays borrowed for as long as `self` or its batch lives, whose drop fences.
            Store::Streamed => unsafe { self.simd.stream(bytemuck::cast_mut(to), vector) },
        }
    }
}

impl<S: Simd> Drop for Writer<'_, S> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.fences && self.store == Store::Streamed {
            self.simd.fence();
        }
    }
}

/// The [`Writer`]s of several kernel calls under one fence, so that the work between them overlaps their stores.
pub(crate) struct Batch<'a> {
    isa: Isa,
    store: Store,
    /// The pointer keeps it on the thread that wrote.
    written: PhantomData<*mut &'a ()>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(isa: Isa, store: Store) -> Self {
        Self { isa, store, written: PhantomData }
    }

    pub(crate) fn store(&self) -> Store {
        self.store
    }

    #[inline(always)]
    pub(super) fn writer<S: Simd>(&self, simd: S) -> Writer<'a, S> {
        Writer { simd, store: self.store, fences: false, written: PhantomData }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if self.store == Store::Streamed {
            dispatch!(self.isa, (), |s| s.fence());
        }
    }
}
