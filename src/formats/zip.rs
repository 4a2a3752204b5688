//! The zip container, with the checks that refuse a bomb before any of it is inflated.

use std::cell::Cell;
use std::io::{self, Read, Write};

use zip::result::ZipError;
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Input, check_count};
use crate::error::{Error, Result, ensure, error};

/// Deflate spends at least two bits on a match of at most 258 bytes.
const MAX_DEFLATE_RATIO: u64 = 1032;
/// From here on a member gets 64-bit sizes; well short of 4 GiB, since deflate can expand its input.
const LARGE_MEMBER_LEN: usize = 1 << 31;

/// A zip starts with its first member or, if it has none, with its end record.
pub(super) fn recognises(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// A zip whose declared sizes are possible and within the limit.
pub(super) struct Zip<'a>(ZipArchive<Box<dyn Input + 'a>>);

pub(super) struct Member {
    position: usize,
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
    let mut inflated = 0u64;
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
    }
    ensure!(
        inflated <= max_inflated_bytes,
        Limit,
        "the zip inflates to {inflated} bytes, past the max-bytes limit of {max_inflated_bytes}"
    );
    ensure!(!archive.has_overlapping_files().map_err(from_zip)?, Corrupt, "members of the zip overlap");
    Ok(Zip(archive))
}

impl Zip<'_> {
    /// Every member but the directories, in the order of the central directory.
    pub fn members(&self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        for position in 0..self.0.len() {
            let entry = self.0.by_index_data(position).map_err(from_zip)?;
            if !entry.is_dir() {
                let name = entry.name().map_err(from_zip)?.into_owned();
                let deflated = entry.compression() != CompressionMethod::Stored;
                members.push(Member { position, name, len: entry.size(), deflated });
            }
        }
        Ok(members)
    }

    /// Starts reading a member. Only [`finish_member`] checks its CRC.
    pub fn start(&mut self, member: &Member) -> Result<impl Read> {
        self.0.by_index(member.position).map_err(from_zip)
    }
}

/// Reads the end of a member, which checks its CRC and that it inflates to no more than it declared.
pub(super) fn finish_member(member: &mut dyn Read) -> Result<()> {
    ensure!(member.read(&mut [0])? == 0, Corrupt, "the zip member is longer than it declares");
    Ok(())
}

/// A zip being written.
pub(super) struct ZipOut<'a>(ZipWriter<StreamWriter<Gate<'a>>>);

impl ZipOut<'_> {
    /// Starts a member of about `len` bytes.
    pub fn start(&mut self, name: &str, len: usize, deflated: bool) -> Result<&mut dyn Write> {
        let method = if deflated { CompressionMethod::Deflated } else { CompressionMethod::Stored };
        let options =
            SimpleFileOptions::default().compression_method(method).large_file(len >= LARGE_MEMBER_LEN);
        self.0.start_file(name, options).map_err(from_zip)?;
        Ok(&mut self.0)
    }
}

/// Writes the members that `add_members` starts and, only if that succeeds, the central directory.
pub(super) fn write(
    out: &mut dyn Write,
    add_members: impl FnOnce(&mut ZipOut<'_>) -> Result<()>,
) -> Result<()> {
    let failed = Cell::new(false);
    let mut zip = ZipOut(ZipWriter::new_stream(Gate { out, failed: &failed }));
    add_members(&mut zip).inspect_err(|_| failed.set(true))?;
    zip.0.finish().map(drop).map_err(from_zip)
}

/// A dropped `ZipWriter` finishes its zip, which would make a part of the members look like all of them.
/// After a failure this discards what it writes.
struct Gate<'a> {
    out: &'a mut dyn Write,
    failed: &'a Cell<bool>,
}

impl Write for Gate<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.failed.get() {
            self.out.write_all(bytes).inspect_err(|_| self.failed.set(true))?;
        }
        Ok(bytes.len())
    }

    /// `Format::write` flushes at the end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn from_zip(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => cause.into(),
        ZipError::InvalidArchive(cause) => error!(Corrupt, "the zip is cut short or damaged: {cause}"),
        cause => error!(Unsupported, "{cause}"),
    }
}
