//! Opening a frame, and decoding its chunks.

use super::blocks::Cursor;
use super::chunk::Chunk;
use super::factors;
use super::header::{self, QuantiserHeader};
use super::patches::{self, Patches};
use super::transform::Transform;
use super::values::ChunkValues;
use crate::codec::{
    ChunkCx, ChunkDecoder, DecodeCx, Domain, PieceWork, ValuesMut, in_decoded_pieces, with_decoded_floats,
};
use crate::codecs::noop::Verbatim;
use crate::element::TypeEx;
use crate::entropy::context_rans::StreamLayout;
use crate::error::{Result, ensure};
use crate::simd::{Isa, Store, update};
use crate::tensor::Layout;
use crate::wire::Reader;

enum TensorHeader {
    Stored,
    Filled(f32),
    Coded(Box<QuantiserHeader>, Option<Transform>),
}

impl TensorHeader {
    fn read(isa: Isa, version: u8, reader: &mut Reader, layout: &Layout) -> Result<Self> {
        let streams = if version >= 3 { StreamLayout::Split } else { StreamLayout::Interleaved };
        Ok(match reader.u8()? {
            header::STORED => Self::Stored,
            header::ZEROS => Self::Filled(0.0),
            header::NOT_FINITE => Self::Filled(f32::NAN),
            first @ (header::OFFSET | header::PALETTE) if version >= 2 => {
                let transform = Transform::read(first, reader)?;
                let quantiser = QuantiserHeader::read(reader.u8()?, reader, layout.len(), streams)?;
                Self::Coded(Box::new(quantiser), Some(transform))
            }
            first => {
                let quantiser = QuantiserHeader::read(first, reader, layout.len(), streams)?;
                let product =
                    (first & header::HAS_FACTORS != 0).then(|| factors::read(isa, reader, layout, streams));
                Self::Coded(Box::new(quantiser), product.transpose()?.map(Transform::Factors))
            }
        })
    }

    /// Fails when decoding would, without making values.
    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        let (type_ex, range) = (cx.layout().type_ex(), cx.range());
        match self {
            Self::Stored => Verbatim(type_ex).check(payload, cx),
            Self::Filled(_) => Reader::new(payload, "the payload").finish(),
            Self::Coded(quantiser, _) => cx.with_spare(|chunk: &mut Chunk, cx| {
                let (_, patches) = read_chunk(chunk, quantiser, (payload, &[]), cx)?;
                let mut patches = Patches::new(patches, range.len(), type_ex.width());
                while patches.read()?.is_some() {}
                Ok(())
            }),
        }
    }

    fn decode(&self, payload: &[u8], out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
        let type_ex = cx.layout().type_ex();
        match self {
            Self::Stored => Verbatim(type_ex).decode(payload, ValuesMut(out), cx),
            Self::Filled(value) => {
                Reader::new(payload, "the payload").finish()?;
                cx.write_as(TypeEx::Float, out, |floats, _| {
                    floats.floats().fill(*value);
                    Ok(())
                })
            }
            Self::Coded(quantiser, transform) => cx.with_spare(|chunk: &mut Chunk, cx| {
                let (cursor, patches) = read_chunk(chunk, quantiser, (payload, &[]), cx)?;
                // The entropy decoder has fetched a block of the output for each that it decoded.
                if cx.upcoming.starts_at(out) && cursor.is_dense() {
                    cx.store = Store::Cached;
                }
                ChunkValues { cursor, quantiser, transform: transform.as_ref() }.write(out, cx)?;
                patches::apply(patches, out, type_ex.width())
            }),
        }
    }
}

/// [`Chunk::read`] for the chunk that `cx` stands at.
fn read_chunk<'a>(
    chunk: &'a mut Chunk,
    quantiser: &'a QuantiserHeader,
    (payload, symbols): (&'a [u8], &'a [u8]),
    cx: &ChunkCx,
) -> Result<(Cursor<'a>, &'a [u8])> {
    let range = cx.range();
    chunk.read((cx.isa, cx.upcoming), quantiser, (range.start, range.len()), (payload, symbols))
}

pub(crate) struct Decoder {
    version: u8,
    /// `None` if the frame's one chunk starts with it.
    header: Option<TensorHeader>,
}

impl Decoder {
    pub(crate) fn open(cx: &DecodeCx) -> Result<Self> {
        let version = cx.payload_version();
        if cx.side_info().is_empty() {
            ensure!(cx.chunks.count() <= 1, Corrupt, "the side information is missing");
            return Ok(Self { version, header: None });
        }
        let mut reader = Reader::new(cx.side_info(), "the side information");
        let header = TensorHeader::read(cx.isa, version, &mut reader, cx.layout())?;
        reader.finish()?;
        Ok(Self { version, header: Some(header) })
    }

    /// Shows `work` the header, and what is left of `payload` after it.
    fn with_header<R>(
        &self,
        payload: &[u8],
        cx: &mut ChunkCx,
        work: impl FnOnce(&TensorHeader, &[u8], &mut ChunkCx) -> Result<R>,
    ) -> Result<R> {
        if let Some(header) = &self.header {
            return work(header, payload, cx);
        }
        let mut reader = Reader::new(payload, "the payload");
        work(&TensorHeader::read(cx.isa, self.version, &mut reader, cx.layout())?, reader.rest(), cx)
    }
}

impl ChunkDecoder for Decoder {
    fn domain(&self) -> Domain {
        Domain::Elements
    }

    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        self.with_header(payload, cx, |header, payload, cx| header.decode(payload, out.bytes(), cx))
    }

    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        self.with_header(payload, cx, TensorHeader::check)
    }

    fn accumulate(&self, payload: &[u8], scale: f32, sum: &mut [f32], cx: &mut ChunkCx) -> Result<usize> {
        let (isa, mut nonzero) = (cx.isa, 0);
        if cx.layout().type_ex() != TypeEx::Float {
            return with_decoded_floats(self, payload, cx, |values| {
                update::add_scaled(isa, values, scale, sum)
            });
        }
        self.in_pieces(payload, &[], cx, &mut |values, cx| {
            for piece in cx.pieces(values.piece_len()) {
                nonzero += update::add_scaled(isa, values.read(piece.clone())?, scale, &mut sum[piece]);
            }
            Ok(())
        })?;
        Ok(nonzero)
    }

    fn in_pieces(&self, payload: &[u8], symbols: &[u8], cx: &mut ChunkCx, work: PieceWork) -> Result<()> {
        self.with_header(payload, cx, |header, rest, cx| {
            let TensorHeader::Coded(quantiser, transform) = header else {
                return in_decoded_pieces(self, payload, cx, work);
            };
            cx.with_spare(|chunk: &mut Chunk, cx| {
                let (cursor, patches) = read_chunk(chunk, quantiser, (rest, symbols), cx)?;
                ChunkValues { cursor, quantiser, transform: transform.as_ref() }.in_pieces(patches, cx, work)
            })
        })
    }
}
