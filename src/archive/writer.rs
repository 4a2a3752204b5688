//! Writing an archive.

use std::io::Write;

use super::index::Index;
use super::{END_MAGIC, MAGIC, VERSION};
use crate::error::{Result, ensure};
use crate::frame::CompressionDescriptor;
use crate::frame::record::checksum;

/// Writes named frames as a `.gpk` archive. It never seeks, so the destination may be a pipe.
///
/// An archive holds up to 1,048,576 tensors, with names of up to 4,096 bytes and an index of up to 128 MiB.
/// [`ArchiveReader`](crate::ArchiveReader) has an example.
#[derive(Debug)]
pub struct ArchiveWriter<W> {
    out: W,
    index: Index,
}

impl<W: Write> ArchiveWriter<W> {
    /// Starts an archive. `source_format` names the kind of file that the tensors came from, and `metadata`
    /// is whatever restores that file. The archive only carries the two, and both may be empty.
    pub fn new(mut out: W, source_format: &str, metadata: &[u8]) -> Result<Self> {
        let index = Index::new(source_format, metadata)?;
        out.write_all(&MAGIC)?;
        out.write_all(&[VERSION])?;
        Ok(Self { out, index })
    }

    /// Appends one whole frame under a name not used before.
    pub fn add(&mut self, name: &str, frame: &[u8]) -> Result<()> {
        let (given, declared) = (frame.len(), CompressionDescriptor::read(frame)?.compressed_len());
        ensure!(given == declared, InvalidInput, "{given} bytes were given for a frame of {declared}");
        self.index.push(name, given as u64)?;
        Ok(self.out.write_all(frame)?)
    }

    /// Writes the index, without which the archive cannot be read, and returns the flushed destination.
    pub fn finish(mut self) -> Result<W> {
        let index = self.index.encode();
        self.out.write_all(&index)?;
        self.out.write_all(&(index.len() as u32).to_le_bytes())?;
        self.out.write_all(&checksum(&index).to_le_bytes())?;
        self.out.write_all(&END_MAGIC)?;
        self.out.flush()?;
        Ok(self.out)
    }
}
