//! An archive to tensors.

use super::workers::Workers;
use super::{OpaqueType, Options, Source};
use crate::archive::index::Index;
use crate::error::{Error, Result, ensure, error};
use crate::exec::{Buffer, Context, grown};
use crate::frame::CompressionDescriptor;
use crate::registry::Registry;
use crate::tensor::{Layout, Tensor};

/// An open archive of any version, or a bare frame, whose tensors are decoded in parallel.
///
/// It holds the index. While it decodes from a file, it also holds a frame for each thread.
/// Calls take positions in the list of [`names`](Self::names), and their errors name the tensor.
#[derive(Debug)]
pub struct Loader<'a> {
    source: Source<'a>,
    registry: &'a Registry,
    pub(crate) index: Index,
}

impl<'a> Loader<'a> {
    /// Reads and checks the index.
    pub fn new(mut source: Source<'a>, registry: &'a Registry) -> Result<Self> {
        Ok(Self { index: Index::read(&mut source)?, source, registry })
    }

    /// What the tensors came from, such as `safetensors`; empty if nothing was recorded.
    pub fn source_format(&self) -> &str {
        &self.index.source_format
    }

    /// What the writer stored beside the tensors.
    pub fn metadata(&self) -> &[u8] {
        &self.index.metadata
    }

    /// The tensors' names, in order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.index.tensors.iter().map(|entry| entry.name.as_str())
    }

    /// The true type of a tensor that is stored as bytes.
    pub fn opaque_type(&self, position: usize) -> Option<&OpaqueType> {
        self.index.tensors.get(position)?.opaque.as_ref()
    }

    /// Reads the header of a tensor's frame.
    pub fn header(&self, position: usize) -> Result<CompressionDescriptor> {
        self.frame_header(self.index.entry(position)?.frame).map_err(|error| self.blame(position, error))
    }

    /// The layouts of tensors that are to be in memory together. Their total is held to the size limit.
    pub fn layouts(&self, positions: &[usize], options: &Options) -> Result<Vec<Layout>> {
        let layouts = positions.iter().map(|&position| Ok(self.header(position)?.layout().clone()));
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let total = layouts.iter().map(|layout| layout.byte_len() as u64).fold(0, u64::saturating_add);
        let limit = options.max_bytes;
        ensure!(
            total <= limit,
            Limit,
            "the tensors decode to {total} bytes in all, past the limit of {limit}"
        );
        Ok(layouts)
    }

    /// Decodes tensors into new memory, within the size limit.
    pub fn load(&self, positions: &[usize], options: &Options) -> Result<Vec<Tensor>> {
        let tensors = self.layouts(positions, options)?.into_iter().map(Tensor::zeros);
        let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
        self.load_into(positions.iter().copied().zip(tensors.iter_mut().map(Tensor::as_bytes_mut)), options)?;
        Ok(tensors)
    }

    /// Decodes each tensor into its buffer, which has exactly its bytes and may have any alignment.
    ///
    /// An error leaves some buffers filled. If their old content matters, call [`verify`](Self::verify) first.
    pub fn load_into<'b>(
        &self,
        targets: impl IntoIterator<Item = (usize, &'b mut [u8])>,
        options: &Options,
    ) -> Result<()> {
        let jobs = targets.into_iter().map(|(position, out)| (position, out.len(), out));
        let jobs = jobs.map(|(position, len, out)| ((position, out), len)).collect();
        let decode = |(position, out): (usize, &mut [u8]), cx: &mut Context| {
            let frame = self.index.entry(position)?.frame;
            let decoded =
                self.with_frame(frame, cx, |frame, cx| self.registry.decompress_into(frame, out, cx));
            decoded.map(|()| out.len() as u64).map_err(|error| self.blame(position, error))
        };
        Workers::new(options)?.map(jobs, decode).try_for_each(|bytes| (options.progress)(bytes?))
    }

    /// Checks every checksum of some tensors, and that their codecs are known, without decoding them.
    pub fn verify(&self, positions: &[usize], options: &Options) -> Result<()> {
        let job = |&position: &usize| {
            let frame = self.index.entry(position)?.frame;
            Ok(((position, frame), self.frame_len(frame)))
        };
        let verify = |(position, frame), cx: &mut Context| {
            let verified = self.with_frame(frame, cx, |frame, cx| {
                self.registry.body(&CompressionDescriptor::read(frame)?, frame, cx)?.verify(cx)
            });
            verified.map_err(|error| self.blame(position, error))
        };
        let jobs = positions.iter().map(job).collect::<Result<_>>()?;
        Workers::new(options)?.map(jobs, verify).try_for_each(|verified| verified.and((options.progress)(0)))
    }

    pub(crate) fn frame_header(&self, frame: usize) -> Result<CompressionDescriptor> {
        Index::read_header(&mut self.source.clone(), &self.index.frames[frame])
    }

    #[cfg(feature = "formats")]
    pub(crate) fn decode_frame(&self, frame: usize, cx: &mut Context) -> Result<Tensor> {
        self.with_frame(frame, cx, |frame, cx| self.registry.decompress(frame, cx))
    }

    fn frame_len(&self, frame: usize) -> usize {
        let place = &self.index.frames[frame];
        usize::try_from(place.end - place.start).unwrap_or(usize::MAX)
    }

    fn with_frame<T>(
        &self,
        frame: usize,
        cx: &mut Context,
        work: impl FnOnce(&[u8], &mut Context) -> Result<T>,
    ) -> Result<T> {
        #[derive(Default)]
        struct Stored(Buffer<u8>);

        let (place, len) = (&self.index.frames[frame], self.frame_len(frame));
        cx.with_scratch(|Stored(buffer), cx| {
            let bytes = match self.source.as_slice() {
                Some(archive) => &archive[place.start as usize..][..len],
                None => {
                    let room = grown(buffer, len)
                        .map_err(|_| error!(Limit, "out of memory for a frame of {len} bytes"))?;
                    self.source.read_exact_at(place.start, room, cx)?;
                    room
                }
            };
            Index::check_header(bytes, place)?;
            work(bytes, cx)
        })
    }

    fn blame(&self, position: usize, error: Error) -> Error {
        error.about(format_args!("tensor {:?}", self.index.tensors[position].name))
    }
}
