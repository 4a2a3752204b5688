//! Fetching the next input while a kernel that needs no memory works on the last.

use super::Isa;
use super::dispatch::dispatch;
use super::isa::{BYTES, Simd};

/// Asks for all of `bytes` at once, where the CPU could not guess that they come next.
pub(crate) fn prefetch(isa: Isa, bytes: &[u8]) {
    dispatch!(isa, (), |s| for line in bytes.chunks(BYTES) {
        s.prefetch(line.as_ptr());
    });
}

/// Asks for a line of each page of `bytes`. In a virtual machine, finding a page takes several trips to memory,
/// and this lets those overlap.
pub(crate) fn prefetch_pages(isa: Isa, bytes: &[u8]) {
    const PAGE_LEN: usize = 4096;
    dispatch!(isa, (), |s| for page in bytes.chunks(PAGE_LEN).skip(1) {
        s.prefetch(page.as_ptr());
    });
}

/// Bytes that a kernel asks for a few lines at a time. They are never read, so they need not be valid.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prefetcher {
    next: usize,
    end: usize,
    /// How far a step moves on. It fetches two lines.
    pace: usize,
}

impl Prefetcher {
    /// `bytes`, spread over so many steps.
    pub(crate) fn over(bytes: &[u8], steps: usize) -> Self {
        let (next, end) = (bytes.as_ptr().addr(), bytes.as_ptr_range().end.addr());
        Self { next, end, pace: (bytes.len() / (steps + 1) + 1).min(2 * BYTES) }
    }

    /// As [`Self::over`], for as many bytes as `bytes` has from where it ends.
    pub(crate) fn after(bytes: &[u8], steps: usize) -> Self {
        let over = Self::over(bytes, steps);
        Self { next: over.end, end: over.end.saturating_add(bytes.len()), ..over }
    }

    /// What is left after `len` bytes.
    pub(crate) fn skip_bytes(self, len: usize) -> Self {
        Self { next: self.next.saturating_add(len), ..self }
    }

    /// What is left after so many steps.
    pub(crate) fn skip(self, steps: usize) -> Self {
        self.skip_bytes(self.pace * steps)
    }

    /// Asks for up to `len` more bytes at once.
    pub(crate) fn fetch(&mut self, isa: Isa, len: usize) {
        let lines = self.next..self.end.min(self.next.saturating_add(len));
        self.next = self.next.max(lines.end);
        dispatch!(isa, (), |s| for address in lines.step_by(BYTES) {
            s.prefetch(std::ptr::without_provenance(address));
        });
    }

    pub(crate) fn is_done(&self) -> bool {
        self.next >= self.end
    }

    pub(crate) fn starts_at(&self, bytes: &[u8]) -> bool {
        self.next == bytes.as_ptr().addr()
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, s: impl Simd) {
        if self.next < self.end {
            self.next = fetch_two(s, self.next, self.pace);
        }
    }
}

/// Steps of so many prefetchers, taken together.
pub(crate) struct Steps<const COUNT: usize> {
    next: [usize; COUNT],
    paces: [usize; COUNT],
}

impl<const COUNT: usize> Steps<COUNT> {
    /// The next `count` of each, for a loop that has no registers to spare for [`Prefetcher::step`]'s test.
    #[inline(always)]
    pub(crate) fn take(prefetchers: &mut [Prefetcher; COUNT], count: usize) -> Self {
        // Those with nothing left ask for themselves: an address that is not mapped would cost a page walk each time.
        let mut steps = Self { next: [prefetchers.as_ptr().addr(); COUNT], paces: [0; COUNT] };
        for (index, Prefetcher { next, end, pace }) in prefetchers.iter_mut().enumerate() {
            if next < end {
                (steps.next[index], steps.paces[index]) = (*next, *pace);
                *next = next.saturating_add(*pace * count);
            }
        }
        steps
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, s: impl Simd) {
        for (next, pace) in self.next.iter_mut().zip(self.paces) {
            *next = fetch_two(s, *next, pace);
        }
    }
}

/// Returns the next step's address.
#[inline(always)]
fn fetch_two(s: impl Simd, address: usize, pace: usize) -> usize {
    s.prefetch(std::ptr::without_provenance(address));
    s.prefetch(std::ptr::without_provenance(address.wrapping_add(BYTES)));
    address.wrapping_add(pace)
}
