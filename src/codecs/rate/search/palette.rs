//! Finding the few distinct values of a tensor that has no more, and an integer for each.

use std::cmp::Reverse;

use crate::codec::{Domain, PlanCx};
use crate::codecs::rate::format::MAX_PALETTE_LEN;
use crate::entropy::bits::unfold_sign;
use crate::error::Result;
use crate::tensor::TensorView;

/// A quarter of them in use at most, so that few values share one.
const SLOTS: usize = 4 * MAX_PALETTE_LEN;
/// A palette may take half of the bytes.
const BYTES_PER_ENTRY: f64 = 8.0;

/// A hash table from the bits of a value to a number other than zero.
struct Table(Vec<(u32, u32)>);

impl Table {
    fn new() -> Self {
        Self(vec![(0, 0); SLOTS])
    }

    /// The slot that has `bits`, or the free one for them.
    #[inline]
    fn slot(&mut self, bits: u32) -> &mut (u32, u32) {
        // Fibonacci hashing, which the high bits of a float reach through the fold.
        let mut at = ((bits ^ bits >> 16).wrapping_mul(0x9E37_79B9) >> (32 - SLOTS.ilog2())) as usize;
        while self.0[at].0 != bits && self.0[at].1 != 0 {
            at = (at + 1) % SLOTS;
        }
        &mut self.0[at]
    }
}

/// The bits of each distinct value and its count, unless there are more than `most`.
fn count(values: &[f32], most: usize) -> Option<Vec<(u32, u32)>> {
    let (mut table, mut distinct) = (Table::new(), 0);
    for value in values {
        let slot = table.slot(value.to_bits());
        distinct += usize::from(slot.1 == 0);
        *slot = (value.to_bits(), slot.1 + 1);
        if distinct > most {
            return None;
        }
    }
    table.0.retain(|&(_, count)| count > 0);
    Some(table.0)
}

/// A value and how often it occurs.
pub(super) type Entry = (f32, u64);

/// The distinct values of `input`, if they are few for `capacity` bytes. `sample` has some of them, and spares
/// most tensors the pass.
pub(super) fn distinct(
    input: &TensorView,
    sample: &[f32],
    capacity: f64,
    cx: &mut PlanCx,
) -> Result<Option<Vec<Entry>>> {
    let most = MAX_PALETTE_LEN.min((capacity / BYTES_PER_ENTRY) as usize);
    // A tensor of zeros has an empty sample, and needs no palette.
    if sample.is_empty() || count(sample, most).is_none() {
        return Ok(None);
    }
    let mut all: Vec<(u32, u64)> = Vec::new();
    for counts in cx.map_chunks(input, Domain::Floats, |values, _| Ok(count(values.floats(), most)))? {
        let Some(counts) = counts else { return Ok(None) };
        all.extend(counts.into_iter().map(|(bits, count)| (bits, count.into())));
    }
    all.sort_unstable();
    let distinct = all.chunk_by(|a, b| a.0 == b.0);
    let entries: Vec<Entry> = distinct
        .map(|same| (f32::from_bits(same[0].0), same.iter().map(|&(_, count)| count).sum()))
        .collect();
    Ok(Some(entries).filter(|all| all.len() <= most && all.iter().all(|(value, _)| value.is_finite())))
}

/// The palette of all `entries`, if their integers could fit in `capacity` bytes.
pub(super) fn fitting(entries: &[Entry], capacity: f64) -> Option<Vec<f32>> {
    let mut entries = entries.to_vec();
    // Common values get small integers. Two of one magnitude cost the same, and 0 stands alone: it goes to the
    // commonest value, or else to whichever is left over when the others are paired.
    entries.sort_by_key(|&(_, count)| Reverse(count));
    let mut paired = entries.clone();
    match entries.len() % 2 == 1 || entries.len() == MAX_PALETTE_LEN {
        true => paired.rotate_right(1),
        false => paired.insert(0, (0.0, 0)),
    }
    let total = entries.iter().map(|&(_, count)| count as f64).sum();
    let best = std::cmp::min_by(entries, paired, |a, b| bits(a, total).total_cmp(&bits(b, total)));
    (bits(&best, total) / 8.0 < capacity).then(|| best.into_iter().map(|(value, _)| value).collect())
}

/// Joins the neighbours that lose least until the palette fits `budget`, unless that leaves `most` noise.
pub(super) fn merged(entries: &[Entry], budget: f64, most: f64) -> Option<Vec<f32>> {
    /// About what a frame needs beside its integers and entries: a share of the budget, and a header.
    const OVERHEAD: [f64; 2] = [0.015, 40.0];
    let join = |[a, b]: [Entry; 2]| {
        let [(x, m), (y, n)] = [a, b].map(|(value, count)| (f64::from(value), count as f64));
        let mean = (m * x + n * y) / (m + n);
        let loss = m * (x - mean).powi(2) + n * (y - mean).powi(2);
        // Zeros stay zero.
        (if x == 0.0 || y == 0.0 { f64::INFINITY } else { loss }, (mean as f32, a.1 + b.1))
    };
    let (mut entries, mut noise) = (entries.to_vec(), 0.0);
    entries.sort_by(|a, b| a.0.total_cmp(&b.0));
    while entries.len() > 2 {
        let joins = entries.windows(2).map(|pair| join([pair[0], pair[1]])).enumerate();
        let (at, (loss, entry)) = joins.min_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
        entries.splice(at..at + 2, [entry]);
        noise += loss;
        if noise >= most {
            return None;
        }
        let capacity =
            (1.0 - OVERHEAD[0]) * budget - OVERHEAD[1] - size_of::<f32>() as f64 * entries.len() as f64;
        if let Some(palette) = fitting(&entries, capacity) {
            return Some(palette);
        }
    }
    None
}

/// What the integers of these entries take under one table.
fn bits(entries: &[(f32, u64)], total: f64) -> f64 {
    let group = |entries: &[(f32, u64)], sign_bits: f64| {
        let count = entries.iter().map(|&(_, count)| count).sum::<u64>() as f64;
        count * (sign_bits + (total / count.max(1.0)).log2())
    };
    group(&entries[..1], 0.0) + entries[1..].chunks(2).map(|pair| group(pair, 1.0)).sum::<f64>()
}

/// Writes the integer of the entry nearest to each of `values`. Those are few, unless the entries are zero and
/// two levels.
pub(super) fn index(entries: &[f32], values: &[f32], out: &mut [f32]) {
    if let [0.0, first, second] = *entries
        && first != 0.0
        && second != 0.0
    {
        for (out, &value) in out.iter_mut().zip(values) {
            let nearest = if (value - first).abs() < (value - second).abs() { -1.0 } else { 1.0 };
            *out = if value == 0.0 { 0.0 } else { nearest };
        }
        return;
    }
    let mut table = Table::new();
    // An unused entry comes first, so a later one of the same value replaces it.
    for (place, entry) in (1..).zip(entries) {
        *table.slot(entry.to_bits()) = (entry.to_bits(), place);
    }
    for (out, value) in out.iter_mut().zip(values) {
        let slot = table.slot(value.to_bits());
        if slot.1 == 0 {
            let distances = (1..).zip(entries).map(|(place, entry)| (place, (entry - value).abs()));
            *slot =
                (value.to_bits(), distances.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1, |(place, _)| place));
        }
        *out = unfold_sign(slot.1 - 1) as f32;
    }
}
