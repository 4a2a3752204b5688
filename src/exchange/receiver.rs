//! Averaging one shard's frames.
//!
//! A piece of every frame is decoded, subtracted from this rank's residual if it is its own, averaged, and
//! brought back from its balanced units, all while it is in cache.

use std::ops::Range;

use super::message::{Content, Received, about_sender};
use super::plan::Shard;
use super::preconditioner::RunSums;
use super::side::{Call, ShardMemory};
use crate::codec::{ChunkCx, PieceWork, Pieces};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context, grown, lock};
use crate::frame::decode::Frame;
use crate::frame::sum::{Sum, needs_doubles};
use crate::simd::convert::Conversion;
use crate::simd::update::balanced::{self, Scales};
use crate::simd::{INFINITY, Isa, Prefetcher, Store, reduce, update};
use crate::tensor::TensorView;

/// What averaging found out.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) has_overflow: bool,
    /// For the tensor's shared preconditioner.
    pub(super) sums: Vec<RunSums>,
}

#[derive(Default)]
struct Floats(Buffer<u8>);

/// Writes the mean of shard `index` to `out`, from its `frames` and, on its owner, that rank's `own` elements.
pub(super) fn average(
    call: Call,
    index: usize,
    (frames, own): (&[Received], Option<&[u8]>),
    out: &mut [u8],
    cx: &mut Context,
) -> Result<Findings> {
    let (shard, kept) = (&call.side.plan.shards[index], &mut *lock(&call.memory.shards[index]));
    let (type_ex, count) = (shard.layout.type_ex(), frames.len() + usize::from(own.is_some()));
    let holding = |content| frames.iter().filter(move |frame| frame.content(shard) == content);
    let balanced: Vec<_> = holding(Content::Balanced).collect();
    // Coding error must not push a finite value out of a narrow type.
    let from =
        |wide| Conversion::keeping_finite(cx.isa, if wide { TypeEx::Double } else { TypeEx::Float }, type_ex);
    let (from_floats, from_sum) = (from(false), from(needs_doubles(type_ex)));
    if !balanced.is_empty() && own.is_none() && !call.is_paired && holding(Content::Plain).next().is_none() {
        let store = if from_floats.is_needless(out) { call.store } else { Store::Cached };
        return cx.with_scratch(|Floats(buffer), cx| {
            buffer.convert_into(from_floats, out, |out| {
                decode(call, shard, kept, (&balanced, count), (bytemuck::cast_slice_mut(out), store), cx)
            })
        });
    }
    let mut findings = Findings::default();
    Sum::mean((out, from_sum), count as f64, cx, |sum, cx| {
        if let Some(own) = own {
            sum.add_tensor(&TensorView::from_bytes(own, type_ex, shard.layout.shape())?, 1.0, cx)?;
        }
        for frame in holding(Content::Plain) {
            sum.add_frame(&frame.open(shard, cx)?, 1.0, cx).map_err(about_sender(frame.sender))?;
        }
        for group in balanced.chunks(if call.is_paired { 1 } else { balanced.len().max(1) }) {
            cx.with_scratch(|Floats(buffer), cx| {
                let (floats, divisor) = (
                    bytemuck::cast_slice_mut(grown(buffer, 4 * shard.layout.len())?),
                    group.len().next_power_of_two(),
                );
                findings = decode(call, shard, kept, (group, divisor), (floats, Store::Cached), cx)?;
                sum.add_tensor(&TensorView::from_slice(floats), divisor as f64, cx)
            })?;
        }
        findings.has_overflow = !sum.is_finite(cx);
        Ok(())
    })?;
    Ok(findings)
}

/// Decodes a frame that this rank sent away, for its residual and its paired preconditioner.
pub(super) fn learn_from_own(
    call: Call,
    shard: &Shard,
    kept: &mut ShardMemory,
    frame: &Received,
    cx: &mut Context,
) -> Result<()> {
    decode(call, shard, kept, (&[frame], 1), (&mut [], Store::Cached), cx).map(drop)
}

/// Writes the sum of frames with one preconditioner, over `divisor`, to `out`, unless that is empty.
fn decode(
    call: Call,
    shard: &Shard,
    ShardMemory { tracker, paired }: &mut ShardMemory,
    (received, divisor): (&[&Received], usize),
    (out, store): (&mut [f32], Store),
    cx: &mut Context,
) -> Result<Findings> {
    let senders: Vec<_> = received.iter().map(|frame| frame.sender).collect();
    let frames = received.iter().map(|frame| frame.open(shard, cx)).collect::<Result<Vec<_>>>()?;
    let (chunks, isa) = (frames[0].chunks(), cx.isa);
    let preconditioner = call.preconditioner(shard, paired, senders[0]);
    let own =
        senders.iter().position(|&sender| sender == call.side.rank).filter(|_| tracker.unsettled().is_some());
    let mean = Mean {
        stored: frames.iter().map(Frame::stored_chunks).collect::<Result<_>>()?,
        frames: &frames,
        received,
        own,
        divisor,
        scales: preconditioner.map_or(Scales::ONES, |(preconditioner, start)| preconditioner.backward(start)),
        store,
        needs_sums: call.is_paired,
    };
    let mut residuals = own.and(tracker.unsettled()).unwrap_or_default().chunks_mut(chunks.len);
    let (mut outs, mut found) = (out.chunks_mut(chunks.len), Vec::new());
    found.resize_with(chunks.count(), ChunkFindings::default);
    let jobs = found
        .iter_mut()
        .enumerate()
        .map(|(index, found)| (index, found, outs.next(), residuals.next().unwrap_or_default()));
    cx.for_each(
        jobs,
        || Ok(()),
        |(index, found, out, residual), (), scratch| {
            *found = chunks
                .cx(index, isa, scratch)
                .scratch(|buffers, cx| mean.chunk(out, residual, buffers, cx))?;
            Ok(())
        },
    )?;
    if own.is_some() {
        tracker.settle(
            found.iter().map(|chunk| chunk.residual_squares).sum(),
            found.iter().map(|chunk| chunk.sent).sum(),
        );
    }
    let has_overflow = found.iter().any(|chunk| chunk.has_overflow);
    let mut sums: Vec<_> = found.into_iter().filter_map(|chunk| preconditioner.and(chunk.sums)).collect();
    if let Some(preconditioner) = paired.get_mut(&senders[0]).filter(|_| call.is_paired) {
        sums.drain(..).for_each(|sums| preconditioner.note(&sums));
    }
    Ok(Findings { has_overflow, sums })
}

/// Open frames, and what is to become of each chunk of them.
struct Mean<'a> {
    frames: &'a [Frame<'a>],
    /// Each frame's chunks.
    stored: Vec<Vec<&'a [u8]>>,
    received: &'a [&'a Received<'a>],
    /// The frame to subtract from the residual.
    own: Option<usize>,
    divisor: usize,
    scales: Scales<'a>,
    store: Store,
    /// Whether the sums of squares are wanted even without an output.
    needs_sums: bool,
}

#[derive(Default)]
struct ChunkFindings {
    residual_squares: f64,
    sent: usize,
    has_overflow: bool,
    sums: Option<RunSums>,
}

impl ChunkFindings {
    /// Adds what a subtraction found, which left `residual`.
    fn note(&mut self, (squares, sent): (f64, usize), residual: &[f32], isa: Isa) {
        let is_accurate = reduce::are_accurate([squares, 0.0]);
        self.residual_squares += if is_accurate { squares } else { reduce::sum_of_squares(isa, residual) };
        self.sent += sent;
    }
}

#[derive(Default)]
struct ChunkBuffers {
    /// The sum of more frames than two.
    total: Buffer<f32>,
    /// A piece of an output that nobody wants.
    unwanted: Buffer<f32>,
}

/// What one chunk's pieces go into.
struct ChunkOutputs<'a> {
    out: Option<&'a mut [f32]>,
    /// Empty unless a frame is to be subtracted from it.
    residual: &'a mut [f32],
    unwanted: &'a mut Buffer<f32>,
    found: ChunkFindings,
}

impl Mean<'_> {
    fn chunk(
        &self,
        out: Option<&mut [f32]>,
        residual: &mut [f32],
        ChunkBuffers { total, unwanted }: &mut ChunkBuffers,
        cx: &mut ChunkCx,
    ) -> Result<ChunkFindings> {
        let range = cx.range();
        let sums = (out.is_some() || self.needs_sums)
            .then(|| RunSums::new(self.scales.skip(range.start), range.len()));
        cx.upcoming = Prefetcher::over(bytemuck::cast_slice(residual), 0);
        let mut outputs =
            ChunkOutputs { out, residual, unwanted, found: ChunkFindings { sums, ..Default::default() } };
        // A power of two scales exactly and keeps the sum from overflowing.
        let weight = 1.0 / self.divisor.next_power_of_two() as f32;
        match (self.frames.len(), self.divisor.is_power_of_two()) {
            (1, true) => self.with_frame(0, cx, &mut |only, cx| {
                cx.pieces(only.piece_len()).try_for_each(|piece| {
                    let values = self.read(0, only, &piece)?;
                    self.write([(values, weight / 2.0); 2], self.own.is_some(), piece, &mut outputs, cx)
                })
            })?,
            (2, true) => {
                // The order of two terms does not show in their sum.
                let order = if self.own == Some(1) { [1, 0] } else { [0, 1] };
                self.with_frame(order[0], cx, &mut |first, cx| {
                    self.with_frame(order[1], cx, &mut |second, cx| {
                        cx.pieces(first.piece_len().max(second.piece_len())).try_for_each(|piece| {
                            let terms =
                                [self.read(order[0], first, &piece)?, self.read(order[1], second, &piece)?];
                            self.write(
                                terms.map(|term| (term, weight)),
                                self.own.is_some(),
                                piece,
                                &mut outputs,
                                cx,
                            )
                        })
                    })
                })?
            }
            _ => self.sum_in_turn(weight, grown(total, range.len())?, &mut outputs, cx)?,
        }
        Ok(outputs.found)
    }

    /// Lends `work` this chunk of a frame. An error names its sender, unless it comes from `work`.
    fn with_frame(&self, number: usize, cx: &mut ChunkCx, work: PieceWork) -> Result<()> {
        let (frame, mut result) = (&self.frames[number], Ok(()));
        let Received { sender, symbols, .. } = self.received[number];
        let each = symbols.len() / self.stored[number].len();
        let opened = frame.with_payload(self.stored[number][cx.index()], cx, |payload, cx| {
            frame.decoder().in_pieces(
                payload,
                &symbols[cx.index() * each..][..each],
                cx,
                &mut |pieces, cx| {
                    result = work(pieces, cx);
                    Ok(())
                },
            )
        });
        opened.map_err(about_sender(*sender)).and(result)
    }

    /// Writes the mean of any number of frames, each added to `total` in turn with this `weight`.
    fn sum_in_turn(
        &self,
        weight: f32,
        total: &mut [f32],
        outputs: &mut ChunkOutputs,
        cx: &mut ChunkCx,
    ) -> Result<()> {
        (0..self.frames.len()).try_for_each(|number| {
            self.with_frame(number, cx, &mut |frame, cx| {
                for piece in cx.pieces(frame.piece_len()) {
                    let (values, total) = (self.read(number, frame, &piece)?, &mut total[piece.clone()]);
                    if self.own == Some(number) {
                        self.subtract(values, piece.clone(), outputs, cx);
                    }
                    match number {
                        0 => total.iter_mut().zip(values).for_each(|(total, value)| *total = value * weight),
                        _ => _ = update::add_scaled(cx.isa, values, weight, total),
                    }
                    if number + 1 == self.frames.len() {
                        total.iter_mut().for_each(|value| *value /= self.divisor as f32 * weight);
                        self.write([(total, 0.5); 2], false, piece, outputs, cx)?;
                    }
                }
                Ok(())
            })
        })
    }

    fn read<'p>(&self, number: usize, frame: &'p mut dyn Pieces, piece: &Range<usize>) -> Result<&'p [f32]> {
        frame.read(piece.clone()).map_err(about_sender(self.received[number].sender))
    }

    /// Takes a piece of this rank's frame from the residual.
    fn subtract(&self, values: &[f32], piece: Range<usize>, outputs: &mut ChunkOutputs, cx: &ChunkCx) {
        let (scales, residual) =
            (self.scales.skip(cx.range().start + piece.start), &mut outputs.residual[piece]);
        outputs.found.note(balanced::subtract(cx.isa, values, scales, residual), residual, cx.isa);
    }

    /// Writes a piece of the mean, if it or its sums are wanted, and subtracts the first term if that `is_own`.
    fn write(
        &self,
        terms: [(&[f32], f32); 2],
        is_own: bool,
        piece: Range<usize>,
        outputs: &mut ChunkOutputs,
        cx: &ChunkCx,
    ) -> Result<()> {
        let ChunkOutputs { out, residual, unwanted, found } = outputs;
        let Some(sums) = &mut found.sums else {
            if is_own {
                self.subtract(terms[0].0, piece, outputs, cx);
            }
            return Ok(());
        };
        let scales = self.scales.skip(cx.range().start + piece.start);
        let residual = if is_own { &mut residual[piece.clone()] } else { &mut [] };
        let (out, store) = match out {
            Some(out) => (&mut out[piece], self.store),
            None => (grown(unwanted, piece.len())?, Store::Cached),
        };
        let (is_finite, subtracted) =
            balanced::combine(cx.isa, terms, scales, (out, store), sums.room_from(scales), residual);
        found.has_overflow |= !is_finite && reduce::max_magnitude_bits(cx.isa, out) >= INFINITY;
        found.note(subtracted, residual, cx.isa);
        Ok(())
    }
}
