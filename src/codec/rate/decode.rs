//! Decoding, and the last steps of it that an encoder repeats to check its work.

use super::chunk::{self, Chunk};
use super::coding::{self, Coding};
use super::factors;
use crate::codec::lowrank::Product;
use crate::codec::noop::Verbatim;
use crate::codec::{ChunkCx, ChunkDecoder, DecodeCx, Domain, ValuesMut};
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::exec::grown;
use crate::simd::convert::Conversion;
use crate::simd::{Level, Store};
use crate::tensor::{Layout, Storage};
use crate::wire::Reader;

enum Header {
    Stored,
    Filled(f32),
    Coded(Box<Coding>, Option<Product>),
}

impl Header {
    fn read(level: Level, reader: &mut Reader, layout: &Layout) -> Result<Self> {
        Ok(match reader.u8()? {
            coding::STORED => Self::Stored,
            coding::ZEROS => Self::Filled(0.0),
            coding::NOT_FINITE => Self::Filled(f32::NAN),
            first => {
                let coding = Coding::read(first, reader, layout.len())?;
                let product =
                    (first & coding::HAS_FACTORS != 0).then(|| factors::read(level, reader, layout));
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
                let patches = chunk.read(cx.level, coding, (range.start, range.len()), payload)?;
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
                as_elements(out, cx, |floats, _| floats.fill(*value))
            }
            Self::Coded(coding, product) => cx.scratch(|chunk: &mut Chunk, cx| {
                let patches = chunk.read(cx.level, coding, (range.start, range.len()), payload)?;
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
    let (level, start) = (cx.level, cx.range().start);
    as_elements(out, cx, |floats, store| {
        chunk.dequantise(level, coding, floats, if product.is_some() { Store::Cached } else { store });
        if let Some(product) = product {
            product.add_to(level, 1.0, start, floats);
        }
    })
}

/// Has `write` make a chunk's values as `f32`, and leaves them in `out` as elements of the tensor's type.
fn as_elements(out: &mut [u8], cx: &mut ChunkCx, write: impl FnOnce(&mut [f32], Store)) -> Result<()> {
    #[derive(Default)]
    struct Floats(Storage<f32>);

    let to = cx.layout().type_ex();
    if to == TypeEx::Float {
        write(bytemuck::cast_slice_mut(out), cx.store);
        return Ok(());
    }
    cx.scratch(|Floats(buffer), cx| {
        let floats = grown(buffer, cx.range().len())?;
        write(floats, Store::Cached);
        let conversion = Conversion::keeping_finite(cx.level, TypeEx::Float, to);
        conversion.run(bytemuck::cast_slice(floats), out);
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
        let header = Header::read(cx.level, &mut reader, cx.layout())?;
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
        work(&Header::read(cx.level, &mut reader, cx.layout())?, reader.rest(), cx)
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
