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

/// What decides the built-in tables: how values were rounded, and how their integers become symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binning {
    Shifted(RoundingMode),
    /// Of a dead zone, from payload version 3 on. It is quicker where large integers are rare.
    Unshifted,
}

impl Binning {
    pub(crate) const COUNT: usize = 4;

    /// From the two bits that a header has for it.
    pub(crate) fn from_code(code: u8) -> Self {
        RoundingMode::ALL.get(usize::from(code)).map_or(Self::Unshifted, |&mode| Self::Shifted(mode))
    }

    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Shifted(mode) => mode as u8,
            Self::Unshifted => 3,
        }
    }

    pub(crate) fn mode(self) -> RoundingMode {
        match self {
            Self::Shifted(mode) => mode,
            Self::Unshifted => RoundingMode::DeadZone,
        }
    }

    /// How far the entropy coder shifts high parts in each context, to leave their mean magnitude below 4.
    pub(crate) fn context_shifts(self) -> [u8; CONTEXTS] {
        std::array::from_fn(|context| match self {
            Self::Shifted(RoundingMode::Stochastic) => context.max(12) - 12,
            Self::Shifted(_) => context.max(8) / 2 - 4,
            Self::Unshifted => 0,
        } as u8)
    }
}

impl RoundingMode {
    pub(crate) const ALL: [Self; 3] = [Self::DeadZone, Self::Nearest, Self::Stochastic];

    /// Stochastic rounding sends values far below a step, so its contexts are a whole octave apart.
    pub(crate) const fn is_coarse(self) -> bool {
        matches!(self, Self::Stochastic)
    }

    /// The level of a block whose mean magnitude is one step.
    pub(crate) const fn unit_level(self) -> i32 {
        if self.is_coarse() { 21 } else { 9 }
    }

    pub(crate) const fn max_level(self) -> i32 {
        self.unit_level() + 5 + 2 * MAX_SHIFT as i32
    }

    /// By level. Blocks of large values are shifted until their mean magnitude is 4 or 5.7.
    #[inline]
    pub(crate) fn classes(self) -> &'static [BlockClass; LEVELS] {
        const fn classes(mode: RoundingMode) -> [BlockClass; LEVELS] {
            let (mut classes, mut level) = ([BlockClass::EMPTY; LEVELS], 1);
            while level <= mode.max_level() {
                let shift = (level as u32).saturating_sub(mode.unit_level() as u32 + 4) as i32 / 2;
                let base = level - 2 * shift - if mode.is_coarse() { 0 } else { 3 };
                classes[level as usize] = BlockClass { base: base as i8, shift: shift as u8 };
                level += 1;
            }
            classes
        }
        if self.is_coarse() {
            &const { classes(Self::Stochastic) }
        } else {
            &const { classes(Self::Nearest) }
        }
    }
}
