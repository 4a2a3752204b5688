//! Entropy coding of byte symbols. `docs/format/entropy.md` has the layouts.
//!
//! [`rans`] codes any distribution, down to a thousandth of a bit a symbol, with a table for each context.

// No codec uses this layer yet.
#![allow(dead_code, unused_imports)]

pub(crate) mod bits;
mod histogram;
pub(crate) mod rans;

pub(crate) use histogram::Histogram;
