//! One chunk as a codec sees it, whatever the tensor's strides, alignment and element type.

use std::ops::Range;

use super::ChunkDecoder;
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Context, Scratch, grown};
use crate::simd::convert::Conversion;
use crate::simd::{Level, Store};
use crate::tensor::{DataBufferMut, Layout, Panel, Scope, Storage, TensorView};

/// The form in which a codec takes and gives a chunk's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Domain {
    /// As `f32`. The frame converts from and to the tensor's type, keeping finite values finite.
    Floats,
    /// As the tensor's own elements, bit for bit.
    Elements,
}

impl Domain {
    pub(crate) fn type_for(self, layout: &Layout) -> TypeEx {
        match self {
            Self::Floats => TypeEx::Float,
            Self::Elements => layout.type_ex(),
        }
    }
}

/// The values of a chunk, never empty, in row-major order and aligned for their type.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a>(pub(crate) &'a [u8]);

impl<'a> Values<'a> {
    /// The values of a codec whose domain is [`Domain::Floats`].
    ///
    /// # Panics
    ///
    /// It may in any other domain, where only [`bytes`](Self::bytes) has a meaning.
    pub fn floats(self) -> &'a [f32] {
        bytemuck::cast_slice(self.0)
    }

    /// The values as little-endian bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }
}

/// Room for the values of a chunk, never empty, and aligned for their type.
#[derive(Debug)]
pub struct ValuesMut<'a>(pub(crate) &'a mut [u8]);

impl<'a> ValuesMut<'a> {
    /// The values of a codec whose domain is [`Domain::Floats`].
    ///
    /// # Panics
    ///
    /// It may in any other domain, where only [`bytes`](Self::bytes) has a meaning.
    pub fn floats(self) -> &'a mut [f32] {
        bytemuck::cast_slice_mut(self.0)
    }

    /// The values as little-endian bytes.
    pub fn bytes(self) -> &'a mut [u8] {
        self.0
    }
}

/// Where a chunk lies in its tensor, and the memory of the thread that works on it.
#[derive(Debug)]
pub struct ChunkCx<'a> {
    pub(crate) level: Level,
    /// How a decoder should write its output.
    pub(crate) store: Store,
    chunks: Chunks<'a>,
    index: usize,
    scratch: &'a mut Scratch,
}

impl ChunkCx<'_> {
    /// The whole tensor's type and shape.
    pub fn layout(&self) -> &Layout {
        self.chunks.layout
    }

    /// Which chunk this is, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The chunk's elements, counted in row-major order.
    pub fn range(&self) -> Range<usize> {
        let start = self.index * self.chunks.len;
        start..self.layout().len().min(start + self.chunks.len)
    }

    /// Lends `work` this thread's one `T`, as an earlier chunk or frame left it.
    /// Keeping buffers in a private `T` lets a codec allocate nothing per chunk.
    pub fn scratch<T: Default + Send + 'static, R>(
        &mut self,
        work: impl FnOnce(&mut T, &mut Self) -> R,
    ) -> R {
        let mut value = self.scratch.take();
        let result = work(&mut value, self);
        self.scratch.put(value);
        result
    }
}

/// A tensor's division into chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunks<'a> {
    pub(crate) layout: &'a Layout,
    /// Elements in a whole chunk: at least 1, and otherwise no more than the tensor has.
    pub(crate) len: usize,
}

impl<'a> Chunks<'a> {
    pub(crate) fn new(layout: &'a Layout, chunk_len: usize) -> Self {
        Self { layout, len: chunk_len.min(layout.len()).max(1) }
    }

    pub(crate) fn count(self) -> usize {
        self.layout.len().div_ceil(self.len)
    }

    pub(crate) fn cx(self, index: usize, level: Level, scratch: &'a mut Scratch) -> ChunkCx<'a> {
        ChunkCx { level, store: Store::Cached, chunks: self, index, scratch }
    }

    /// Runs `visit` on each chunk of `input`, in order of starting, on the context's threads, each with its own job.
    pub(crate) fn zip<Job: Send>(
        self,
        input: &TensorView,
        domain: Domain,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        context: &mut Context,
        visit: impl Fn(Job, Values, &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        let Context { level, pool, workspace, .. } = context;
        workspace.scope(|scope| {
            pool.for_each(
                (0..self.count()).zip(jobs),
                || ChunkReader::new(input, domain.type_for(self.layout), self.len, *level, scope),
                |(index, job), reader, scratch| {
                    let mut cx = self.cx(index, *level, scratch);
                    visit(job, reader.read(cx.range()), &mut cx)
                },
            )
        })
    }
}

/// Reads runs of a view as packed, aligned elements of one type, copying only what is not so already.
struct ChunkReader<'a, 's> {
    source: Source<'a, 's>,
    conversion: Conversion,
    converted: DataBufferMut<'s, u8>,
}

enum Source<'a, 's> {
    InPlace(&'a [u8]),
    Gathered(Panel<'a, 's>),
}

impl<'a, 's> ChunkReader<'a, 's> {
    /// A reader of runs of at most `longest` elements.
    fn new(
        view: &'a TensorView,
        to: TypeEx,
        longest: usize,
        level: Level,
        scope: &Scope<'s>,
    ) -> Result<Self> {
        let from = view.layout().type_ex();
        let source = match view.as_bytes() {
            Some(bytes) if from != to || is_aligned(bytes, from) => Source::InPlace(bytes),
            _ => Source::Gathered(Panel::new(view, longest, scope)?),
        };
        Ok(Self {
            source,
            conversion: Conversion::keeping_finite(level, from, to),
            converted: scope.take(if from == to { 0 } else { longest * to.width() })?,
        })
    }

    fn read(&mut self, range: Range<usize>) -> Values<'_> {
        let Conversion { level, from, to, .. } = self.conversion;
        let elements = match &mut self.source {
            Source::InPlace(bytes) => &bytes[range.start * from.width()..range.end * from.width()],
            Source::Gathered(panel) => panel.read(level, range.clone()),
        };
        if from == to {
            return Values(elements);
        }
        let converted = &mut self.converted[..range.len() * to.width()];
        self.conversion.run(elements, converted);
        Values(converted)
    }
}

fn is_aligned(bytes: &[u8], type_ex: TypeEx) -> bool {
    bytes.as_ptr().addr().is_multiple_of(type_ex.width())
}

/// Decodes a chunk into elements of the tensor's own type, at any alignment.
pub(crate) fn decode_elements(
    decoder: &(impl ChunkDecoder + ?Sized),
    payload: &[u8],
    out: &mut [u8],
    cx: &mut ChunkCx,
) -> Result<()> {
    #[derive(Default)]
    struct Decoded(Storage<u8>);

    let (from, to) = (decoder.domain().type_for(cx.layout()), cx.layout().type_ex());
    if from == to && is_aligned(out, to) {
        return decoder.decode(payload, ValuesMut(out), cx);
    }
    cx.scratch(|Decoded(buffer), cx| {
        let decoded = grown(buffer, cx.range().len() * from.width())?;
        cx.store = Store::Cached;
        decoder.decode(payload, ValuesMut(decoded), cx)?;
        Conversion::keeping_finite(cx.level, from, to).run(decoded, out);
        Ok(())
    })
}

/// Shows `visit` a chunk's decoded elements as `f32`.
pub(super) fn with_decoded_floats<R>(
    decoder: &(impl ChunkDecoder + ?Sized),
    payload: &[u8],
    cx: &mut ChunkCx,
    visit: impl FnOnce(&[f32]) -> R,
) -> Result<R> {
    #[derive(Default)]
    struct Buffers(Storage<u8>, Storage<u8>);

    cx.scratch(|Buffers(elements, floats), cx| {
        let (len, type_ex) = (cx.range().len(), cx.layout().type_ex());
        let mut values = grown(elements, len * type_ex.width())?;
        decode_elements(decoder, payload, values, cx)?;
        if type_ex != TypeEx::Float {
            let floats = grown(floats, len * size_of::<f32>())?;
            Conversion::keeping_finite(cx.level, type_ex, TypeEx::Float).run(values, floats);
            values = floats;
        }
        Ok(visit(Values(values).floats()))
    })
}
