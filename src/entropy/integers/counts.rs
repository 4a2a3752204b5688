//! How often each symbol occurs in each context, and what that would cost.

use super::row::{excess_order, row_of, stored_bits, symbol_bits};
use super::stream::for_each_set;
use super::{CONTEXTS, Row, SYMBOLS};
use crate::entropy::bits::number_bits;
use crate::simd::Level;
use crate::simd::integers::{self, BLOCK, Blocks, symbol_of};

const LAST: u8 = SYMBOLS as u8 - 1;
/// Blocks classified by one kernel call.
const BATCH: usize = 16;
/// Counters of their own keep a run of one symbol from waiting on a single store.
const WAYS: usize = 4;

/// The bits of each symbol in each context.
pub(crate) struct Prices([[f32; SYMBOLS]; CONTEXTS]);

impl Prices {
    pub(crate) fn new(rows: &[Row; CONTEXTS]) -> Self {
        Self(rows.each_ref().map(symbol_bits))
    }
}

pub(crate) struct Counts {
    counts: [[f32; SYMBOLS]; CONTEXTS],
    /// What no choice of rows changes much: the details, and the excess of the largest symbols.
    pub(crate) fixed_bits: f64,
}

impl Counts {
    /// Counts each block as many times as its weight, in `unit`s. All weights together are below 2^26.
    pub(crate) fn new(
        level: Level,
        shifts: [u8; CONTEXTS],
        (integers, contexts): (&[[i8; BLOCK]], &[[u8; BLOCK]]),
        weights: &[u32],
        unit: f64,
    ) -> Self {
        let (mut ways, mut far_bits) = ([[0u32; CONTEXTS * SYMBOLS]; WAYS], 0);
        let (mut classes, mut escaped) = ([[0; BLOCK]; BATCH], [0; BATCH]);
        for ((integers, contexts), weights) in
            integers.chunks(BATCH).zip(contexts.chunks(BATCH)).zip(weights.chunks(BATCH))
        {
            let escaped = &mut escaped[..integers.len()];
            integers::classify(level, shifts, Blocks { integers, contexts, escaped }, &mut classes);
            for (classes, &weight) in classes.iter().zip(weights) {
                for group in classes.as_chunks::<WAYS>().0 {
                    ways.iter_mut().zip(group).for_each(|(way, &class)| way[usize::from(class)] += weight);
                }
            }
            for_each_set(escaped, |block, i| {
                let symbol = symbol_of(integers[block][i], shifts[usize::from(contexts[block][i])]);
                let bits = |excess: u8| number_bits(excess.into(), excess_order(LAST));
                far_bits += u64::from(weights[block]) * u64::from(bits(symbol - LAST) - bits(0));
            });
        }
        let count = |class: usize| ways.iter().map(|way| way[class]).sum::<u32>() as f32 * unit as f32;
        let counts: [[f32; SYMBOLS]; CONTEXTS] =
            std::array::from_fn(|context| std::array::from_fn(|symbol| count(context * SYMBOLS + symbol)));
        let details = counts
            .iter()
            .zip(shifts)
            .map(|(counts, shift)| f64::from(counts[1..].iter().sum::<f32>()) * f64::from(shift + 1));
        Self { counts, fixed_bits: details.sum::<f64>() + far_bits as f64 * unit }
    }

    /// The bits that the symbols of each context take.
    pub(crate) fn bits(&self, prices: &Prices) -> [f32; CONTEXTS] {
        std::array::from_fn(|context| dot(&self.counts[context], &prices.0[context]))
    }

    /// The row that suits a context which occurs, and the bits that it and the symbols then take.
    pub(crate) fn fit(&self, context: usize) -> (Row, f32) {
        let counts = &self.counts[context];
        let (mut above, mut total) = ([0.0; SYMBOLS - 1], 0.0);
        for (above, &count) in above.iter_mut().zip(&counts[1..]).rev() {
            total += f64::from(count);
            *above = total;
        }
        let each = 1.0 / (total + f64::from(counts[0]));
        let row = row_of(above.map(|count| count * each));
        (row, dot(counts, &symbol_bits(&row)) + stored_bits(&row) as f32)
    }
}

fn dot(a: &[f32; SYMBOLS], b: &[f32; SYMBOLS]) -> f32 {
    let lane = |lane| (lane..SYMBOLS).step_by(4).map(|i| a[i] * b[i]).sum::<f32>();
    std::array::from_fn::<_, 4, _>(lane).iter().sum()
}
