//! Which values share a scale.

use crate::codec::{DEFAULT_CHUNK_LEN, MAX_CHUNK_LEN};
use crate::error::{Result, ensure};
use crate::tensor::Layout;

/// A block whose 16-bit scale adds 3% to one bit a value.
const SIGN_BLOCK: usize = 512;
/// Rows shorter than this would spend more on scales than a 4-bit quantiser spends on values.
const SHORTEST_ROW: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Granularity {
    /// This many consecutive values. A chunk holds whole blocks and their scales, so one pass encodes it.
    Blocks(usize),
    /// Short rows of this length in a chunk that has a row of zeros, and [`SIGN_BLOCK`] in any other.
    RowsIfZero(usize),
    /// Blocks that start afresh in each row, so that its last is short. A chunk holds whole rows.
    RowBlocks(RowBlocks),
    /// The values with one index along `axis`, or all values. The side information holds the scales.
    Channels { axis: Option<usize>, count: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowBlocks {
    pub(super) block: usize,
    pub(super) row: usize,
}

impl RowBlocks {
    /// How many blocks `len` values make.
    pub(super) fn count(self, len: usize) -> usize {
        len / self.row * self.row.div_ceil(self.block) + (len % self.row).div_ceil(self.block)
    }

    /// Gives each value the factor of its block.
    pub(super) fn spread(self, factors: &[f32], per_value: &mut [f32]) {
        let blocks = per_value.chunks_mut(self.row).flat_map(|row| row.chunks_mut(self.block));
        blocks.zip(factors).for_each(|(block, &factor)| block.fill(factor));
    }
}

impl Granularity {
    /// Blocks along the last axis that is longer than 1, which never join two rows.
    pub(super) fn within_rows(block: usize, layout: &Layout) -> Self {
        let row = layout.shape().iter().rfind(|&&extent| extent > 1).map_or(1, |&extent| extent);
        match row {
            _ if row >= layout.len() || row.is_multiple_of(block) || row > MAX_CHUNK_LEN => {
                Self::Blocks(block)
            }
            _ if row < block => Self::Blocks(row),
            _ => Self::RowBlocks(RowBlocks { block, row }),
        }
    }

    pub(super) fn whole(layout: &Layout) -> Self {
        match layout.len() {
            len @ ..=DEFAULT_CHUNK_LEN => Self::Blocks(len.max(1)),
            _ => Self::Channels { axis: None, count: 1 },
        }
    }

    pub(super) fn along(axis: i64, layout: &Layout) -> Result<Self> {
        let shape = layout.shape();
        // A descriptor for a model's matrices must also take the biases beside them.
        let rank = shape.len().max(2) as i64;
        ensure!(
            (-rank..rank).contains(&axis),
            InvalidInput,
            "a tensor of shape {shape:?} has no axis {axis}"
        );
        let axis = axis.rem_euclid(rank) as usize;
        if shape.len() < 2 || layout.is_empty() || shape[axis] == 1 {
            return Ok(Self::whole(layout));
        }
        let (count, run) = (shape[axis], shape[axis + 1..].iter().product());
        let consecutive = count * run == layout.len() && run <= DEFAULT_CHUNK_LEN;
        Ok(if consecutive { Self::Blocks(run) } else { Self::Channels { axis: Some(axis), count } })
    }

    /// Blocks that never join a row of zeros to other values. A sign has no zero, so only a scale can give one.
    pub(super) fn keeping_zero_rows(layout: &Layout) -> Self {
        let row = match layout.shape() {
            &[rows, _, ..] if rows > 1 => layout.len() / rows,
            _ => 0,
        };
        match row {
            SHORTEST_ROW..SIGN_BLOCK => Self::RowsIfZero(row),
            SIGN_BLOCK.. => {
                let part = (SIGN_BLOCK..=row.min(4 * SIGN_BLOCK)).find(|&part| row.is_multiple_of(part));
                Self::Blocks(part.unwrap_or(if row <= MAX_CHUNK_LEN { row } else { SIGN_BLOCK }))
            }
            _ => Self::Blocks(SIGN_BLOCK),
        }
    }

    pub(super) fn chunk_len(self) -> usize {
        match self {
            Self::Blocks(run) | Self::RowsIfZero(run) | Self::RowBlocks(RowBlocks { row: run, .. }) => {
                run * (DEFAULT_CHUNK_LEN / run).max(1)
            }
            Self::Channels { .. } => DEFAULT_CHUNK_LEN,
        }
    }

    /// The most scales that a tensor of `len` values takes.
    pub(super) fn most_scales(self, len: usize) -> usize {
        match self {
            Self::Blocks(block) | Self::RowsIfZero(block) => len.div_ceil(block),
            Self::RowBlocks(blocks) => blocks.count(len),
            Self::Channels { count, .. } => count,
        }
    }

    /// The block of the chunk that holds `values`, unless the side information has the scales.
    pub(super) fn block(self, values: &[f32]) -> Option<usize> {
        match self {
            Self::Blocks(block) | Self::RowBlocks(RowBlocks { block, .. }) => Some(block),
            Self::RowsIfZero(row) => {
                let has_zero_row = values.chunks(row).any(|row| row.iter().all(|&value| value == 0.0));
                Some(if has_zero_row { row } else { SIGN_BLOCK })
            }
            Self::Channels { .. } => None,
        }
    }
}
