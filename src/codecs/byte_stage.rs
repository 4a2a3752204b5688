//! Byte stages: a general-purpose compressor over the byte planes of each chunk's payload.

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use lz4_flex::block::CompressTable;

use crate::codec::{ChunkCx, CodecInfo, Parameter};
use crate::error::{Result, ensure, error};
use crate::exec::{Buffer, grown};
use crate::simd::byte_split::{join_planes, split_planes};
use crate::wire::{Reader, varint_len, write_varint};

/// What a stage adds to a payload that it cannot shrink: the byte that says so.
pub(crate) const OVERHEAD: usize = 1;
/// In place of the item width, this says that the payload follows as it is.
const RAW: u8 = 0;
const MAX_WIDTH: usize = 8;

/// The discriminant is what a frame stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Lz4 = 1,
    Zstd = 2,
    Gzip = 3,
}

/// Longer payloads are stored raw, so that a reader can refuse a bomb by its declared length.
fn max_packed_len(cx: &ChunkCx) -> usize {
    16 * cx.range().len() + 4096
}

#[derive(Default)]
struct StageBuffers {
    planes: Buffer<u8>,
    packed: Buffer<u8>,
    engines: Engines,
}

impl Stage {
    pub(crate) const ALL: [Self; 3] = [Self::Lz4, Self::Zstd, Self::Gzip];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lz4 => "LZ4",
            Self::Zstd => "ZSTD",
            Self::Gzip => "GZIP",
        }
    }

    pub(crate) fn info(self) -> CodecInfo {
        let info = |algorithm| {
            CodecInfo::lossless(self.name(), &format!("{algorithm} on byte planes, alone or after a +"))
        };
        let level = |range, default| {
            Parameter::integer("level", range, "higher is smaller and slower").with_default(default)
        };
        match self {
            Self::Lz4 => info("LZ4"),
            Self::Zstd => info("Zstandard").with_parameter(level(-7..=22, "1")),
            Self::Gzip => info("DEFLATE").with_parameter(level(1..=9, "6")),
        }
    }

    /// Writes `payload`, whose items are `width` bytes each, to `out`, which has [`OVERHEAD`] more room.
    pub(crate) fn encode(
        self,
        effort: i32,
        payload: &[u8],
        width: usize,
        out: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let width = width.clamp(1, MAX_WIDTH);
        if (width..=max_packed_len(cx)).contains(&payload.len()) {
            let out = &mut out[..payload.len()];
            if let Some(len) =
                cx.scratch(|buffers, cx| self.pack(effort, payload, width, out, buffers, cx))?
            {
                return Ok(len);
            }
        }
        out[0] = RAW;
        out[OVERHEAD..][..payload.len()].copy_from_slice(payload);
        Ok(OVERHEAD + payload.len())
    }

    /// The length of the packed form, if it fits `out`.
    fn pack(
        self,
        effort: i32,
        payload: &[u8],
        width: usize,
        out: &mut [u8],
        buffers: &mut StageBuffers,
        cx: &ChunkCx,
    ) -> Result<Option<usize>> {
        let plane_len = payload.len() / width;
        let (mut items, tail) = payload.split_at(plane_len * width);
        if width > 1 {
            let planes = grown(&mut buffers.planes, items.len())?;
            split_planes(cx.isa, items, width, planes);
            items = planes;
        }
        let packed = grown(&mut buffers.packed, plane_len + plane_len / 8 + 128)?;
        let mut at = 0;
        let mut append = |count: usize, bytes: &[u8]| {
            let room = out.get_mut(at..at + varint_len(count as u64) + bytes.len())?;
            let start = write_varint(room, count as u64);
            room[start..].copy_from_slice(bytes);
            at += room.len();
            Some(at)
        };
        let mut end = append(width, &[]).and_then(|_| append(payload.len(), tail));
        for plane in items.chunks_exact(plane_len) {
            let len = buffers.engines.compress(self, effort, plane, packed)?;
            let stored = if len < plane_len { &packed[..len] } else { plane };
            end = end.and_then(|_| append(stored.len(), stored));
        }
        Ok(end)
    }

    /// Shows `visit` the payload that [`encode`](Self::encode) was given.
    pub(crate) fn with_decoded(
        self,
        stored: &[u8],
        cx: &mut ChunkCx,
        visit: impl FnOnce(&[u8], &mut ChunkCx) -> Result<()>,
    ) -> Result<()> {
        let mut reader = Reader::new(stored, "the byte stage's payload");
        let width = match reader.u8()? {
            RAW => return visit(reader.rest(), cx),
            width => usize::from(width),
        };
        let (len, most) = (reader.varint()?, max_packed_len(cx));
        ensure!(width <= MAX_WIDTH.min(len), Corrupt, "{len} bytes cannot be split into {width} planes");
        ensure!(
            len <= most,
            Limit,
            "{} declares {len} bytes, above this chunk's limit of {most}",
            self.name()
        );
        cx.scratch(|StageBuffers { planes, packed, engines }, cx| {
            let payload = grown(packed, len)?;
            let (items, tail) = payload.split_at_mut(len - len % width);
            tail.copy_from_slice(reader.take(tail.len())?);
            let planes = grown(planes, items.len())?;
            for plane in planes.chunks_exact_mut(len / width) {
                let stored_len = reader.varint()?;
                match reader.take(stored_len)? {
                    raw if raw.len() == plane.len() => plane.copy_from_slice(raw),
                    packed => engines.decompress(self, packed, plane)?,
                }
            }
            reader.finish()?;
            if width == 1 {
                return visit(planes, cx);
            }
            join_planes(cx.isa, planes, width, items);
            visit(payload, cx)
        })
    }
}

/// The libraries' contexts, made on first use and kept.
#[derive(Default)]
struct Engines {
    lz4: Option<CompressTable>,
    zstd_in: Option<zstd::bulk::Compressor<'static>>,
    zstd_out: Option<zstd::bulk::Decompressor<'static>>,
    deflate: Option<(i32, Compress)>,
    inflate: Option<Decompress>,
}

impl Engines {
    /// `packed` has room for any of the three to expand `plane`.
    fn compress(&mut self, stage: Stage, effort: i32, plane: &[u8], packed: &mut [u8]) -> Result<usize> {
        let len = match stage {
            Stage::Lz4 => {
                let table = self.lz4.get_or_insert_with(CompressTable::large);
                lz4_flex::block::compress_into_with_table(plane, packed, table).ok()
            }
            Stage::Zstd => {
                let zstd = self.zstd_in.get_or_insert_default();
                zstd.set_parameter(zstd::zstd_safe::CParameter::CompressionLevel(effort))?;
                zstd.compress_to_buffer(plane, packed).ok()
            }
            Stage::Gzip => {
                self.deflate.take_if(|(made_for, _)| *made_for != effort);
                let make = || (effort, Compress::new(Compression::new(effort as u32), false));
                let (_, deflate) = self.deflate.get_or_insert_with(make);
                deflate.reset();
                let status = deflate.compress(plane, packed, FlushCompress::Finish);
                matches!(status, Ok(Status::StreamEnd)).then(|| deflate.total_out() as usize)
            }
        };
        len.ok_or_else(|| error!(Limit, "{} failed to compress {} bytes", stage.name(), plane.len()))
    }

    fn decompress(&mut self, stage: Stage, packed: &[u8], plane: &mut [u8]) -> Result<()> {
        let len = match stage {
            Stage::Lz4 => lz4_flex::block::decompress_into(packed, plane).ok(),
            Stage::Zstd => self.zstd_out.get_or_insert_default().decompress_to_buffer(packed, plane).ok(),
            Stage::Gzip => {
                let inflate = self.inflate.get_or_insert_with(|| Decompress::new(false));
                inflate.reset(false);
                let status = inflate.decompress(packed, plane, FlushDecompress::Finish);
                let whole =
                    matches!(status, Ok(Status::StreamEnd)) && inflate.total_in() == packed.len() as u64;
                whole.then(|| inflate.total_out() as usize)
            }
        };
        ensure!(
            len == Some(plane.len()),
            Corrupt,
            "the {} data does not decode to {} bytes",
            stage.name(),
            plane.len()
        );
        Ok(())
    }
}
