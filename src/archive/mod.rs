//! The `.gpk` archive: frames, then an index of the tensors and files made of them.
//! `docs/format/archive.md` has the layout.

pub(crate) mod fields;
#[cfg_attr(not(feature = "formats"), allow(dead_code))]
pub(crate) mod files;
pub(crate) mod index;
mod reader;
mod source;
mod writer;

pub use index::OpaqueType;
pub use reader::ArchiveReader;
pub(crate) use reader::first_frames;
pub use source::Source;
pub use writer::ArchiveWriter;

/// The high bit and the line ending catch transfers that took the file for text.
const MAGIC: [u8; 7] = *b"\x89GPKA\r\n";
const VERSION: u8 = 2;
const HEADER_LEN: u64 = 8;

const END_MAGIC: [u8; 4] = *b"AKPG";
/// The index's length, its checksum and the end magic.
const TRAILER_LEN: u64 = 16;

/// The name of a tensor that came without one; numpy calls its first unnamed array the same.
pub(crate) const UNNAMED: &str = "arr_0";
