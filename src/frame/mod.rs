//! Frames: a [`CompressionDescriptor`] followed by checksummed, independent chunks.

pub(crate) mod body;
mod chain;
pub(crate) mod decode;
mod encode;
pub(crate) mod header;
mod output;
pub(crate) mod range;
pub(crate) mod record;
pub(crate) mod sum;
pub(crate) mod update;

pub(crate) use chain::{Chain, Room};
pub use header::CompressionDescriptor;
