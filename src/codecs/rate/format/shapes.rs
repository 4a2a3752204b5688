//! The built-in entropy tables, which cost a frame no bytes.
//!
//! They are part of the format, so they come from additions, products and quotients alone.

use std::f64::consts::SQRT_2;
use std::sync::OnceLock;

use super::levels::{Binning, RoundingMode};
use crate::entropy::context_rans::{CONTEXTS, Prices, Row, Tables, row_of};

pub(crate) const SHAPES: u8 = 4;

/// `(1 + (linear * u + square * u^2) / n)^-n`, with `n` two to the power of `squarings`.
#[derive(Clone, Copy)]
struct Tail {
    linear: f64,
    square: f64,
    squarings: u32,
}

/// The chance that a magnitude is above `u` times the mean, from nearly Gaussian to heavy-tailed.
const TAILS: [Tail; SHAPES as usize] = [
    Tail { linear: 0.636, square: 0.248, squarings: 5 },
    Tail { linear: 0.768, square: 0.214, squarings: 3 },
    Tail { linear: 1.023, square: 0.058, squarings: 3 },
    Tail { linear: 1.333, square: 0.0, squarings: 2 },
];

/// Close to the integrals of those from `u` on, which is what stochastic rounding sees.
const INTEGRATED_TAILS: [Tail; SHAPES as usize] = [
    Tail { linear: 1.0, square: 0.21, squarings: 5 },
    Tail { linear: 1.0, square: 0.18, squarings: 3 },
    Tail { linear: 1.0, square: 0.05, squarings: 3 },
    Tail { linear: 1.0, square: 0.0, squarings: 2 },
];

impl Tail {
    fn at(self, u: f64) -> f64 {
        let base = 1.0 + (self.linear * u + self.square * u * u) / f64::from(1 << self.squarings);
        1.0 / (0..self.squarings).fold(base, |power, _| power * power)
    }
}

/// The chance that an integer's magnitude is `least` or more, which is at least 1.
fn chance_of_at_least(mode: RoundingMode, shape: usize, context: usize, least: usize) -> f64 {
    let least = least as f64;
    if mode == RoundingMode::Stochastic {
        let (mean, tail) = (0.84 * f64::from(1 << context) / 1024.0, INTEGRATED_TAILS[shape]);
        return mean * (tail.at((least - 1.0) / mean) - tail.at(least / mean));
    }
    let mean = f64::from(1 << (context / 2)) / 8.0 * [1.0, SQRT_2][context % 2];
    let rounding = if mode == RoundingMode::DeadZone { (0.5 - 0.07 / mean).max(0.25) } else { 0.5 };
    TAILS[shape].at((least - rounding) / mean)
}

/// The tables of every context, for one binning and shape.
pub(crate) struct BuiltIn {
    pub(crate) rows: [Row; CONTEXTS],
    pub(crate) tables: Tables,
    pub(crate) prices: Prices,
}

impl BuiltIn {
    pub(crate) fn get(binning: Binning, shape: u8) -> &'static Self {
        static ALL: [[OnceLock<BuiltIn>; SHAPES as usize]; Binning::COUNT] =
            [const { [const { OnceLock::new() }; _] }; _];
        ALL[usize::from(binning.code())][usize::from(shape)].get_or_init(|| {
            let (mode, shifts) = (binning.mode(), binning.context_shifts());
            let rows = std::array::from_fn(|context| {
                let above =
                    |symbol| chance_of_at_least(mode, shape.into(), context, (symbol << shifts[context]) + 1);
                row_of(std::array::from_fn(above))
            });
            Self { rows, tables: Tables::new(rows, shifts), prices: Prices::new(&rows) }
        })
    }
}

#[test]
fn the_tables_never_change() {
    let hash = |codes: std::ops::Range<u8>| {
        let rows =
            |code| (0..SHAPES).flat_map(move |shape| BuiltIn::get(Binning::from_code(code), shape).rows);
        codes
            .flat_map(rows)
            .flatten()
            .fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
    };
    assert_eq!([hash(0..3), hash(3..4)], [0x571E_27C6, 0xA92C_0F67]);
}
