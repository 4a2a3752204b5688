//! Reading a frame against a base, into other memory or in place.

use super::difference;
use super::hash::TensorHash;
use crate::codec::{ChunkCx, Codec, decode_elements};
use crate::codecs::steps::{self, Changes, DecodeMemory, PIECE_LEN};
use crate::error::{Result, ensure};
use crate::exec::{Context, grown};
use crate::frame::CompressionDescriptor;
use crate::frame::body::{Body, Checksums};
use crate::frame::decode::Frame;
use crate::frame::header::Content;
use crate::simd::Store;
use crate::tensor::TensorView;

/// A chunk's changes are kept from checking to applying if they take less than its bytes over this. Otherwise
/// they are decoded twice, so that an update in place never needs a second copy of the weights.
const KEPT_SHARE: usize = 8;

/// A frame that may have a base, and whose records are all there.
pub(crate) struct Update<'a> {
    codec: &'a dyn Codec,
    header: &'a CompressionDescriptor,
    /// The header that the records are read under.
    inner: CompressionDescriptor,
    content: Content,
    bytes: &'a [u8],
}

/// Shows that an update will apply to some weights without fail.
#[derive(Debug, Default)]
pub(crate) struct Checked {
    is_applied: bool,
    /// For each chunk of steps.
    kept: Vec<Option<Changes<'static>>>,
}

impl<'a> Update<'a> {
    pub(crate) fn read(
        codec: &'a dyn Codec,
        header: &'a CompressionDescriptor,
        bytes: &'a [u8],
    ) -> Result<Self> {
        let (content, type_ex) =
            (header.against.map_or(Content::Whole, |it| it.content), header.layout().type_ex());
        let (chunks, version) = (header.chunks(), header.payload_version());
        let is_sound = match content {
            Content::Nothing => {
                header.compressed_len() == header.header_len && header.base_hash() == header.result_hash()
            }
            Content::Steps => {
                ensure!(
                    (1..=steps::VERSION).contains(&version),
                    Unsupported,
                    "the frame has steps of version {version}; this build reads up to {}",
                    steps::VERSION
                );
                let has_whole_pieces = chunks.count() <= 1 || chunks.len.is_multiple_of(PIECE_LEN);
                has_whole_pieces && header.stage.is_none() && !header.has_side_info()
            }
            Content::Difference => type_ex.is_float(),
            Content::Whole => true,
        };
        ensure!(is_sound, Corrupt, "the frame's header does not suit the way that it uses its base");
        let coded = if content == Content::Difference { difference::type_for(type_ex) } else { type_ex };
        let update = Self { codec, header, inner: header.without_base(coded)?, content, bytes };
        if content != Content::Nothing {
            update.body()?;
        }
        Ok(update)
    }

    fn body(&self) -> Result<Body<'_>> {
        Body::read(self.codec, &self.inner, self.bytes)
    }

    /// Fails if a chunk was altered.
    pub(crate) fn verify(&self, cx: &mut Context) -> Result<()> {
        if self.content == Content::Nothing { Ok(()) } else { self.body()?.verify(cx) }
    }

    /// Whether elements of this hash are the result already. Any others but the base are refused.
    fn is_applied(&self, hash: u64) -> Result<bool> {
        let Some(against) = self.header.against else { return Ok(false) };
        ensure!(
            hash == against.base || hash == against.result,
            InvalidInput,
            "wrong base: it has the hash {hash:016x}, but the update leads from {:016x} to {:016x}",
            against.base,
            against.result
        );
        Ok(hash != against.base)
    }

    /// Checks the frame's checksums and `base`, and says whether that is the result already.
    pub(crate) fn check_base(&self, base: &TensorView, cx: &mut Context) -> Result<bool> {
        self.verify(cx)?;
        if self.header.against.is_none() {
            return Ok(false);
        }
        let (given, needed) = (base.layout(), self.header.layout());
        ensure!(
            given.type_ex() == needed.type_ex() && given.len() == needed.len(),
            InvalidInput,
            "wrong base: it is {} {:?}, but the update is for {} {:?}",
            given.type_ex(),
            given.shape(),
            needed.type_ex(),
            needed.shape()
        );
        self.is_applied(TensorHash::of(base, cx)?)
    }

    /// Decodes into `out`, after [`check_base`](Self::check_base).
    pub(crate) fn decode(
        &self,
        base: &TensorView,
        is_applied: bool,
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<()> {
        if is_applied || self.content == Content::Nothing {
            base.gather(cx.isa, 0, out);
            return Ok(());
        }
        self.write(Some(base), &[], out, cx)
    }

    /// Fails if `weights` is neither the base nor the result, or if decoding would.
    pub(crate) fn check(&self, weights: &[u8], cx: &mut Context) -> Result<Checked> {
        let (layout, chunks) = (self.header.layout(), self.header.chunks());
        let view = TensorView::from_bytes(weights, layout.type_ex(), layout.shape())?;
        if self.content != Content::Steps {
            let is_applied = self.check_base(&view, cx)? || self.content == Content::Nothing;
            if !is_applied {
                Frame::open(self.body()?, cx)?.check(cx)?;
            }
            return Ok(Checked { is_applied, kept: Vec::new() });
        }
        let (hash, mut kept) = (TensorHash::default(), Vec::from_iter((0..chunks.count()).map(|_| None)));
        let jobs = weights.chunks(chunks.len * layout.type_ex().width()).zip(&mut kept);
        let decoded =
            self.body()?.for_each_record(jobs, Checksums::Verify, cx, |(old, kept), payload, cx| {
                cx.scratch(|memory, cx| {
                    let changes =
                        decode_steps((payload, self.header.payload_version()), old, Some(&hash), memory, cx)?;
                    *kept = (changes.byte_len() < old.len() / KEPT_SHARE).then(|| changes.into_owned());
                    Ok(())
                })
            });
        // Steps may not even parse against other elements, and then those are the cause.
        let is_applied = match decoded {
            Ok(()) => self.is_applied(hash.finish())?,
            Err(_) if self.check_base(&view, cx)? => true,
            Err(error) => return Err(error),
        };
        Ok(Checked { is_applied, kept })
    }

    /// Changes the `weights` that were checked.
    pub(crate) fn apply(&self, checked: &Checked, weights: &mut [u8], cx: &mut Context) -> Result<()> {
        if checked.is_applied { Ok(()) } else { self.write(None, &checked.kept, weights, cx) }
    }

    /// Sets `out` to the result. Without `base`, `out` holds the base.
    fn write(
        &self,
        base: Option<&TensorView>,
        kept: &[Option<Changes>],
        out: &mut [u8],
        cx: &mut Context,
    ) -> Result<()> {
        let (body, type_ex) = (self.body()?, self.header.layout().type_ex());
        if self.content == Content::Whole {
            Frame::open(body, cx)?.decode(out, Store::Cached, cx)?;
            if self.header.against.is_some() && self.codec.info().is_lossy() {
                difference::unify_nan(cx.isa, out, type_ex);
            }
            return Ok(());
        }
        let parts = out.chunks_mut(self.header.chunks().len * type_ex.width());
        let copy_base =
            |part: &mut [u8], cx: &ChunkCx| base.inspect(|base| base.gather(cx.isa, cx.range().start, part));
        if self.content == Content::Steps {
            return body.for_each_record(parts, Checksums::Trust, cx, |part, payload, cx| {
                copy_base(part, cx);
                if let Some(Some(changes)) = kept.get(cx.index()) {
                    changes.apply(cx.isa, part);
                    return Ok(());
                }
                cx.scratch(|memory, cx| {
                    decode_steps((payload, self.header.payload_version()), part, None, memory, cx)
                        .map(|changes| changes.apply(cx.isa, part))
                })
            });
        }
        let frame = Frame::open(body, cx)?;
        frame.for_each_chunk(parts, Checksums::Trust, cx, |part, payload, cx| {
            copy_base(part, cx);
            cx.with_buffer(|buffer, cx| {
                let difference = grown(buffer, cx.range().len() * cx.layout().type_ex().width())?;
                decode_elements(frame.decoder(), payload, difference, cx)?;
                difference::add(difference, (part, type_ex), cx)
            })
        })
    }
}

/// Decodes a chunk against `old`, which may have any alignment, and adds that to `hash` on the way.
fn decode_steps<'a>(
    (payload, version): (&[u8], u8),
    old: &[u8],
    hash: Option<&TensorHash>,
    memory: &'a mut DecodeMemory,
    cx: &mut ChunkCx,
) -> Result<Changes<'a>> {
    let type_ex = cx.layout().type_ex();
    cx.read_as((old, type_ex), type_ex, |old, cx| {
        let add = hash.map(|hash| hash.adder(old.bytes(), cx));
        let mut visit = |piece| add.iter().for_each(|add| add(Clone::clone(&piece)));
        steps::decode(cx.isa, (payload, version), (old.bytes(), type_ex), memory, &mut visit)
    })
}
