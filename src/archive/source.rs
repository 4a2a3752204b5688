//! Bytes that several threads read at once, each from its own position.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::{Result, ensure};
use crate::exec::Context;

/// A file or a buffer. A clone shares the bytes and has a position of its own.
#[derive(Clone, Debug)]
pub struct Source<'a> {
    bytes: Bytes<'a>,
    len: u64,
    position: u64,
}

#[derive(Clone, Debug)]
enum Bytes<'a> {
    Memory(&'a [u8]),
    Open(Arc<File>),
    /// Opened for each read, since a folder may have more files than a process may keep open.
    Closed(Arc<(PathBuf, Option<SystemTime>)>),
}

impl<'a> From<&'a [u8]> for Source<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes: Bytes::Memory(bytes), len: bytes.len() as u64, position: 0 }
    }
}

impl<'a> Source<'a> {
    /// The whole of a regular file.
    pub fn file(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), InvalidInput, "this is not a regular file");
        Ok(Self { bytes: Bytes::Open(Arc::new(file)), len: metadata.len(), position: 0 })
    }

    /// A regular file that is open only while it is read. Reading fails once it differs from `metadata`.
    pub fn on_demand(path: &Path, metadata: &Metadata) -> Self {
        let bytes = Bytes::Closed(Arc::new((path.to_owned(), metadata.modified().ok())));
        Self { bytes, len: metadata.len(), position: 0 }
    }

    /// The length in bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// The bytes, if they are in memory.
    pub(crate) fn as_slice(&self) -> Option<&'a [u8]> {
        if let Bytes::Memory(bytes) = self.bytes { Some(bytes) } else { None }
    }

    /// Fills `out` from `start` on. The threads share a long read, and the page faults that it causes.
    pub(crate) fn read_exact_at(&self, start: u64, out: &mut [u8], cx: &mut Context) -> Result<()> {
        const RUN: usize = 2 << 20;
        cx.for_each(
            out.chunks_mut(RUN).enumerate(),
            || Ok(()),
            |(run, out), (), _| {
                Ok(Self { position: start + (run * RUN) as u64, ..self.clone() }.read_exact(out)?)
            },
        )
    }
}

fn read_at(file: &File, out: &mut [u8], position: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, out, position);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, out, position);
}

impl Read for Source<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.len.saturating_sub(self.position).min(out.len() as u64) as usize;
        let out = &mut out[..len];
        let read = match &self.bytes {
            _ if len == 0 => 0,
            Bytes::Memory(bytes) => (&bytes[self.position as usize..]).read(out)?,
            Bytes::Open(file) => read_at(file, out, self.position)?,
            Bytes::Closed(listed) => {
                let file = File::open(&listed.0)?;
                let (read, now) = (read_at(&file, out, self.position)?, file.metadata()?);
                if (now.len(), now.modified().ok()) != (self.len, listed.1) {
                    return Err(io::Error::other("the file changed while it was being read"));
                }
                read
            }
        };
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Source<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
