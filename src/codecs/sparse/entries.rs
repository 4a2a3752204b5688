//! A chunk as a list of entries: writing one, and decoding or summing any.

use super::kernels::select;
use super::values;
use crate::codec::{ChunkCx, ChunkDecoder, ValuesMut};
use crate::element::TypeEx;
use crate::entropy::elias_fano;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::Store;
use crate::simd::cast::{self, Fit};
use crate::wire::{Reader, write_varint};

/// The most bytes in a chunk's count of entries.
const COUNT_LEN: usize = 4;

/// One thread's room for a chunk's entries.
#[derive(Default)]
pub(super) struct EntryBuffers {
    pub(super) positions: Buffer<u32>,
    pub(super) values: Buffer<f32>,
}

/// A bound on the payloads of up to `count` entries among `len` elements in `chunks` chunks.
pub(super) fn max_len(form: values::Form, count: usize, len: usize, chunks: usize) -> usize {
    elias_fano::max_len(count, len, chunks)
        .saturating_add(form.max_len(count, chunks))
        .saturating_add(COUNT_LEN * chunks)
}

/// The room that [`write`] needs for up to `count` entries in a chunk of `len` elements.
pub(super) fn room(form: values::Form, count: usize, len: usize) -> usize {
    max_len(form, count.min(len), len, 1) + elias_fano::SLACK
}

/// Writes the count, the positions and the values, which it may alter.
pub(super) fn write(
    form: values::Form,
    positions: &[u32],
    values: &mut [f32],
    out: &mut [u8],
    cx: &ChunkCx,
) -> usize {
    let mut len = write_varint(out, positions.len() as u64);
    len += elias_fano::write(positions, cx.range().len(), &mut out[len..]);
    len + form.write(cx.isa, values, &mut out[len..])
}

/// Copies the values at `positions` into `buffer`.
pub(super) fn pick<'a>(
    chunk: &[f32],
    positions: &[u32],
    buffer: &'a mut Buffer<f32>,
) -> Result<&'a mut [f32]> {
    let values = grown(buffer, positions.len())?;
    values.iter_mut().zip(positions).for_each(|(value, &position)| *value = chunk[position as usize]);
    Ok(values)
}

/// A payload layout that comes down to values at ascending positions within the chunk.
pub(super) trait EntryReader: Send + Sync {
    /// Fills the start of both buffers, and returns the number of entries.
    fn read(&self, reader: &mut Reader, buffers: &mut EntryBuffers, cx: &ChunkCx) -> Result<usize>;
}

/// Reads what [`write`] wrote.
pub(super) struct Listed;

impl EntryReader for Listed {
    fn read(&self, reader: &mut Reader, buffers: &mut EntryBuffers, cx: &ChunkCx) -> Result<usize> {
        let (count, len) = (reader.varint()?, cx.range().len());
        let coded = elias_fano::take(reader, count, len)?;
        values::read(cx.isa, reader, grown(&mut buffers.values, count)?)?;
        elias_fano::read(coded, len, grown(&mut buffers.positions, count)?)?;
        Ok(count)
    }
}

pub(super) struct Decoder<R>(pub(super) R);

impl<R: EntryReader> Decoder<R> {
    fn with_entries<T>(
        &self,
        payload: &[u8],
        cx: &mut ChunkCx,
        visit: impl FnOnce(&[u32], &mut [f32], &ChunkCx) -> T,
    ) -> Result<T> {
        cx.scratch(|buffers: &mut EntryBuffers, cx| {
            let mut reader = Reader::new(payload, "the list of entries");
            let count = self.0.read(&mut reader, buffers, cx)?;
            reader.finish()?;
            Ok(visit(&buffers.positions[..count], &mut buffers.values[..count], cx))
        })
    }
}

impl<R: EntryReader> ChunkDecoder for Decoder<R> {
    fn decode(&self, payload: &[u8], out: ValuesMut, cx: &mut ChunkCx) -> Result<()> {
        self.with_entries(payload, cx, |positions, values, cx| {
            select::scatter(cx.isa, positions, values, out.floats(), cx.store)
        })
    }

    fn check(&self, payload: &[u8], cx: &mut ChunkCx) -> Result<()> {
        self.with_entries(payload, cx, |_, _, _| ())
    }

    fn accumulate(&self, payload: &[u8], scale: f32, sum: &mut [f32], cx: &mut ChunkCx) -> Result<usize> {
        self.with_entries(payload, cx, |positions, values, cx| {
            round_to(cx.layout().type_ex(), values, cx);
            positions
                .iter()
                .zip(&*values)
                .for_each(|(&position, value)| sum[position as usize] += scale * value);
            values.iter().filter(|&&value| value != 0.0).count()
        })
    }
}

/// Makes `values` what they would be after a stay in a tensor of `type_ex`.
pub(super) fn round_to(type_ex: TypeEx, values: &mut [f32], cx: &ChunkCx) {
    const RUN: usize = 256;
    if type_ex.width() > 2 {
        return;
    }
    let mut buffer = [0; 2 * RUN];
    for run in values.chunks_mut(RUN) {
        let items = &mut buffer[..run.len() * type_ex.width()];
        cast::narrow(cx.isa, run, type_ex, Some(Fit::saturating(type_ex)), items);
        cast::widen(cx.isa, items, type_ex, None, run, Store::Cached);
    }
}
