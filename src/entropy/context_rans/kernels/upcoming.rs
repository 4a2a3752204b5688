//! Fetching an encoder's next values, from last to first.

use crate::simd::isa::{BYTES, Narrow};

/// Cache lines to fetch one at a time between other work: a burst of them would wait for memory.
#[derive(Clone, Copy)]
pub(crate) struct Upcoming {
    next: *const u8,
    /// From there to the other run.
    distance: usize,
    /// Zero if there is nothing to fetch, which spares the loops a branch.
    stride: usize,
}

impl Upcoming {
    /// The ends of two runs, which the caller reads next.
    pub(crate) fn new(runs: [&[f32]; 2]) -> Self {
        static IDLE: u8 = 0;
        match runs.map(|run| run.last().map(std::ptr::from_ref)) {
            [Some(last), other] => {
                let distance = other.map_or(0, |other| other.addr().wrapping_sub(last.addr()));
                Self { next: last.cast(), distance, stride: BYTES }
            }
            _ => Self { next: &IDLE, distance: 0, stride: 0 },
        }
    }

    pub(crate) fn after(self, lines: usize) -> Self {
        Self { next: self.next.wrapping_sub(lines * self.stride), ..self }
    }

    #[inline(always)]
    pub(super) fn fetch_line<S: Narrow>(&mut self, s: S) {
        s.prefetch(self.next);
        s.prefetch(self.next.wrapping_add(self.distance));
        self.next = self.next.wrapping_sub(self.stride);
    }
}
