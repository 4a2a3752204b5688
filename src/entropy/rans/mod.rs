//! Range asymmetric numeral systems over bytes.
//!
//! Once for a tensor: [`Model::fit`] some histograms, [`Model::write`] it, and build [`EncodeTables`].
//! For each chunk: an [`Encoder`] takes the symbols, whole or in pieces from last to first. A reader does
//! [`Model::read`], builds [`DecodeTables`], and takes symbols from a [`Decoder`] in pieces of any length.
//! Neither coder allocates, and any table can code any byte: one that it lacks is escaped, for 8 more bits.
//!
//! For speed:
//! - Time goes by the symbol, two to three cycles, and not by the bit. Pack two or four small values into a
//!   byte where they fit. That also divides the 0.0004 bit that every symbol costs at the least.
//! - Keep pieces to multiples of 64 symbols.
//! - Vector kernels need 16 states, and full speed 64. [`state_count`] gives a short stream fewer, so
//!   make chunks longer as the rate falls.
//! - Decoding slows once the tables in use outgrow the L1 cache. Each takes `4 << precision` bytes.

mod model;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use model::{DecodeTables, EncodeTables, MAX_PRECISION, MAX_TABLES, Model};
pub(crate) use stream::{Decoder, Encoder, state_count};
