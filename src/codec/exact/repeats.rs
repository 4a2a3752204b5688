//! Tensors that repeat themselves, as counters, tiles and tables of few values do. Fields are coded a symbol
//! at a time and cannot see that, so the chunks of such a tensor may go through the `ZSTD` byte stage instead.

use crate::codec::stage::{self, Stage};
use crate::codec::{ChunkCx, ChunkEncoder, Chunks, PlanCx, Values};
use crate::error::{Result, ensure};
use crate::exec::grown;
use crate::simd::update;
use crate::tensor::{Storage, TensorView};

/// Opens a chunk of blocks. The stage's data never starts with it.
pub(super) const BLOCKS: u8 = 0;
const ZSTD_LEVEL: i32 = 1;
/// The least and the most bytes that are looked at for repeats.
const WINDOW_BYTES: (usize, usize) = (1 << 11, 1 << 16);

/// The number of byte planes on which Zstandard beats `encoder` by a tenth, judged by the tensor's middle.
pub(super) fn best_planes(
    input: &TensorView,
    encoder: &dyn ChunkEncoder,
    cx: &mut PlanCx,
) -> Result<Option<usize>> {
    #[derive(Default)]
    struct Buffers(Storage<u8>, Storage<u8>);

    let (layout, level) = (input.layout(), cx.level());
    let width = layout.type_ex().width();
    let windows = Chunks::new(layout, (layout.byte_len() / 32).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1) / width);
    let mut cx = windows.cx((windows.count() - 1) / 2, level, cx.context.pool.scratch());
    cx.scratch(|Buffers(gathered, out), cx| {
        let range = cx.range();
        let window = match input.as_bytes() {
            Some(bytes) => &bytes[range.start * width..range.end * width],
            None => {
                let gathered = grown(gathered, range.len() * width)?;
                input.gather(level, range.start, gathered);
                gathered
            }
        };
        // Floats are mostly noise, and too quick to code for a trial to be worth its time.
        if layout.type_ex().is_float() && !has_equal_words(window) {
            return Ok(None);
        }
        let out = grown(out, encoder.max_len(range.len()))?;
        let (mut best, mut to_beat) = (None, encoder.encode(Values(window), out, cx)? * 9 / 10);
        for planes in std::iter::once(1).chain((width > 1).then_some(width)) {
            let len = encode_if_shorter(window, planes, &mut out[..to_beat], cx)?;
            if len < to_beat {
                (best, to_beat) = (Some(planes), len);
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
        let word = u64::from_le_bytes(word);
        let hash = (word ^ word >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (48 - SLOT_BITS);
        let tag = hash as u16;
        equal += usize::from((std::mem::replace(&mut seen[(hash >> 16) as usize], tag) == tag) & (tag != 0));
    }
    equal > 1 + words.len() / 32
}

/// Overwrites `coded` with the stage's form of `elements` if that is shorter, and returns the length of what it holds.
pub(super) fn encode_if_shorter(
    elements: &[u8],
    planes: usize,
    coded: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<usize> {
    #[derive(Default)]
    struct Packed(Storage<u8>);

    cx.scratch(|Packed(packed), cx| {
        let packed = grown(packed, elements.len() + stage::OVERHEAD)?;
        let len = Stage::Zstd.encode(ZSTD_LEVEL, elements, planes, packed, cx)?;
        if len < coded.len() {
            coded[..len].copy_from_slice(&packed[..len]);
        }
        Ok(len.min(coded.len()))
    })
}

pub(super) fn decode(payload: &[u8], out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
    Stage::Zstd.with_decoded(payload, cx, |elements, cx| {
        let (len, expected) = (elements.len(), out.len());
        ensure!(len == expected, Corrupt, "the ZSTD data holds {len} bytes, not {expected}");
        update::copy(cx.level, elements, out, cx.store);
        Ok(())
    })
}
