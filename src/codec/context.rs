//! What a codec can use while it plans a tensor or opens a frame.

use super::{ChunkCx, Chunks, Domain, Values};
use crate::element::TypeEx;
use crate::error::{Result, ensure};
use crate::exec::Context;
use crate::simd::Isa;
use crate::simd::convert::Conversion;
use crate::tensor::{Layout, TensorView};

/// The services of [`Codec::plan`](crate::Codec::plan).
#[derive(Debug)]
pub struct PlanCx<'a> {
    pub(crate) context: &'a mut Context,
    pub(crate) chunk_len: usize,
    pub(crate) side_info: &'a mut Vec<u8>,
    pub(crate) memory: Option<&'a mut Vec<f32>>,
}

impl PlanCx<'_> {
    pub(crate) fn isa(&self) -> Isa {
        self.context.isa
    }

    /// Elements in every chunk but the last, as the decoder will be told.
    pub fn chunk_len(&self) -> usize {
        self.chunk_len
    }

    /// Bytes that the frame stores once and gives to [`Codec::open`](crate::Codec::open). Empty at first.
    pub fn side_info(&mut self) -> &mut Vec<u8> {
        self.side_info
    }

    /// 64 random bits that depend on the call's [`Seed`](crate::Seed) alone.
    pub fn random_key(&self) -> u64 {
        self.context.seed().key()
    }

    /// Under error feedback, what the codec left here at this tensor's last committed step, such as a
    /// warm start. It is saved and restored with the residual, so check its length before use.
    pub fn memory(&mut self) -> Option<&mut Vec<f32>> {
        self.memory.as_deref_mut()
    }

    /// As [`ChunkCx::scratch`], on the calling thread.
    pub fn scratch<T: Default + Send + 'static, R>(
        &mut self,
        work: impl FnOnce(&mut T, &mut Self) -> R,
    ) -> R {
        let mut value = self.context.scratch().take();
        let result = work(&mut value, self);
        self.context.scratch().put(value);
        result
    }

    /// Fills `out` with the values of `input` from `start` on, as [`Domain::Floats`] would give them.
    pub fn read(&self, input: &TensorView, start: usize, out: &mut [f32]) -> Result<()> {
        let (from, len) = (input.layout().type_ex(), input.layout().len());
        let fits = start <= len && out.len() <= len - start;
        ensure!(fits, InvalidInput, "{} values from {start} on leave a tensor of {len}", out.len());
        let conversion = Conversion::keeping_finite(self.isa(), from, TypeEx::Float);
        match input.as_bytes() {
            Some(bytes) => {
                conversion.run(
                    &bytes[start * from.width()..][..out.len() * from.width()],
                    bytemuck::cast_slice_mut(out),
                );
            }
            None if from == TypeEx::Float => input.gather(self.isa(), start, bytemuck::cast_slice_mut(out)),
            None => {
                const RUN: usize = 1024;
                let mut buffer = [0; 8 * RUN];
                for (index, out) in out.chunks_mut(RUN).enumerate() {
                    let gathered = &mut buffer[..out.len() * from.width()];
                    input.gather(self.isa(), start + index * RUN, gathered);
                    conversion.run(gathered, bytemuck::cast_slice_mut(out));
                }
            }
        }
        Ok(())
    }

    /// Runs `visit` on each chunk of `input`, on the caller's threads, and gives the results in order.
    pub fn map_chunks<T: Default + Send>(
        &mut self,
        input: &TensorView,
        domain: Domain,
        visit: impl Fn(Values, &mut ChunkCx) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let count = Chunks::new(input.layout(), self.chunk_len).count();
        let mut results: Vec<T> = std::iter::repeat_with(T::default).take(count).collect();
        self.zip_chunks(input, domain, self.chunk_len, results.iter_mut(), |result, values, cx| {
            visit(values, cx).map(|value| *result = value)
        })?;
        Ok(results)
    }

    /// Runs `visit` on runs of `run_len` elements of `input`, on the caller's threads, each with its own job.
    pub(crate) fn zip_chunks<Job: Send>(
        &mut self,
        input: &TensorView,
        domain: Domain,
        run_len: usize,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        visit: impl Fn(Job, Values, &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        Chunks::new(input.layout(), run_len).zip(input, domain, jobs, self.context, visit)
    }
}

/// What [`Codec::open`](crate::Codec::open) learns of a frame.
#[derive(Debug)]
pub struct DecodeCx<'a> {
    pub(crate) isa: Isa,
    pub(crate) chunks: Chunks<'a>,
    pub(crate) side_info: &'a [u8],
    pub(crate) payload_version: u8,
}

impl<'a> DecodeCx<'a> {
    /// The tensor's shape, and its type, which is one that the codec supports.
    pub fn layout(&self) -> &'a Layout {
        self.chunks.layout
    }

    /// Elements in every chunk but the last: at least 1, and otherwise no more than the tensor has.
    pub fn chunk_len(&self) -> usize {
        self.chunks.len
    }

    /// What the encoder put in [`PlanCx::side_info`], if the frame is honest.
    pub fn side_info(&self) -> &'a [u8] {
        self.side_info
    }

    /// The payload version that wrote the frame: from 1 to the codec's own.
    pub fn payload_version(&self) -> u8 {
        self.payload_version
    }
}
