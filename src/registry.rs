//! The codecs that a program knows, by name, and the calls that must look one up.

use std::fmt;
use std::sync::Arc;

use crate::codec::descriptor::{self, Part};
use crate::codec::{Codec, CodecInfo, MAX_NAME_LEN, Params, is_codec_name};
use crate::codecs::byte_stage::Stage;
use crate::codecs::noop;
use crate::compressor::Compressor;
use crate::element::{Element, TypeEx, bytes_of_mut};
use crate::error::{Result, ensure, error};
use crate::exec::Context;
use crate::frame::body::Body;
use crate::frame::decode::{Frame, clear};
use crate::frame::sum::{self, Sum};
use crate::frame::update::Update;
use crate::frame::{Chain, CompressionDescriptor};
use crate::simd::Store;
use crate::simd::convert::Conversion;
use crate::tensor::{Tensor, TensorView};

/// Codecs by name, in any letter case. A registry is a value: there is no global one.
///
/// ```
/// use gradpack::{Context, Registry, TensorView};
///
/// let (registry, mut cx) = (Registry::new(), Context::new()?);
/// let gradient = TensorView::new(&[0.5f32, -1.0, 2.0, 0.0], &[2, 2])?;
/// let frame = registry.compress(&gradient, "bfloat16 + zstd", &mut cx)?;
/// assert_eq!(registry.decompress(&frame, &mut cx)?.as_slice::<f32>()?, [0.5, -1.0, 2.0, 0.0]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone)]
pub struct Registry {
    codecs: Vec<Arc<dyn Codec>>,
    stages: [(Stage, CodecInfo); 3],
    default: String,
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Registry {
    /// The built-in codecs, with `FLOAT16` as the default.
    pub fn new() -> Self {
        Self {
            codecs: crate::codecs::built_in(),
            stages: Stage::ALL.map(|stage| (stage, stage.info())),
            default: "FLOAT16".into(),
        }
    }

    /// Adds a codec. Its name must be new, and hold a dot, as `acme.FOO` does, so that no later built-in
    /// codec can take it.
    pub fn register(&mut self, codec: impl Codec + 'static) -> Result<()> {
        let name = codec.info().name();
        ensure!(self.info(name).is_none(), InvalidInput, "a codec named {name:?} is already registered");
        ensure!(
            is_codec_name(name) && name.contains('.'),
            InvalidInput,
            "{name:?} cannot name a codec: start with a letter, include a dot as acme.FOO does, \
             and use at most {MAX_NAME_LEN} letters, digits, dots, hyphens and underscores"
        );
        ensure!(
            codec.info().payload_version() > 0,
            InvalidInput,
            "the payload version of {name} must be at least 1"
        );
        Params::parse(codec.info(), &[])?;
        self.codecs.push(Arc::new(codec));
        Ok(())
    }

    /// Every name that a descriptor can start with, byte stages included.
    pub fn codecs(&self) -> impl Iterator<Item = &CodecInfo> {
        self.codecs.iter().map(|codec| codec.info()).chain(self.stages.iter().map(|(_, info)| info))
    }

    /// The codec or byte stage of this name.
    pub fn info(&self, name: &str) -> Option<&CodecInfo> {
        self.codecs().find(|info| info.name().eq_ignore_ascii_case(name.trim()))
    }

    /// The descriptor that [`compress_default`](Self::compress_default) uses.
    pub fn default_codec(&self) -> &str {
        &self.default
    }

    /// Sets the default descriptor, if it is valid.
    pub fn set_default_codec(&mut self, descriptor: &str) -> Result<()> {
        self.default = self.compressor(descriptor)?.to_string();
        Ok(())
    }

    /// Parses `CODEC[:key=value,...][+BYTES[:key=value,...]]`, in any letter case and spacing.
    pub fn compressor(&self, descriptor: &str) -> Result<Compressor> {
        let (mut first, mut second) = descriptor::parse(descriptor)?;
        if self.stage(&first.name).is_some() {
            ensure!(second.is_none(), Descriptor, "{} is a byte stage, so it must come last", first.name);
            second = Some(std::mem::replace(&mut first, Part { name: noop::NAME.into(), pairs: Vec::new() }));
        }
        let codec = self.codec(&first.name).ok_or_else(|| {
            let names: Vec<_> = self.codecs().map(CodecInfo::name).collect();
            error!(Descriptor, "unknown codec {:?}; the codecs are {}", first.name, names.join(", "))
        })?;
        let params = Params::parse(codec.info(), &first.pairs)?;
        codec.validate(&params)?;
        let stage = second.map(|part| {
            let (stage, info) = self.stage(&part.name).ok_or_else(|| {
                let names = Stage::ALL.map(Stage::name).join(", ");
                error!(Descriptor, "{:?} is not a byte stage; the byte stages are {names}", part.name)
            })?;
            Params::parse(info, &part.pairs).map(|params| (*stage, params))
        });
        Ok(Compressor {
            chain: Chain { codec: Arc::clone(codec), params, stage: stage.transpose()?, chunk_len: None },
        })
    }

    /// Compresses `input` as `descriptor` says. In a loop, keep a [`Compressor`] instead.
    pub fn compress(&self, input: &TensorView, descriptor: &str, cx: &mut Context) -> Result<Vec<u8>> {
        self.compressor(descriptor)?.compress(input, cx)
    }

    /// Compresses `input` with the [default codec](Self::default_codec).
    pub fn compress_default(&self, input: &TensorView, cx: &mut Context) -> Result<Vec<u8>> {
        self.compress(input, self.default_codec(), cx)
    }

    /// Decodes the frame at the start of `frame`, with the codec that it names. Later bytes are ignored.
    pub fn decompress(&self, frame: &[u8], cx: &mut Context) -> Result<Tensor> {
        let header = CompressionDescriptor::read(frame)?;
        cx.call(|cx| {
            let frame = Frame::open(self.body(&header, frame, cx)?, cx)?;
            let mut tensor = Tensor::zeros(header.layout().clone())?;
            // The kernel clears each fresh page through the cache, so streaming past it would only cost.
            frame.decode(tensor.as_bytes_mut(), Store::Cached, cx)?;
            Ok(tensor)
        })
    }

    /// Decodes a frame into `out`, which must hold exactly its elements: as their own type, or as bytes.
    ///
    /// A cut or foreign frame leaves `out` as it was. Chunks are checked as they are decoded, so an altered
    /// one leaves `out` all zeros, never partly decoded.
    pub fn decompress_into<T: Element>(&self, frame: &[u8], out: &mut [T], cx: &mut Context) -> Result<()> {
        let header = CompressionDescriptor::read(frame)?;
        let out = output_bytes(&header, out)?;
        cx.call(|cx| {
            let frame = Frame::open(self.body(&header, frame, cx)?, cx)?;
            frame.decode(out, Store::for_tensor(out.len()), cx).inspect_err(|_| clear(out))
        })
    }

    /// Decodes a frame from [`Compressor::compress_against`], given its base or its own result.
    /// A frame that has no base decodes as it would without one.
    pub fn decompress_against(&self, frame: &[u8], base: &TensorView, cx: &mut Context) -> Result<Tensor> {
        let header = CompressionDescriptor::read(frame)?;
        cx.call(|cx| {
            let update = self.update(&header, frame, cx)?;
            let is_applied = update.check_base(base, cx)?;
            let mut tensor = Tensor::zeros(header.layout().clone())?;
            update.decode(base, is_applied, tensor.as_bytes_mut(), cx)?;
            Ok(tensor)
        })
    }

    /// As [`decompress_against`](Self::decompress_against), into `out`. A wrong base, or a cut or altered frame,
    /// leaves `out` as it was; a malformed one with valid checksums leaves it all zeros.
    pub fn decompress_against_into<T: Element>(
        &self,
        frame: &[u8],
        base: &TensorView,
        out: &mut [T],
        cx: &mut Context,
    ) -> Result<()> {
        let header = CompressionDescriptor::read(frame)?;
        let out = output_bytes(&header, out)?;
        cx.call(|cx| {
            let update = self.update(&header, frame, cx)?;
            let is_applied = update.check_base(base, cx)?;
            update.decode(base, is_applied, out, cx).inspect_err(|_| clear(out))
        })
    }

    /// Turns a frame's base into its result, in place. After any error `weights` is as it was.
    ///
    /// If `weights` is the result already, nothing changes, so a retry is safe. A frame that has no base overwrites it.
    pub fn apply<T: Element>(&self, frame: &[u8], weights: &mut [T], cx: &mut Context) -> Result<()> {
        let header = CompressionDescriptor::read(frame)?;
        let weights = output_bytes(&header, weights)?;
        cx.call(|cx| {
            let update = self.update(&header, frame, cx)?;
            update.apply(&update.check(weights, cx)?, weights, cx)
        })
    }

    /// Adds `scale` times the decoded frame to `sum`, in one pass over `sum`; a sparse frame touches only
    /// its entries. The whole frame is checked first, so after any error `sum` is as it was.
    ///
    /// ```
    /// use gradpack::{Context, Registry, TensorView};
    ///
    /// let (registry, mut cx) = (Registry::new(), Context::new()?);
    /// let frame = registry.compress(&TensorView::from_slice(&[2.0f32, -4.0]), "FLOAT16", &mut cx)?;
    /// let mut weights = [1.0, 1.0];
    /// registry.accumulate(&frame, &mut weights, -0.25, &mut cx)?;
    /// assert_eq!(weights, [0.5, 2.0]);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn accumulate(&self, frame: &[u8], sum: &mut [f32], scale: f32, cx: &mut Context) -> Result<()> {
        ensure!(scale.is_finite(), InvalidInput, "the scale must be finite, not {scale}");
        let header = CompressionDescriptor::read(frame)?;
        let len = header.layout().len();
        ensure!(
            len == sum.len(),
            InvalidInput,
            "the frame has {len} elements, but the output has {}",
            sum.len()
        );
        cx.call(|cx| {
            let frame = Frame::open(self.body(&header, frame, cx)?, cx)?;
            frame.check(cx)?;
            Sum::continuing(sum).add_frame(&frame, scale.into(), cx)
        })
    }

    /// Writes the mean of frames of one shape to `out`, adding in the order given, so that every receiver of the
    /// same frames gets the same bits. Their codecs and element types may differ. The sum is taken in `f32`,
    /// or in `f64` if a frame holds doubles or integers.
    ///
    /// A cut or altered frame leaves `out` as it was; a malformed one with valid checksums may leave it all zeros.
    pub fn mean(&self, frames: &[impl AsRef<[u8]>], out: &mut [f32], cx: &mut Context) -> Result<()> {
        self.weighted_mean(
            frames,
            &vec![1.0; frames.len()],
            (bytemuck::cast_slice_mut(out), TypeEx::Float),
            cx,
        )
    }

    /// As [`mean`](Self::mean), with a weight for each frame, into packed elements of any float type.
    /// Into doubles, the sum is taken in `f64`.
    ///
    /// ```
    /// use gradpack::{Context, Registry, TensorView, TypeEx};
    ///
    /// let (registry, mut cx) = (Registry::new(), Context::new()?);
    /// let frames = [1e100f64, 5e100].map(|value| registry.compress(&TensorView::from_slice(&[value]), "EXACT", &mut cx).unwrap());
    /// let mut mean = [0; 8];
    /// registry.weighted_mean(&frames, &[3.0, 1.0], (&mut mean, TypeEx::Double), &mut cx)?;
    /// assert_eq!(f64::from_le_bytes(mean), (3.0 * 1e100 + 5e100) / 4.0);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn weighted_mean(
        &self,
        frames: &[impl AsRef<[u8]>],
        weights: &[f64],
        (out, type_ex): (&mut [u8], TypeEx),
        cx: &mut Context,
    ) -> Result<()> {
        ensure!(!frames.is_empty(), InvalidInput, "there is no mean of no frames");
        ensure!(
            weights.len() == frames.len(),
            InvalidInput,
            "{} frames came with {} weights",
            frames.len(),
            weights.len()
        );
        ensure!(type_ex.is_float(), InvalidInput, "the output must hold floats, not {type_ex}");
        ensure!(
            out.len().is_multiple_of(type_ex.width()),
            InvalidInput,
            "{} bytes are not whole {type_ex} elements",
            out.len()
        );
        let frames = || frames.iter().map(AsRef::as_ref).enumerate();
        let headers = frames()
            .map(|(index, frame)| CompressionDescriptor::read(frame).map_err(sum::about_frame(index)));
        let headers = headers.collect::<Result<Vec<_>>>()?;
        let bodies = frames()
            .map(|(index, frame)| self.body(&headers[index], frame, cx).map_err(sum::about_frame(index)));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        let in_doubles =
            headers.iter().map(|header| header.layout().type_ex()).chain([type_ex]).any(sum::needs_doubles);
        let from = if in_doubles { TypeEx::Double } else { TypeEx::Float };
        let conversion =
            Conversion { keep_finite: false, ..Conversion::keeping_finite(cx.isa, from, type_ex) };
        cx.call(|cx| {
            let total: f64 = weights.iter().sum();
            let valid = (1e-300..1e300).contains(&total) && weights.iter().all(|&weight| weight >= 0.0);
            ensure!(valid, InvalidInput, "the weights must be finite, at least 0 and not all 0");
            sum::verify(&bodies, out.len() / type_ex.width(), cx)?;
            // One decoder at a time, so that memory does not grow with the number of senders.
            Sum::mean((out, conversion), total, cx, |sum, cx| {
                bodies.into_iter().zip(weights).enumerate().try_for_each(|(index, (body, &weight))| {
                    let added = Frame::open(body, cx).and_then(|frame| sum.add_frame(&frame, weight, cx));
                    added.map_err(sum::about_frame(index))
                })
            })
        })
    }

    pub(crate) fn body<'a>(
        &'a self,
        header: &'a CompressionDescriptor,
        bytes: &'a [u8],
        cx: &Context,
    ) -> Result<Body<'a>> {
        Body::read(self.codec_of(header, cx)?, header, bytes)
    }

    /// A frame that may have a base.
    pub(crate) fn update<'a>(
        &'a self,
        header: &'a CompressionDescriptor,
        bytes: &'a [u8],
        cx: &Context,
    ) -> Result<Update<'a>> {
        Update::read(self.codec_of(header, cx)?, header, bytes)
    }

    fn codec_of(&self, header: &CompressionDescriptor, cx: &Context) -> Result<&dyn Codec> {
        let (name, len, most) = (header.codec(), header.original_len(), cx.max_bytes());
        ensure!(len as u64 <= most, Limit, "the frame decodes to {len} bytes, above the limit of {most}");
        let codec = self
            .codec(name)
            .ok_or_else(|| error!(Unsupported, "the frame's codec {name} is not registered"))?;
        Ok(&**codec)
    }

    fn codec(&self, name: &str) -> Option<&Arc<dyn Codec>> {
        self.codecs.iter().find(|codec| codec.info().name().eq_ignore_ascii_case(name))
    }

    fn stage(&self, name: &str) -> Option<&(Stage, CodecInfo)> {
        self.stages.iter().find(|(stage, _)| stage.name().eq_ignore_ascii_case(name))
    }
}

/// `out` as bytes, if it holds exactly a frame's elements: as their own type, or as bytes.
fn output_bytes<'a, T: Element>(header: &CompressionDescriptor, out: &'a mut [T]) -> Result<&'a mut [u8]> {
    let held = header.layout().type_ex();
    ensure!(T::TYPE == held || T::TYPE == u8::TYPE, InvalidInput, "the frame holds {held}, not {}", T::TYPE);
    let out = bytes_of_mut(out);
    header.layout().check_byte_len(out.len())?;
    Ok(out)
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.codecs().map(CodecInfo::name)).finish()
    }
}
