//! The rANS states of a stream.

use super::block::{BLOCK_STATES, MAX_STATES};
use crate::simd::Isa;
use crate::simd::isa::{LANES, Narrow};

/// The instruction set that can take the steps of these states.
pub(super) fn isa_for(isa: Isa, states: &[u32]) -> Isa {
    assert!(states.len().is_power_of_two() && states.len() <= MAX_STATES);
    if states.len() >= BLOCK_STATES { isa } else { Isa::Scalar }
}

/// What happens to the states between two blocks.
pub(super) fn trade_places(states: &mut [u32]) {
    if states.len() == MAX_STATES {
        states.rotate_left(BLOCK_STATES);
    }
}

/// States in registers: those of this block, and those of the next if `TWO`.
pub(super) struct States<S: Narrow, const TWO: bool> {
    pub(super) now: [S::Vector; 2],
    next: [S::Vector; 2],
}

impl<S: Narrow, const TWO: bool> States<S, TWO> {
    #[inline(always)]
    pub(super) fn load(s: S, saved: &[u32]) -> Self {
        let (saved, next) = (saved.as_chunks::<LANES>().0, 2 * usize::from(TWO));
        Self {
            now: [s.load(&saved[0]), s.load(&saved[1])],
            next: [s.load(&saved[next]), s.load(&saved[next + 1])],
        }
    }

    #[inline(always)]
    pub(super) fn trade_places(&mut self) {
        if TWO {
            (self.now, self.next) = (self.next, self.now);
        }
    }

    #[inline(always)]
    pub(super) fn store(self, saved: &mut [u32]) {
        let all = [self.now, self.next];
        saved.copy_from_slice(&bytemuck::cast_slice(&all)[..BLOCK_STATES << u32::from(TWO)]);
    }
}
