//! Range asymmetric numeral systems over bytes.
//!
//! A [`Model`] is fitted and stored once for a tensor, and each chunk then has a stream. Neither coder
//! allocates, and any model can code any byte: one that it lacks is escaped, for 8 more bits. Time goes by
//! the symbol, two to three cycles, and not by the bit.

pub(crate) mod kernels;
mod model;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use model::{DecodeTable, EncodeTable, Model};
pub(crate) use stream::{decode, encode, scratch_len, state_count};
