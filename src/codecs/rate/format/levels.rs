//! Rounding modes, and what a block's level means in each.

use crate::codecs::rate::kernels::{BlockClass, MAX_SHIFT};
use crate::entropy::context_rans::CONTEXTS;

/// Levels take six bits, and are half an octave apart. Level 0 is an empty block.
pub(crate) const LEVELS: usize = 64;

/// How values were rounded, which decides what their integers are likely to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoundingMode {
    DeadZone,
    Nearest,
    Stochastic,
}

impl RoundingMode {
    pub(crate) const ALL: [Self; 3] = [Self::DeadZone, Self::Nearest, Self::Stochastic];

    /// Stochastic rounding sends values far below a step, so its contexts are a whole octave apart.
    pub(crate) fn is_coarse(self) -> bool {
        self == Self::Stochastic
    }

    /// How far the entropy coder shifts high parts in each context, which leaves their mean magnitude below 4.
    pub(crate) fn context_shifts(self) -> [u8; CONTEXTS] {
        let shift =
            |context: usize| if self.is_coarse() { context.max(12) - 12 } else { context.max(8) / 2 - 4 };
        std::array::from_fn(|context| shift(context) as u8)
    }

    /// The level of a block whose mean magnitude is one step.
    pub(crate) fn unit_level(self) -> i32 {
        if self.is_coarse() { 21 } else { 9 }
    }

    pub(crate) fn max_level(self) -> i32 {
        self.unit_level() + 5 + 2 * i32::from(MAX_SHIFT)
    }

    /// Blocks of large values are shifted until their mean magnitude is 4 or 5.7.
    #[inline]
    pub(crate) fn class(self, level: u8) -> BlockClass {
        let shift = (i32::from(level) - self.unit_level() - 4).max(0) / 2;
        let base = i32::from(level) - 2 * shift - if self.is_coarse() { 0 } else { 3 };
        BlockClass { base: if level == 0 { BlockClass::EMPTY.base } else { base as i8 }, shift: shift as u8 }
    }
}
