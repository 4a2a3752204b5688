//! Writing chunks.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::planner::{self, Effort};
use super::repeats;
use crate::codec::{ChunkCx, ChunkEncoder, Domain, PlanCx, Values};
use crate::codecs::exact::format::joint::JointCode;
use crate::codecs::exact::format::patterns::{self, Pattern};
use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::scheme::{FieldCoder, Scheme};
use crate::codecs::exact::format::tile::{Mode, TILE_LEN, ThreadMemory, TileBuffers, TileHeader, Zeros};
use crate::codecs::exact::kernels::exponents::Direction;
use crate::codecs::exact::kernels::joint::Parts;
use crate::entropy::byte_rans::{self, EncodeTable};
use crate::entropy::{Bitmap, PADDING, PrefixCode, bit_planes, bitmap};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::byte_split::{self, FieldLayout, MAX_FIELDS};
use crate::simd::{Isa, Prefetcher};
use crate::tensor::TensorView;
use crate::wire::write_varint;

/// Leaving zeros out takes several passes, which pay once one element in so many is a zero.
const ELEMENTS_PER_ZERO: usize = 1024;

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
    pub(super) patterns: Vec<Pattern>,
    /// The bytes of the chunks so far that needed the scheme.
    pub(super) tile_bytes: AtomicUsize,
    /// What those chunks, and any that stayed raw, took beyond the plan. `None` if no larger sample is to be had.
    pub(super) excess_bytes: Option<AtomicUsize>,
}

impl Encoder {
    pub(super) fn new(plan: EncoderPlan) -> Self {
        let tables = plan.scheme.models().map(|model| model.map(EncodeTable::new)).collect();
        Self { plan, tables, patterns: Vec::new(), tile_bytes: AtomicUsize::new(0), excess_bytes: None }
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
        let mut writer = TileWriter {
            plan: &self.plan,
            isa: cx.isa,
            buffers: TileBuffers::new(&mut memory.buffers, field_layout, range.len())?,
            streams: std::array::from_fn(|field| (stream_of(field).unwrap_or_default(), 0)),
            direct: self.plan.coded_bits[..field_layout.field_count() - 1]
                .iter()
                .take_while(|&&bits| bits == 8.0)
                .count(),
            prefetcher: Prefetcher::default(),
            parts: &mut memory.parts,
            expected,
        };
        let mut at = if stream_count > 0 { size_of::<u32>() } else { 0 };
        for (start, tile) in range.step_by(TILE_LEN).zip(elements.chunks(TILE_LEN * field_layout.width())) {
            at += writer.write(start, tile, &mut out[at..]);
            if at >= elements.len() {
                return Ok(None);
            }
        }
        if stream_count > 0 {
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
        Ok((at < elements.len()).then_some(at))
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
            + PrefixCode::room(tile).max(JointCode::room(tile))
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
        let mut len = coded.map_or(elements.len(), |len| 1 + len);
        let (tiles_len, mut may_repeat) = (len, repeats::would_pay(elements, len, cx.layout()));
        for pattern in &self.patterns {
            len = pattern.encode_if_shorter(elements, &mut out[..len], cx)?;
            // Where each row has a scale of its own, a few rows fit a palette and a chunk does not.
            may_repeat |= *pattern == Pattern::Palette && len == tiles_len;
        }
        for pattern in
            repeats::PATTERNS.iter().filter(|pattern| may_repeat && !self.patterns.contains(pattern))
        {
            len = pattern.encode_if_shorter(elements, &mut out[..len], cx)?;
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

    /// Plans again if the sample misled. Drops the scheme if patterns took its place, and it is then a fair part
    /// of the frame.
    fn revise(&mut self, encoded_len: usize, input: &TensorView, cx: &mut PlanCx) -> Result<bool> {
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

struct TileWriter<'a> {
    plan: &'a EncoderPlan,
    isa: Isa,
    buffers: TileBuffers<'a>,
    /// For each field, room for the symbols that rANS is to code, and how many there are so far.
    streams: [(&'a mut [u8], usize); MAX_FIELDS],
    /// How many of the lowest fields the last tile stored raw. The next is likely to as well, so they are
    /// split straight into the output, and copied back if not.
    direct: usize,
    /// Fetches the next tile.
    prefetcher: Prefetcher,
    parts: &'a mut Option<Box<Parts>>,
    /// The bytes that the plan gives the tiles so far.
    expected: &'a mut usize,
}

impl TileWriter<'_> {
    /// Writes the tile whose first element is the tensor's `start`th, and counts the bytes.
    fn write(&mut self, start: usize, elements: &[u8], out: &mut [u8]) -> usize {
        let (isa, field_layout) = (self.isa, self.plan.scheme.field_layout);
        let (len, top) = (elements.len() / field_layout.width(), field_layout.field_count() - 1);
        let (header_bytes, out) = out.split_at_mut(TileHeader::len(field_layout));

        let mut targets = self.buffers.fields.each_mut().map(|field| &mut **field);
        targets
            .iter_mut()
            .zip(out.chunks_exact_mut(len))
            .take(self.direct)
            .for_each(|(target, place)| *target = place);
        byte_split::split(isa, field_layout, elements, &mut targets);
        let joint = self.plan.scheme.joint_code();
        let steps = if joint.is_some() { len / 64 } else { PrefixCode::steps(len) };
        self.prefetcher = Prefetcher::after(elements, steps);

        let enough = len / ELEMENTS_PER_ZERO + 1;
        let may_have_zeros =
            self.plan.omits_zeros && self.buffers.count_zero_exponents(isa, field_layout, len) >= enough;
        let placed = out.chunks_exact(len).take(self.direct);
        // A joint code rewrites a field in whole groups.
        let needs_padding = joint.is_some() && !len.is_multiple_of(64);
        if may_have_zeros || needs_padding || !placed.clone().all(|bytes| is_noise(isa, bytes)) {
            for (field, bytes) in self.buffers.fields.iter_mut().zip(placed) {
                field[..len].copy_from_slice(bytes);
            }
            self.direct = 0;
        }
        let (mut header, mut at) = (TileHeader::default(), self.direct * len);
        let (mut zeros, mut kept, mut count) =
            (may_have_zeros.then(|| self.buffers.find_zeros(isa, field_layout, len)), None, len);
        if let Some(Zeros { all, negative }) = zeros.as_mut().filter(|zeros| zeros.all.count(isa) >= enough) {
            header = TileHeader::WITHOUT_ZEROS;
            for bitmap in std::iter::once(&*all).chain(&*negative) {
                let written = bitmap.write(isa, &mut out[at..]);
                (at, *self.expected) = (at + written, *self.expected + written);
            }
            all.invert();
            (kept, count) = (Some(&*all), all.count(isa));
        }

        let bits: f32 = self.plan.coded_bits[..=top].iter().sum();
        *self.expected += header_bytes.len() + (bits * count as f32) as usize / 8;
        if count > 0 {
            let (mut scales, mut is_joint) = (None, false);
            if let Some((rows, start)) = self.plan.scheme.sections.find(start) {
                let TileBuffers { fields, spares } = &mut self.buffers;
                let measured = scales.insert(rows.measure(isa, (start, len), joint.is_some(), fields[top]));
                let predicting = joint.is_none().then_some(&*measured);
                if rows.predict(isa, (start, len), predicting, Direction::Subtract, (fields[top], spares[0]))
                {
                    self.buffers.adopt_spare(top);
                }
            }
            if let Some(kept) = kept {
                (self.direct..=top).for_each(|field| self.buffers.keep(isa, field, kept));
            }
            if let (Some(code), Some(scales)) = (joint, &scales)
                && !is_constant(isa, &self.buffers.fields[top][..count])
            {
                let mut prefetch = prefetchers(&out[at..], elements.len(), steps, &mut self.prefetcher);
                let TileBuffers { fields, spares } = &mut self.buffers;
                let (lower, exponents) = fields.split_at_mut(top);
                let below = if self.direct == top { &mut out[at - len..at] } else { &mut *lower[top - 1] };
                let (buffers, parts) = ([below, exponents[0], spares[0]], self.parts.get_or_insert_default());
                code.split(isa, (scales, kept, count), buffers, parts, &mut prefetch);
                self.buffers.adopt_spare(top);
                is_joint = true;
            }
            for field in self.direct..top + usize::from(!is_joint) {
                let (mode, written) = self.write_field(field, count, &mut out[at..]);
                header.set_mode(field, mode);
                at += written;
            }
            if let Some(scales) = scales.filter(|_| joint.is_none() || is_joint) {
                at += scales.write(&mut out[at..]);
            }
            if let Some(parts) = self.parts.as_deref().filter(|_| is_joint) {
                header.set_mode(top, Mode::Coded);
                at += JointCode::write_parts(isa, parts, count, self.buffers.fields[top], &mut out[at..]);
            }
        }
        let stays_raw = |&field: &usize| {
            header.mode(field) == Mode::Raw && matches!(self.plan.scheme.coders[field], FieldCoder::None)
        };
        self.direct = if may_have_zeros { 0 } else { (0..top).take_while(stays_raw).count() };
        header_bytes.copy_from_slice(&header.0.to_le_bytes()[..header_bytes.len()]);
        header_bytes.len() + at
    }

    /// Writes the first `len` bytes of a field in the shortest mode that is worth trying.
    fn write_field(&mut self, field: usize, len: usize, out: &mut [u8]) -> (Mode, usize) {
        let (isa, padded, [spare, other]) =
            (self.isa, &*self.buffers.fields[field], &mut self.buffers.spares);
        let bytes = &padded[..len];
        let varying = bit_planes::varying_bits(isa, bytes);
        let plain_len = bit_planes::packed_len(len, varying).min(len);
        let coder = &self.plan.scheme.coders[field];
        let expected_len = match coder {
            FieldCoder::None => plain_len,
            _ => (self.plan.coded_bits[field] * len as f32) as usize / 8,
        };
        if varying != 0 && has_zero_run(bytes) {
            let filled = Bitmap::find(isa, bytes, 0).inverted();
            let (at, count) = (filled.write(isa, out), bitmap::compress(isa, padded, filled.words(), spare));
            let varying = bit_planes::varying_bits(isa, &spare[..count]);
            if at + bit_planes::packed_len(count, varying) < plain_len.min(expected_len) {
                return (Mode::Sparse, at + bit_planes::pack(isa, spare, count, varying, &mut out[at..]));
            }
        }
        match coder {
            FieldCoder::Rans(_) if expected_len < plain_len && varying != 0 => {
                let (stream, count) = &mut self.streams[field];
                stream[*count..][..len].copy_from_slice(bytes);
                *count += len;
                return (Mode::Coded, 0);
            }
            FieldCoder::PrefixCode(code) if varying != 0 => {
                let prefetcher = &mut prefetchers(
                    out,
                    len * self.plan.scheme.field_layout.width(),
                    PrefixCode::steps(len),
                    &mut self.prefetcher,
                );
                let written = code.encode(isa, padded, len, [spare, other], out, prefetcher);
                if written < plain_len {
                    return (Mode::Coded, written);
                }
            }
            _ => {}
        }
        if plain_len < len {
            return (Mode::Packed, bit_planes::pack(isa, padded, len, varying, out));
        }
        out[..len].copy_from_slice(bytes);
        (Mode::Raw, len)
    }
}

/// For the `bytes` of output that the next tile may take, and for its input.
fn prefetchers(out: &[u8], bytes: usize, steps: usize, input: &mut Prefetcher) -> [Prefetcher; 2] {
    [Prefetcher::over(&out[..out.len().min(bytes)], steps), std::mem::take(input)]
}

fn is_constant(isa: Isa, bytes: &[u8]) -> bool {
    bytes.iter().take(8).all(|&byte| byte == bytes[0]) && bit_planes::varying_bits(isa, bytes) == 0
}

/// Whether a look at a few places finds eight zeros in a row.
fn has_zero_run(bytes: &[u8]) -> bool {
    let words = bytes.as_chunks::<8>().0;
    words.iter().step_by(words.len() / 8 + 1).any(|word| *word == [0; 8])
}

fn is_noise(isa: Isa, bytes: &[u8]) -> bool {
    bit_planes::varying_bits(isa, bytes) == 0xFF && !has_zero_run(bytes)
}
