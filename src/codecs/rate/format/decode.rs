//! Decoding, and the last steps of it that an encoder repeats to check its work.

use super::chunk::Chunk;
use super::header::{self, QuantiserHeader};
use super::{factors, patches};
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, Domain, ValuesMut};
use crate::codecs::noop::Verbatim;
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::linalg::product::Product;
use crate::simd::{Isa, Store};
use crate::tensor::Layout;
use crate::wire::Reader;

enum TensorHeader {
    Stored,
    Filled(f32),
    Coded(Box<QuantiserHeader>, Option<Product>),
}

impl TensorHeader {
    fn read(isa: Isa, reader: &mut Reader, layout: &Layout) -> Result<Self> {
        Ok(match reader.u8()? {
            header::STORED => Self::Stored,
            header::ZEROS => Self::Filled(0.0),
            header::NOT_FINITE => Self::Filled(f32::NAN),
            first => {
                let quantiser = QuantiserHeader::read(first, reader, layout.len())?;
                let product = (first & header::HAS_FACTORS != 0).then(|| factors::read(isa, reader, layout));
                Self::Coded(Box::new(quantiser), product.transpose()?)
            }
        })
    }

    /// Fails when decoding would, without making values.
    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        let (type_ex, range) = (cx.layout().type_ex(), cx.range());
        match self {
            Self::Stored => Verbatim(type_ex).check(payload, cx),
            Self::Filled(_) => Reader::new(payload, "the payload").finish(),
            Self::Coded(quantiser, _) => cx.scratch(|chunk: &mut Chunk, cx| {
                let patches = chunk.read(cx.isa, quantiser, (range.start, range.len()), payload)?;
                patches::for_each(patches, range.len(), type_ex.width(), |_, _| ())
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
            Self::Coded(quantiser, product) => cx.scratch(|chunk: &mut Chunk, cx| {
                let patches = chunk.read(cx.isa, quantiser, (range.start, range.len()), payload)?;
                render(chunk, quantiser, product.as_ref(), out, cx)?;
                patches::apply(patches, out, type_ex.width())
            }),
        }
    }
}

/// Writes a chunk's elements as they are before its patches.
pub(crate) fn render(
    chunk: &Chunk,
    quantiser: &QuantiserHeader,
    product: Option<&Product>,
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<()> {
    let (isa, start) = (cx.isa, cx.range().start);
    cx.write_as(TypeEx::Float, out, |floats, cx| {
        let floats = floats.floats();
        chunk.dequantise(isa, quantiser, floats, if product.is_some() { Store::Cached } else { cx.store });
        if let Some(product) = product {
            product.add_to(isa, 1.0, start, floats);
        }
        Ok(())
    })
}

/// The header of a frame, unless its one chunk starts with it.
pub(crate) struct Decoder(Option<TensorHeader>);

impl Decoder {
    pub(crate) fn open(cx: &DecodeCx) -> Result<Self> {
        if cx.side_info().is_empty() {
            ensure!(cx.chunks.count() <= 1, Corrupt, "the side information is missing");
            return Ok(Self(None));
        }
        let mut reader = Reader::new(cx.side_info(), "the side information");
        let header = TensorHeader::read(cx.isa, &mut reader, cx.layout())?;
        reader.finish()?;
        Ok(Self(Some(header)))
    }

    /// Shows `work` the header, and what is left of `payload` after it.
    fn with_header(
        &self,
        payload: &[u8],
        cx: &mut ChunkCx,
        work: impl FnOnce(&TensorHeader, &[u8], &mut ChunkCx) -> Result<()>,
    ) -> Result<()> {
        if let Some(header) = &self.0 {
            return work(header, payload, cx);
        }
        let mut reader = Reader::new(payload, "the payload");
        work(&TensorHeader::read(cx.isa, &mut reader, cx.layout())?, reader.rest(), cx)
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
}
