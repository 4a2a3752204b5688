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
#[inline(always)]
pub(super) fn trade_places(states: &mut [u32]) {
    if let ([now, next], []) = states.as_chunks_mut::<BLOCK_STATES>() {
        std::mem::swap(now, next);
    }
}

/// Takes the `saved` states through two stages for each of `blocks`, in registers. There are 64 if `TWO`.
///
/// Then two blocks take each stage in turn, so that neighbours in the instruction stream
/// never wait for each other. A CPU cannot look far enough ahead to find that order itself.
#[inline(always)]
pub(super) fn run<S: Narrow, const TWO: bool, Block, Begun>(
    s: S,
    saved: &mut [u32],
    mut blocks: impl Iterator<Item = Block>,
    mut begin: impl FnMut([S::Vector; 2], Block) -> Begun,
    mut finish: impl FnMut(Begun) -> [S::Vector; 2],
) {
    let saved = saved.as_chunks_mut::<LANES>().0;
    let mut states = [s.load(&saved[0]), s.load(&saved[1])];
    if !TWO {
        for block in blocks {
            states = finish(begin(states, block));
        }
    } else {
        let mut others = [s.load(&saved[2]), s.load(&saved[3])];
        while let Some(block) = blocks.next() {
            let begun = begin(states, block);
            let Some(block) = blocks.next() else {
                (states, others) = (others, finish(begun));
                break;
            };
            let next = begin(others, block);
            (states, others) = (finish(begun), finish(next));
        }
        s.store(&mut saved[2], others[0]);
        s.store(&mut saved[3], others[1]);
    }
    s.store(&mut saved[0], states[0]);
    s.store(&mut saved[1], states[1]);
}
