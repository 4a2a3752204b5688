//! One chunk as a codec sees it, whatever the tensor's strides, alignment and element type.

use std::ops::Range;

use super::{Domain, Values, ValuesMut};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context, Scratch, grown};
use crate::simd::convert::Conversion;
use crate::simd::{Isa, Prefetcher, Store};
use crate::tensor::{Layout, Panel, TensorView};

/// 256 KiB of `f32`, which stays in L2 between coding and hashing.
pub(crate) const DEFAULT_CHUNK_LEN: usize = 1 << 16;
/// 16 KiB of `f32`, which leaves half of L1 for what streams past.
pub(crate) const PIECE_LEN: usize = 1 << 12;
/// Bounds the buffers that a frame can make a decoder take.
pub(crate) const MAX_CHUNK_LEN: usize = 1 << 22;
/// What a frame adds to each chunk, and to side information if there is any: a length and a checksum.
/// A codec with a size budget must count it.
pub(crate) const RECORD_OVERHEAD: usize = 12;

/// Where a chunk lies in its tensor, and the memory of the thread that works on it.
#[derive(Debug)]
pub struct ChunkCx<'a> {
    pub(crate) isa: Isa,
    /// How a decoder should write its output, or a fused encoder its residual.
    pub(crate) store: Store,
    /// What is read or written next, to be fetched during work that needs no memory: entropy decoding, or an encoder's checksum.
    pub(crate) upcoming: Prefetcher,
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

    /// Cuts the chunk after multiples of 64, near the multiples of `len` in the tensor, and counts from its start.
    pub(crate) fn pieces(&self, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        const UNIT: usize = 64;
        // A piece that ends within a row slows the rows around it, so such pieces are longer.
        let (len, range, mut end) = (if len.is_multiple_of(UNIT) { len } else { 8 * len }, self.range(), 0);
        std::iter::from_fn(move || {
            let (start, cut) = (end, (range.start + end + 1).next_multiple_of(len) - range.start);
            end = cut.next_multiple_of(UNIT).min(range.len());
            (start < end).then_some(start..end)
        })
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

    /// Shows `visit` `elements` of type `from` as aligned elements of type `to`.
    pub(crate) fn read_as<R>(
        &mut self,
        (elements, from): (&[u8], TypeEx),
        to: TypeEx,
        visit: impl FnOnce(Values, &mut Self) -> Result<R>,
    ) -> Result<R> {
        let conversion = Conversion::keeping_finite(self.isa, from, to);
        if conversion.is_needless(elements) {
            return visit(Values(elements), self);
        }
        self.with_buffer(|buffer, cx| visit(Values(buffer.converted(conversion, elements)?), cx))
    }

    /// Has `fill` write aligned elements of type `from`, and leaves them in `out` as the tensor's own.
    pub(crate) fn write_as<R>(
        &mut self,
        from: TypeEx,
        out: &mut [u8],
        fill: impl FnOnce(ValuesMut, &mut Self) -> Result<R>,
    ) -> Result<R> {
        let conversion = Conversion::keeping_finite(self.isa, from, self.layout().type_ex());
        if conversion.is_needless(out) {
            return fill(ValuesMut(out), self);
        }
        // The buffer is read again at once, so it must stay in cache.
        self.store = Store::Cached;
        self.with_buffer(|buffer, cx| buffer.convert_into(conversion, out, |room| fill(ValuesMut(room), cx)))
    }

    /// Lends `work` a buffer. Unlike with [`scratch`](Self::scratch), nested calls each keep their own.
    pub(crate) fn with_buffer<R>(&mut self, work: impl FnOnce(&mut Buffer<u8>, &mut Self) -> R) -> R {
        self.with_spare(work)
    }

    /// The same for any `T`.
    pub(crate) fn with_spare<T: Default + Send + 'static, R>(
        &mut self,
        work: impl FnOnce(&mut T, &mut Self) -> R,
    ) -> R {
        let mut value = self.scratch(|spares: &mut Vec<T>, _| spares.pop().unwrap_or_default());
        let result = work(&mut value, self);
        self.scratch(|spares: &mut Vec<T>, _| spares.push(value));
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

    pub(crate) fn cx(self, index: usize, isa: Isa, scratch: &'a mut Scratch) -> ChunkCx<'a> {
        ChunkCx { isa, store: Store::Cached, upcoming: Prefetcher::default(), chunks: self, index, scratch }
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
        #[derive(Default)]
        struct Gathered(Buffer<u8>);

        let (isa, from, to) = (context.isa, input.layout().type_ex(), domain.type_for(self.layout));
        let start = || {
            Ok(input.as_bytes().map_or_else(|| Source::Strided(Panel::new(input, self.len)), Source::Packed))
        };
        context.for_each((0..self.count()).zip(jobs), start, |(index, job), source, scratch| {
            self.cx(index, isa, scratch).scratch(|Gathered(gathered), cx| {
                let range = cx.range();
                let elements = match source {
                    Source::Packed(packed) => &packed[range.start * from.width()..range.end * from.width()],
                    Source::Strided(panel) => panel.read(isa, range, grown(gathered, panel.byte_len())?),
                };
                cx.read_as((elements, from), to, |values, cx| visit(job, values, cx))
            })
        })
    }
}

/// Where one thread finds a tensor's chunks.
enum Source<'a> {
    Packed(&'a [u8]),
    Strided(Panel<'a>),
}
