//! Choosing a chunk's model from samples.

use super::super::format::code::{Code, ExponentField};
use super::super::format::model::{CLASSES, Classes, Scale};
use super::super::kernels;
use crate::entropy::bitmap::set_bits;
use crate::simd::Isa;

/// The bits that telling `changed` elements from `unchanged` ones takes.
fn choice_bits(changed: f32, unchanged: f32) -> f32 {
    let weigh = |count: f32| count * count.max(1.0).log2();
    weigh(changed + unchanged) - weigh(changed) - weigh(unchanged)
}

/// Odd, so that a sample does not keep to a few columns.
fn stride(len: usize, samples: usize) -> usize {
    (len / samples) | 1
}

/// How a chunk's changed places are to be coded.
pub(super) struct Places {
    pub(super) classes: Classes,
    /// Whether changes come in runs, as in the rows of an embedding.
    pub(super) skips_idle: bool,
}

/// Looks at ever more of the chunk, until it has seen enough changes. `None` if there are none at all.
pub(super) fn places<T: Code>(
    isa: Isa,
    [old, new]: [&[T]; 2],
    field: ExponentField,
    changed: &mut [u64],
) -> Option<Places> {
    const RUN: usize = 1024;
    const ENOUGH_CHANGES: usize = 128;
    /// Elements that rarely change leave some groups idle by chance, and their classes see to those.
    const LEAST_IDLE_GAIN: f32 = 1.1;

    // One run in so many. That is odd, so that the runs do not keep to a few columns.
    let runs =
        |every: usize| (0..old.len()).step_by(RUN * every).map(|start| start..old.len().min(start + RUN));
    let (every, groups, count) = [17, 5, 1].into_iter().find_map(|every| {
        let mut groups = 0;
        for run in runs(every) {
            kernels::compare(
                isa,
                [&old[run.clone()], &new[run.clone()]],
                RUN * every,
                &mut changed[groups..],
            );
            groups += run.len().div_ceil(64);
        }
        let count = kernels::count(isa, &changed[..groups]);
        (count >= ENOUGH_CHANGES || every == 1).then_some((every, groups, count))
    })?;
    let changed = (count > 0).then_some(&changed[..groups])?;
    let busy = changed.iter().filter(|&&word| word != 0).count();
    let within = |groups: usize| choice_bits(count as f32, (64 * groups - count) as f32);
    let skips_idle =
        LEAST_IDLE_GAIN * (choice_bits(busy as f32, (groups - busy) as f32) + within(busy)) < within(groups);

    // Unchanged elements are plentiful, so only one in `sparseness` counts.
    let sparseness = stride(64 * if skips_idle { busy } else { groups }, 1024);
    let (mut counts, mut skip) = ([[0; 256]; 2], 0);
    for (group, &word) in runs(every).flat_map(|run| old[run].chunks(64)).zip(changed) {
        let exponent = |place: usize| usize::from(group[place].exponent(field));
        set_bits(word).for_each(|place| counts[0][exponent(place)] += every as u32);
        if word != 0 || !skips_idle {
            while skip < group.len() {
                counts[1][exponent(skip)] += (!word >> skip & 1) as u32 * (every * sparseness) as u32;
                skip += sparseness;
            }
            skip -= group.len();
        }
    }
    Some(Places { classes: classes(&counts), skips_idle })
}

/// The classes that make the changed places cheapest, given the changed and the unchanged elements of each exponent.
fn classes(counts: &[[u32; 256]; 2]) -> Classes {
    /// Exponents further below the top ones share a bin: their elements nearly all change.
    const BINS: usize = 14;
    /// What a class must save, for its header and its time.
    const CLASS_BITS: f32 = 48.0;

    let (mut above, rare) = (0, counts[0].iter().sum::<u32>() / 128);
    let top = counts[0].iter().rposition(|count| {
        above += count;
        above > rare
    });
    let first = (top.unwrap_or(0) + 3).saturating_sub(BINS - 1).min(256 - BINS);
    // The changed and the unchanged elements below each bin.
    let below: [[f32; 2]; BINS + 1] = std::array::from_fn(|bin| {
        let end = [0, first + bin, 256][usize::from(bin > 0) + usize::from(bin == BINS)];
        [0, 1].map(|kind| counts[kind][..end].iter().sum::<u32>() as f32)
    });

    // For each number of classes and each bin: the least bits up to it, and where the last class starts.
    let mut best = [[(f32::INFINITY, 0); BINS + 1]; CLASSES + 1];
    best.iter_mut().for_each(|best| best[0].0 = 0.0);
    for (start, end) in (1..=BINS).flat_map(|end| (0..end).map(move |start| (start, end))) {
        let bits = choice_bits(below[end][0] - below[start][0], below[end][1] - below[start][1]) + CLASS_BITS;
        for count in 1..=CLASSES {
            let total = best[count - 1][start].0 + bits;
            if total < best[count][end].0 {
                best[count][end] = (total, start);
            }
        }
    }
    let (mut tops, mut end) = ([u8::MAX; CLASSES - 1], BINS);
    for (top, best) in tops.iter_mut().zip(best[2..].iter().rev()) {
        end = best[end].1;
        if end > 0 {
            *top = (first + end - 1) as u8;
        }
    }
    tops.sort_unstable();
    Classes(tops)
}

/// The median of `numbers`, and the sum of their distances from it.
fn centre(numbers: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = [0; 256 + 65];
    numbers.for_each(|number| counts[number] += 1);
    let (total, mut seen) = (counts.iter().sum::<usize>(), 0);
    let median = counts.iter().position(|count| {
        seen += count;
        2 * seen >= total
    });
    let median = median.unwrap_or(0);
    (median, counts.iter().enumerate().map(|(number, count)| count * number.abs_diff(median)).sum())
}

/// Steps of one size in value, as an optimiser takes, or else of one size in codes, as decay and integers give.
pub(super) fn scale<T: Code>(steps: &[T], exponents: &[u8], field: ExponentField) -> Scale {
    const SAMPLES: usize = 256;
    /// The leading bits of a typical step, which are coded. The rest is noise.
    const CODED_BITS: usize = 2;

    let unit = steps.iter().fold(0, |any, step| any | step.widen()).trailing_zeros();
    let sample =
        steps.iter().zip(exponents).step_by(stride(steps.len(), SAMPLES)).map(|(step, &exponent)| {
            ((step.signed().unsigned_abs() >> unit).max(1).ilog2() as usize + 1, usize::from(exponent))
        });
    // The smallest steps are mostly rounding, and say little about the size of the move.
    let large = sample.clone().filter(|&(bits, _)| bits > CODED_BITS);
    let in_value = centre(large.clone().map(|(bits, exponent)| bits + exponent));
    let in_codes = centre(large.map(|(bits, _)| bits));
    let typical = centre(sample.map(|(bits, _)| bits)).0.saturating_sub(CODED_BITS);
    let (floor, pivot) = match in_codes.1 <= in_value.1 && typical > 0 {
        true => (typical, 0),
        false => (0, in_value.0.saturating_sub(CODED_BITS)),
    };
    Scale { unit, floor: floor as u32, cap: field.shift.saturating_sub(unit), pivot: pivot as u32 }
}
