//! Lining the factors of blocks up with their values.

use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Simd};

/// What to multiply each of a row of values by.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Factors<'a> {
    /// One for every 16 values.
    PerVector(&'a [f32]),
    PerValue(&'a [f32]),
}

impl Factors<'_> {
    #[inline(always)]
    pub(super) fn at(self, index: usize) -> f32 {
        match self {
            Self::PerVector(factors) => factors[index / LANES],
            Self::PerValue(factors) => factors[index],
        }
    }
}

/// The factors of one vector, in either form of [`Factors`].
pub(super) trait Factor {
    fn vector<S: Simd>(&self, s: S) -> S::Vector;
}

impl Factor for f32 {
    #[inline(always)]
    fn vector<S: Simd>(&self, s: S) -> S::Vector {
        s.splat_f32(*self)
    }
}

impl Factor for [f32; LANES] {
    #[inline(always)]
    fn vector<S: Simd>(&self, s: S) -> S::Vector {
        s.load(self)
    }
}

/// Factors that runs of values share: value `i` has `table[i / run % table.len()]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Runs<'a> {
    table: &'a [f32],
    run: usize,
}

impl<'a> Runs<'a> {
    /// The most factors that one [`spread`](Self::spread) writes: they stay in L1.
    const SLOTS: usize = 4096;
    /// The room that [`spread`](Self::spread) needs.
    pub(crate) const ROOM: usize = Self::SLOTS + LANES;

    /// Neither `table` nor `run` may be empty.
    pub(crate) fn new(table: &'a [f32], run: usize) -> Self {
        // With one factor any run will do, and a long one of whole vectors is the fastest.
        Self { table, run: if table.len() == 1 { 1 << 30 } else { run } }
    }

    /// The most values that one [`spread`](Self::spread) covers.
    pub(crate) fn reach(self) -> usize {
        Self::SLOTS * if self.run.is_multiple_of(LANES) { LANES } else { 1 }
    }

    /// The factors of `len` values from `start`, which is a multiple of 16.
    pub(crate) fn spread<'r>(self, isa: Isa, start: usize, len: usize, room: &'r mut [f32]) -> Factors<'r>
    where
        'a: 'r,
    {
        let Self { table, run } = self;
        let per_vector = run.is_multiple_of(LANES);
        let (run, start, slots) =
            if per_vector { (run / LANES, start / LANES, len.div_ceil(LANES)) } else { (run, start, len) };
        let (first, lead) = (start / run % table.len(), run - start % run);
        let factors = match table.get(first..first + slots) {
            Some(factors) if run == 1 => factors,
            _ => {
                let out = &mut room[..slots + LANES];
                dispatch!(isa, repeat(table, first, lead, run, out));
                &room[..slots]
            }
        };
        if per_vector { Factors::PerVector(factors) } else { Factors::PerValue(factors) }
    }
}

/// Fills all but the last 16 of `out` with `table[first]` `lead` times, then each next entry `run` times.
#[inline(always)]
fn repeat(table: &[f32], mut first: usize, lead: usize, run: usize, out: &mut [f32]) {
    let (slots, mut at, mut count) = (out.len() - LANES, 0, lead);
    if run == 2 && lead == 2 && first + slots.div_ceil(2) <= table.len() {
        // Blocks of 32 are the common case, and the one with the most entries.
        for (pair, &factor) in out[..slots + 1].as_chunks_mut().0.iter_mut().zip(&table[first..]) {
            *pair = [factor; 2];
        }
        return;
    }
    while at < slots {
        let end = at + count.min(slots - at);
        if run == 1 {
            let part = (table.len() - first).min(slots - at);
            out[at..at + part].copy_from_slice(&table[first..first + part]);
            (at, first) = (at + part, 0);
            continue;
        }
        // Whole vectors spill into the next run, which then overwrites them.
        while at < end {
            out[at..at + LANES].fill(table[first]);
            at += LANES;
        }
        (at, count, first) = (end, run, if first + 1 == table.len() { 0 } else { first + 1 });
    }
}

#[cfg(test)]
pub(super) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for run in [9, 32, 48] {
        cases.add_memory_bound(&format!("spread factors over runs of {run}"), move |isa, input, out| {
            let Some(len) = out.floats.len().checked_sub(LANES) else { return };
            Runs::new(&input.finite[..=len / 20], run).spread(isa, LANES, len, out.floats);
        });
    }
}
