//! Reading the chunks of any quantiser.

use std::ops::Range;

use super::Family;
use super::encoder::FactorBuffers;
use super::format::{Format, IN_ROWS};
use super::granularity::RowBlocks;
use super::kernels::{self, CodeFormat, Runs, Sink};
use crate::codec::with_decoded_floats;
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, PieceWork, Pieces, ValuesMut};
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::exec::{Buffer, grown};
use crate::simd::update::add_scaled;
use crate::simd::{Isa, Store};
use crate::tensor::Storage;
use crate::wire::Reader;

pub(super) struct Decoder {
    family: Family,
    may_have_rows: bool,
    /// The side information, if there is any. Without it each chunk has a heading and scales of its own.
    channels: Option<Channels>,
}

struct Channels {
    format: Format,
    run: usize,
    factors: Storage<f32>,
}

/// A payload of the right length.
struct Chunk<'a> {
    format: Format,
    run: usize,
    row_blocks: Option<RowBlocks>,
    /// The codes, and then `scales`.
    body: &'a [u8],
    scales: &'a [u8],
}

impl Decoder {
    pub(super) fn open(family: Family, cx: &DecodeCx) -> Result<Self> {
        if cx.side_info().is_empty() {
            return Ok(Self { family, may_have_rows: cx.payload_version() > 1, channels: None });
        }
        let mut reader = Reader::new(cx.side_info(), "the table of scales");
        let (format, run) = Format::read_heading(&mut reader, family)?;
        let (stored, width, chunk_len) = (reader.rest(), format.scale.width(), cx.chunk_len());
        let whole = !stored.is_empty() && stored.len().is_multiple_of(width);
        ensure!(whole, Corrupt, "{} bytes are not a table of {width}-byte scales", stored.len());
        let aligned = chunk_len.is_multiple_of(16) || chunk_len == cx.layout().len();
        ensure!(aligned, Corrupt, "chunks of {chunk_len} values cannot share a table of scales");
        let mut factors = Storage::zeros(stored.len() / width)?;
        format.read_scales(cx.isa, stored, &mut factors);
        Ok(Self { family, may_have_rows: false, channels: Some(Channels { format, run, factors }) })
    }

    fn parse<'a>(&self, payload: &'a [u8], len: usize) -> Result<Chunk<'a>> {
        let mut reader = Reader::new(payload, "the payload");
        let in_rows = self.may_have_rows && payload.first() == Some(&IN_ROWS);
        let row = in_rows.then(|| reader.u8().and_then(|_| reader.varint())).transpose()?;
        ensure!(row != Some(0), Corrupt, "a row has no values");
        let (format, run) = match &self.channels {
            Some(channels) => (channels.format, channels.run),
            None => Format::read_heading(&mut reader, self.family)?,
        };
        let row_blocks = row.map(|row| RowBlocks { block: run, row });
        let blocks = row_blocks.map_or(len.div_ceil(run), |blocks| blocks.count(len));
        let (body, count) = (reader.rest(), if self.channels.is_some() { 0 } else { blocks });
        reader.take(format.code_format.packed_len(len))?;
        let scales = reader.take(count * format.scale.width())?;
        reader.finish()?;
        Ok(Chunk { format, run, row_blocks, body, scales })
    }

    /// Lends `work` a chunk with the factors of its scales.
    fn with_codes<R>(
        &self,
        payload: &[u8],
        cx: &mut ChunkCx,
        work: impl FnOnce(Codes, &mut ChunkCx) -> Result<R>,
    ) -> Result<R> {
        let Chunk { format, run, row_blocks, body, scales } = self.parse(payload, cx.range().len())?;
        cx.with_spare(|buffers: &mut FactorBuffers, cx| {
            let (runs, skew) = match &self.channels {
                Some(channels) => (Runs::new(&channels.factors, run), cx.range().start),
                None => {
                    let factors = grown(&mut buffers.blocks, scales.len() / format.scale.width())?;
                    format.read_scales(cx.isa, scales, factors);
                    match row_blocks {
                        None => (Runs::new(factors, run), 0),
                        Some(blocks) => {
                            let per_value = grown(&mut buffers.per_value, cx.range().len())?;
                            blocks.spread(factors, per_value);
                            (Runs::new(per_value, 1), 0)
                        }
                    }
                }
            };
            let room = grown(&mut buffers.spread, Runs::ROOM)?;
            work(Codes { isa: cx.isa, format: format.code_format, body, runs, skew, room }, cx)
        })
    }

    fn decode_to(&self, payload: &[u8], sink: Sink, out: &mut [f32], cx: &mut ChunkCx) -> Result<usize> {
        self.with_codes(payload, cx, |mut codes, _| Ok(codes.decode(0, sink, out)))
    }
}

/// A chunk that is ready to decode.
struct Codes<'a> {
    isa: Isa,
    format: CodeFormat,
    body: &'a [u8],
    runs: Runs<'a>,
    /// The place of the chunk's first value in `runs`.
    skew: usize,
    room: &'a mut [f32],
}

impl Codes<'_> {
    /// Decodes from value `start` on. Returns how many of the values that it added are not zero.
    fn decode(&mut self, start: usize, sink: Sink, out: &mut [f32]) -> usize {
        let (&mut Self { isa, format, body, runs, skew, .. }, mut added) = (&mut *self, 0);
        for (at, out) in (start..).step_by(runs.reach()).zip(out.chunks_mut(runs.reach())) {
            let factors = runs.spread(isa, at + skew, out.len(), self.room);
            added += kernels::decode(isa, format, &body[format.packed_len(at)..], factors, sink, out);
        }
        added
    }
}

impl Pieces for (Codes<'_>, &mut Buffer<f32>) {
    fn read(&mut self, piece: Range<usize>) -> Result<&[f32]> {
        let (codes, values) = (&mut self.0, grown(self.1, piece.len())?);
        codes.decode(piece.start, Sink::Write(Store::Cached), values);
        Ok(values)
    }
}

impl ChunkDecoder for Decoder {
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        self.decode_to(payload, Sink::Write(cx.store), out.floats(), cx).map(drop)
    }

    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        self.parse(payload, cx.range().len()).map(drop)
    }

    fn accumulate(&self, payload: &[u8], scale: f32, sum: &mut [f32], cx: &mut ChunkCx) -> Result<usize> {
        if cx.layout().type_ex() == TypeEx::Float {
            return self.decode_to(payload, Sink::Add(scale), sum, cx);
        }
        // What is added must first be rounded to the tensor's own type.
        let isa = cx.isa;
        with_decoded_floats(self, payload, cx, |values| add_scaled(isa, values, scale, sum))
    }

    fn in_pieces(&self, payload: &[u8], _: &[u8], cx: &mut ChunkCx, work: PieceWork) -> Result<()> {
        self.with_codes(payload, cx, |codes, cx| {
            cx.with_spare(|values: &mut Buffer<f32>, cx| work(&mut (codes, values), cx))
        })
    }
}
