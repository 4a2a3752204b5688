//! Choosing which elements of a tensor an encoder looks at.

use std::ops::Range;

use crate::simd::random::Random;

/// Divides `0..count` into `taken` near-equal strata, and gives one index from each of these `strata`. Its
/// place there is pseudo-random, so that no period of the data can match it, and the same in every call.
pub(super) fn stratified(strata: Range<usize>, taken: usize, count: usize) -> impl Iterator<Item = usize> {
    // Stratum `i` starts at `i * count / taken`. Carrying the remainder spares a wide division for each.
    let (random, first) = (Random::new(0, 0), strata.start as u128 * count as u128);
    let (taken, shortest, spare) = (taken.max(1), count / taken.max(1), count % taken.max(1));
    let (mut start, mut carry) = ((first / taken as u128) as usize, (first % taken as u128) as usize);
    strata.map(move |stratum| {
        let longer = carry + spare >= taken;
        carry = carry + spare - if longer { taken } else { 0 };
        let len = shortest + usize::from(longer);
        start += len;
        start - len + random.bits(stratum) as usize % len
    })
}

#[test]
fn each_index_lies_in_its_stratum_wherever_the_walk_starts() {
    for (taken, count) in [(1, 1), (7, 7), (7, 100), (64, 1_000_003)] {
        let all: Vec<_> = stratified(0..taken, taken, count).collect();
        assert!(
            all.iter().enumerate().all(|(i, at)| (i * count / taken..(i + 1) * count / taken).contains(at))
        );
        assert!(stratified(taken / 2..taken, taken, count).eq(all[taken / 2..].iter().copied()));
    }
}
