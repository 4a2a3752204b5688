//! Opening what a command reads.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::path::Path;

use gradpack::ArchiveReader;
use gradpack::formats::Reader;

use crate::failure::{About, Failure, Result};

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file that can seek, and its name for messages.
pub struct Input {
    pub name: String,
    file: File,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        if is_standard_stream(path) {
            if io::stdin().is_terminal() {
                return Err(Failure::usage("standard input is a terminal; name a file or pipe one in"));
            }
            return Self::spool(io::stdin().lock(), "standard input".to_owned());
        }
        let name = path.display().to_string();
        let file = File::open(path).about(&name)?;
        if file.metadata().about(&name)?.is_file() {
            Ok(Self { name, file })
        } else {
            Self::spool(file, name)
        }
    }

    /// Zips and archives keep their index at the end, so a pipe is first copied to an unnamed file.
    fn spool(mut pipe: impl Read, name: String) -> Result<Self> {
        let directory = tempfile::env::temp_dir();
        let mut file =
            tempfile::tempfile().about(format_args!("a temporary file in {}", directory.display()))?;
        io::copy(&mut pipe, &mut file).and_then(|_| file.rewind()).about(&name)?;
        Ok(Self { name, file })
    }

    /// Whether the content is gradpack's own: an archive or a bare frame.
    pub fn is_packed(&self) -> Result<bool> {
        let mut start = Vec::new();
        (&self.file)
            .rewind()
            .and_then(|()| (&self.file).take(4).read_to_end(&mut start))
            .about(&self.name)?;
        Ok(matches!(&start[..], b"\x89GPK" | b"\x89GPF"))
    }

    pub fn archive(&self) -> Result<ArchiveReader<&File>> {
        Ok(ArchiveReader::new(&self.file).about(&self.name)?)
    }

    pub fn tensor_file(&self, max_inflated_bytes: u64) -> Result<Reader<'_>> {
        if self.is_packed()? {
            return Err(Failure::new(format_args!(
                "{} is compressed already; decompress it first",
                self.name
            )));
        }
        Ok(Reader::new(BufReader::new(&self.file), max_inflated_bytes).about(&self.name)?)
    }
}
