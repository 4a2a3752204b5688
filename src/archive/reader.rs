//! Reading an archive.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use super::index::{Entry, Index, check_len};
use super::{END_MAGIC, HEADER_LEN, MAGIC, Source, TRAILER_LEN, UNNAMED, VERSION};
use crate::error::{Result, ensure, error};
use crate::frame::record::{checksum, checksums_match};
use crate::frame::{self, CompressionDescriptor};
use crate::wire::Reader;

/// More than any frame's header without extensions takes.
const USUAL_HEADER_LEN: usize = 512;

/// Reads a `.gpk` archive a frame at a time, in any order.
///
/// ```
/// use gradpack::{ArchiveReader, ArchiveWriter, Context, Registry, TensorView};
///
/// let (registry, mut cx) = (Registry::new(), Context::new()?);
/// let frame = registry.compressor("FLOAT16")?.compress(&TensorView::from_slice(&[0.5f32, -2.0]), &mut cx)?;
/// let mut writer = ArchiveWriter::new(Vec::new(), "", &[])?;
/// writer.add("bias", &frame)?;
///
/// let mut reader = ArchiveReader::new(std::io::Cursor::new(writer.finish()?))?;
/// let position = reader.names().position(|name| name == "bias").unwrap();
/// let bias = registry.decompress(reader.frame(position)?, &mut cx)?;
/// assert_eq!(bias.as_slice::<f32>()?, [0.5, -2.0]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Debug)]
pub struct ArchiveReader<R> {
    input: R,
    index: Index,
    buffer: Vec<u8>,
}

impl<R: Read + Seek> ArchiveReader<R> {
    /// Reads and checks the index. A file that is one bare frame opens as an archive of one tensor, `arr_0`.
    pub fn new(mut input: R) -> Result<Self> {
        Ok(Self { index: Index::read(&mut input)?, input, buffer: Vec::new() })
    }

    /// The kind of file that the tensors came from, such as `safetensors`; empty if none was recorded.
    pub fn source_format(&self) -> &str {
        &self.index.source_format
    }

    /// What the writer stored to restore the source file.
    pub fn metadata(&self) -> &[u8] {
        &self.index.metadata
    }

    /// The tensors' names in file order. The other calls take a position in this list.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.index.tensors.iter().map(|entry| entry.name.as_str())
    }

    /// Reads one frame's header and leaves its payload on disk.
    pub fn descriptor(&mut self, position: usize) -> Result<CompressionDescriptor> {
        Index::read_header(&mut self.input, self.index.frame_of(position)?)
    }

    /// Reads one frame into a buffer that the next call reuses. Decoding it checks its payload.
    pub fn frame(&mut self, position: usize) -> Result<&[u8]> {
        let place = self.index.frame_of(position)?;
        let frame = read_at(&mut self.input, place.start, place.end - place.start, &mut self.buffer)?;
        Index::check_header(frame, place)?;
        Ok(frame)
    }
}

impl Index {
    pub(crate) fn read(input: &mut (impl Read + Seek)) -> Result<Self> {
        let file_len = input.seek(SeekFrom::End(0))?;
        let mut buffer = Vec::new();
        let start = read_at(input, 0, file_len.min(HEADER_LEN), &mut buffer)?;
        match start.strip_prefix(&MAGIC) {
            Some(&[version @ 1..=VERSION]) => read_index(input, version, file_len),
            Some([version]) => {
                Err(error!(Unsupported, "the archive has version {version}; this build reads 1 to {VERSION}"))
            }
            _ if start.starts_with(&frame::header::MAGIC) => Ok(Self {
                frames: std::iter::once(0..file_len).collect(),
                tensors: vec![Entry { name: UNNAMED.to_owned(), frame: 0, opaque: None }],
                ..Self::default()
            }),
            _ => Err(error!(Corrupt, "this is not a gradpack archive or frame")),
        }
    }

    pub(crate) fn entry(&self, position: usize) -> Result<&Entry> {
        let entry = self.tensors.get(position);
        entry.ok_or_else(|| error!(InvalidInput, "the archive has no tensor at position {position}"))
    }

    fn frame_of(&self, position: usize) -> Result<&Range<u64>> {
        Ok(&self.frames[self.entry(position)?.frame])
    }

    /// Reads the header of the frame at `place`.
    pub(crate) fn read_header(
        input: &mut (impl Read + Seek),
        place: &Range<u64>,
    ) -> Result<CompressionDescriptor> {
        let mut read = |limit: usize| {
            let len = (place.end - place.start).min(limit as u64);
            Self::check_header(read_at(input, place.start, len, &mut Vec::new())?, place)
        };
        read(USUAL_HEADER_LEN).or_else(|_| read(CompressionDescriptor::MAX_LEN))
    }

    /// Parses the header that `start` begins with, and holds it to the frame's place in the archive.
    pub(crate) fn check_header(start: &[u8], place: &Range<u64>) -> Result<CompressionDescriptor> {
        let header = CompressionDescriptor::read(start)?;
        let (declared, stored) = (header.compressed_len() as u64, place.end - place.start);
        ensure!(declared == stored, Corrupt, "the frame declares {declared} bytes but has {stored}");
        Ok(header)
    }
}

/// The headers of the frames at the start of an archive that has lost its end, and whether each frame is whole.
pub(crate) fn first_frames(mut input: Source) -> impl Iterator<Item = (CompressionDescriptor, bool)> {
    let (mut start, mut buffer, len) = (HEADER_LEN, Vec::new(), input.size());
    let has_end =
        read_at(&mut input, len.saturating_sub(4), len.min(4), &mut buffer).is_ok_and(|it| it == END_MAGIC);
    std::iter::from_fn(move || {
        let left = len.checked_sub(start).filter(|_| !has_end)?;
        let bytes = read_at(&mut input, start, left.min(USUAL_HEADER_LEN as u64), &mut buffer).ok()?;
        let header = CompressionDescriptor::read(bytes).ok()?;
        start += header.compressed_len() as u64;
        Some((header, start <= len))
    })
}

fn read_index(input: &mut (impl Read + Seek), version: u8, file_len: u64) -> Result<Index> {
    const NO_TRAILER: &str = "the archive is cut short or its end is damaged";
    ensure!(file_len >= HEADER_LEN + TRAILER_LEN, Corrupt, "{NO_TRAILER}");
    let index_end = file_len - TRAILER_LEN;
    let mut buffer = Vec::new();
    let mut trailer = Reader::new(read_at(input, index_end, TRAILER_LEN, &mut buffer)?, "the trailer");
    let (index_len, stored_checksum) = (u64::from(trailer.u32()?), trailer.u64()?);
    ensure!(trailer.rest() == END_MAGIC && index_len <= index_end - HEADER_LEN, Corrupt, "{NO_TRAILER}");
    check_len(index_len as usize)?;

    let index_start = index_end - index_len;
    let bytes = read_at(input, index_start, index_len, &mut buffer)?;
    let intact = checksums_match(stored_checksum, checksum(bytes));
    ensure!(intact, Corrupt, "the archive's index fails its checksum");
    let index = Index::decode(version, bytes)?;
    ensure!(index.frames_end() == index_start, Corrupt, "the archive's frames do not add up to its length");
    Ok(index)
}

/// Callers have checked that the range lies within the file.
fn read_at<'a>(
    input: &mut (impl Read + Seek),
    start: u64,
    len: u64,
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [u8]> {
    buffer.clear();
    let reserved = usize::try_from(len).is_ok_and(|len| buffer.try_reserve_exact(len).is_ok());
    ensure!(reserved, Limit, "there is no memory for {len} bytes of the archive");
    input.seek(SeekFrom::Start(start))?;
    let read = input.take(len).read_to_end(buffer)?;
    ensure!(read as u64 == len, Corrupt, "the archive is cut short");
    Ok(buffer)
}
