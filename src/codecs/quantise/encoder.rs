//! Writing the chunks of any quantiser.

use super::channels::scale_channels;
use super::format::{Format, IN_ROWS, LONGEST_HEADING};
use super::granularity::{Granularity, RowBlocks};
use super::kernels::scales::Scale;
use super::kernels::{self, CodeFormat, Factors, Left, Runs, TILE};
use crate::codec::{ChunkCx, ChunkEncoder, Fused, PlanCx, Values};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, grown};
use crate::simd::random::Random;
use crate::simd::update::Corrected;
use crate::tensor::{Storage, TensorView};
use crate::wire::write_varint;

/// One thread's memory, for encoding and decoding alike.
#[derive(Default)]
pub(super) struct FactorBuffers {
    /// A factor for each block of a chunk.
    pub(super) blocks: Buffer<f32>,
    /// The same for each value, if the blocks are [`RowBlocks`].
    pub(super) per_value: Buffer<f32>,
    /// Where [`Runs::spread`] writes.
    pub(super) spread: Buffer<f32>,
}

pub(super) struct Encoder {
    format: Format,
    granularity: Granularity,
    /// For [`Granularity::Channels`], their factors and how many consecutive values lie in one.
    channels: (Storage<f32>, usize),
    random_key: Option<u64>,
}

impl Encoder {
    pub(super) fn plan(
        format: Format,
        granularity: Granularity,
        input: &TensorView,
        cx: &mut PlanCx,
    ) -> Result<Self> {
        let mut channels = (Storage::default(), 0);
        if let Granularity::Channels { axis, count } = granularity {
            let run = axis.map_or(1, |axis| input.layout().shape()[axis + 1..].iter().product());
            channels = (Storage::zeros(count)?, run);
            let mut side_info = std::mem::take(cx.side_info());
            side_info.resize(LONGEST_HEADING, 0);
            let heading = format.write_heading(run, &mut side_info);
            side_info.resize(heading + count * format.scale.width(), 0);
            scale_channels(format, input, axis, &mut side_info[heading..], &mut channels.0, cx)?;
            *cx.side_info() = side_info;
        }
        let random_key = (format.scale == Scale::Covering).then(|| cx.random_key());
        Ok(Self { format, granularity, channels, random_key })
    }

    /// Packs the codes of the tile that starts at value `at` of the chunk, and at value `at + skew` of `runs`.
    fn encode_tile(
        &self,
        tile: &[f32],
        at: usize,
        (runs, skew): (Runs, usize),
        room: &mut [f32],
        codes: &mut [u8],
        cx: &ChunkCx,
    ) {
        let code_format = self.format.code_format;
        let factors = match code_format {
            CodeFormat::Sign => Factors::PerVector(&[]),
            _ => runs.spread(cx.isa, at + skew, tile.len(), room),
        };
        let random = self.random_key.map(|key| Random::new(key, cx.range().start + at));
        kernels::encode(cx.isa, code_format, random, tile, factors, &mut codes[code_format.packed_len(at)..]);
    }

    fn encode_rows(
        &self,
        blocks: RowBlocks,
        values: &[f32],
        out: &mut [u8],
        buffers: &mut FactorBuffers,
        cx: &ChunkCx,
    ) -> Result<usize> {
        let (format, count, per_row) = (self.format, blocks.count(values.len()), blocks.count(blocks.row));
        out[0] = IN_ROWS;
        let mut heading = 1 + write_varint(&mut out[1..], blocks.row as u64);
        heading += format.write_heading(blocks.block, &mut out[heading..]);
        let (codes, stored) = out[heading..].split_at_mut(format.code_format.packed_len(values.len()));
        let (factors, width) = (grown(&mut buffers.blocks, count)?, format.scale.width());
        let outputs = stored.chunks_mut(per_row * width).zip(factors.chunks_mut(per_row));
        for (row, (stored, factors)) in values.chunks(blocks.row).zip(outputs) {
            format.scale_blocks(cx.isa, row, blocks.block, stored, factors);
        }
        let per_value = grown(&mut buffers.per_value, values.len())?;
        blocks.spread(factors, per_value);
        kernels::encode(cx.isa, format.code_format, None, values, Factors::PerValue(per_value), codes);
        Ok(heading + codes.len() + count * width)
    }
}

impl ChunkEncoder for Encoder {
    fn max_len(&self, len: usize) -> usize {
        let scales = match self.granularity {
            Granularity::Channels { .. } => 0,
            blocks => LONGEST_HEADING + blocks.most_scales(len) * self.format.scale.width(),
        };
        self.format.code_format.packed_len(len) + scales
    }

    fn encode(&self, values: Values, out: &mut [u8], cx: &mut ChunkCx) -> Result<usize> {
        let (values, format) = (values.floats(), self.format);
        let (codes_len, width) = (format.code_format.packed_len(values.len()), format.scale.width());
        let tiles = |from: usize| (from..).step_by(TILE).zip(values[from..].chunks(TILE));
        cx.scratch(|buffers: &mut FactorBuffers, cx| {
            if let Granularity::RowBlocks(blocks) = self.granularity {
                return self.encode_rows(blocks, values, out, buffers, cx);
            }
            let room = grown(&mut buffers.spread, Runs::ROOM)?;
            let Some(block) = self.granularity.block(values) else {
                let runs = (Runs::new(&self.channels.0, self.channels.1), cx.range().start);
                tiles(0).for_each(|(at, tile)| self.encode_tile(tile, at, runs, room, out, cx));
                return Ok(codes_len);
            };
            let (heading, count) = (format.write_heading(block, out), values.len().div_ceil(block));
            let (codes, stored) = out[heading..].split_at_mut(codes_len);
            let done = kernels::encode_blocks(
                cx.isa,
                (format.scale, format.code_format),
                values,
                block,
                stored,
                codes,
            );
            let (factors, mut scaled) = (grown(&mut buffers.blocks, count)?, done / block);
            for (at, tile) in tiles(done) {
                // Blocks are measured just before their values are needed, which finds those in cache.
                let due = scaled..(at + tile.len()).div_ceil(block);
                if !due.is_empty() {
                    scaled = due.end;
                    let blocks = &values[due.start * block..values.len().min(due.end * block)];
                    let stored = &mut stored[due.start * width..due.end * width];
                    format.scale_blocks(cx.isa, blocks, block, stored, &mut factors[due]);
                }
                self.encode_tile(tile, at, (Runs::new(factors, block), 0), room, codes, cx);
            }
            Ok(heading + codes_len + count * width)
        })
    }

    fn encode_fused(
        &self,
        values: Corrected,
        residual: &mut [f32],
        out: &mut [u8],
        cx: &mut ChunkCx,
    ) -> Option<Result<Fused>> {
        let (Granularity::Blocks(block), format, len) = (self.granularity, self.format, residual.len())
        else {
            return None;
        };
        // Any other type would round the values on their way in and out.
        if cx.layout().type_ex() != TypeEx::Float
            || !kernels::feeds_back((format.scale, format.code_format), block, len)
        {
            return None;
        }
        let (heading, scales_len) = (format.write_heading(block, out), len / block * format.scale.width());
        let (codes, stored) = out[heading..].split_at_mut(len);
        let left = Left { stored, codes, residual, store: cx.store };
        let (sent, [left, gained, gradient]) = kernels::feed_back(cx.isa, values, block, left);
        let len = heading + len + scales_len;
        Some(Ok(Fused { len, sent, squares: [left, gained], gradient_squares: Some(gradient) }))
    }
}
