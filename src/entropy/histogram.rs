//! Counting symbols.

use std::sync::OnceLock;

use super::bitmap::set_bits;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{BYTES, ByteOps};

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

    /// The same, and quicker if nearly all lie within a few values of each other, as exponents do.
    pub(crate) fn add_close(&mut self, isa: Isa, symbols: &[u8]) {
        let ((groups, rest), counts) = (symbols.as_chunks(), &mut self.0);
        let left = dispatch!(isa, symbols, |s| {
            count_groups(s, groups, counts);
            rest
        });
        self.add(left);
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

/// Counts each of 16 values with a comparison, and the others one by one.
#[inline(always)]
fn count_groups<S: ByteOps>(s: S, groups: &[[u8; BYTES]], counts: &mut [u32; 256]) {
    /// Exponents have a long lower tail, so so many of the 16 lie below the largest of the first few.
    const BELOW: u8 = 11;
    let Some(&[first, a, b, c, ..]) = groups.first() else { return };
    let above = [a, b, c].iter().fold(0, |most, symbol| most.max(symbol.wrapping_sub(first) as i8));
    let (least, mut close) = (first.wrapping_add_signed(above).wrapping_sub(BELOW), [0; 16]);
    for group in groups {
        let (offsets, mut counted) = (s.sub_u8(s.load(group), s.splat_u8(least)), 0);
        for (offset, count) in (0..).zip(&mut close) {
            let equal = s.find_u8(offsets, offset);
            (*count, counted) = (*count + equal.count_ones(), counted | equal);
        }
        set_bits(!counted).for_each(|index| counts[usize::from(group[index])] += 1);
    }
    for (offset, count) in (0..).zip(close) {
        counts[usize::from(least.wrapping_add(offset))] += count;
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("count close symbols", |isa, input, out| {
        let close =
            |&byte: &u8| if byte < 2 { 100 + byte } else { 3u8.wrapping_sub(byte.trailing_zeros() as u8) };
        let mut histogram = Histogram::default();
        histogram.add_close(isa, &Vec::from_iter(input.bytes.iter().map(close)));
        out.word = histogram.0.iter().fold(0, |hash, &count| hash.rotate_left(7) ^ u64::from(count));
    });
}
