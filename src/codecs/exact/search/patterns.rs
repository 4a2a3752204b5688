//! Telling whether a tensor has a [`Pattern`].

use crate::codec::{ChunkCx, ChunkEncoder, Chunks, PlanCx, Values};
use crate::codecs::exact::format::patterns::Pattern;
use crate::codecs::exact::format::transform::{self, MAX_PALETTE};
use crate::element::TypeEx;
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
/// Zstandard's tables hide a gain of a few percent in fewer bytes, and such a gain is not worth a trial there.
const WIDE_WINDOW_BYTES: usize = 1 << 14;
/// A pattern must save one byte in so many, as it is slower than tiles.
const BYTES_PER_SAVED: usize = 64;

#[derive(Default)]
struct TrialBuffers(Buffer<u8>, Buffer<u8>);

/// What a quick look at some floats shows. They are mostly noise, and too quick to code for a trial to be worth its time.
enum Evidence {
    None,
    /// They cluster, which may or may not be more than tiles can use.
    Clustered,
    /// Many equal one shortly before.
    CloseEquals,
    /// A palette takes about so many bytes.
    Palette(usize),
    Strong,
}

/// The patterns that beat `encoder` on some part of the tensor.
pub(super) fn find(input: &TensorView, encoder: &dyn ChunkEncoder, cx: &mut PlanCx) -> Result<Vec<Pattern>> {
    let (layout, isa, mut found) = (input.layout(), cx.isa(), Vec::new());
    let (type_ex, scratch) = (layout.type_ex(), cx.context.scratch());
    let window_bytes = (layout.byte_len() / BYTES_PER_SAMPLED).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1);
    let [windows, wide] = [window_bytes, window_bytes.max(WIDE_WINDOW_BYTES)]
        .map(|bytes| Chunks::new(layout, bytes / type_ex.width()));
    let (taken, mut may_try_wide) =
        (WINDOWS.min(windows.count().div_ceil(WINDOWS)), layout.byte_len() >= WIDE_WINDOW_BYTES);
    for index in (0..taken).map(|part| (2 * part + 1) * (windows.count() - 1) / (2 * taken)) {
        let evidence = with_window(input, &mut windows.cx(index, isa, scratch), |window, spare, _| {
            Ok(if type_ex.is_float() {
                evidence(window, type_ex, grown(spare, window.len())?)
            } else {
                Evidence::Strong
            })
        })?;
        let (windows, index, least) = match evidence {
            Evidence::Strong => (windows, index, 0),
            Evidence::Clustered | Evidence::CloseEquals | Evidence::Palette(_)
                if std::mem::take(&mut may_try_wide) =>
            {
                (wide, index * windows.len / wide.len, 0)
            }
            // In a longer tensor, other windows share the palette's cost.
            Evidence::Palette(len) => (windows, index, if windows.count() == 1 { len } else { 0 }),
            // A layer's gains in two bytes are equal by chance.
            Evidence::CloseEquals if windows.count() > 1 || type_ex.width() > 2 => (windows, index, 0),
            Evidence::Clustered | Evidence::CloseEquals | Evidence::None => continue,
        };
        let best = with_window(input, &mut windows.cx(index, isa, scratch), |window, out, cx| {
            best_for(window, least, encoder, grown(out, encoder.max_len(cx.range().len()))?, cx)
        })?;
        found.extend(best.filter(|best| !found.contains(best)));
    }
    // A smooth table's rows resemble each other too, at distances that no window shows.
    if type_ex.is_float() && found.contains(&Pattern::Differences) && !found.contains(&Pattern::PlanesRepeat)
    {
        found.push(Pattern::PlanesRepeat);
    }
    Ok(found)
}

/// Lends `work` the elements of `cx`'s range, and a buffer.
fn with_window<R>(
    input: &TensorView,
    cx: &mut ChunkCx,
    work: impl FnOnce(&[u8], &mut Buffer<u8>, &mut ChunkCx) -> Result<R>,
) -> Result<R> {
    let (range, width) = (cx.range(), input.layout().type_ex().width());
    cx.scratch(|TrialBuffers(gathered, spare), cx| match input.as_bytes() {
        Some(bytes) => work(&bytes[range.start * width..range.end * width], spare, cx),
        None => {
            let gathered = grown(gathered, range.len() * width)?;
            input.gather(cx.isa, range.start, gathered);
            work(gathered, spare, cx)
        }
    })
}

/// The pattern that beats `encoder` by most. None is tried unless that takes more than `least` bytes.
fn best_for(
    window: &[u8],
    least: usize,
    encoder: &dyn ChunkEncoder,
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<Option<Pattern>> {
    let coded_len = encoder.encode(Values(window), out, cx)?;
    let (mut best, mut to_beat) = (None, coded_len - coded_len / BYTES_PER_SAVED);
    if least > to_beat {
        return Ok(None);
    }
    let patterns = [Pattern::Repeats, Pattern::Differences, Pattern::PlanesRepeat, Pattern::Palette];
    for &pattern in &patterns[..if cx.layout().type_ex().width() == 1 { 2 } else { 4 }] {
        let len = pattern.encode_if_shorter(window, &mut out[..to_beat], cx)?;
        if len < to_beat {
            (best, to_beat) = (Some(pattern), len);
        }
    }
    Ok(best)
}

fn evidence(window: &[u8], type_ex: TypeEx, spare: &mut [u8]) -> Evidence {
    if has_equal_words(window) || is_smooth(window) {
        return Evidence::Strong;
    }
    // The sign, the exponent and seven bits of mantissa.
    let clustered_bits = match type_ex {
        TypeEx::Float16 => 13,
        TypeEx::Double => 19,
        _ => 16,
    };
    let width = type_ex.width();
    match palette_len(window, width, &mut spare[..window.len() / width]) {
        Some(len) => Evidence::Palette(len),
        None if !has_close_equals(window, width, clustered_bits) => Evidence::None,
        None if has_close_equals(window, width, 8 * width as u32) => Evidence::CloseEquals,
        None => Evidence::Clustered,
    }
}

/// Whether some of the first 8-byte words, zeros aside, come more than once.
fn has_equal_words(bytes: &[u8]) -> bool {
    const SLOT_BITS: u32 = 12;
    let (words, mut seen, mut equal) = (bytes.as_chunks::<8>().0, [0u16; 1 << SLOT_BITS], 0);
    let words = &words[..(words.len() / 3).clamp(words.len().min(128), seen.len() / 4)];
    for &word in words {
        let hash = transform::hash(u64::from_le_bytes(word)) >> (48 - SLOT_BITS);
        let tag = hash as u16;
        equal += usize::from((std::mem::replace(&mut seen[(hash >> 16) as usize], tag) == tag) & (tag != 0));
    }
    equal > 1 + words.len() / 32
}

/// Whether the highest `bits` of the first elements, zeros aside, often equal those of one shortly before. Among
/// normal deviates one `bf16` in forty does, and too many floats of one byte for this to tell anything.
fn has_close_equals(bytes: &[u8], width: usize, bits: u32) -> bool {
    const LOOKED_AT: usize = 128;
    const SLOT_BITS: u32 = 5;
    const ELEMENTS_PER_EQUAL: usize = 8;
    let (mut recent, mut equal) = ([0; 1 << SLOT_BITS], 0);
    for offset in (0..bytes.len()).step_by(width).take(LOOKED_AT) {
        let element = first_word(&bytes[offset..]) << (64 - 8 * width) & !(u64::MAX.unbounded_shr(bits));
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
    let (words, top) = (bytes.as_chunks::<8>().0, |word: [u8; 8]| u64::from_le_bytes(word) >> 51);
    let pairs = words[..words.len().min(256)].windows(2).step_by(4);
    2 * pairs.clone().filter(|pair| top(pair[0]) == top(pair[1]) && top(pair[0]) << 52 != 0).count()
        > pairs.len()
}
