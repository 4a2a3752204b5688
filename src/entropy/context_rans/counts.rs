//! How often each symbol occurs in each context, and what that would cost.

use super::kernels::{self, BLOCK, Blocks, CONTEXTS, Row, SYMBOLS, escape_of, symbol_of};
use super::row::{SLOTS, excess_order, row_of, stored_bits, symbol_bits};
use crate::entropy::bitmap::for_each_set;
use crate::entropy::bits::number_bits;
use crate::simd::Isa;

const LAST: u8 = SYMBOLS as u8 - 1;
/// Blocks classified by one kernel call.
const BATCH: usize = 16;
/// Counters of their own keep a run of one symbol from waiting on a single store.
const WAYS: usize = 8;

/// A number for each symbol in each context. Contexts lie side by side, as the lanes of sums over symbols.
type BySymbol = [[f32; CONTEXTS]; SYMBOLS];

/// The bits of each symbol in each context.
pub(crate) struct Prices(BySymbol);

impl Prices {
    pub(crate) fn new(rows: &[Row; CONTEXTS]) -> Self {
        let bits = rows.each_ref().map(symbol_bits);
        Self(std::array::from_fn(|symbol| bits.map(|bits| bits[symbol])))
    }
}

pub(crate) struct Counts {
    counts: BySymbol,
    /// What no choice of rows changes much: the details, and the excess of the largest symbols.
    pub(crate) fixed_bits: f64,
}

impl Counts {
    /// Counts each block as many times as its weight, in `unit`s. All weights together are below 2^25.
    pub(crate) fn new(
        isa: Isa,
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
            kernels::classify(isa, shifts, Blocks { integers, contexts, escaped }, &mut classes);
            for (classes, &weight) in classes.iter().zip(weights) {
                for group in classes.as_chunks::<WAYS>().0 {
                    ways.iter_mut().zip(group).for_each(|(way, &class)| way[usize::from(class)] += weight);
                }
            }
            for_each_set::<false>(escaped, |block, i| {
                let symbol = symbol_of(integers[block][i], shifts[usize::from(contexts[block][i])]);
                let bits = |excess: u8| number_bits(excess.into(), excess_order(LAST));
                far_bits += u64::from(weights[block]) * u64::from(bits(symbol - LAST) - bits(0));
            });
        }
        let (mut counts, mut sent) = ([[0.0; CONTEXTS]; SYMBOLS], [0.0; CONTEXTS]);
        for (class, count) in counts.as_flattened_mut().iter_mut().enumerate() {
            *count = ways.iter().map(|way| way[class]).sum::<u32>() as i32 as f32 * unit as f32;
        }
        for counts in &counts[1..] {
            (0..CONTEXTS).for_each(|context| sent[context] += counts[context]);
        }
        let details = sent.iter().zip(shifts).map(|(&sent, shift)| f64::from(sent) * f64::from(shift + 1));
        Self { counts, fixed_bits: details.sum::<f64>() + far_bits as f64 * unit }
    }

    /// The bits that the symbols of each context take.
    pub(crate) fn bits(&self, prices: &Prices) -> [f32; CONTEXTS] {
        let mut bits = [0.0; CONTEXTS];
        for (counts, prices) in self.counts.iter().zip(&prices.0) {
            (0..CONTEXTS).for_each(|context| bits[context] += counts[context] * prices[context]);
        }
        bits
    }

    /// The row that suits a context which occurs, and the bits that it and the symbols then take.
    pub(crate) fn fit(&self, context: usize) -> (Row, f32) {
        let counts = self.counts.each_ref().map(|counts| counts[context]);
        let (mut above, mut total) = ([0.0; SYMBOLS - 1], 0.0);
        for (above, &count) in above.iter_mut().zip(&counts[1..]).rev() {
            total += f64::from(count);
            *above = total;
        }
        let each = 1.0 / (total + f64::from(counts[0]));
        let mut chances = above.map(|count| count * each);
        let priced = |row: Row| {
            let bits: f32 = counts.iter().zip(symbol_bits(&row)).map(|(count, bits)| count * bits).sum();
            (row, bits + stored_bits(&row) as f32)
        };
        let short = priced(row_of(chances));
        // Every escape pays for an excess. If the last symbol is common, a slot for a new escape costs less.
        let Some(beyond) = chances.get_mut(usize::from(escape_of(&short.0))) else { return short };
        *beyond = 1.0 / f64::from(SLOTS);
        std::cmp::min_by(short, priced(row_of(chances)), |a, b| a.1.total_cmp(&b.1))
    }
}
