//! Tensors with a pattern: repeats, counters, smooth curves, or few distinct values. Fields are coded a symbol at
//! a time and cannot see that, so the chunks of such a tensor may go through the `ZSTD` byte stage instead.

use crate::codec::ChunkCx;
use crate::codecs::byte_stage::{self, Stage};
use crate::error::{Result, ensure, error};
use crate::exec::{Buffer, grown};
use crate::simd::update;
use crate::wire::Reader;

use super::transform::{self, MAX_PALETTE};

/// The first byte of a chunk says what follows.
pub(crate) const TILES: u8 = 0;
const ELEMENTS: u8 = 1;
const DIFFERENCES: u8 = 2;
const PALETTE: u8 = 3;

const ZSTD_LEVEL: i32 = 1;

/// What Zstandard is given.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    /// The elements as they are.
    Repeats,
    /// Their byte planes.
    PlanesRepeat,
    Differences,
    Palette,
}

#[derive(Default)]
struct PatternBuffers {
    transformed: Buffer<u8>,
    packed: Buffer<u8>,
}

impl Pattern {
    /// Overwrites `coded` with this form of `elements` if that is shorter. Returns the length of what it holds.
    pub(crate) fn encode_if_shorter(
        self,
        elements: &[u8],
        coded: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let width = cx.layout().type_ex().width();
        cx.scratch(|PatternBuffers { transformed, packed }, cx| {
            let transformed = grown(transformed, elements.len())?;
            let packed = grown(packed, 2 + MAX_PALETTE * width + elements.len() + byte_stage::OVERHEAD)?;
            let (tag, start, bytes, planes) = match self {
                Self::Repeats => (ELEMENTS, 1, elements, 1),
                Self::PlanesRepeat => (ELEMENTS, 1, elements, width),
                Self::Differences => {
                    transform::subtract_neighbours(width, elements, transformed);
                    (DIFFERENCES, 1, &*transformed, width)
                }
                Self::Palette => {
                    let indices = &mut transformed[..elements.len() / width];
                    let Some(count) = transform::index(width, elements, &mut packed[2..], indices) else {
                        return Ok(coded.len());
                    };
                    packed[1] = (count - 1) as u8;
                    (PALETTE, 2 + count * width, &*indices, 1)
                }
            };
            packed[0] = tag;
            let len = start + Stage::Zstd.encode(ZSTD_LEVEL, bytes, planes, &mut packed[start..], cx)?;
            if len < coded.len() {
                coded[..len].copy_from_slice(&packed[..len]);
            }
            Ok(len.min(coded.len()))
        })
    }
}

/// Decodes the `rest` of a chunk whose first byte is `tag`.
pub(crate) fn decode(tag: u8, rest: &[u8], out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
    let (width, mut reader) = (cx.layout().type_ex().width(), Reader::new(rest, "the palette"));
    let (palette, expected) = match tag {
        ELEMENTS | DIFFERENCES => (&[][..], out.len()),
        PALETTE => {
            (reader.u8().and_then(|last| reader.take((usize::from(last) + 1) * width))?, out.len() / width)
        }
        _ => return Err(error!(Corrupt, "the payload is of an unknown kind, {tag}")),
    };
    Stage::Zstd.with_decoded(reader.rest(), cx, |bytes, cx| {
        ensure!(
            bytes.len() == expected,
            Corrupt,
            "the ZSTD data holds {} bytes, not {expected}",
            bytes.len()
        );
        match tag {
            ELEMENTS => update::copy(cx.isa, bytes, out, cx.store),
            DIFFERENCES => transform::add_neighbours(width, bytes, out),
            _ => ensure!(
                transform::look_up(width, palette, bytes, out),
                Corrupt,
                "an index is past the palette's end"
            ),
        }
        Ok(())
    })
}
