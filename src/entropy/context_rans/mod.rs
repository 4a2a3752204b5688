//! Coding small signed integers under 16 contexts, at about a cycle each.
//!
//! [`Counts`] of a sample give a [`Row`] of probabilities for each context, and rows make [`Tables`], which
//! are too small to need building. A [`StreamCoder`] writes and reads streams. Any tables can code any integers
//! from -127 to 127, and none takes less than 1/177 of a bit. `docs/format/rate.md` has the layouts.

mod counts;
mod excess;
mod interleaved;
pub(crate) mod kernels;
mod row;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use counts::{Counts, Prices};
pub(crate) use row::{read_row, row_of, write_row};
pub(crate) use stream::{StreamCoder, StreamLayout, StreamSize, max_len};

pub(crate) use kernels::{BLOCK, CONTEXTS, Row, SYMBOLS, Tables};
