//! Entropy coding of byte symbols. `docs/format/entropy.md` has the layouts.
//!
//! [`byte_rans`] codes any distribution, down to a thousandth of a bit a symbol.
//! A [`PrefixCode`] is several times as fast, but spends whole bits and suits only a few neighbouring symbols.
//! [`context_rans`] is rANS with small tables, as fast as that, for signed numbers whose scale is known.
//!
//! A *padded* slice has [`PADDING`] bytes to spare after its symbols, whose values do not matter.

pub(crate) mod bit_planes;
pub(crate) mod bitmap;
pub(crate) mod bits;
pub(crate) mod byte_rans;
pub(crate) mod context_rans;
pub(crate) mod elias_fano;
pub(crate) mod histogram;
pub(crate) mod prefix_code;
pub(crate) mod unary;

pub(crate) use bitmap::Bitmap;
pub(crate) use histogram::Histogram;
pub(crate) use prefix_code::PrefixCode;

/// Up to the end of a group of 64, and one group more.
pub(crate) const PADDING: usize = 128;
