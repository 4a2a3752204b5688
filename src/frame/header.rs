//! The header that opens every frame.

use super::record::{checksum, checksums_match};
use crate::codec::{Chunks, CodecInfo, MAX_CHUNK_LEN, is_codec_name};
use crate::codecs::byte_stage::Stage;
use crate::codecs::noop;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::simd::OutBytes;
use crate::tensor::{Layout, MAX_RANK, checked_rank};
use crate::wire::{Reader, varint_len, write_varint};

pub(crate) const MAGIC: [u8; 4] = *b"\x89GPF";
const VERSION: u8 = 1;
/// Magic, version, flags, header length, frame length, element type and rank.
const FIXED_LEN: usize = 16;
const CHECKSUM_LEN: usize = 4;
/// A frame's length is stored in six bytes.
pub(super) const MAX_FRAME_LEN: u64 = (1 << 48) - 1;

// A reader must refuse a flag that it does not know.
const LOSSY: u8 = 1;
const HAS_SIDE_INFO: u8 = 2;
const HAS_STAGE: u8 = 4;
const HAS_BASE: u8 = 8;

/// What the chunks of a frame against a base hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// There are none: the result is the base.
    Nothing = 0,
    Steps = 1,
    Difference = 2,
    /// The result itself, where the base did not help.
    Whole = 3,
}

/// What a header says of its frame's base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Against {
    pub(super) content: Content,
    pub(super) base: u64,
    pub(super) result: u64,
}

impl Against {
    pub(super) const LEN: usize = 17;

    fn read(reader: &mut Reader) -> Result<Self> {
        let code = reader.u8()?;
        let content = [Content::Nothing, Content::Steps, Content::Difference, Content::Whole]
            .get(usize::from(code))
            .ok_or_else(|| error!(Unsupported, "unknown way {code} to code against a base"))?;
        Ok(Self { content: *content, base: reader.u64()?, result: reader.u64()? })
    }
}

/// What a frame says of itself: its codec, and the tensor that it holds.
///
/// ```
/// use gradpack::{CompressionDescriptor, Context, Registry, TensorView};
///
/// let frame = Registry::new().compress_default(&TensorView::from_slice(&[1.0f32; 500]), &mut Context::new()?)?;
/// let descriptor = CompressionDescriptor::read(&frame[..64])?;
/// assert_eq!((descriptor.codec(), descriptor.layout().shape()), ("FLOAT16", &[500][..]));
/// assert_eq!(descriptor.compressed_len(), frame.len());
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompressionDescriptor {
    codec: String,
    pub(super) stage: Option<Stage>,
    pub(super) against: Option<Against>,
    payload_version: u8,
    flags: u8,
    layout: Layout,
    chunk_len: usize,
    pub(super) header_len: usize,
    frame_len: usize,
}

impl CompressionDescriptor {
    /// The most bytes that [`read`](Self::read) can need.
    pub const MAX_LEN: usize = u16::MAX as usize;

    /// Reads and checks the header at the start of `bytes`. The payload need not be there.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "the frame's header");
        let magic = &bytes[..bytes.len().min(MAGIC.len())];
        ensure!(
            magic != b"\x89GPK",
            Corrupt,
            "this is a .gpk archive, not a frame; `gradpack decompress` opens it"
        );
        ensure!(
            MAGIC.starts_with(magic),
            Corrupt,
            "not a gradpack frame: it starts with \"{}\"",
            magic.escape_ascii()
        );
        let [_, _, _, _, version, flags, low, high] = reader.array()?;
        ensure!(
            version == VERSION,
            Unsupported,
            "the frame has format version {version}; this build reads {VERSION}"
        );
        let header_len = usize::from(u16::from_le_bytes([low, high]));
        ensure!(
            header_len >= FIXED_LEN + CHECKSUM_LEN,
            Corrupt,
            "a frame's header cannot be {header_len} bytes long"
        );
        let fields = reader.take(header_len - 8 - CHECKSUM_LEN)?;
        let computed = checksum(&bytes[..header_len - CHECKSUM_LEN]) as u32;
        let intact = checksums_match(reader.u32()?.into(), computed.into());
        ensure!(intact, Corrupt, "checksum mismatch: the frame's header was altered");
        let unknown = flags & !(LOSSY | HAS_SIDE_INFO | HAS_STAGE | HAS_BASE);
        ensure!(unknown == 0, Unsupported, "the frame needs features ({unknown:#04x}) that this build lacks");
        Self::read_fields(Reader::new(fields, "the frame's header"), flags, header_len)
    }

    fn read_fields(mut reader: Reader, flags: u8, header_len: usize) -> Result<Self> {
        let [length @ .., code, rank] = reader.array::<8>()?;
        let frame_len = length.iter().rev().fold(0u64, |len, &byte| len << 8 | u64::from(byte));
        let frame_len = usize::try_from(frame_len).ok().filter(|&len| len >= header_len);
        let frame_len = frame_len.ok_or_else(|| error!(Corrupt, "the frame's length is impossible"))?;
        let type_ex =
            TypeEx::from_code(code).ok_or_else(|| error!(Unsupported, "unknown element type {code}"))?;
        let mut shape = [0; MAX_RANK];
        let shape = &mut shape[..checked_rank(rank.into())?];
        for extent in shape.iter_mut() {
            *extent = reader.varint()?;
        }
        let layout = Layout::new(type_ex, shape)?;
        let chunk_len = reader.varint()?;
        let fits = chunk_len <= MAX_CHUNK_LEN && chunk_len == Chunks::new(&layout, chunk_len).len;
        ensure!(fits, Corrupt, "{chunk_len} is no chunk length for {} elements", layout.len());
        let [payload_version, name_len] = reader.array()?;
        let name = reader.take(name_len.into())?;
        let codec = str::from_utf8(name).ok().filter(|name| is_codec_name(name));
        let codec =
            codec.ok_or_else(|| error!(Corrupt, "\"{}\" is not a codec's name", name.escape_ascii()))?.into();
        let mut stage = None;
        if flags & HAS_STAGE != 0 {
            let code = reader.u8()?;
            stage = Stage::ALL.into_iter().find(|&stage| stage as u8 == code);
            ensure!(stage.is_some(), Unsupported, "unknown byte stage {code}");
        }
        let against = (flags & HAS_BASE != 0).then(|| Against::read(&mut reader)).transpose()?;
        // Whatever is left is extensions, which a reader may skip.
        Ok(Self { codec, stage, against, payload_version, flags, layout, chunk_len, header_len, frame_len })
    }

    /// The codec's name. A bare byte stage follows `NOOP`.
    pub fn codec(&self) -> &str {
        &self.codec
    }

    /// The byte stage's name, if there is one.
    pub fn byte_stage(&self) -> Option<&str> {
        self.stage.map(Stage::name)
    }

    /// The codec and any byte stage as a descriptor string spells them, such as `BFLOAT16+ZSTD` or `LZ4`.
    /// A frame keeps no parameters.
    pub fn full_name(&self) -> String {
        match (self.codec(), self.byte_stage()) {
            (noop::NAME, Some(name)) | (name, None) => name.to_owned(),
            (codec, Some(stage)) => format!("{codec}+{stage}"),
        }
    }

    /// The version of the codec's payload layout.
    pub fn payload_version(&self) -> u8 {
        self.payload_version
    }

    /// Whether decoded values may differ from the input.
    pub fn is_lossy(&self) -> bool {
        self.flags & LOSSY != 0
    }

    /// The tensor's element type, shape and element count.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes of the decoded tensor.
    pub fn original_len(&self) -> usize {
        self.layout.byte_len()
    }

    /// The bytes of the whole frame, header included. The next frame of a stream starts here.
    pub fn compressed_len(&self) -> usize {
        self.frame_len
    }

    /// The hash of the base that the frame was coded against, if it needs one.
    pub fn base_hash(&self) -> Option<u64> {
        self.against.map(|against| against.base)
    }

    /// The hash of what a frame against a base decodes to. It is the base hash of the update that follows.
    pub fn result_hash(&self) -> Option<u64> {
        self.against.map(|against| against.result)
    }

    /// The header that the records would have in a frame of their own, as elements of `type_ex`.
    pub(super) fn without_base(&self, type_ex: TypeEx) -> Result<Self> {
        Ok(Self { against: None, layout: Layout::new(type_ex, self.layout.shape())?, ..self.clone() })
    }

    pub(super) fn has_side_info(&self) -> bool {
        self.flags & HAS_SIDE_INFO != 0
    }

    pub(crate) fn chunks(&self) -> Chunks<'_> {
        Chunks::new(&self.layout, self.chunk_len)
    }
}

fn varints(chunks: Chunks<'_>) -> impl Iterator<Item = u64> {
    chunks.layout.shape().iter().copied().chain([chunks.len]).map(|field| field as u64)
}

/// What a header says that is known before the frame is written.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub(super) info: &'a CodecInfo,
    pub(super) stage: Option<Stage>,
    pub(super) chunks: Chunks<'a>,
    pub(super) against: Option<Against>,
}

impl Fields<'_> {
    pub(super) fn len(self) -> usize {
        let names = 2 + self.info.name().len() + usize::from(self.stage.is_some());
        let base = self.against.map_or(0, |_| Against::LEN);
        FIXED_LEN + varints(self.chunks).map(varint_len).sum::<usize>() + names + base + CHECKSUM_LEN
    }

    /// Makes `out` a frame of `frame_len` bytes by filling in the first [`len`](Self::len).
    pub(super) fn write(self, mut out: OutBytes, has_side_info: bool, frame_len: usize) -> Result<usize> {
        let room = out.len();
        let frame = out.first(frame_len).ok_or_else(|| {
            error!(InvalidInput, "the frame takes {frame_len} bytes, but the buffer has {room}")
        })?;
        let (Self { info, stage, chunks, against }, header_len) = (self, self.len());
        let header = &mut frame[..header_len];
        let flags = [
            (info.is_lossy(), LOSSY),
            (has_side_info, HAS_SIDE_INFO),
            (stage.is_some(), HAS_STAGE),
            (against.is_some(), HAS_BASE),
        ];
        let mut at = 0;
        let mut put = |bytes: &[u8]| {
            header[at..at + bytes.len()].copy_from_slice(bytes);
            at += bytes.len();
        };
        put(&MAGIC);
        put(&[VERSION, flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).sum()]);
        put(&(header_len as u16).to_le_bytes());
        put(&(frame_len as u64).to_le_bytes()[..6]);
        put(&[chunks.layout.type_ex().code(), chunks.layout.rank() as u8]);
        for field in varints(chunks) {
            let mut varint = [0; 10];
            let len = write_varint(&mut varint, field);
            put(&varint[..len]);
        }
        put(&[info.payload_version(), info.name().len() as u8]);
        put(info.name().as_bytes());
        if let Some(stage) = stage {
            put(&[stage as u8]);
        }
        if let Some(Against { content, base, result }) = against {
            put(&[content as u8]);
            put(&base.to_le_bytes());
            put(&result.to_le_bytes());
        }
        let (fields, stored) = header.split_at_mut(header_len - CHECKSUM_LEN);
        stored.copy_from_slice(&(checksum(fields) as u32).to_le_bytes());
        Ok(frame_len)
    }
}

/// Makes sure that `out` holds no frame, as an older one would look like the result of a call that failed.
pub(super) fn erase(out: &mut OutBytes) {
    out.first(1).unwrap_or_default().fill(0);
}
