//! Opening what a command reads.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::Path;

use crate::cli::REGISTRY;
use crate::formats::Reader;
use crate::model::{Base, Loader, Source};

use crate::cli::failure::{About, Failure, Result};

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file that can seek, and its name for messages.
pub struct Input {
    pub name: String,
    source: Source<'static>,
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
        if path.is_dir() {
            return Err(Failure::new(format_args!("{name} is a folder; name a file")));
        }
        let file = File::open(path).about(&name)?;
        if file.metadata().about(&name)?.is_file() {
            Ok(Self { source: Source::file(file).about(&name)?, name })
        } else {
            Self::spool(file, name)
        }
    }

    /// Zips and archives keep their index at the end, so a pipe is first copied to an unnamed file.
    fn spool(mut pipe: impl Read, name: String) -> Result<Self> {
        let directory = tempfile::env::temp_dir();
        let mut file =
            tempfile::tempfile().about(format_args!("a temporary file in {}", directory.display()))?;
        io::copy(&mut pipe, &mut file).about(&name)?;
        Ok(Self { source: Source::file(file).about(&name)?, name })
    }

    /// Whether the content is gradpack's own: an archive or a bare frame.
    pub fn is_packed(&self) -> Result<bool> {
        let mut start = Vec::new();
        self.source.clone().take(4).read_to_end(&mut start).about(&self.name)?;
        Ok(matches!(&start[..], b"\x89GPK" | b"\x89GPF"))
    }

    /// With its `base`, an update that is cut short can tell where.
    pub fn archive(&self, base: Option<&Base>) -> Result<Loader<'static>> {
        let opened = Loader::new(self.source.clone(), &REGISTRY).map_err(|error| match base {
            Some(base) => base.locate_cut(self.source.clone(), error),
            None => error,
        });
        Ok(opened.about(&self.name)?)
    }

    /// The content, which is to be a tensor file.
    pub fn uncompressed(&self) -> Result<Source<'static>> {
        if self.is_packed()? {
            return Err(Failure::new(format_args!(
                "{} is compressed already; decompress it first",
                self.name
            )));
        }
        Ok(self.source.clone())
    }

    pub fn tensor_file(&self, max_inflated_bytes: u64) -> Result<Reader<'static>> {
        Ok(Reader::new(BufReader::new(self.uncompressed()?), max_inflated_bytes).about(&self.name)?)
    }
}
