//! The levels of a chunk's blocks, stored as runs.

use super::levels::RoundingMode;
use crate::entropy::bits::{self, BitReader, BitWriter};
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

const LEVEL_BITS: u32 = 6;
const CHANGE_ORDER: u32 = 1;

/// Blocks in a row that share a level.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    pub(crate) level: u8,
    pub(crate) blocks: u32,
}

/// The room that [`write`] needs.
pub(crate) fn max_len(runs: usize) -> usize {
    8 * runs + 8 + bits::SLACK
}

/// The Exp-Golomb order of the lengths, which follows their mean.
fn length_order(blocks: usize, runs: usize) -> u32 {
    (blocks / runs / 2).max(1).ilog2().min(15)
}

/// Writes `runs`, which cover `blocks` and of which no two in a row share a level, and returns their bytes.
pub(crate) fn write(isa: Isa, runs: &[Run], blocks: usize, out: &mut [u8]) -> usize {
    dispatch!(isa, write_plain(runs, blocks, out))
}

#[inline(always)]
fn write_plain(runs: &[Run], blocks: usize, out: &mut [u8]) -> usize {
    let (mut writer, order) = (BitWriter::new(out), length_order(blocks, runs.len()));
    writer.put_number(runs.len() as u32 - 1, 0);
    writer.put(runs[0].level.into(), LEVEL_BITS);
    for (run, next) in runs.iter().zip(&runs[1..]) {
        writer.put_number(run.blocks - 1, order);
        let change = 2 * (next.level.abs_diff(run.level) - 1) + u8::from(next.level < run.level);
        writer.put_number(change.into(), CHANGE_ORDER);
    }
    writer.len()
}

/// Replaces `runs` with those of `blocks` blocks, and returns the bytes after them.
pub(crate) fn read<'a>(
    isa: Isa,
    bytes: &'a [u8],
    mode: RoundingMode,
    blocks: usize,
    runs: &mut Vec<Run>,
) -> Result<&'a [u8]> {
    dispatch!(isa, read_plain(bytes, mode, blocks, runs))
}

#[inline(always)]
fn read_plain<'a>(
    bytes: &'a [u8],
    mode: RoundingMode,
    blocks: usize,
    runs: &mut Vec<Run>,
) -> Result<&'a [u8]> {
    const SUBJECT: &str = "the list of block levels";
    let mut reader = BitReader::new(bytes);
    let count = reader.get_number(0) as usize + 1;
    ensure!(count <= blocks, Corrupt, "{SUBJECT} has {count} runs for {blocks} blocks");
    let (order, mut level, mut left) = (length_order(blocks, count), reader.get(LEVEL_BITS) as i32, blocks);
    runs.resize(count, Run::default());
    for (later, run) in (0..count).rev().zip(runs) {
        ensure!((0..=mode.max_level()).contains(&level), Corrupt, "{SUBJECT} has a level of {level}");
        let len = if later == 0 { left } else { reader.get_number(order) as usize + 1 };
        ensure!(len + later <= left, Corrupt, "{SUBJECT} runs past its chunk");
        (*run, left) = (Run { level: level as u8, blocks: len as u32 }, left - len);
        if later > 0 {
            let change = reader.get_number(CHANGE_ORDER) as i32;
            level += (1 - 2 * (change & 1)) * (change / 2 + 1);
        }
    }
    reader.finish(SUBJECT)
}
