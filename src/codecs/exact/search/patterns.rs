//! Telling whether a tensor has a [`Pattern`].

use crate::codec::{ChunkEncoder, Chunks, PlanCx, Values};
use crate::codecs::exact::format::patterns::Pattern;
use crate::codecs::exact::format::transform::{self, MAX_PALETTE};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::tensor::TensorView;

/// The least and the most bytes that are looked at for a pattern.
const WINDOW_BYTES: (usize, usize) = (1 << 11, 1 << 16);

/// The pattern that beats `encoder` by a sixteenth or more, judged by the tensor's middle.
pub(super) fn find(
    input: &TensorView,
    encoder: &dyn ChunkEncoder,
    cx: &mut PlanCx,
) -> Result<Option<Pattern>> {
    #[derive(Default)]
    struct TrialBuffers(Buffer<u8>, Buffer<u8>);

    let (layout, isa) = (input.layout(), cx.isa());
    let width = layout.type_ex().width();
    let windows = Chunks::new(layout, (layout.byte_len() / 32).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1) / width);
    let mut cx = windows.cx((windows.count() - 1) / 2, isa, cx.context.scratch());
    cx.scratch(|TrialBuffers(gathered, out), cx| {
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
