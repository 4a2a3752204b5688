//! Telling whether a tensor has a [`Pattern`].

use crate::codec::{ChunkCx, ChunkEncoder, Chunks, PlanCx, Values};
use crate::codecs::exact::format::patterns::Pattern;
use crate::codecs::exact::format::transform::{self, MAX_PALETTE};
use crate::entropy::Histogram;
use crate::entropy::bits::first_word;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::tensor::TensorView;

/// So many windows, spread over the tensor, are looked at for a pattern.
const WINDOWS: usize = 3;
/// Each holds one in so many of its bytes, within these bounds.
const BYTES_PER_SAMPLED: usize = 64;
const WINDOW_BYTES: (usize, usize) = (1 << 11, 1 << 15);
/// A pattern must save one byte in so many, as it is slower than tiles.
const BYTES_PER_SAVED: usize = 64;

#[derive(Default)]
struct TrialBuffers(Buffer<u8>, Buffer<u8>);

/// The patterns that beat `encoder` on some part of the tensor.
pub(super) fn find(input: &TensorView, encoder: &dyn ChunkEncoder, cx: &mut PlanCx) -> Result<Vec<Pattern>> {
    let (layout, isa, mut found) = (input.layout(), cx.isa(), Vec::new());
    let window_bytes = (layout.byte_len() / BYTES_PER_SAMPLED).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1);
    let windows = Chunks::new(layout, window_bytes / layout.type_ex().width());
    let taken = WINDOWS.min(windows.count().div_ceil(WINDOWS));
    for index in (0..taken).map(|part| (2 * part + 1) * (windows.count() - 1) / (2 * taken)) {
        let best = windows
            .cx(index, isa, cx.context.scratch())
            .scratch(|buffers, cx| best_in(input, encoder, buffers, cx))?;
        found.extend(best.filter(|best| !found.contains(best)));
    }
    Ok(found)
}

fn best_in(
    input: &TensorView,
    encoder: &dyn ChunkEncoder,
    TrialBuffers(gathered, out): &mut TrialBuffers,
    cx: &mut ChunkCx,
) -> Result<Option<Pattern>> {
    let (range, type_ex) = (cx.range(), input.layout().type_ex());
    let width = type_ex.width();
    let window = match input.as_bytes() {
        Some(bytes) => &bytes[range.start * width..range.end * width],
        None => {
            let gathered = grown(gathered, range.len() * width)?;
            input.gather(cx.isa, range.start, gathered);
            gathered
        }
    };
    // Floats are mostly noise, and too quick to code for a trial to be worth its time.
    let mut estimate = 0;
    if type_ex.is_float() && !has_equal_words(window) && !is_smooth(window) {
        // In a longer tensor, other windows can share a palette, or each row can have its own.
        let is_all = window.len() == input.layout().byte_len();
        match palette_len(window, width, grown(out, range.len())?) {
            Some(len) => estimate = if is_all { len } else { 0 },
            None if is_all || !has_close_equals(window, width) => return Ok(None),
            None => {}
        }
    }
    let out = grown(out, encoder.max_len(range.len()))?;
    let coded_len = encoder.encode(Values(window), out, cx)?;
    let (mut best, mut to_beat) = (None, coded_len - coded_len / BYTES_PER_SAVED);
    if estimate > to_beat {
        return Ok(None);
    }
    let patterns = [Pattern::Repeats, Pattern::Differences, Pattern::PlanesRepeat, Pattern::Palette];
    for &pattern in &patterns[..if width == 1 { 2 } else { 4 }] {
        let len = pattern.encode_if_shorter(window, &mut out[..to_beat], cx)?;
        if len < to_beat {
            (best, to_beat) = (Some(pattern), len);
        }
    }
    Ok(best)
}

/// Whether some of the first 8-byte words, zeros aside, come more than once.
fn has_equal_words(bytes: &[u8]) -> bool {
    const SLOT_BITS: u32 = 9;
    let (words, mut seen, mut equal) = (bytes.as_chunks::<8>().0, [0u16; 1 << SLOT_BITS], 0);
    let words = &words[..words.len().min(seen.len() / 4)];
    for &word in words {
        let hash = transform::hash(u64::from_le_bytes(word)) >> (48 - SLOT_BITS);
        let tag = hash as u16;
        equal += usize::from((std::mem::replace(&mut seen[(hash >> 16) as usize], tag) == tag) & (tag != 0));
    }
    equal > 1 + words.len() / 32
}

/// Whether the first elements, zeros aside, often equal one shortly before, as quantised values do. Among
/// normal deviates one `bf16` in forty does, and too many floats of one byte for this to tell anything.
fn has_close_equals(bytes: &[u8], width: usize) -> bool {
    const LOOKED_AT: usize = 128;
    const SLOT_BITS: u32 = 5;
    const ELEMENTS_PER_EQUAL: usize = 8;
    let (mut recent, mut equal) = ([0; 1 << SLOT_BITS], 0);
    for offset in (0..bytes.len()).step_by(width).take(LOOKED_AT) {
        let element = first_word(&bytes[offset..]) << (64 - 8 * width);
        let slot = &mut recent[(transform::hash(element) >> (64 - SLOT_BITS)) as usize];
        equal += usize::from((std::mem::replace(slot, element) == element) & (element << 1 != 0));
    }
    width > 1 && equal > LOOKED_AT / ELEMENTS_PER_EQUAL
}

/// About what the elements take with a palette, if one holds them, and not just because they are nearly all one value.
fn palette_len(bytes: &[u8], width: usize, indices: &mut [u8]) -> Option<usize> {
    let count = transform::index(width, bytes, &mut [0; 8 * MAX_PALETTE], indices)?;
    (indices.chunk_by(u8::eq).count() > 8 * count).then(|| {
        let mut histogram = Histogram::default();
        histogram.add(indices);
        count * (width + 1) + histogram.entropy_bits() as usize / 8
    })
}

/// Whether floats mostly have the sign, exponent and first bits of those 8 bytes before, zeros aside.
fn is_smooth(bytes: &[u8]) -> bool {
    let tops = bytes.as_chunks::<8>().0.iter().take(64).map(|&word| u64::from_le_bytes(word) >> 51);
    2 * tops.clone().zip(tops.clone().skip(1)).filter(|&(a, b)| a == b && a << 52 != 0).count() > tops.len()
}
