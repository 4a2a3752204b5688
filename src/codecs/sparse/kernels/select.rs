//! Finding the large values of a run, and putting sparse values back.

use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};
use crate::simd::{Isa, MAGNITUDE, Store, update};

/// Values that one 64-bit mask covers.
const GROUP: usize = 4 * LANES;
/// Masks built before any is drained, so that building never waits on a mispredicted branch.
const BATCH: usize = 64;

/// Writes the positions whose magnitude bits are `cutoff` or more, in order, and returns their number.
/// NaN counts as the largest magnitude.
pub(crate) fn at_least(isa: Isa, values: &[f32], cutoff: u32, positions: &mut [u32]) -> usize {
    assert!(
        positions.len() >= values.len() && u32::try_from(values.len()).is_ok() && cutoff <= MAGNITUDE + 1
    );
    dispatch!(isa, at_least_scalar(values, 0, cutoff, positions), |s| at_least_vector(
        s, values, cutoff, positions
    ))
}

#[inline(always)]
fn at_least_scalar(values: &[f32], first: usize, cutoff: u32, positions: &mut [u32]) -> usize {
    let mut found = 0;
    for (position, value) in values.iter().enumerate().skip(first) {
        positions[found] = position as u32;
        found += usize::from(value.to_bits() & MAGNITUDE >= cutoff);
    }
    found
}

#[inline(always)]
fn at_least_vector<S: Simd>(s: S, values: &[f32], cutoff: u32, positions: &mut [u32]) -> usize {
    let below = s.splat(cutoff.wrapping_sub(1));
    let groups = values.as_chunks::<LANES>().0.as_chunks::<4>().0;
    let found = marked(
        s,
        groups.iter(),
        positions,
        #[inline(always)]
        |group| {
            let mut large = [s.greater(below, below); 4];
            for (large, vector) in large.iter_mut().zip(group) {
                *large = s.greater(s.magnitude(s.load_ahead(vector)), below);
            }
            large
        },
    );
    found + at_least_scalar(values, groups.len() * GROUP, cutoff, &mut positions[found..])
}

/// Writes the positions that `mark` picks from each group of 64 values, and returns their number.
#[inline(always)]
pub(crate) fn marked<S: Simd, G>(
    s: S,
    mut groups: impl ExactSizeIterator<Item = G>,
    positions: &mut [u32],
    mut mark: impl FnMut(G) -> [S::Mask; 4],
) -> usize {
    let (mut masks, mut starts) = ([0u64; BATCH], [0u32; BATCH]);
    let (mut start, mut found) = (0, 0);
    while groups.len() > 0 {
        let (mut kept, mut hits) = (0, 0);
        for group in groups.by_ref().take(BATCH) {
            let mask = s.mask_bits(mark(group));
            (masks[kept % BATCH], starts[kept % BATCH]) = (mask, start);
            kept += usize::from(mask != 0);
            hits += mask.count_ones() as usize;
            start += GROUP as u32;
        }
        if hits > 3 * kept {
            drain_dense(&masks[..kept], &starts, &mut positions[found..]);
        } else {
            drain_sparse(&mut masks, &starts, &mut positions[found..found + hits]);
        }
        found += hits;
    }
    found
}

/// For each byte, where its set bits are.
static SET_BITS: [[u8; 8]; 256] = {
    let (mut table, mut cell) = ([[0; 8]; 256], 0usize);
    while cell < 256 * 8 {
        let (byte, bit) = (cell / 8, cell % 8);
        table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u8;
        cell += 1;
    }
    table
};

/// Writes the positions of set bits eight slots at a time, so `positions` needs a slot for every bit.
#[inline(always)]
fn drain_dense(masks: &[u64], starts: &[u32], positions: &mut [u32]) {
    let mut at = 0;
    for (mask, &start) in masks.iter().zip(starts) {
        for (byte, start) in mask.to_le_bytes().into_iter().zip((start..).step_by(8)) {
            for (slot, bit) in positions[at..at + 8].iter_mut().zip(SET_BITS[usize::from(byte)]) {
                *slot = start + u32::from(bit);
            }
            at += byte.count_ones() as usize;
        }
    }
}

/// Turns the set bits of leading masks, none of them zero, into exactly `positions`.
/// With few bits a mask, a loop for each would mispredict its end; this one has no branch.
#[inline(always)]
fn drain_sparse(masks: &mut [u64; BATCH], starts: &[u32; BATCH], positions: &mut [u32]) {
    let mut at = 0;
    for slot in positions {
        let mask = masks[at % BATCH];
        *slot = starts[at % BATCH] + mask.trailing_zeros();
        let rest = mask & mask.wrapping_sub(1);
        masks[at % BATCH] = rest;
        at += usize::from(rest == 0);
    }
}

/// Fills `out` with zeros and `values` at `positions`, which ascend.
pub(crate) fn scatter(isa: Isa, positions: &[u32], values: &[f32], out: &mut [f32], store: Store) {
    let mut entries = positions.iter().map(|&position| position as usize).zip(values).peekable();
    if store == Store::Cached {
        out.fill(0.0);
        entries.for_each(|(position, &value)| out[position] = value);
        return;
    }
    // Streamed lines cannot be revisited cheaply, so each tile is finished in cache first.
    const TILE: usize = 2048;
    let mut tile = [0.0f32; TILE];
    for (index, out) in out.chunks_mut(TILE).enumerate() {
        tile.fill(0.0);
        while let Some((position, &value)) = entries.next_if(|&(position, _)| position / TILE == index) {
            tile[position % TILE] = value;
        }
        update::copy(isa, bytemuck::cast_slice(&tile[..out.len()]), bytemuck::cast_slice_mut(out), store);
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for cutoff in [0.0f32, 1.0, 2.0, 2.6] {
        cases.add(format!("magnitudes of at least {cutoff}"), move |isa, input, out| {
            let positions = bytemuck::cast_slice_mut(out.floats);
            let found = at_least(isa, input.floats, cutoff.to_bits(), positions);
            // A few slots after the last hit are scratch.
            positions.iter_mut().skip(found).take(8).for_each(|slot| *slot = 0);
            out.word = found as u64;
        });
    }
}
