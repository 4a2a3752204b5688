//! Reading an archive.

use std::io::{Read, Seek, SeekFrom};

use super::index::{Index, check_len};
use super::{END_MAGIC, HEADER_LEN, MAGIC, TRAILER_LEN, UNNAMED, VERSION};
use crate::error::{Result, ensure, error};
use crate::frame::record::{checksum, checksums_match};
use crate::frame::{self, CompressionDescriptor};
use crate::wire::Reader;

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
    frame_starts: Vec<u64>,
    buffer: Vec<u8>,
}

impl<R: Read + Seek> ArchiveReader<R> {
    /// Reads and checks the index. A file that is one bare frame opens as an archive of one tensor, `arr_0`.
    pub fn new(mut input: R) -> Result<Self> {
        let file_len = input.seek(SeekFrom::End(0))?;
        let mut buffer = Vec::new();
        let start = read_at(&mut input, 0, file_len.min(HEADER_LEN), &mut buffer)?;
        let (index, first_start, frames_end) = match start.strip_prefix(&MAGIC) {
            Some(&[VERSION]) => {
                let (index, index_start) = read_index(&mut input, file_len)?;
                (index, HEADER_LEN, index_start)
            }
            Some([version]) => {
                return Err(error!(
                    Unsupported,
                    "the archive has version {version}; this build reads {VERSION}"
                ));
            }
            _ => {
                ensure!(
                    start.starts_with(&frame::header::MAGIC),
                    Corrupt,
                    "this is not a gradpack archive or frame"
                );
                let mut index = Index::new("", &[])?;
                index.push(UNNAMED, file_len)?;
                (index, 0, file_len)
            }
        };

        let mut frame_starts = Vec::with_capacity(index.entries().len());
        let mut next_start = first_start;
        for &(_, frame_len) in index.entries() {
            frame_starts.push(next_start);
            next_start = next_start.saturating_add(frame_len);
        }
        ensure!(next_start == frames_end, Corrupt, "the archive's frames do not add up to its length");
        Ok(Self { input, index, frame_starts, buffer })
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
        self.index.entries().iter().map(|(name, _)| name.as_str())
    }

    /// Reads one frame's header and leaves its payload on disk.
    pub fn descriptor(&mut self, position: usize) -> Result<CompressionDescriptor> {
        self.read_frame(position, CompressionDescriptor::MAX_LEN as u64)
    }

    /// Reads one frame into a buffer that the next call reuses. Decoding it checks its payload.
    pub fn frame(&mut self, position: usize) -> Result<&[u8]> {
        self.read_frame(position, u64::MAX)?;
        Ok(&self.buffer)
    }

    /// Fills the buffer with at most `limit` bytes from the front of a frame.
    fn read_frame(&mut self, position: usize, limit: u64) -> Result<CompressionDescriptor> {
        let Some(&(_, stored)) = self.index.entries().get(position) else {
            return Err(error!(InvalidInput, "the archive has no tensor at position {position}"));
        };
        let bytes =
            read_at(&mut self.input, self.frame_starts[position], stored.min(limit), &mut self.buffer)?;
        let header = CompressionDescriptor::read(bytes)?;
        let declared = header.compressed_len() as u64;
        ensure!(declared == stored, Corrupt, "the frame declares {declared} bytes but has {stored}");
        Ok(header)
    }
}

/// Returns the index and where it starts.
fn read_index(input: &mut (impl Read + Seek), file_len: u64) -> Result<(Index, u64)> {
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
    Ok((Index::decode(bytes)?, index_start))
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
