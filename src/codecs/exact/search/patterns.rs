//! Telling whether a tensor has a [`Pattern`].

use super::evidence::{self, Evidence};
use super::planner;
use crate::codec::{ChunkCx, ChunkEncoder, Chunks, PlanCx, Values};
use crate::codecs::exact::format::patterns::{Pattern, TILES};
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

/// A window that tiles shrink so many times, as they do a mask, is left to the search for repeats.
const BYTES_PER_LEAST_CODED: usize = 256;

#[derive(Default)]
struct TrialBuffers(Buffer<u8>, Buffer<u8>);

/// A pattern that chunks are tried as, if their tiles take more than so many bytes.
pub(super) type Candidate = (Pattern, usize);

/// The patterns that beat `encoder` on some part of the tensor.
pub(super) fn find(
    input: &TensorView,
    encoder: &dyn ChunkEncoder,
    cx: &mut PlanCx,
) -> Result<Vec<Candidate>> {
    let (layout, isa, mut found) = (input.layout(), cx.isa(), Vec::new());
    let (type_ex, scratch) = (layout.type_ex(), cx.context.scratch());
    let window_bytes = (layout.byte_len() / BYTES_PER_SAMPLED).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1);
    let [windows, wide] = [window_bytes, window_bytes.max(WIDE_WINDOW_BYTES)]
        .map(|bytes| Chunks::new(layout, bytes / type_ex.width()));
    let (taken, is_short) =
        (WINDOWS.min(windows.count().div_ceil(WINDOWS)), layout.byte_len() < WIDE_WINDOW_BYTES);
    let (mut may_try_wide, mut has_few_values, mut is_clustered) = (!is_short, false, false);
    for index in (0..taken).map(|part| (2 * part + 1) * (windows.count() - 1) / (2 * taken)) {
        let evidence = with_window(input, &mut windows.cx(index, isa, scratch), |window, spare, _| {
            Ok(if type_ex.is_float() {
                // A short tensor is indexed whole, below.
                evidence::weigh(window, type_ex, (!is_short).then(|| grown(spare, window.len())).transpose()?)
            } else {
                Evidence::Strong
            })
        })?;
        has_few_values |= matches!(evidence, Evidence::FewValues);
        is_clustered |= !matches!(evidence, Evidence::None);
        let (windows, index) = match evidence {
            Evidence::Strong => (windows, index),
            Evidence::Clustered | Evidence::CloseEquals | Evidence::FewValues
                if std::mem::take(&mut may_try_wide) =>
            {
                (wide, index * windows.len / wide.len)
            }
            Evidence::CloseEquals | Evidence::FewValues if !is_short => (windows, index),
            _ => continue,
        };
        let best = with_window(input, &mut windows.cx(index, isa, scratch), |window, out, cx| {
            best_for(window, encoder, grown(out, encoder.max_len(cx.range().len()))?, cx)
        })?;
        found.extend(best.filter(|best| !found.contains(best)));
    }
    // A smooth table's rows resemble each other, at distances that no window shows.
    if type_ex.is_float() && !found.contains(&Pattern::PlanesRepeat) {
        let mut is_table = found.contains(&Pattern::Differences);
        if let Some(row_len) = planner::row_len(layout).filter(|_| !is_short && type_ex.width() > 1) {
            let pairs = Chunks::new(layout, 2 * row_len);
            is_table |=
                with_window(input, &mut pairs.cx((pairs.count() - 1) / 2, isa, scratch), |pair, _, _| {
                    Ok(evidence::has_similar_rows(pair, type_ex, row_len))
                })?;
        }
        found.extend(is_table.then_some(Pattern::PlanesRepeat));
    }
    let mut candidates: Vec<_> = found.into_iter().map(|pattern| (pattern, 0)).collect();
    if type_ex.is_float() && is_short && candidates.is_empty() {
        // A trial would take longer than coding these, such as a layer's gains and biases, in the end.
        with_window(input, &mut wide.cx(0, isa, scratch), |all, spare, _| {
            let (width, spare) = (type_ex.width(), grown(spare, all.len())?);
            let palette = has_few_values.then(|| evidence::palette_len(all, width, spare)).flatten();
            let planes = (is_clustered || evidence::is_offset(all, width))
                .then(|| evidence::planes_len(all, width, spare));
            let estimates = [(Pattern::Palette, palette), (Pattern::PlanesRepeat, planes)];
            candidates.extend(estimates.into_iter().filter_map(|(pattern, len)| Some((pattern, len?))));
            candidates.sort_by_key(|&(_, len)| len);
            Ok(())
        })?;
    }
    Ok(candidates)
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

/// The pattern that beats `encoder`'s tiles by most.
fn best_for(
    window: &[u8],
    encoder: &dyn ChunkEncoder,
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<Option<Pattern>> {
    let coded_len = encoder.encode(Values(window), out, cx)?;
    if coded_len < window.len() / BYTES_PER_LEAST_CODED {
        return Ok(None);
    }
    // If the search for repeats chose a pattern here, all chunks get it, since that search misses some.
    let has_pattern = coded_len < window.len() && out[0] != TILES;
    let (mut best, mut to_beat) =
        (None, if has_pattern { coded_len + 1 } else { coded_len - coded_len / BYTES_PER_SAVED });
    let patterns = [Pattern::Repeats, Pattern::Differences, Pattern::PlanesRepeat, Pattern::Palette];
    for &pattern in &patterns[..if cx.layout().type_ex().width() == 1 { 2 } else { 4 }] {
        let len = pattern.encode_if_shorter(window, &mut out[..to_beat], cx)?;
        if len < to_beat {
            (best, to_beat) = (Some(pattern), len);
        }
    }
    Ok(best)
}
