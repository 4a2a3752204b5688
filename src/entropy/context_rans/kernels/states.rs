//! The rANS states of a stream.

use super::block::{BLOCK_STATES, MAX_STATES};
use crate::simd::Isa;
use crate::simd::isa::Narrow;

/// The instruction set that can take the steps of these states.
pub(super) fn isa_for(isa: Isa, states: &[u32]) -> Isa {
    assert!(states.len().is_power_of_two() && states.len() <= MAX_STATES);
    if states.len() >= BLOCK_STATES { isa } else { Isa::Scalar }
}

/// Moves the states of a block behind the others.
#[inline(always)]
pub(super) fn rotate(states: &mut [u32]) {
    states.rotate_left(BLOCK_STATES.min(states.len()));
}

/// A block's 32 states, as their high and their low 16 bits. Most of a step then takes one vector, not two.
#[derive(Clone, Copy)]
pub(super) struct Set<S: Narrow> {
    pub(super) high: S::Vector,
    pub(super) low: S::Vector,
}

impl<S: Narrow> Set<S> {
    #[inline(always)]
    fn load(s: S, states: &[u32]) -> Self {
        let (mut high, mut low) = ([0u16; BLOCK_STATES], [0u16; BLOCK_STATES]);
        for (i, state) in states[..BLOCK_STATES].iter().enumerate() {
            (high[i], low[i]) = ((state >> 16) as u16, *state as u16);
        }
        Self { high: s.load(&high), low: s.load(&low) }
    }

    #[inline(always)]
    fn store(self, states: &mut [u32]) {
        let [high, low]: [[u16; BLOCK_STATES]; 2] = bytemuck::cast([self.high, self.low]);
        for (i, state) in states[..BLOCK_STATES].iter_mut().enumerate() {
            *state = u32::from(high[i]) << 16 | u32::from(low[i]);
        }
    }
}

/// Takes `SETS` sets of `saved` states through three stages for each of `blocks`, in registers.
///
/// Blocks take each stage in turn, so that neighbours in the instruction stream
/// never wait for each other. A CPU cannot look far enough ahead to find that order itself.
#[inline(always)]
pub(super) fn run<S: Narrow, const SETS: usize, Block, Begun, Further>(
    s: S,
    saved: &mut [u32],
    mut blocks: impl ExactSizeIterator<Item = Block>,
    mut begin: impl FnMut(Set<S>, Block) -> Begun,
    mut go_on: impl FnMut(Begun) -> Further,
    mut finish: impl FnMut(Further) -> Set<S>,
) {
    let mut sets = [Set::load(s, saved); SETS];
    for set in 1..SETS {
        sets[set] = Set::load(s, &saved[set * BLOCK_STATES..]);
    }
    macro_rules! together {
        ($($block:ident = $set:literal),+) => {{
            $(let $block = begin(sets[$set % SETS], blocks.next().expect("they were counted"));)+
            $(let $block = go_on($block);)+
            $(sets[$set % SETS] = finish($block);)+
        }};
    }
    while SETS > 1 && blocks.len() >= SETS {
        together!(a = 0, b = 1);
        if SETS == 4 {
            together!(c = 2, d = 3);
        }
    }
    for block in blocks {
        let done = finish(go_on(begin(sets[0], block)));
        for set in 1..SETS {
            sets[set - 1] = sets[set];
        }
        sets[SETS - 1] = done;
    }
    for set in 0..SETS {
        sets[set].store(&mut saved[set * BLOCK_STATES..]);
    }
}
