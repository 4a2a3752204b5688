//! Writing a chunk's changes.

use std::ops::Range;

use super::super::format::code::{Code, ExponentField, with_code};
use super::super::format::gaps;
use super::super::format::model::{self, CLASSES, PADDING_CONTEXT, STEP_CONTEXTS, Scale};
use super::super::kernels::{self, Group, LIST_SLACK, Scan};
use super::super::{PIECE_LEN, pieces};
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
    groups: Buffer<u64>,
    places: Buffer<u32>,
    /// For each class, the changed elements' places among its members; and then the idle groups.
    ranks: [Buffer<u32>; CLASSES + 1],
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
        let groups = grown(&mut self.groups, group_count.min(PIECE_LEN / 64) * size_of::<Group>() / 8)?;
        let places = grown(&mut self.places, old.len() + LIST_SLACK)?;
        let steps: &mut [T] = bytemuck::cast_slice_mut(grown(&mut self.steps, size_of_val(old))?);
        let exponents = grown(&mut self.exponents, old.len())?;
        self.ranks.iter_mut().try_for_each(|ranks| grown(ranks, old.len()).map(drop))?;
        let [ranks @ .., idle] = self.ranks.each_mut().map(|ranks| &mut **ranks);
        let class_of = std::array::from_fn(|exponent| classes.of(exponent as u8) as u8);
        let (mut found, mut count, mut idle_count) = (Found { ranks, counts: [0; _], class_of, field }, 0, 0);
        let mut scan =
            Scan { groups: bytemuck::cast_slice_mut(groups), places, count, sizes: [0; _], skips_idle };
        for (piece, words) in pieces(old.len()) {
            let pair = [&old[piece.clone()], &new[piece.clone()]];
            scan = kernels::scan(isa, pair, (field, classes), Scan { count: 0, ..scan });
            let (found, scanned, changes) =
                (&mut found, &scan, (&mut steps[count..], &mut exponents[count..]));
            dispatch!(isa, found.add(pair, scanned, changes), |_s| found.add(pair, scanned, changes));
            count += scan.count;
            for (index, group) in words.zip(&*scan.groups).take_while(|_| skips_idle) {
                (idle[idle_count], idle_count) = (index as u32, idle_count + usize::from(group.changes == 0));
            }
            visit(piece);
        }

        let mut writer = BitWriter::new(out);
        classes.write(&mut writer);
        let mut at = writer.len();
        at += gaps::write(isa, &idle[..idle_count], group_count as u32, scan.places, &mut out[at..]);
        for ((ranks, count), size) in found.ranks.iter().zip(found.counts).zip(scan.sizes) {
            at += gaps::write(isa, &ranks[..count], size, scan.places, &mut out[at..]);
        }
        Ok((at, count))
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
        let used =
            dispatch!(isa, parts.fill(scale, steps, exponents), |_s| parts.fill(scale, steps, exponents));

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
        self.stream.prepend(isa, &tables, coded, &[]);
        at += self.stream.finish(&tables, coded, &mut out[at..]);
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

/// A chunk's changes so far, by class.
struct Found<'a> {
    ranks: [&'a mut [u32]; CLASSES],
    counts: [usize; CLASSES],
    class_of: [u8; 256],
    field: ExponentField,
}

impl Found<'_> {
    /// Adds those of a piece that was scanned, and writes their steps and exponents.
    #[inline(always)]
    fn add<T: Code>(
        &mut self,
        [old, new]: [&[T]; 2],
        scan: &Scan,
        (steps, exponents): (&mut [T], &mut [u8]),
    ) {
        /// A batch's counts share one register, since counts in memory would make each change wait for the last.
        const COUNT_BITS: usize = 12;
        const BATCH: usize = (1 << COUNT_BITS) - 1;
        let (new, groups, field) = (&new[..old.len()], &*scan.groups, self.field);
        let batches = steps.chunks_mut(BATCH).zip(exponents.chunks_mut(BATCH));
        for ((steps, exponents), places) in batches.zip(scan.places[..scan.count].chunks(BATCH)) {
            let mut counts = 0u64;
            let count = |counts: u64, class: usize| (counts >> (COUNT_BITS * class)) as usize & BATCH;
            for ((step, exponent), &place) in steps.iter_mut().zip(exponents).zip(places) {
                let (old, new, group) =
                    (old[place as usize], new[place as usize], &groups[place as usize / 64]);
                (*step, *exponent) =
                    (T::truncate(new.widen().wrapping_sub(old.widen())), old.exponent(field));
                let class = usize::from(self.class_of[usize::from(*exponent)]);
                let earlier = group.members[class] & ((1 << (place % 64)) - 1);
                self.ranks[class][self.counts[class] + count(counts, class)] =
                    group.before[class] + earlier.count_ones();
                counts += 1 << (COUNT_BITS * class);
            }
            (0..CLASSES).for_each(|class| self.counts[class] += count(counts, class));
        }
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
