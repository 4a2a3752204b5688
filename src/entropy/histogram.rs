//! Counting symbols.

use std::sync::OnceLock;

/// How often each byte occurs, in a whole stream or in a sample of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Histogram(pub(crate) [u32; 256]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; 256])
    }
}

impl Histogram {
    /// Counts `symbols`, of which there are fewer than 2^32 in all.
    pub(crate) fn add(&mut self, symbols: &[u8]) {
        // Counters of their own keep a run of one symbol from waiting on a single store.
        const WAYS: usize = 4;
        let mut rest = symbols;
        if symbols.len() >= 1024 {
            let (groups, mut counts) = (symbols.as_chunks::<WAYS>(), [[0u32; 256]; WAYS]);
            for group in groups.0 {
                counts.iter_mut().zip(group).for_each(|(counts, &symbol)| counts[usize::from(symbol)] += 1);
            }
            for counts in &counts {
                self.0.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
            }
            rest = groups.1;
        }
        rest.iter().for_each(|&symbol| self.0[usize::from(symbol)] += 1);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|&count| u64::from(count)).sum()
    }

    /// The bits that an ideal coder would spend on all the counted symbols, tables aside.
    pub(crate) fn entropy_bits(&self) -> f64 {
        let weigh = |count: u64| count as f64 * (count.max(1) as f64).log2();
        // Samples are small, and so are most of their counts.
        static WEIGHTS: OnceLock<[f64; 64]> = OnceLock::new();
        let weights = WEIGHTS.get_or_init(|| std::array::from_fn(|count| weigh(count as u64)));
        let each =
            |&count: &u32| weights.get(count as usize).map_or_else(|| weigh(count.into()), |&weight| weight);
        // Most eights are empty among exponents, and sums of their own need not wait for each other.
        let eights = self.0.as_chunks::<8>().0.iter().filter(|eight| **eight != [0; 8]);
        weigh(self.total()) - eights.map(|eight| eight.iter().map(each).sum::<f64>()).sum::<f64>()
    }
}
