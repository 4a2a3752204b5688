//! Entropy coding of byte symbols. `docs/format/entropy.md` has the layouts.
//!
//! [`rans`] codes any distribution, down to a thousandth of a bit a symbol.
//! A [`Cascade`] is several times as fast, but spends whole bits and suits only a few neighbouring symbols.
//! [`integers`] is rANS with small tables, as fast as that, for signed numbers whose scale is known.
//!
//! A *padded* slice has [`PADDING`] bytes to spare after its symbols, whose values do not matter.

pub(crate) mod bits;
mod cascade;
mod histogram;
pub(crate) mod integers;
mod marks;
pub(crate) mod planes;
pub(crate) mod rans;

pub(crate) use cascade::Cascade;
pub(crate) use histogram::Histogram;
pub(crate) use marks::Marks;

/// Up to the end of a group of 64, and one group more.
pub(crate) const PADDING: usize = 128;
