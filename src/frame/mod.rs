//! Frames: a [`CompressionDescriptor`] followed by checksummed, independent chunks.

pub(crate) mod archive;
pub(crate) mod block;
pub(crate) mod body;
pub(crate) mod decode;
pub(crate) mod encode;
mod header;
mod output;

pub use header::CompressionDescriptor;
