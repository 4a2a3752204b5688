//! Writing the tiles of a chunk.

use super::encode::EncoderPlan;
use crate::codecs::exact::format::joint::JointWriter;
use crate::codecs::exact::format::patched;
use crate::codecs::exact::format::scheme::FieldCoder;
use crate::codecs::exact::format::tile::{Mode, TileBuffers, TileHeader, Zeros};
use crate::codecs::exact::kernels::exponents::Direction;
use crate::codecs::exact::kernels::joint::Scales;
use crate::entropy::{Bitmap, PrefixCode, bit_planes, bitmap};
use crate::simd::byte_split::{self, MAX_FIELDS};
use crate::simd::{Isa, Prefetcher};

/// Leaving zeros out takes several passes, which pay once one element in so many is a zero.
const ELEMENTS_PER_ZERO: usize = 1024;
/// Weights in halves have up to one subnormal in so many, which must not set off that search in every tile.
const ELEMENTS_PER_SUBNORMAL: usize = 256;

/// A model that spends more on a few symbols of a tile is unlikely to shrink it.
const NOISE_BITS: f32 = 8.2;

pub(super) struct TileWriter<'a> {
    plan: &'a EncoderPlan,
    isa: Isa,
    buffers: TileBuffers<'a>,
    /// For each field, room for the symbols that rANS is to code, and how many there are so far.
    pub(super) streams: [(&'a mut [u8], usize); MAX_FIELDS],
    /// How many of the lowest fields the last tile stored raw. The next is likely to as well, so they are
    /// split straight into the output, and copied back if not.
    direct: usize,
    /// How many of the last tile's exponents were 0 in elements that were not, if it was searched in vain.
    subnormals: usize,
    /// For the output and the input.
    prefetchers: [Prefetcher; 2],
    pub(super) joint: Option<JointWriter<'a>>,
    /// The bytes that the plan gives the tiles so far.
    expected: &'a mut usize,
}

impl<'a> TileWriter<'a> {
    pub(super) fn new(
        plan: &'a EncoderPlan,
        isa: Isa,
        buffers: TileBuffers<'a>,
        (streams, joint): ([(&'a mut [u8], usize); MAX_FIELDS], Option<JointWriter<'a>>),
        expected: &'a mut usize,
    ) -> Self {
        let lower = &plan.coded_bits[..plan.scheme.field_layout.field_count() - 1];
        let direct = lower.iter().take_while(|&&bits| bits == 8.0).count();
        Self {
            plan,
            isa,
            buffers,
            streams,
            direct,
            subnormals: 0,
            prefetchers: Default::default(),
            joint,
            expected,
        }
    }

    /// Writes the tile whose first element is the tensor's `start`th, and counts the bytes.
    pub(super) fn write(&mut self, start: usize, elements: &[u8], out: &mut [u8]) -> usize {
        let (isa, field_layout) = (self.isa, self.plan.scheme.field_layout);
        let (len, top) = (elements.len() >> field_layout.width().ilog2(), field_layout.field_count() - 1);
        let (header_bytes, out) = out.split_at_mut(TileHeader::len(field_layout));

        // Memory is kept busy throughout: with the next tile, and with the place of its raw fields.
        let (joint, bits) = (self.plan.scheme.joint_code(), self.plan.coded_bits[..=top].iter().sum::<f32>());
        let is_wide = field_layout.width() > 2;
        let steps =
            usize::from(is_wide) * len / 64 + if joint.is_some() { len / 64 } else { PrefixCode::steps(len) };
        let later = &out[self.direct * len..];
        let later = &later[..later.len().min(bits as usize * len / 8)];
        self.prefetchers = [Prefetcher::over(later, steps), Prefetcher::after(elements, steps)];

        let mut targets = self.buffers.fields.each_mut().map(|field| &mut **field);
        targets
            .iter_mut()
            .zip(out.chunks_exact_mut(len))
            .take(self.direct)
            .for_each(|(target, place)| *target = place);
        byte_split::split(isa, field_layout, elements, &mut targets, &mut self.prefetchers);

        let enough = len / ELEMENTS_PER_ZERO + 1;
        let rows = self.plan.scheme.sections.find(start);
        let measured = rows
            .map(|(rows, start)| rows.measure(isa, (start, len), joint.is_some(), self.buffers.fields[top]));
        let counted = || self.buffers.count_zero_exponents(isa, field_layout, len);
        let zero_exponents =
            if self.plan.omits_zeros { measured.as_ref().map_or_else(counted, |it| it.1) } else { 0 };
        let may_have_zeros = zero_exponents >= enough + 2 * self.subnormals.min(len / ELEMENTS_PER_SUBNORMAL);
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
        // Bitmaps are too large to move about for a tile that has none.
        let (mut found, mut kept, mut count) = (None, None, len);
        if may_have_zeros {
            let Zeros { all, negative } = found.insert(self.buffers.find_zeros(isa, field_layout, len));
            let zeros = all.count(isa);
            self.subnormals = zero_exponents - zeros;
            if zeros >= enough {
                header = TileHeader::WITHOUT_ZEROS;
                for bitmap in std::iter::once(&*all).chain(&*negative) {
                    let written = bitmap.write(isa, &mut out[at..]);
                    (at, *self.expected) = (at + written, *self.expected + written);
                }
                all.invert();
                (kept, count, self.subnormals) = (Some(&*all), len - zeros, 0);
            }
        }

        *self.expected += header_bytes.len() + (bits * count as f32) as usize / 8;
        if count > 0 {
            let (scales, mut is_joint) = (measured.as_ref().map(|(scales, _)| scales), false);
            if let (None, Some((rows, start)), Some(scales)) = (joint, rows, scales) {
                let TileBuffers { fields, spares } = &mut self.buffers;
                rows.predict(isa, (start, len), scales, Direction::Subtract, (fields[top], spares[0]));
                self.buffers.adopt_spare(top);
            }
            if let Some(kept) = kept {
                (self.direct..=top).for_each(|field| self.buffers.keep(isa, field, kept));
            }
            if let (Some(code), Some((rows, start)), Some(scales)) = (joint, rows, scales) {
                let TileBuffers { fields, spares: [spare, _] } = &mut self.buffers;
                let columns = rows.kept_columns(isa, (start, kept), spare);
                let (lower, exponents) = fields.split_at_mut(top);
                let below = if self.direct == top { &mut out[at - len..at] } else { &mut *lower[top - 1] };
                is_joint = !is_constant(isa, &exponents[0][..count]);
                if let Some(joint) = self.joint.as_mut().filter(|_| is_joint) {
                    let scales = Scales { len: count, groups: &scales.of_groups(kept), columns };
                    joint.split(scales, exponents[0], below, &mut self.prefetchers);
                } else if let Some(columns) = columns {
                    code.apply_columns(&columns[..count], Direction::Subtract, [below, exponents[0]]);
                }
            }
            for field in self.direct..top + usize::from(!is_joint) {
                let (mode, written) = self.write_field(field, count, &mut out[at..]);
                header.set_mode(field, mode);
                at += written;
            }
            if let Some(scales) = scales.filter(|_| joint.is_none() || is_joint) {
                at += scales.write(&mut out[at..]);
            }
            if let Some(joint) = self.joint.as_mut().filter(|_| is_joint) {
                header.set_mode(top, Mode::Coded);
                at += joint.write_tile(count, &mut out[at..]);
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
            // A stream cannot be taken back, and a model of mixed rows would make more of those that are noise.
            FieldCoder::Rans(model)
                if expected_len < plain_len && varying != 0 && model.sampled_bits(bytes) < NOISE_BITS =>
            {
                let (stream, count) = &mut self.streams[field];
                stream[*count..][..len].copy_from_slice(bytes);
                *count += len;
                return (Mode::Coded, 0);
            }
            FieldCoder::PrefixCode(code) if varying != 0 => {
                let written = code.encode(isa, padded, len, [spare, other], out, &mut self.prefetchers);
                if written < plain_len {
                    return (Mode::Coded, written);
                }
            }
            FieldCoder::None => {
                let rare = varying & rare_bits(bytes);
                if rare != 0
                    && let Some(written) =
                        patched::write(isa, (padded, len), [varying & !rare, rare], (out, plain_len), spare)
                {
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

fn is_constant(isa: Isa, bytes: &[u8]) -> bool {
    bytes.iter().take(8).all(|&byte| byte == bytes[0]) && bit_planes::varying_bits(isa, bytes) == 0
}

/// Whether a look at a few places finds eight zeros in a row.
fn has_zero_run(bytes: &[u8]) -> bool {
    let words = bytes.as_chunks::<8>().0;
    words.iter().step_by(words.len() / 8 + 1).any(|word| *word == [0; 8])
}

/// The bits that no byte has in one of three short runs.
fn rare_bits(bytes: &[u8]) -> u8 {
    let runs = bytes.as_chunks::<32>().0;
    let lacking = |run: &[u8; 32]| !run.iter().fold(0, |any, byte| any | byte);
    [runs.first(), runs.get(runs.len() / 2), runs.last()]
        .into_iter()
        .flatten()
        .fold(0, |rare, run| rare | lacking(run))
}

fn is_noise(isa: Isa, bytes: &[u8]) -> bool {
    bit_planes::varying_bits(isa, bytes) == 0xFF && rare_bits(bytes) == 0 && !has_zero_run(bytes)
}
