//! Decoding, and the last steps of it that an encoder repeats to check its work.

use super::chunk::{self, Chunk};
use super::coding::{self, Coding};
use super::factors;
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, Domain, ValuesMut};
use crate::codecs::lowrank::Product;
use crate::codecs::noop::Verbatim;
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::simd::{Isa, Store};
use crate::tensor::Layout;
use crate::wire::Reader;

enum Header {
    Stored,
    Filled(f32),
    Coded(Box<Coding>, Option<Product>),
}

impl Header {
    fn read(isa: Isa, reader: &mut Reader, layout: &Layout) -> Result<Self> {
        Ok(match reader.u8()? {
            coding::STORED => Self::Stored,
            coding::ZEROS => Self::Filled(0.0),
            coding::NOT_FINITE => Self::Filled(f32::NAN),
            first => {
                let coding = Coding::read(first, reader, layout.len())?;
                let product = (first & coding::HAS_FACTORS != 0).then(|| factors::read(isa, reader, layout));
                Self::Coded(Box::new(coding), product.transpose()?)
            }
        })
    }

    /// Fails when decoding would, without making values.
    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        let (type_ex, range) = (cx.layout().type_ex(), cx.range());
        match self {
            Self::Stored => Verbatim(type_ex).check(payload, cx),
            Self::Filled(_) => Reader::new(payload, "the payload").finish(),
            Self::Coded(coding, _) => cx.scratch(|chunk: &mut Chunk, cx| {
                let patches = chunk.read(cx.isa, coding, (range.start, range.len()), payload)?;
                chunk::for_each_patch(patches, range.len(), type_ex.width(), |_, _| ())
            }),
        }
    }

    fn decode(&self, payload: &[u8], out: &mut [u8], cx: &mut ChunkCx) -> Result<()> {
        let (type_ex, range) = (cx.layout().type_ex(), cx.range());
        match self {
            Self::Stored => Verbatim(type_ex).decode(payload, ValuesMut(out), cx),
            Self::Filled(value) => {
                Reader::new(payload, "the payload").finish()?;
                cx.write_as(TypeEx::Float, out, |floats, _| {
                    floats.floats().fill(*value);
                    Ok(())
                })
            }
            Self::Coded(coding, product) => cx.scratch(|chunk: &mut Chunk, cx| {
                let patches = chunk.read(cx.isa, coding, (range.start, range.len()), payload)?;
                render(chunk, coding, product.as_ref(), out, cx)?;
                chunk::patch(patches, out, type_ex.width())
            }),
        }
    }
}

/// Writes a chunk's elements as they are before its patches.
pub(super) fn render(
    chunk: &Chunk,
    coding: &Coding,
    product: Option<&Product>,
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<()> {
    let (isa, start) = (cx.isa, cx.range().start);
    cx.write_as(TypeEx::Float, out, |floats, cx| {
        let floats = floats.floats();
        chunk.dequantise(isa, coding, floats, if product.is_some() { Store::Cached } else { cx.store });
        if let Some(product) = product {
            product.add_to(isa, 1.0, start, floats);
        }
        Ok(())
    })
}

/// The header of a frame, unless its one chunk starts with it.
pub(super) struct Decoder(Option<Header>);

impl Decoder {
    pub(super) fn open(cx: &DecodeCx) -> Result<Self> {
        if cx.side_info().is_empty() {
            ensure!(cx.chunks.count() <= 1, Corrupt, "the side information is missing");
            return Ok(Self(None));
        }
        let mut reader = Reader::new(cx.side_info(), "the side information");
        let header = Header::read(cx.isa, &mut reader, cx.layout())?;
        reader.finish()?;
        Ok(Self(Some(header)))
    }

    /// Shows `work` the header, and what is left of `payload` after it.
    fn with_header(
        &self,
        payload: &[u8],
        cx: &mut ChunkCx,
        work: impl FnOnce(&Header, &[u8], &mut ChunkCx) -> Result<()>,
    ) -> Result<()> {
        if let Some(header) = &self.0 {
            return work(header, payload, cx);
        }
        let mut reader = Reader::new(payload, "the payload");
        work(&Header::read(cx.isa, &mut reader, cx.layout())?, reader.rest(), cx)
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
        self.with_header(payload, cx, Header::check)
    }
}
