//! Writing chunks.

use crate::codec::{ChunkCx, ChunkEncoder, Domain, Values};
use crate::codecs::exact::format::patterns::{self, Pattern};
use crate::codecs::exact::format::rows::Rows;
use crate::codecs::exact::format::scheme::{FieldCoder, Scheme};
use crate::codecs::exact::format::tile::{Mode, TILE_LEN, ThreadMemory, TileBuffers, TileHeader, Zeros};
use crate::entropy::byte_rans::{self, EncodeTable};
use crate::entropy::{Bitmap, PADDING, PrefixCode, bit_planes, bitmap};
use crate::error::Result;
use crate::exec::grown;
use crate::simd::byte_split::{self, MAX_FIELDS};
use crate::simd::{Isa, Prefetcher};
use crate::wire::write_varint;

/// Leaving zeros out takes several passes, which pay once one element in so many is a zero.
const ELEMENTS_PER_ZERO: usize = 1024;

/// A scheme, and what guides an encoder in using it.
pub(super) struct EncoderPlan {
    pub(super) scheme: Scheme,
    /// Whether tiles that have zeros leave them out.
    pub(super) omits_zeros: bool,
    /// What each field's coder is expected to spend on a symbol.
    pub(super) coded_bits: [f32; MAX_FIELDS],
}

pub(crate) struct Encoder {
    plan: EncoderPlan,
    /// For each field that rANS codes.
    tables: Vec<Option<EncodeTable>>,
    /// What each chunk is tried as, besides tiles.
    pub(super) pattern: Option<Pattern>,
}

impl Encoder {
    pub(super) fn new(plan: EncoderPlan) -> Self {
        let tables = plan.scheme.models().map(|model| model.map(EncodeTable::new)).collect();
        Self { plan, tables, pattern: None }
    }

    pub(super) fn scheme(&self) -> &Scheme {
        &self.plan.scheme
    }

    /// The length of the coded chunk, or `None` if it is no shorter than `elements`.
    fn try_encode(
        &self,
        elements: &[u8],
        out: &mut [u8],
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
            + PrefixCode::room(tile)
            + Rows::SCALES_ROOM;
        len * field_layout.width() + last_tile + 2 * PADDING
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let elements = values.bytes();
        out[0] = patterns::TILES;
        let coded =
            cx.scratch(|memory: &mut ThreadMemory, cx| self.try_encode(elements, &mut out[1..], memory, cx))?;
        let mut len = coded.map_or(elements.len(), |len| 1 + len);
        if let Some(pattern) = self.pattern {
            len = pattern.encode_if_shorter(elements, &mut out[..len], cx)?;
        }
        if len == elements.len() {
            out[..len].copy_from_slice(elements);
        }
        Ok(len)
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
        self.prefetcher = Prefetcher::after(elements, PrefixCode::steps(len));

        let enough = len / ELEMENTS_PER_ZERO + 1;
        let may_have_zeros =
            self.plan.omits_zeros && self.buffers.count_zero_exponents(isa, field_layout, len) >= enough;
        let placed = out.chunks_exact(len).take(self.direct);
        if may_have_zeros || !placed.clone().all(|bytes| is_noise(isa, bytes)) {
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
                at += bitmap.write(isa, &mut out[at..]);
            }
            all.invert();
            (kept, count) = (Some(&*all), all.count(isa));
        }

        if count > 0 {
            let mut scales = ([0; Rows::SCALES_ROOM], 0);
            if let Some((rows, start)) = self.plan.scheme.sections.find(start) {
                let TileBuffers { fields, spares } = &mut self.buffers;
                scales.1 = rows.subtract(isa, (start, len), fields[top], spares[0], &mut scales.0);
                self.buffers.adopt_spare(top);
            }
            for field in self.direct..=top {
                if let Some(kept) = kept {
                    self.buffers.keep(isa, field, kept);
                }
                let (mode, written) = self.write_field(field, count, &mut out[at..]);
                header.set_mode(field, mode);
                at += written;
            }
            out[at..][..scales.1].copy_from_slice(&scales.0[..scales.1]);
            at += scales.1;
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
                let next_output = &out[..out.len().min(self.plan.scheme.field_layout.width() * len)];
                let prefetcher = &mut [
                    Prefetcher::over(next_output, PrefixCode::steps(len)),
                    std::mem::take(&mut self.prefetcher),
                ];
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

/// Whether a look at a few places finds eight zeros in a row.
fn has_zero_run(bytes: &[u8]) -> bool {
    let words = bytes.as_chunks::<8>().0;
    words.iter().step_by(words.len() / 8 + 1).any(|word| *word == [0; 8])
}

fn is_noise(isa: Isa, bytes: &[u8]) -> bool {
    bit_planes::varying_bits(isa, bytes) == 0xFF && !has_zero_run(bytes)
}
