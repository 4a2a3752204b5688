//! The three traits that a codec implements: plan once per tensor, then code independent chunks.

use std::ops::Range;

use super::{
    ChunkCx, CodecInfo, DEFAULT_CHUNK_LEN, DecodeCx, Domain, PIECE_LEN, Params, PlanCx, Policy, Values,
    ValuesMut,
};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::grown;
use crate::simd::update::{self, Corrected};
use crate::tensor::{Layout, TensorView};

/// A [`Registry`](crate::Registry) entry. It holds no settings: those arrive as [`Params`].
///
/// The frame takes care of strides, alignment, element types, threads, checksums and the byte stage.
/// `examples/custom_codec.rs` is a whole codec.
pub trait Codec: Send + Sync {
    /// The name, parameters and other facts that listings, tests and fuzzers work from.
    fn info(&self) -> &CodecInfo;

    /// Refuses parameters that are each valid but do not go together. Runs when a descriptor is parsed.
    fn validate(&self, _params: &Params) -> Result<()> {
        Ok(())
    }

    /// What error feedback and the exchange should know of the codec under these parameters.
    fn policy(&self, _params: &Params) -> Policy {
        Policy::default()
    }

    /// Elements in every chunk but the last: from 1 to 2^22, and never derived from the machine.
    fn chunk_len(&self, _params: &Params, _layout: &Layout) -> usize {
        DEFAULT_CHUNK_LEN
    }

    /// A bound on the side information plus all chunk payloads. Use saturating arithmetic.
    fn max_encoded_len(&self, params: &Params, layout: &Layout) -> Result<usize>;

    /// Whether [`plan`](Self::plan) or [`ChunkEncoder::revise`] looks at the values. If not, error feedback
    /// adds the residual, encodes and updates the residual in a single pass.
    fn plans_from_values(&self, _params: &Params) -> bool {
        true
    }

    /// The room that [`ChunkEncoder::keep_symbols`] needs for a chunk of `len` elements.
    #[doc(hidden)]
    fn symbols_len(&self, _len: usize) -> usize {
        0
    }

    /// Decides how to encode `input`, and writes what the decoder must know to [`PlanCx::side_info`].
    fn plan(&self, params: &Params, input: &TensorView, cx: &mut PlanCx) -> Result<Box<dyn ChunkEncoder>>;

    /// A built-in codec's [`plan`](Self::plan) of `f32` values that error feedback has yet to work out, from the few
    /// that it asks for. With `None`, or if [`ChunkEncoder::revise`] returns `true`, it gets them all after all.
    #[doc(hidden)]
    fn plan_from_sample(
        &self,
        _params: &Params,
        _layout: &Layout,
        _gather: Gather,
        _cx: &mut PlanCx,
    ) -> Result<Option<Box<dyn ChunkEncoder>>> {
        Ok(None)
    }

    /// Prepares to decode a frame, trusting nothing in it. It sees no [`Params`], so that old readers
    /// survive new encoder options.
    fn open<'a>(&self, cx: &DecodeCx<'a>) -> Result<Box<dyn ChunkDecoder + 'a>>;
}

/// Writes the values in some ranges of a tensor, end to end.
pub type Gather<'a> = &'a dyn Fn(&[Range<usize>], &mut [f32], &mut PlanCx) -> Result<()>;

/// A chunk's values, worked out as they are read: from last to first, as an rANS encoder takes them.
pub trait LazyValues {
    /// Fills `out` with the last of those that are still unread.
    fn read_back(&mut self, out: &mut [f32]);

    /// What the unread ones are worked out from, for an encoder to fetch ahead.
    fn inputs(&self) -> [&[f32]; 2];
}

impl LazyValues for &[f32] {
    fn read_back(&mut self, out: &mut [f32]) {
        let last;
        (*self, last) = self.split_at(self.len() - out.len());
        out.copy_from_slice(last);
    }

    fn inputs(&self) -> [&[f32]; 2] {
        [self; 2]
    }
}

/// Encodes the chunks of one tensor, in any order and on any thread.
pub trait ChunkEncoder: Send + Sync {
    /// The form in which [`encode`](Self::encode) gets its values.
    fn domain(&self) -> Domain {
        Domain::Floats
    }

    /// The room that [`encode`](Self::encode) needs for a chunk of `len` elements, working slack included.
    fn max_len(&self, len: usize) -> usize;

    /// The width, at most 8, of the items that a payload is made of. A byte stage splits planes by it.
    fn item_width(&self) -> usize {
        1
    }

    /// Writes one chunk's payload at the start of `out`, which holds arbitrary bytes, and returns its length.
    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize>;

    /// As [`encode`](Self::encode), for `f32` values. A built-in codec takes a piece at a time through all its stages.
    #[doc(hidden)]
    fn encode_lazy(&self, values: &mut dyn LazyValues, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        cx.with_buffer(|buffer, cx| {
            let floats = grown(buffer, cx.range().len() * size_of::<f32>())?;
            values.read_back(bytemuck::cast_slice_mut(floats));
            self.encode(Values(floats), out, cx)
        })
    }

    /// A built-in codec's one kernel for adding the residual, encoding, and writing the new residual.
    #[doc(hidden)]
    fn encode_fused(
        &self,
        _values: Corrected,
        _residual: &mut [f32],
        _out: &mut [u8],
        _cx: &mut ChunkCx,
    ) -> Option<Result<Fused>> {
        None
    }

    /// Copies what a built-in codec has just entropy-coded on this thread, so that a sender which needs its own
    /// frame's values can skip the entropy decoder.
    #[doc(hidden)]
    fn keep_symbols(&self, _symbols: &mut [u8], _cx: &mut ChunkCx) {}

    /// Runs after all chunks, with the bytes that they and the side information took. Returning `true` has
    /// them encoded again, as a codec with a size budget needs; only the last round must keep to the bound.
    fn revise(&mut self, _encoded_len: usize, _input: &TensorView, _cx: &mut PlanCx) -> Result<bool> {
        Ok(false)
    }
}

/// What [`ChunkEncoder::encode_fused`] did.
pub struct Fused {
    /// Of the payload.
    pub(crate) len: usize,
    /// The values that decode as other than zero.
    pub(crate) sent: usize,
    /// The sums of squares, in `f32`, of the new residual and of what it gained over the decayed one.
    pub(crate) squares: [f64; 2],
    /// That of the gradient, if it came for free.
    pub(crate) gradient_squares: Option<f64>,
}

/// Decodes the chunks of one frame, in any order and on any thread.
pub trait ChunkDecoder: Send + Sync {
    /// The form in which [`decode`](Self::decode) gives its values.
    fn domain(&self) -> Domain {
        Domain::Floats
    }

    /// Overwrites all of `out`, or refuses `payload`, which may hold anything.
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()>;

    /// Fails exactly when [`decode`](Self::decode) would. Every chunk is checked before an accumulator is
    /// touched, so it pays to replace this trial decode with something cheaper.
    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        with_decoded_floats(self, payload, cx, |_| ())
    }

    /// Adds `scale` times the decoded elements, as rounded to the tensor's own type, to `sum`, and returns
    /// how many of them are not zero. Sparse codecs replace this, to take time in proportion to their entries.
    fn accumulate(&self, payload: &[u8], scale: f32, sum: &mut [f32], cx: &mut ChunkCx) -> Result<usize> {
        let isa = cx.isa;
        with_decoded_floats(self, payload, cx, |values| update::add_scaled(isa, values, scale, sum))
    }

    /// Lends `work` the values of an `f32` chunk. A built-in codec makes each piece as it is asked for, so that
    /// several frames can be read in step while their pieces stay in cache. `symbols` are empty, or those that
    /// the payload's encoder [kept](ChunkEncoder::keep_symbols).
    #[doc(hidden)]
    fn in_pieces(&self, payload: &[u8], _symbols: &[u8], cx: &mut ChunkCx, work: PieceWork) -> Result<()> {
        in_decoded_pieces(self, payload, cx, work)
    }
}

/// A chunk's values, in order.
pub trait Pieces {
    /// The length to [cut](ChunkCx::pieces) it at. Any other is only slower.
    fn piece_len(&self) -> usize {
        PIECE_LEN
    }

    /// The values in `piece`, which follows the last, and ends on a multiple of 64 or with the chunk.
    fn read(&mut self, piece: Range<usize>) -> Result<&[f32]>;
}

/// What is done with [`Pieces`].
pub type PieceWork<'a> = &'a mut dyn FnMut(&mut dyn Pieces, &mut ChunkCx) -> Result<()>;

impl Pieces for &[f32] {
    fn read(&mut self, piece: Range<usize>) -> Result<&[f32]> {
        Ok(&self[piece])
    }
}

/// [`ChunkDecoder::in_pieces`], by decoding the whole chunk first.
pub(crate) fn in_decoded_pieces(
    decoder: &(impl ChunkDecoder + ?Sized),
    payload: &[u8],
    cx: &mut ChunkCx,
    work: PieceWork,
) -> Result<()> {
    cx.with_buffer(|buffer, cx| {
        let elements = grown(buffer, cx.range().len() * size_of::<f32>())?;
        decode_elements(decoder, payload, elements, cx)?;
        work(&mut bytemuck::cast_slice::<_, f32>(elements), cx)
    })
}

/// Decodes a chunk into elements of the tensor's own type, at any alignment.
pub(crate) fn decode_elements(
    decoder: &(impl ChunkDecoder + ?Sized),
    payload: &[u8],
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<()> {
    cx.write_as(decoder.domain().type_for(cx.layout()), out, |room, cx| decoder.decode(payload, room, cx))
}

/// Shows `visit` a chunk's decoded elements as `f32`.
pub(crate) fn with_decoded_floats<R>(
    decoder: &(impl ChunkDecoder + ?Sized),
    payload: &[u8],
    cx: &mut ChunkCx,
    visit: impl FnOnce(&[f32]) -> R,
) -> Result<R> {
    cx.with_buffer(|buffer, cx| {
        let type_ex = cx.layout().type_ex();
        let elements = grown(buffer, cx.range().len() * type_ex.width())?;
        decode_elements(decoder, payload, elements, cx)?;
        cx.read_as((elements, type_ex), TypeEx::Float, |values, _| Ok(visit(values.floats())))
    })
}
