//! Reading chunks.

use super::joint::JointReader;
use super::scheme::{FieldCoder, Scheme};
use super::tile::{Mode, TILE_LEN, ThreadMemory, TileBuffers, TileHeader, Zeros};
use super::{patched, patterns};
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, Domain, ValuesMut};
use crate::codecs::exact::kernels::exponents::Direction;
use crate::codecs::exact::kernels::joint::Scales;
use crate::entropy::byte_rans::{self, DecodeTable};
use crate::entropy::{Bitmap, PrefixCode, bit_planes, bitmap};
use crate::error::{Result, ensure, error};
use crate::exec::grown;
use crate::simd::byte_split::{self, MAX_FIELDS};
use crate::simd::{Batch, Isa, Prefetcher, Store, update};
use crate::wire::Reader;

pub(crate) struct Decoder {
    scheme: Scheme,
    /// For each field that rANS codes.
    tables: Vec<Option<DecodeTable>>,
    /// Whether the payload version has patched fields.
    has_patches: bool,
}

impl Decoder {
    pub(crate) fn open(cx: &DecodeCx) -> Result<Self> {
        let scheme = Scheme::read(cx)?;
        let tables = scheme.models().map(|model| model.map(DecodeTable::new)).collect();
        Ok(Self { scheme, tables, has_patches: cx.payload_version() > 1 })
    }

    /// Decodes the rANS streams into `room`.
    fn read_streams<'a>(
        &self,
        isa: Isa,
        reader: &mut Reader,
        len: usize,
        room: &'a mut [u8],
    ) -> Result<[&'a [u8]; MAX_FIELDS]> {
        let mut streams = [&[][..]; MAX_FIELDS];
        let coded = streams
            .iter_mut()
            .zip(&self.tables)
            .filter_map(|(stream, tables)| Some((stream, tables.as_ref()?)));
        for ((stream, tables), room) in coded.zip(room.chunks_exact_mut(len)) {
            let count = reader.varint()?;
            ensure!(count <= len, Corrupt, "a stream has {count} symbols for {len} elements");
            if count > 0 {
                byte_rans::decode(isa, tables, reader, &mut room[..count])?;
            }
            *stream = &room[..count];
        }
        Ok(streams)
    }

    fn decode_tiles(
        &self,
        payload: &[u8],
        out: &mut [u8],
        memory: &mut ThreadMemory,
        cx: &ChunkCx,
    ) -> Result<()> {
        let (field_layout, range) = (self.scheme.field_layout, cx.range());
        let room = grown(&mut memory.streams, self.tables.iter().flatten().count() * range.len())?;
        let mut rest = Reader::new(payload, "the payload");
        let tiles_len = match self.scheme.has_streams() {
            true => (rest.u32()? as usize).wrapping_sub(size_of::<u32>()),
            false => payload.len(),
        };
        let tiles = rest.take(tiles_len)?;
        let streams = self.read_streams(cx.isa, &mut rest, range.len(), room)?;
        let joint = match self.scheme.joint_code() {
            Some(code) => Some(JointReader::new(code, cx.isa, (rest, range.len()), &mut memory.joint)?),
            None => rest.finish().map(|()| None)?,
        };
        let mut reader = TileReader {
            scheme: &self.scheme,
            has_patches: self.has_patches,
            isa: cx.isa,
            buffers: TileBuffers::new(&mut memory.buffers, field_layout, range.len())?,
            streams: streams.map(|stream| Reader::new(stream, "a stream of symbols")),
            joint,
            tiles: Reader::new(tiles, "the payload"),
            prefetchers: [
                Prefetcher::after(
                    payload,
                    prefetch_steps(&self.scheme, range.len()) + out.len() / byte_split::BYTES_PER_STEP,
                ),
                Prefetcher::default(),
            ],
        };
        let batch = Batch::new(cx.isa, cx.store);
        for (start, out) in range.step_by(TILE_LEN).zip(out.chunks_mut(TILE_LEN * field_layout.width())) {
            reader.read(start, out, &batch)?;
        }
        reader.streams.into_iter().try_for_each(Reader::finish)?;
        reader.joint.map(JointReader::finish).transpose()?;
        reader.tiles.finish()
    }
}

impl ChunkDecoder for Decoder {
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        let out = out.bytes();
        if payload.len() == out.len() {
            update::copy(cx.isa, payload, out, cx.store);
            return Ok(());
        }
        let mut reader = Reader::new(payload, "the payload");
        match reader.u8()? {
            patterns::TILES => {
                cx.scratch(|memory: &mut ThreadMemory, cx| self.decode_tiles(reader.rest(), out, memory, cx))
            }
            tag => patterns::decode(tag, reader.rest(), out, cx),
        }
    }
}

/// About how many steps decoding the top field of `len` elements takes of each prefetcher.
fn prefetch_steps(scheme: &Scheme, len: usize) -> usize {
    if scheme.joint_code().is_some() { len / 32 } else { PrefixCode::steps(len) }
}

struct TileReader<'a> {
    scheme: &'a Scheme,
    has_patches: bool,
    isa: Isa,
    buffers: TileBuffers<'a>,
    streams: [Reader<'a>; MAX_FIELDS],
    joint: Option<JointReader<'a>>,
    tiles: Reader<'a>,
    /// For the bytes after this payload, which are likely to be the next, and for the tile's output.
    prefetchers: [Prefetcher; 2],
}

impl<'a> TileReader<'a> {
    /// Decodes the next tile, whose first element is the tensor's `start`th.
    fn read<'b>(&mut self, start: usize, out: &'b mut [u8], batch: &Batch<'b>) -> Result<()> {
        let (isa, field_layout) = (self.isa, self.scheme.field_layout);
        let (len, top) = (out.len() / field_layout.width(), field_layout.field_count() - 1);
        let header = TileHeader(
            self.tiles
                .take(TileHeader::len(field_layout))?
                .iter()
                .rfold(0, |word, &byte| word << 8 | u32::from(byte)),
        );
        // Bitmaps are too large to move about for a tile that has none.
        let (mut zeros, mut kept) = (None, None);
        if header.omits_zeros() {
            kept = Some(zeros.insert(self.read_zeros(len)?).all.inverted());
        }
        let count = kept.as_ref().map_or(len, |kept| kept.count(isa));

        let (joint, rows) =
            (self.scheme.joint_code(), self.scheme.sections.find(start).filter(|_| count > 0));
        // Decoding the fields hides the wait for the memory that they are then joined into.
        let steps = prefetch_steps(self.scheme, len);
        self.prefetchers[1] = Prefetcher::over(if batch.store() == Store::Cached { out } else { &[] }, steps);
        // A field that needs no work is read where it lies.
        let mut in_place = [None; MAX_FIELDS];
        let is_joint = count > 0 && joint.is_some() && header.mode(top) == Mode::Coded;
        for (field, bytes) in in_place[..if is_joint { top } else { top + 1 }].iter_mut().enumerate() {
            *bytes =
                if count == 0 { Some(&[][..]) } else { self.read_field(field, header.mode(field), count)? };
        }
        if let (Some(code), Some((rows, start))) = (joint, rows) {
            // The joint kernel alone can read the field below where it lies, and only in whole groups.
            if !(is_joint && count.is_multiple_of(64)) {
                (top - 1..=top).for_each(|field| self.buffers.copy_in(field, in_place[field].take()));
            }
            let TileBuffers { fields, spares: [restored, spare] } = &mut self.buffers;
            let columns = rows.kept_columns(isa, (start, kept.as_ref()), spare);
            let [below, exponents] = fields.get_disjoint_mut([top - 1, top]).expect("floats have two fields");
            if let Some(joint) = self.joint.as_mut().filter(|_| is_joint) {
                let groups = &rows.read_scales((start, len), true, &mut self.tiles)?.of_groups(kept.as_ref());
                let inputs = (&mut self.tiles, in_place[top - 1].take().unwrap_or(below));
                let scales = Scales { len: count, groups, columns };
                joint.read_tile(scales, inputs, [exponents, restored], &mut self.prefetchers)?;
                self.buffers.adopt_spare(top - 1);
            } else if let Some(columns) = columns {
                code.apply_columns(&columns[..count], Direction::Add, [below, exponents]);
            }
        }
        if let Some(kept) = &kept {
            for (field, bytes) in in_place.iter_mut().enumerate().take(top + 1) {
                let TileBuffers { fields, spares } = &mut self.buffers;
                bitmap::expand(isa, bytes.take().unwrap_or(fields[field]), kept.words(), spares[0]);
                self.buffers.adopt_spare(field);
            }
        }
        if let (None, Some((rows, start))) = (joint, rows) {
            self.buffers.copy_in(top, in_place[top].take());
            let TileBuffers { fields, spares } = &mut self.buffers;
            let scales = rows.read_scales((start, len), false, &mut self.tiles)?;
            rows.predict(isa, (start, len), &scales, Direction::Add, (fields[top], spares[0]));
            zeros.iter().for_each(|zeros| bitmap::fill(isa, zeros.all.words(), 0, spares[0]));
            self.buffers.adopt_spare(top);
        }
        if let (Some(Zeros { negative: Some(negative), .. }), Some(sign)) = (&zeros, field_layout.sign_bit())
        {
            bitmap::fill(isa, negative.words(), sign, self.buffers.fields[top - 1]);
        }
        let sources = std::array::from_fn(|field| in_place[field].unwrap_or(self.buffers.fields[field]));
        byte_split::join(isa, field_layout, &sources, out, batch, &mut self.prefetchers[0]);
        Ok(())
    }

    fn read_zeros(&mut self, len: usize) -> Result<Zeros> {
        let all = Bitmap::read(&mut self.tiles, len)?;
        let negative =
            self.scheme.field_layout.sign_bit().map(|_| Bitmap::read(&mut self.tiles, len)).transpose()?;
        Ok(Zeros { all, negative })
    }

    /// Decodes `len` bytes into the field's buffer, or returns them if they are stored as they are.
    fn read_field(&mut self, field: usize, mode: Mode, len: usize) -> Result<Option<&'a [u8]>> {
        let (isa, reader, buffer) = (self.isa, &mut self.tiles, &mut *self.buffers.fields[field]);
        match (mode, &self.scheme.coders[field]) {
            (Mode::Raw, _) => return reader.take(len).map(Some),
            (Mode::Coded, FieldCoder::Rans(_)) => return self.streams[field].take(len).map(Some),
            (Mode::Coded, FieldCoder::PrefixCode(code)) => {
                code.decode(isa, reader, len, buffer, self.buffers.spares[0], &mut self.prefetchers)?
            }
            (Mode::Coded, FieldCoder::None) if self.has_patches => patched::read(isa, reader, len, buffer)?,
            (Mode::Coded, FieldCoder::None | FieldCoder::Joint(_)) => {
                return Err(error!(Corrupt, "field {field} is coded, but has no coder"));
            }
            (Mode::Packed, _) => bit_planes::unpack(isa, reader, len, buffer)?,
            (Mode::Sparse, _) => {
                let filled = Bitmap::read(reader, len)?;
                bit_planes::unpack(isa, reader, filled.count(isa), self.buffers.spares[0])?;
                bitmap::expand(isa, self.buffers.spares[0], filled.words(), buffer);
            }
        }
        Ok(None)
    }
}
