//! Writing a chunk's changes.

use std::ops::Range;

use super::super::format::code::{Code, ExponentField, with_code};
use super::super::format::gaps;
use super::super::format::model::{self, CLASSES, PADDING_CONTEXT, STEP_CONTEXTS, Scale};
use super::super::kernels::{self, Scan, ScanRoom};
use super::super::pieces;
use super::fit::{self, Places};
use crate::codec::ChunkCx;
use crate::element::TypeEx;
use crate::entropy::bits::{BitWriter, SLACK};
use crate::entropy::context_rans::{self, BLOCK, Counts, StreamCoder, StreamSize};
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

/// From so many changes on, a stream takes the states of the vector kernels, whatever its length.
const VECTOR_CHANGES: usize = 1024;
const VECTOR_STREAM_BYTES: usize = 2400;

/// The room that [`encode`] needs for `len` elements.
pub(crate) fn max_len(len: usize, type_ex: TypeEx) -> usize {
    let places = gaps::room(len) + gaps::room(len.div_ceil(64)) + CLASSES * gaps::room(0);
    model::MAX_STORED_LEN
        + places
        + context_rans::max_len(len.div_ceil(BLOCK))
        + len * type_ex.width()
        + SLACK
}

#[derive(Default)]
struct Memory {
    marks: Buffer<u64>,
    places: Buffer<u32>,
    ranks: Buffer<u32>,
    idle: Buffer<u32>,
    steps: Buffer<u8>,
    exponents: Buffer<u8>,
    integers: Buffer<i8>,
    contexts: Buffer<u8>,
    weights: Buffer<u32>,
    raw: Buffer<u8>,
    widths: Buffer<u8>,
    stream: StreamCoder,
}

/// Writes the payload that takes the aligned elements `old` to `new`, and returns its length, which is 0 if they
/// are equal. `visit` is shown each piece of them while it is in cache.
pub(crate) fn encode(
    [old, new]: [&[u8]; 2],
    out: &mut [u8],
    cx: &mut ChunkCx,
    visit: &mut dyn FnMut(Range<usize>),
) -> Result<usize> {
    let (isa, type_ex) = (cx.isa, cx.layout().type_ex());
    let field = ExponentField::of(type_ex);
    cx.scratch(|memory: &mut Memory, _| {
        with_code!(T = type_ex => {
            let [old, new]: [&[T]; 2] = [old, new].map(bytemuck::cast_slice);
            let Some(places) = fit::places(isa, [old, new], field, grown(&mut memory.marks, old.len().div_ceil(64))?) else {
                pieces(old.len()).for_each(|(piece, _)| visit(piece));
                return Ok(0);
            };
            let (len, count) = memory.write_places(isa, [old, new], (field, places), out, visit)?;
            Ok(len + memory.write_steps::<T>(isa, field, count, &mut out[len..])?)
        })
    })
}

impl Memory {
    /// Returns the length and the number of changes, whose steps and exponents it keeps.
    fn write_places<T: Code>(
        &mut self,
        isa: Isa,
        [old, new]: [&[T]; 2],
        (field, Places { classes, skips_idle }): (ExponentField, Places),
        out: &mut [u8],
        visit: &mut dyn FnMut(Range<usize>),
    ) -> Result<(usize, usize)> {
        let group_count = old.len().div_ceil(64);
        let room = ScanRoom {
            ranks: grown(&mut self.ranks, CLASSES * old.len())?,
            steps: bytemuck::cast_slice_mut(grown(&mut self.steps, size_of_val(old))?),
            exponents: grown(&mut self.exponents, old.len())?,
            idle: grown(&mut self.idle, group_count)?,
        };
        let mut scan = Scan::new((field, classes), skips_idle, room);
        for (piece, _) in pieces(old.len()) {
            scan.add(isa, [&old[piece.clone()], &new[piece.clone()]]);
            visit(piece);
        }

        let mut writer = BitWriter::new(out);
        classes.write(&mut writer);
        let (mut at, spare) = (writer.len(), grown(&mut self.places, old.len() + gaps::SPARE_SLACK)?);
        at += gaps::write(isa, &scan.room.idle[..scan.idle_count], group_count as u32, spare, &mut out[at..]);
        for (part, size) in scan.classes() {
            at += gaps::write(isa, &scan.room.ranks[part], size, spare, &mut out[at..]);
        }
        Ok((at, scan.count))
    }

    fn write_steps<T: Code>(
        &mut self,
        isa: Isa,
        field: ExponentField,
        count: usize,
        out: &mut [u8],
    ) -> Result<usize> {
        let steps: &[T] = bytemuck::cast_slice(&self.steps[..count * size_of::<T>()]);
        let (exponents, blocks) = (&self.exponents[..count], count.div_ceil(BLOCK));
        let scale = fit::scale(steps, exponents, field);
        let integers = grown(&mut self.integers, blocks * BLOCK)?;
        let contexts = grown(&mut self.contexts, blocks * BLOCK)?;
        let raw: &mut [T] = bytemuck::cast_slice_mut(grown(&mut self.raw, size_of_val(steps))?);
        let widths = grown(&mut self.widths, count)?;
        integers[count..].fill(0);
        contexts[count..].fill(PADDING_CONTEXT);
        let parts = Parts { integers, contexts, raw, widths };
        let used = dispatch!(isa, parts.fill(scale, steps, exponents));

        let (coded, weights) =
            ((integers.as_chunks().0, contexts.as_chunks().0), grown(&mut self.weights, blocks)?);
        weights.fill(1);
        let counts = Counts::new(isa, [0; _], coded, weights, 1.0);
        let fitted: [_; STEP_CONTEXTS] =
            std::array::from_fn(|context| (used >> context & 1 == 1).then(|| counts.fit(context)));
        let rows = fitted.map(|fitted| fitted.map(|(row, _)| row));
        let mut writer = BitWriter::new(out);
        scale.write(&rows, &mut writer);
        let (mut at, tables) = (writer.len(), model::tables(&rows));

        let bits = fitted.iter().flatten().map(|(_, bits)| *bits as usize).sum::<usize>() + count;
        let bytes = (bits / 8).max(if count >= VECTOR_CHANGES { VECTOR_STREAM_BYTES } else { 0 });
        self.stream.start(blocks, StreamSize { bytes, blocks })?;
        self.stream.prepend(isa, &tables, coded, [&[]; 2]);
        at += self.stream.finish(isa, &tables, &mut out[at..]);
        let mut writer = BitWriter::new(&mut out[at..]);
        for &index in kernels::nonzero(isa, widths, &mut self.marks, &mut self.places)? {
            let (bits, width) = (raw[index as usize].widen(), u32::from(widths[index as usize]));
            writer.put(bits as u32, width.min(32));
            if T::BITS > 32 {
                writer.put((bits >> 32) as u32, width.saturating_sub(32));
            }
        }
        Ok(at + writer.len())
    }
}

/// Steps as the integers that are coded and the bits that are stored as they are.
struct Parts<'a, T> {
    integers: &'a mut [i8],
    contexts: &'a mut [u8],
    raw: &'a mut [T],
    widths: &'a mut [u8],
}

impl<T: Code> Parts<'_, T> {
    /// Returns a bit for each context that occurs. The compiler makes vector code of these loops.
    #[inline(always)]
    fn fill(self, scale: Scale, steps: &[T], exponents: &[u8]) -> u32 {
        let (Self { integers, contexts, raw, widths }, mut used) = (self, 0);
        for ((integer, raw), (step, &exponent)) in
            integers.iter_mut().zip(raw).zip(steps.iter().zip(exponents))
        {
            (*integer, *raw) = step.split(scale.unit, scale.shift(exponent));
        }
        for ((context, width), (&integer, &exponent)) in
            contexts.iter_mut().zip(widths).zip(integers.iter().zip(exponents))
        {
            (*context, *width) = (scale.context(exponent), scale.raw_width::<T>(exponent, integer));
            used |= 1 << *context;
        }
        used
    }
}
