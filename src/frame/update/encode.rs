//! Writing a frame against a base.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::hash::TensorHash;
use super::{difference, with_chunk_of};
use crate::codec::{Chunks, CodecInfo, DEFAULT_CHUNK_LEN, Domain, RECORD_OVERHEAD};
use crate::codecs::steps;
use crate::error::Result;
use crate::exec::{Buffer, Context, grown};
use crate::frame::body::Body;
use crate::frame::decode::Frame;
use crate::frame::header::{self, Against, Content, Fields};
use crate::frame::output::Output;
use crate::frame::record::{self, PREFIX_LEN};
use crate::frame::{Chain, CompressionDescriptor};
use crate::simd::{OutBytes, Prefetcher, Store};
use crate::tensor::{Layout, Tensor, TensorView};

/// What a frame of steps calls its codec. The payload version is that of the steps.
static STEPS: LazyLock<CodecInfo> =
    LazyLock::new(|| CodecInfo::lossless("EXACT", "").with_payload_version(steps::VERSION));

/// Room for a tensor's worth of bytes.
#[derive(Default)]
struct Spare(Buffer<u8>);

/// The most bytes that a frame of any tensor of this layout takes against a base.
pub(crate) fn max_len(chain: &Chain, layout: &Layout) -> Result<usize> {
    let whole = chain.max_frame_len(layout)?;
    let other = match chain.info().is_lossy() {
        true => chain.max_frame_len(&Layout::new(difference::type_for(layout.type_ex()), layout.shape())?)?,
        false => steps_fields(layout, None).len(),
    };
    Ok(whole.max(other) + Against::LEN)
}

/// Writes a frame at the start of `out`.
pub(crate) fn encode(
    chain: &Chain,
    input: &TensorView,
    base: &TensorView,
    mut out: OutBytes,
    cx: &mut Context,
) -> Result<usize> {
    if input.layout() != base.layout() {
        return chain.encode(input, None, out, cx);
    }
    header::erase(&mut out);
    max_len(chain, input.layout())?;
    let writer = Writer { chain, input, base };
    cx.with_scratch(|Spare(spare), cx| match chain.info().is_lossy() {
        true => writer.lossy(spare, out, cx),
        false => writer.lossless(spare, out, cx),
    })
}

fn steps_fields(layout: &Layout, against: Option<Against>) -> Fields<'_> {
    Fields { info: &STEPS, stage: None, chunks: Chunks::new(layout, steps::CHUNK_LEN), against }
}

struct Writer<'a> {
    chain: &'a Chain,
    input: &'a TensorView<'a>,
    base: &'a TensorView<'a>,
}

impl Writer<'_> {
    fn lossless(&self, spare: &mut Buffer<u8>, mut out: OutBytes, cx: &mut Context) -> Result<usize> {
        let layout = self.input.layout();
        let start = steps_fields(layout, None).len() + Against::LEN;
        let (records_len, against) = self.write_steps(out.skip(start), cx)?;
        let fields = steps_fields(layout, Some(against));
        if records_len == fields.chunks.count() * RECORD_OVERHEAD {
            return self.unchanged(against.base, fields, out);
        }
        let Some(whole) = self.whole_if_shorter(start + records_len - Against::LEN, spare, cx)? else {
            return fields.write(out, false, start + records_len);
        };
        if let Some(place) = out.skip(Against::LEN).first(whole.len()) {
            place.copy_from_slice(whole);
        }
        self.add_base(
            &CompressionDescriptor::read(whole)?,
            Against { content: Content::Whole, ..against },
            out,
        )
    }

    /// Writes the records as far as they fit, and returns their length.
    fn write_steps(&self, out: OutBytes, cx: &mut Context) -> Result<(usize, Against)> {
        #[derive(Default)]
        struct Staging(Buffer<u8>);

        let chunks = Chunks::new(self.input.layout(), steps::CHUNK_LEN);
        let output = Output::new(out, cx.isa);
        let [base, result] = [TensorHash::default(), TensorHash::default()];
        chunks.zip(self.input, Domain::Elements, output.turns(chunks.count()), cx, |turn, new, cx| {
            let room = steps::max_len(cx.range().len(), cx.layout().type_ex()) + RECORD_OVERHEAD;
            cx.scratch(|Staging(staging), cx| {
                turn.append(room, staging, |record| {
                    let len = with_chunk_of(self.base, cx, |old, cx| {
                        let (add_old, add_new) = (base.adder(old, cx), result.adder(new.bytes(), cx));
                        steps::encode([old, new.bytes()], &mut record[PREFIX_LEN..], cx, &mut |piece| {
                            add_old(piece.clone());
                            add_new(piece);
                        })
                    })?;
                    record::seal(
                        record,
                        len,
                        record::chunk_salt(0, cx.index()),
                        (cx.isa, Prefetcher::default()),
                    )
                })
            })
        })?;
        Ok((output.len(), Against { content: Content::Steps, base: base.finish(), result: result.finish() }))
    }

    /// The frame of the input alone, if it takes less than `limit` bytes. If even a part of the input takes
    /// more, so does the whole, and then only that part is coded.
    fn whole_if_shorter<'s>(
        &self,
        limit: usize,
        spare: &'s mut Buffer<u8>,
        cx: &mut Context,
    ) -> Result<Option<&'s [u8]>> {
        /// A part may lack a pattern that the whole gains from, and has tables of its own.
        const MARGIN: usize = 512;
        let (layout, type_ex) = (self.input.layout(), self.input.layout().type_ex());
        let mut part_len = 2 * (limit + MARGIN) / type_ex.width();
        while part_len < layout.len() / 2 {
            let mut part = Tensor::zeros(Layout::new(type_ex, &[part_len])?)?;
            self.input.gather(cx.isa, 0, part.as_bytes_mut());
            let room = grown(spare, self.chain.max_frame_len(part.layout())?)?;
            if self.chain.encode(&part.view(), None, room.into(), cx)? > limit + limit / 8 + MARGIN {
                return Ok(None);
            }
            part_len *= 4;
        }
        let room = grown(spare, self.chain.max_frame_len(layout)?)?;
        let len = self.chain.encode(self.input, None, room.into(), cx)?;
        Ok((len < limit).then_some(&room[..len]))
    }

    fn lossy(&self, spare: &mut Buffer<u8>, mut out: OutBytes, cx: &mut Context) -> Result<usize> {
        let (layout, type_ex) = (self.input.layout(), self.input.layout().type_ex());
        let (wide, chunks) = (difference::type_for(type_ex), Chunks::new(layout, DEFAULT_CHUNK_LEN));
        let differences = grown(spare, layout.len() * wide.width())?;
        let (base, is_finite, is_same) =
            (TensorHash::default(), AtomicBool::new(true), AtomicBool::new(true));
        let parts = differences.chunks_mut(chunks.len * wide.width());
        chunks.zip(self.input, Domain::Elements, parts, cx, |part, new, cx| {
            with_chunk_of(self.base, cx, |old, cx| {
                base.add_chunk(old, cx);
                is_same.fetch_and(old == new.bytes(), Relaxed);
                is_finite.fetch_and(difference::subtract([old, new.bytes()], type_ex, part, cx)?, Relaxed);
                Ok(())
            })
        })?;
        let (base, fields) = (base.finish(), self.chain.fields(self.chain.chunks(layout)?));
        if is_same.into_inner() {
            return self.unchanged(base, fields, out);
        }

        // No difference leads to an infinity or a NaN, or back from one.
        let content = if is_finite.into_inner() { Content::Difference } else { Content::Whole };
        let view = TensorView::from_bytes(differences, wide, layout.shape())?;
        let coded = if content == Content::Whole { self.input } else { &view };
        self.chain.encode(coded, None, out.skip(Against::LEN), cx)?;
        let inner = &out.initialised()[Against::LEN..];
        let header = CompressionDescriptor::read(inner)?;
        let decoded = &mut differences[..header.original_len()];
        Frame::open(Body::read(&*self.chain.codec, &header, inner)?, cx)?.decode(
            decoded,
            Store::Cached,
            cx,
        )?;
        let result = match content {
            Content::Whole => {
                difference::unify_nan(cx.isa, decoded, type_ex);
                TensorHash::of(&TensorView::from_bytes(decoded, type_ex, layout.shape())?, cx)?
            }
            _ => self.hash_of_sum(decoded, cx)?,
        };
        if result == base {
            return self.unchanged(base, fields, out);
        }
        self.add_base(&header, Against { content, base, result }, out)
    }

    /// The hash of what a receiver gets from `differences`, which this spoils.
    fn hash_of_sum(&self, differences: &mut [u8], cx: &mut Context) -> Result<u64> {
        let (chunks, type_ex) =
            (Chunks::new(self.base.layout(), DEFAULT_CHUNK_LEN), self.base.layout().type_ex());
        let parts = differences.chunks_mut(chunks.len * difference::type_for(type_ex).width());
        let hash = TensorHash::default();
        chunks.zip(self.base, Domain::Elements, parts, cx, |part, old, cx| {
            cx.with_buffer(|buffer, cx| {
                let sum = grown(buffer, old.bytes().len())?;
                sum.copy_from_slice(old.bytes());
                difference::add(part, (sum, type_ex), cx)?;
                hash.add_chunk(sum, cx);
                Ok(())
            })
        })?;
        Ok(hash.finish())
    }

    fn unchanged(&self, hash: u64, fields: Fields, out: OutBytes) -> Result<usize> {
        let against = Some(Against { content: Content::Nothing, base: hash, result: hash });
        let fields = Fields { against, ..fields };
        fields.write(out, false, fields.len())
    }

    /// Gives the frame that starts [`Against::LEN`] bytes into `out` the longer header that names its base.
    fn add_base(&self, inner: &CompressionDescriptor, against: Against, out: OutBytes) -> Result<usize> {
        let chunks = Chunks::new(self.input.layout(), inner.chunks().len);
        let fields = Fields { against: Some(against), ..self.chain.fields(chunks) };
        fields.write(out, inner.has_side_info(), inner.compressed_len() + Against::LEN)
    }
}
