//! Fetching the next input while a kernel that needs no memory works on the last.

use super::isa::{BYTES, Simd};

/// Bytes that a kernel asks for a few lines at a time. They are never read, so they need not be valid.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prefetcher {
    next: usize,
    end: usize,
    /// The distance between the addresses that are fetched, two in each step.
    pace: usize,
}

impl Prefetcher {
    /// `bytes`, spread over so many steps.
    pub(crate) fn over(bytes: &[u8], steps: usize) -> Self {
        let (next, end) = (bytes.as_ptr().addr(), bytes.as_ptr_range().end.addr());
        Self { next, end, pace: (bytes.len() / (2 * steps + 1) + 1).min(BYTES) }
    }

    /// As [`Self::over`], for as many bytes as `bytes` has from where it ends.
    pub(crate) fn after(bytes: &[u8], steps: usize) -> Self {
        let over = Self::over(bytes, steps);
        Self { next: over.end, end: over.end.saturating_add(bytes.len()), ..over }
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, s: impl Simd) {
        if self.next < self.end {
            s.prefetch(std::ptr::without_provenance(self.next));
            s.prefetch(std::ptr::without_provenance(self.next.wrapping_add(self.pace)));
            self.next = self.next.wrapping_add(2 * self.pace);
        }
    }
}
