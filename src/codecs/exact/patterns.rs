//! Tensors with a pattern: tiles, counters, smooth curves, or few distinct values. Fields are coded a symbol at
//! a time and cannot see that, so the chunks of such a tensor may go through the `ZSTD` byte stage instead.

use crate::codec::{ChunkCx, ChunkEncoder, Chunks, PlanCx, Values};
use crate::codecs::byte_stage::{self, Stage};
use crate::error::{Result, ensure, error};
use crate::exec::{Buffer, grown};
use crate::simd::update;
use crate::tensor::TensorView;
use crate::wire::Reader;

use super::transform::{self, MAX_PALETTE};

/// The first byte of a chunk says what follows.
pub(super) const BLOCKS: u8 = 0;
const ELEMENTS: u8 = 1;
const DIFFERENCES: u8 = 2;
const PALETTE: u8 = 3;

const ZSTD_LEVEL: i32 = 1;
/// The least and the most bytes that are looked at for a pattern.
const WINDOW_BYTES: (usize, usize) = (1 << 11, 1 << 16);

/// What Zstandard is given.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pattern {
    /// The elements as they are.
    Repeats,
    /// Their byte planes.
    PlanesRepeat,
    Differences,
    Palette,
}

/// The pattern that beats `encoder` by a sixteenth or more, judged by the tensor's middle.
pub(super) fn find(
    input: &TensorView,
    encoder: &dyn ChunkEncoder,
    cx: &mut PlanCx,
) -> Result<Option<Pattern>> {
    #[derive(Default)]
    struct Buffers(Buffer<u8>, Buffer<u8>);

    let (layout, isa) = (input.layout(), cx.isa());
    let width = layout.type_ex().width();
    let windows = Chunks::new(layout, (layout.byte_len() / 32).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1) / width);
    let mut cx = windows.cx((windows.count() - 1) / 2, isa, cx.context.scratch());
    cx.scratch(|Buffers(gathered, out), cx| {
        let range = cx.range();
        let window = match input.as_bytes() {
            Some(bytes) => &bytes[range.start * width..range.end * width],
            None => {
                let gathered = grown(gathered, range.len() * width)?;
                input.gather(isa, range.start, gathered);
                gathered
            }
        };
        // Floats are mostly noise, and too quick to code for a trial to be worth its time.
        if layout.type_ex().is_float()
            && !(has_equal_words(window)
                || is_smooth(window)
                || has_few_values(window, width, grown(out, range.len())?))
        {
            return Ok(None);
        }
        let out = grown(out, encoder.max_len(range.len()))?;
        let (mut best, mut to_beat) = (None, encoder.encode(Values(window), out, cx)? * 15 / 16);
        let patterns = [Pattern::Repeats, Pattern::Differences, Pattern::PlanesRepeat, Pattern::Palette];
        for &pattern in &patterns[..if width == 1 { 2 } else { 4 }] {
            let len = pattern.encode_if_shorter(window, &mut out[..to_beat], cx)?;
            if len < to_beat {
                (best, to_beat) = (Some(pattern), len);
            }
        }
        Ok(best)
    })
}

/// Whether some 8-byte words, zeros aside, come more than once.
fn has_equal_words(bytes: &[u8]) -> bool {
    const SLOT_BITS: u32 = 12;
    let (words, mut seen, mut equal) = (bytes.as_chunks::<8>().0, [0u16; 1 << SLOT_BITS], 0);
    for &word in words {
        let hash = transform::hash(u64::from_le_bytes(word)) >> (48 - SLOT_BITS);
        let tag = hash as u16;
        equal += usize::from((std::mem::replace(&mut seen[(hash >> 16) as usize], tag) == tag) & (tag != 0));
    }
    equal > 1 + words.len() / 32
}

/// Whether a palette holds the elements, and not just because they are nearly all one value.
fn has_few_values(bytes: &[u8], width: usize, indices: &mut [u8]) -> bool {
    transform::index(width, bytes, &mut [0; 8 * MAX_PALETTE], indices)
        .is_some_and(|count| indices.chunk_by(u8::eq).count() > 8 * count)
}

/// Whether floats mostly have the sign, exponent and first bits of those 8 bytes before, zeros aside.
fn is_smooth(bytes: &[u8]) -> bool {
    let tops = bytes.as_chunks::<8>().0.iter().take(256).map(|&word| u64::from_le_bytes(word) >> 51);
    2 * tops.clone().zip(tops.clone().skip(1)).filter(|&(a, b)| a == b && a << 52 != 0).count() > tops.len()
}

#[derive(Default)]
struct Buffers {
    transformed: Buffer<u8>,
    packed: Buffer<u8>,
}

impl Pattern {
    /// Overwrites `coded` with this form of `elements` if that is shorter. Returns the length of what it holds.
    pub(super) fn encode_if_shorter(
        self,
        elements: &[u8],
        coded: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Result<usize> {
        let width = cx.layout().type_ex().width();
        cx.scratch(|Buffers { transformed, packed }, cx| {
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
pub(super) fn decode(tag: u8, rest: &[u8], out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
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
