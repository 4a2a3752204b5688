//! Writing an archive.

use std::collections::HashSet;
use std::io::Write;

use super::fields::check_text;
use super::files::File;
use super::index::{Entry, Index, check_len, tensor_quota};
use super::{END_MAGIC, MAGIC, TRAILER_LEN, VERSION};
use crate::error::{Result, ensure};
use crate::frame::CompressionDescriptor;
use crate::frame::record::checksum;

/// The most that an index takes beside its texts and metadata: for itself, and for a tensor with its frame.
const FIXED_LEN: usize = 16;

/// Writes named frames as a `.gpk` archive. It never seeks, so the destination may be a pipe.
///
/// An archive holds up to 1,048,576 tensors, with names of up to 4,096 bytes and an index of up to 128 MiB.
/// [`ArchiveReader`](crate::ArchiveReader) has an example.
#[derive(Debug)]
pub struct ArchiveWriter<W> {
    out: W,
    index: Index,
    names: HashSet<String>,
    /// No less than the index takes with the tensors that `add` has listed.
    index_len: usize,
}

impl<W: Write> ArchiveWriter<W> {
    /// Starts an archive. `source_format` names the kind of file that the tensors came from, and `metadata`
    /// is whatever restores that file. The archive only carries the two, and both may be empty.
    pub fn new(mut out: W, source_format: &str, metadata: &[u8]) -> Result<Self> {
        check_text(source_format)?;
        let index_len = FIXED_LEN + source_format.len() + metadata.len();
        check_len(index_len)?;
        out.write_all(&MAGIC)?;
        out.write_all(&[VERSION])?;
        let index =
            Index { source_format: source_format.into(), metadata: metadata.into(), ..Index::default() };
        Ok(Self { out, index, names: HashSet::new(), index_len })
    }

    /// Appends one whole frame under a name not used before.
    pub fn add(&mut self, name: &str, frame: &[u8]) -> Result<()> {
        let (given, declared) = (frame.len(), CompressionDescriptor::read(frame)?.compressed_len());
        ensure!(given == declared, InvalidInput, "{given} bytes were given for a frame of {declared}");
        let index_len = self.index_len + FIXED_LEN + name.len();
        tensor_quota().take(self.names.len() + 1).and(check_text(name)).and(check_len(index_len))?;
        ensure!(self.names.insert(name.to_owned()), InvalidInput, "two tensors are named {name:?}");
        self.index_len = index_len;
        let frame = self.add_frame(frame)?;
        self.index.tensors.push(Entry { name: name.to_owned(), frame, opaque: None });
        Ok(())
    }

    /// Appends a frame that [`finish_with`](Self::finish_with) will refer to, and returns its number.
    pub(crate) fn add_frame(&mut self, frame: &[u8]) -> Result<usize> {
        self.out.write_all(frame)?;
        Ok(self.index.push_frame(frame.len() as u64))
    }

    /// Writes the index, without which the archive cannot be read, and returns the flushed destination.
    pub fn finish(self) -> Result<W> {
        self.finish_with(Vec::new(), Vec::new()).map(|(out, _)| out)
    }

    /// As [`finish`](Self::finish), with further tensors and with files. It also gives the archive's length.
    pub(crate) fn finish_with(mut self, tensors: Vec<Entry>, files: Vec<File>) -> Result<(W, u64)> {
        self.index.tensors.extend(tensors);
        self.index.files = files;
        let index = self.index.encode()?;
        self.out.write_all(&index)?;
        self.out.write_all(&(index.len() as u32).to_le_bytes())?;
        self.out.write_all(&checksum(&index).to_le_bytes())?;
        self.out.write_all(&END_MAGIC)?;
        self.out.flush()?;
        Ok((self.out, self.index.frames_end() + index.len() as u64 + TRAILER_LEN))
    }
}
