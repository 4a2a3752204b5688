//! Reading a chunk's changes.

use std::borrow::Cow;
use std::ops::Range;

use super::super::kernels::{self, Bitmaps, Locate};
use super::super::pieces;
use super::code::{Code, ExponentField, with_code};
use super::gaps::{self, Listed};
use super::model::{CLASSES, Classes, PADDING_CONTEXT, Scale};
use crate::element::TypeEx;
use crate::entropy::bits::BitReader;
use crate::entropy::context_rans::{BLOCK, StreamCoder, StreamLayout};
use crate::error::{Result, ensure};
use crate::exec::{Buffer, grown};
use crate::simd::dispatch::dispatch;
use crate::simd::{Isa, Prefetcher, with_constant};
use crate::wire::Reader;

/// The elements of a chunk that change, and what they become.
#[derive(Debug, Default)]
pub(crate) struct Changes<'a> {
    places: Cow<'a, [u32]>,
    elements: Cow<'a, [u8]>,
}

impl Changes<'_> {
    pub(crate) fn byte_len(&self) -> usize {
        size_of_val(&*self.places) + self.elements.len()
    }

    pub(crate) fn into_owned(self) -> Changes<'static> {
        Changes { places: self.places.into_owned().into(), elements: self.elements.into_owned().into() }
    }

    /// Writes them into the chunk, which may have any alignment.
    pub(crate) fn apply(&self, isa: Isa, chunk: &mut [u8]) {
        let Some(width) = self.elements.len().checked_div(self.places.len()) else { return };
        with_constant!(WIDTH = width, in [1, 2, 4, 8] => {
            kernels::scatter::<WIDTH>(isa, &self.places, self.elements.as_chunks().0, chunk.as_chunks_mut().0);
        });
    }
}

#[derive(Default)]
pub(crate) struct DecodeMemory {
    /// A bitmap for each class, and one of idle groups. They are clear but for the words of `used`.
    bitmaps: Buffer<u64>,
    used: [Range<usize>; CLASSES + 1],
    places: Buffer<u32>,
    elements: Buffer<u8>,
    integers: Buffer<i8>,
    contexts: Buffer<u8>,
    raw: Buffer<u8>,
    marks: Buffer<u64>,
    indices: Buffer<u32>,
    stream: StreamCoder,
}

/// Decodes `payload`, which may hold anything, against the aligned elements `old`.
/// `visit` is shown each piece of them while it is in cache.
pub(crate) fn decode<'a>(
    isa: Isa,
    (payload, version): (&[u8], u8),
    (old, type_ex): (&[u8], TypeEx),
    memory: &'a mut DecodeMemory,
    visit: &mut dyn FnMut(Range<usize>),
) -> Result<Changes<'a>> {
    if payload.is_empty() {
        pieces(old.len() / type_ex.width()).for_each(|(piece, _)| visit(piece));
        return Ok(Changes::default());
    }
    let (mut reader, field) = (Reader::new(payload, "the payload"), ExponentField::of(type_ex));
    let layout = if version >= 2 { StreamLayout::Split } else { StreamLayout::Interleaved };
    with_code!(T = type_ex => {
        let old: &[T] = bytemuck::cast_slice(old);
        let count = memory.read_places(isa, &mut reader, (old, field), visit)?;
        memory.read_steps::<T>(isa, (reader.rest(), layout), field, count)
    })
}

impl DecodeMemory {
    /// Counts the changes, and keeps their places and their old codes.
    fn read_places<T: Code>(
        &mut self,
        isa: Isa,
        reader: &mut Reader,
        (old, field): (&[T], ExponentField),
        visit: &mut dyn FnMut(Range<usize>),
    ) -> Result<usize> {
        let mut bits = BitReader::new(reader.rest());
        let classes = Classes::read(&mut bits)?;
        bits.finish_in(reader, "the list of classes")?;
        // Any class may have all elements, but clearing that much for each would cost more than its changes do.
        self.used.iter_mut().for_each(|used| self.bitmaps[std::mem::take(used)].fill(0));
        let (groups, stride) = (old.len().div_ceil(64), old.len().div_ceil(64) + 2);
        let (bitmaps, mut lists) =
            (grown(&mut self.bitmaps, (CLASSES + 1) * stride)?, [Listed::default(); CLASSES + 1]);
        for (index, (list, used)) in lists.iter_mut().zip(&mut self.used).enumerate() {
            *used = index * stride..(index + 1) * stride;
            *list = gaps::read(
                isa,
                reader,
                if index == 0 { groups } else { old.len() },
                &mut bitmaps[used.clone()],
            )?;
            used.end = used.start + list.end.div_ceil(64);
        }
        let ([idle_list, lists @ ..], (idle, bitmaps)) = (lists, bitmaps.split_at_mut(stride));
        if idle_list.is_inverted {
            self.used[0] = 0..groups.div_ceil(64);
            kernels::invert(&mut idle[self.used[0].clone()], groups);
        }

        let starts = std::array::from_fn(|class| 64 * stride * class);
        let (bits, inverted) = (bytemuck::cast_slice(bitmaps), lists.map(|list| list.is_inverted));
        let codes: &mut [T] = bytemuck::cast_slice_mut(grown(&mut self.elements, size_of_val(old))?);
        let mut state = Locate::new(
            Bitmaps { bits, cursors: starts, inverted, idle },
            grown(&mut self.places, old.len())?,
            codes,
        );
        for (piece, groups) in pieces(old.len()) {
            state.add(isa, (&old[piece.clone()], groups.start), (field, classes));
            visit(piece);
        }
        let fit = (0..CLASSES).all(|class| lists[class].end <= state.bitmaps.cursors[class] - starts[class]);
        ensure!(fit, Corrupt, "a list of gaps runs past the last element of its class");
        ensure!(state.count > 0, Corrupt, "the payload lists no changes");
        Ok(state.count)
    }

    fn read_steps<T: Code>(
        &mut self,
        isa: Isa,
        (bytes, layout): (&[u8], StreamLayout),
        field: ExponentField,
        count: usize,
    ) -> Result<Changes<'_>> {
        let mut bits = BitReader::new(bytes);
        let (scale, tables) = Scale::read(&mut bits)?;
        let widest = scale.unit + scale.floor.max(scale.cap);
        ensure!(widest < T::BITS, Corrupt, "the steps are wider than an element");
        let bytes = bits.finish("the steps' tables")?;

        let (places, padded) = (&self.places[..count], count.next_multiple_of(BLOCK));
        let (integers, contexts) = (grown(&mut self.integers, padded)?, grown(&mut self.contexts, padded)?);
        let elements = grown(&mut self.elements, count * size_of::<T>())?;
        let codes: &mut [T] = bytemuck::cast_slice_mut(elements);
        let (steps, by) = (Steps { scale, field }, &*codes);
        let filled = &mut *contexts;
        dispatch!(isa, steps.contexts(by, filled));
        contexts[count..].fill(PADDING_CONTEXT);
        let blocks = (integers.as_chunks_mut().0, contexts.as_chunks().0);
        let mut bits = BitReader::new(self.stream.read(
            (isa, Prefetcher::default()),
            (&tables, layout),
            blocks,
            bytes,
        )?);

        let (widths, integers) = (&mut contexts[..count], &*integers);
        let filled = &mut *widths;
        dispatch!(isa, steps.widths(by, integers, filled));
        let raw: &mut [T] = bytemuck::cast_slice_mut(grown(&mut self.raw, size_of_val(codes))?);
        raw.fill(T::default());
        for &index in kernels::nonzero(isa, widths, &mut self.marks, &mut self.indices)? {
            let width = u32::from(widths[index as usize]);
            let low = u64::from(bits.get(width.min(32)));
            let high = if T::BITS > 32 { bits.get(width.saturating_sub(32)) } else { 0 };
            raw[index as usize] = T::truncate(low | u64::from(high) << 32);
        }
        Reader::new(bits.finish("the steps' raw bits")?, "the payload").finish()?;
        dispatch!(isa, steps.take(codes, integers, raw));
        Ok(Changes { places: places.into(), elements: (&*elements).into() })
    }
}

/// Loops over the old codes of a chunk's changes, which the compiler makes vector code of.
#[derive(Clone, Copy)]
struct Steps {
    scale: Scale,
    field: ExponentField,
}

impl Steps {
    #[inline(always)]
    fn contexts<T: Code>(self, codes: &[T], contexts: &mut [u8]) {
        for (context, code) in contexts.iter_mut().zip(codes) {
            *context = self.scale.context(code.exponent(self.field));
        }
    }

    #[inline(always)]
    fn widths<T: Code>(self, codes: &[T], integers: &[i8], widths: &mut [u8]) {
        for (width, (code, &integer)) in widths.iter_mut().zip(codes.iter().zip(integers)) {
            *width = self.scale.raw_width::<T>(code.exponent(self.field), integer);
        }
    }

    #[inline(always)]
    fn take<T: Code>(self, codes: &mut [T], integers: &[i8], raw: &[T]) {
        for (code, (&integer, &raw)) in codes.iter_mut().zip(integers.iter().zip(raw)) {
            *code =
                code.stepped((integer, raw), self.scale.unit, self.scale.shift(code.exponent(self.field)));
        }
    }
}
