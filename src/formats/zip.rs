//! The zip container, with the checks that refuse a bomb before any of it is inflated.

use std::cell::Cell;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Input, check_count};
use crate::error::{Error, Result, ensure, error};

/// Deflate spends at least two bits on a match of at most 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 1032;
/// From here on a member gets 64-bit sizes; well short of 4 GiB, since deflate can expand its input.
const LARGE_MEMBER_LEN: u64 = 1 << 31;

/// A zip starts with its first member or, if it has none, with its end record.
pub(super) fn recognises(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// A zip whose declared sizes are possible and within the limit.
pub(super) struct Zip<'a> {
    archive: ZipArchive<Box<dyn Input + 'a>>,
    /// In the order of the central directory. A directory's name ends in a slash.
    pub members: Vec<Member>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub name: String,
    /// The length when inflated.
    pub len: u64,
    pub deflated: bool,
}

pub(super) fn open<'a>(
    input: Box<dyn Input + 'a>,
    file_len: u64,
    max_inflated_bytes: u64,
) -> Result<Zip<'a>> {
    let mut archive = ZipArchive::new(input).map_err(from_zip)?;
    check_count(archive.len())?;
    ensure!(!archive.has_duplicate_names(), Corrupt, "two members of the zip have the same name");
    let (mut members, mut inflated) = (Vec::new(), 0u64);
    for position in 0..archive.len() {
        let entry = archive.by_index_data(position).map_err(from_zip)?;
        let (packed, len) = (entry.compressed_size(), entry.size());
        let stored = entry.compression() == CompressionMethod::Stored;
        let most = if stored { packed } else { packed.saturating_mul(MAX_DEFLATE_RATIO) };
        ensure!(
            packed <= file_len && len <= most,
            Corrupt,
            "a zip member declares {len} bytes that it cannot hold"
        );
        inflated = inflated.saturating_add(if stored { 0 } else { len });
        members.push(Member { name: entry.name().map_err(from_zip)?.into_owned(), len, deflated: !stored });
    }
    ensure!(
        inflated <= max_inflated_bytes,
        Limit,
        "the zip inflates to {inflated} bytes, past the max-bytes limit of {max_inflated_bytes}"
    );
    ensure!(!archive.has_overlapping_files().map_err(from_zip)?, Corrupt, "members of the zip overlap");
    Ok(Zip { archive, members })
}

impl Zip<'_> {
    /// Starts reading a member, `skip` bytes into it. Only [`finish_member`] checks its CRC.
    pub fn start(&mut self, member: usize, skip: u64) -> Result<impl Read> {
        let mut input = self.archive.by_index(member).map_err(from_zip)?;
        io::copy(&mut input.by_ref().take(skip), &mut io::sink())?;
        Ok(input)
    }

    /// Whether some member has its size behind its data, as in a zip that was written to a pipe.
    pub fn has_late_sizes(&self) -> bool {
        let mut entries = (0..self.members.len()).flat_map(|member| self.archive.by_index_data(member));
        entries.any(|entry| entry.flags().is_using_data_descriptor())
    }

    /// Where a member's bytes start in the file, if they lie there as they are.
    pub fn stored_at(&mut self, member: usize) -> Result<Option<u64>> {
        let start = self.archive.by_index_raw(member).map_err(from_zip)?.data_start();
        Ok(start.filter(|_| !self.members[member].deflated))
    }
}

/// Reads the end of a member, which checks its CRC and that it inflates to no more than it declared.
pub(super) fn finish_member(member: &mut dyn Read) -> Result<()> {
    ensure!(member.read(&mut [0])? == 0, Corrupt, "the zip member is longer than it declares");
    Ok(())
}

/// A zip being written.
pub(super) struct ZipOut<'a>(ZipWriter<Window<'a>>);

impl ZipOut<'_> {
    /// Starts a member of about `len` bytes.
    pub fn start(&mut self, name: &str, len: u64, deflated: bool) -> Result<&mut dyn Write> {
        let method = if deflated { CompressionMethod::Deflated } else { CompressionMethod::Stored };
        let options =
            SimpleFileOptions::default().compression_method(method).large_file(len >= LARGE_MEMBER_LEN);
        let started = if name.ends_with('/') && len == 0 {
            self.0.add_directory(name, options)
        } else {
            self.0.start_file(name, options)
        };
        started.map_err(from_zip)?;
        Ok(self)
    }
}

impl Write for ZipOut<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    /// A member is held back until its end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the members that `add_members` starts and, only if that succeeds, the central directory.
pub(super) fn write(
    out: &mut dyn Write,
    add_members: impl FnOnce(&mut ZipOut<'_>) -> Result<()>,
) -> Result<()> {
    let failed = Cell::new(false);
    let mut zip = ZipOut(ZipWriter::new(Window { out, sent: 0, held: Cursor::default(), failed: &failed }));
    zip.0.set_flush_on_finish_file(true);
    add_members(&mut zip).inspect_err(|_| failed.set(true))?;
    Ok(zip.0.finish().map_err(from_zip)?.flush()?)
}

/// Holds back one member, so that its size and CRC can go in front of it even on a pipe. Java's
/// `ZipInputStream`, and so ND4J, needs them there.
///
/// A dropped `ZipWriter` finishes its zip, which would make a part of the members look like all of them,
/// and prints any error. After a failure this accepts everything and sends nothing.
struct Window<'a> {
    out: &'a mut dyn Write,
    sent: u64,
    held: Cursor<Vec<u8>>,
    failed: &'a Cell<bool>,
}

impl Write for Window<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.get_mut().try_reserve(bytes.len()).is_err() {
            self.failed.set(true);
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, "out of memory for a zip member"));
        }
        self.held.write(bytes)
    }

    /// `ZipWriter` calls this when it is done with a member.
    fn flush(&mut self) -> io::Result<()> {
        if !self.failed.get() {
            self.out.write_all(self.held.get_ref()).inspect_err(|_| self.failed.set(true))?;
            self.sent += self.held.get_ref().len() as u64;
            self.held.get_mut().clear();
            self.held.set_position(0);
        }
        Ok(())
    }
}

/// `ZipWriter` flushes between members only if it could also append.
impl Read for Window<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.held.read(out)
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Start(at) => {
                SeekFrom::Start(at.checked_sub(self.sent).ok_or(io::ErrorKind::NotSeekable)?)
            }
            relative => relative,
        };
        Ok(self.sent + self.held.seek(to)?)
    }
}

fn from_zip(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => cause.into(),
        ZipError::InvalidArchive(cause) => error!(Corrupt, "the zip is cut short or damaged: {cause}"),
        cause => error!(Unsupported, "{cause}"),
    }
}
