//! Writing chunks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::patterns::Candidate;
use super::planner::{self, Effort};
use super::repeats::{self, Reach};
use super::tile::TileWriter;
use crate::codec::{ChunkCx, ChunkEncoder, Domain, PlanCx, Values};
use crate::codecs::exact::format::joint::JointWriter;
use crate::codecs::exact::format::patterns::{self, Pattern};
use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::scheme::Scheme;
use crate::codecs::exact::format::tile::{TILE_LEN, ThreadMemory, TileBuffers};
use crate::codecs::exact::kernels::joint::Parts;
use crate::entropy::byte_rans::{self, EncodeTable};
use crate::entropy::{Bitmap, PADDING, PrefixCode};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::Prefetcher;
use crate::simd::byte_split::{FieldLayout, MAX_FIELDS};
use crate::tensor::TensorView;
use crate::wire::write_varint;

/// Few matrices repeat themselves but by rows, so one chunk in so many is searched for that.
const CHUNKS_PER_WIDE_SEARCH: usize = 8;

/// A scheme that is less than one byte in so many of a frame is not worth a second round to drop.
const BYTES_PER_SCHEME_BYTE: usize = 256;
/// A plan that misses by one in so many of the tensor's bytes came from rows unlike the others.
const BYTES_PER_EXCESS: usize = 8;
/// What the standard scheme spends on an exponent.
const STANDARD_EXPONENT_BITS: f32 = 2.7;

/// A scheme, and what guides an encoder in using it.
pub(super) struct EncoderPlan {
    pub(super) scheme: Scheme,
    /// Whether tiles that have zeros leave them out.
    pub(super) omits_zeros: bool,
    /// What each field's coder is expected to spend on a symbol.
    pub(super) coded_bits: [f32; MAX_FIELDS],
}

impl EncoderPlan {
    pub(super) fn standard(field_layout: FieldLayout) -> Self {
        let (scheme, coded_bits) = (Scheme::standard(field_layout), [STANDARD_EXPONENT_BITS; MAX_FIELDS]);
        Self { scheme, omits_zeros: field_layout.has_exponent(), coded_bits }
    }
}

pub(crate) struct Encoder {
    plan: EncoderPlan,
    /// For each field that rANS codes.
    tables: Vec<Option<EncodeTable>>,
    /// What each chunk is tried as, besides tiles.
    pub(super) patterns: Vec<Candidate>,
    pub(super) reach: Reach,
    /// Whether a chunk gained from a repeat beyond that reach.
    missed_repeats: AtomicBool,
    /// The bytes of the chunks so far that needed the scheme.
    pub(super) tile_bytes: AtomicUsize,
    /// What those chunks, and any that stayed raw, took beyond the plan. `None` if no larger sample is to be had.
    pub(super) excess_bytes: Option<AtomicUsize>,
}

impl Encoder {
    pub(super) fn new(plan: EncoderPlan) -> Self {
        let tables = plan.scheme.models().map(|model| model.map(EncodeTable::new)).collect();
        Self {
            plan,
            tables,
            patterns: Vec::new(),
            reach: Reach::Anywhere,
            missed_repeats: AtomicBool::new(false),
            tile_bytes: AtomicUsize::new(0),
            excess_bytes: None,
        }
    }

    pub(super) fn scheme(&self) -> &Scheme {
        &self.plan.scheme
    }

    /// The length of the coded chunk, or `None` if it is no shorter than `elements`. Adds to `expected` what the plan
    /// says that its tiles take.
    fn try_encode(
        &self,
        elements: &[u8],
        (out, expected): (&mut [u8], &mut usize),
        memory: &mut ThreadMemory,
        cx: &ChunkCx,
    ) -> Result<Option<usize>> {
        let (field_layout, range) = (self.scheme().field_layout, cx.range());
        let stream_count = self.tables.iter().flatten().count();
        let mut room = grown(&mut memory.streams, stream_count * range.len())?.chunks_exact_mut(range.len());
        let mut stream_of = |field: usize| {
            self.tables.get(field).and_then(|tables| tables.as_ref().and_then(|_| room.next()))
        };
        let joint = self.scheme().joint_code();
        let joint = joint.map(|code| JointWriter::new(code, cx.isa, range.len(), &mut memory.joint));
        let buffers = TileBuffers::new(&mut memory.buffers, field_layout, range.len())?;
        let streams = std::array::from_fn(|field| (stream_of(field).unwrap_or_default(), 0));
        let mut writer =
            TileWriter::new(&self.plan, cx.isa, buffers, (streams, joint.transpose()?), expected);
        let mut at = if self.scheme().has_streams() { size_of::<u32>() } else { 0 };
        for (start, tile) in range.step_by(TILE_LEN).zip(elements.chunks(TILE_LEN * field_layout.width())) {
            at += writer.write(start, tile, &mut out[at..]);
            if at >= elements.len() {
                return Ok(None);
            }
        }
        if self.scheme().has_streams() {
            out[..size_of::<u32>()].copy_from_slice(&(at as u32).to_le_bytes());
        }
        for (tables, (symbols, len)) in self.tables.iter().zip(writer.streams) {
            let Some(tables) = tables else { continue };
            at += write_varint(&mut out[at..], len as u64);
            if len > 0 {
                let scratch = grown(&mut memory.rans, byte_rans::scratch_len(len))?;
                let (states, room) = (
                    byte_rans::state_count(at / 4 + len / 8),
                    out.get_mut(at..elements.len()).unwrap_or_default(),
                );
                let Some(written) = byte_rans::encode(cx.isa, tables, &symbols[..len], states, scratch, room)
                else {
                    return Ok(None);
                };
                at += written;
            }
        }
        let rest = writer.joint.map_or(Some(0), |joint| joint.finish(&mut out[at..]));
        Ok(rest.map(|rest| at + rest).filter(|&len| len < elements.len()))
    }
}

impl ChunkEncoder for Encoder {
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    /// A tile can start just short of the raw length, and try its last field before it gives up.
    fn max_len(&self, len: usize) -> usize {
        let (field_layout, tile) = (self.scheme().field_layout, len.min(TILE_LEN));
        let last_tile = field_layout.field_count() * tile
            + 2 * Bitmap::room(tile)
            + PrefixCode::room(tile).max(Parts::room(tile))
            + Rows::SCALES_ROOM;
        len * field_layout.width() + last_tile + 2 * PADDING
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let elements = values.bytes();
        out[0] = patterns::TILES;
        let mut expected = 0;
        let coded = cx.scratch(|memory: &mut ThreadMemory, cx| {
            self.try_encode(elements, (&mut out[1..], &mut expected), memory, cx)
        })?;
        if cx.range().end < cx.layout().len() {
            // The last tile has fetched the next chunk's first.
            cx.upcoming =
                Prefetcher::after(elements, 0).skip_bytes(TILE_LEN * self.scheme().field_layout.width());
        }
        let mut len = coded.map_or(elements.len(), |len| 1 + len);
        let would_pay = |reach| repeats::would_pay(elements, len, cx.layout(), reach);
        let reach =
            if cx.index().is_multiple_of(CHUNKS_PER_WIDE_SEARCH) { Reach::Anywhere } else { self.reach };
        let (tiles_len, mut may_repeat) = (len, would_pay(reach));
        let others_would_miss = may_repeat
            && reach != self.reach
            && cx.range().len() < cx.layout().len()
            && !would_pay(self.reach);
        for &(pattern, least) in &self.patterns {
            if len <= least {
                break;
            }
            len = pattern.encode_if_shorter(elements, &mut out[..len], cx)?;
            // Where each row has a scale of its own, a few rows fit a palette and a chunk does not.
            may_repeat |= (pattern, least) == (Pattern::Palette, 0) && len == tiles_len;
        }
        // Planes were tried and some pattern won, so Zstandard has seen the repeats already.
        may_repeat &= len == tiles_len || !self.patterns.contains(&(Pattern::PlanesRepeat, 0));
        let before = len;
        for pattern in
            repeats::PATTERNS.iter().filter(|&&pattern| may_repeat && !self.patterns.contains(&(pattern, 0)))
        {
            len = pattern.encode_if_shorter(elements, &mut out[..len], cx)?;
        }
        if others_would_miss && len < before {
            self.missed_repeats.store(true, Ordering::Relaxed);
        }
        if let Some(excess) = self.excess_bytes.as_ref().filter(|_| len == tiles_len) {
            excess.fetch_add(len.saturating_sub(expected), Ordering::Relaxed);
        }
        if len == elements.len() {
            out[..len].copy_from_slice(elements);
        } else if out[0] == patterns::TILES {
            self.tile_bytes.fetch_add(len, Ordering::Relaxed);
        }
        Ok(len)
    }

    /// Searches further if that found repeats. Plans again if the sample misled. Drops the scheme if patterns took its place, and it is then a fair part
    /// of the frame.
    fn revise(&mut self, encoded_len: usize, input: &TensorView, cx: &mut PlanCx) -> Result<bool> {
        if std::mem::take(self.missed_repeats.get_mut()) {
            (self.reach, *self.tile_bytes.get_mut()) = (Reach::Anywhere, 0);
            self.excess_bytes.iter_mut().for_each(|excess| *excess.get_mut() = 0);
            return Ok(true);
        }
        let excess = self.excess_bytes.take().map_or(0, AtomicUsize::into_inner);
        if excess > input.layout().byte_len() / BYTES_PER_EXCESS {
            cx.side_info().clear();
            *self = planner::plan(input, Effort::Small, cx)?;
            return Ok(true);
        }
        let (scheme_len, tile_bytes) = (cx.side_info().len(), *self.tile_bytes.get_mut());
        let has_patterns = encoded_len > 2 * tile_bytes + scheme_len;
        if !has_patterns || tile_bytes >= scheme_len || scheme_len * BYTES_PER_SCHEME_BYTE < encoded_len {
            return Ok(false);
        }
        cx.side_info().clear();
        let standard = Self::new(EncoderPlan::standard(self.scheme().field_layout));
        *self = Self { patterns: std::mem::take(&mut self.patterns), ..standard };
        Ok(true)
    }
}
