//! A uniform quantiser over blocks of 64 values, each of which is graded by how loud it is.
//!
//! In a block of shift `k`, an integer plus half of `1 << k` is split in two. Its low `k` bits go to `k` bit
//! planes of one `u64` each, and its *top* is left as a signed byte for the entropy coder.

mod contexts;
mod dequantise;
mod measure;
mod quantise;

pub(crate) use contexts::contexts;
pub(crate) use dequantise::{Dequantiser, dequantise};
pub(crate) use measure::{measure, misses};
pub(crate) use quantise::{Codes, Quantiser, Rounding, capacity, quantise};

pub(crate) use crate::entropy::context_rans::BLOCK;

/// The largest shift, at which integers still convert to `f32` exactly.
pub(crate) const MAX_SHIFT: u8 = 16;

/// One bit of every value in a block, little-endian.
pub(crate) type Plane = [u8; BLOCK / 8];

/// How one block is coded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(2))]
pub(crate) struct Grade {
    /// This plus a column's offset gives a value's context.
    pub(crate) base: i8,
    pub(crate) shift: u8,
}

impl Grade {
    /// All zeros, with no tops, contexts or planes.
    pub(crate) const EMPTY: Self = Self { base: i8::MIN, shift: 0 };

    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.base == Self::EMPTY.base
    }
}

/// A value for each column of a matrix, read a block at a time in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a, T> {
    /// One period, continued for `BLOCK - 1` more so that no block wraps.
    values: &'a [T],
    at: usize,
}

impl<'a, T> Columns<'a, T> {
    /// Starts at element `start` of the matrix. The period must be at least a block.
    pub(crate) fn new(values: &'a [T], start: usize) -> Self {
        assert!(values.len() >= 2 * BLOCK - 1);
        Self { values, at: start % (values.len() + 1 - BLOCK) }
    }

    #[inline(always)]
    pub(crate) fn next_block(&mut self) -> &'a [T; BLOCK] {
        let block = self.values[self.at..].first_chunk().expect("a block starts within the period");
        let period = self.values.len() + 1 - BLOCK;
        self.at += BLOCK;
        if self.at >= period {
            self.at -= period;
        }
        block
    }
}

#[inline(always)]
fn bias(shift: u8) -> i32 {
    1 << shift >> 1
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    use crate::entropy::context_rans::CONTEXTS;
    use crate::simd::random::Random;

    /// A piece of a run: every third grade is shifted, and one in sixteen is empty.
    const PIECE: usize = 64;
    fn grades(count: usize) -> ([Grade; PIECE], usize) {
        let grade = |index: usize| match index % 16 {
            5 => Grade::EMPTY,
            phase => Grade { base: phase as i8 - 2, shift: [0, 0, index % 5][index % 3] as u8 },
        };
        (std::array::from_fn(grade), count.min(PIECE))
    }

    cases.add("measure blocks", |isa, input, out| {
        let (blocks, weights) = (input.finite.as_chunks().0, std::array::from_fn::<_, 163, _>(|i| i as f32));
        let (sums, peaks) = out.floats[..2 * blocks.len()].split_at_mut(blocks.len());
        measure(isa, blocks, Columns::new(&weights, 7), sums, peaks);
    });
    cases.add("misses of a quantiser", |isa, input, out| {
        let weights: [f32; PIECE] = std::array::from_fn(|index| 1.0 + index as f32);
        let integers = input.finite.as_chunks().0.chunks(PIECE);
        for (values, integers) in input.floats.as_chunks().0.chunks(PIECE).zip(integers) {
            let sums = misses(isa, &Quantiser::new(0.7, Rounding::Nearest), values, integers, &weights);
            out.word = sums.iter().fold(out.word, |hash, sum| hash.rotate_left(7) ^ sum.to_bits());
        }
    });
    cases.add_memory_bound("block contexts", |isa, input, out| {
        let offsets = std::array::from_fn::<_, 163, _>(|i| (i % 25) as i8 - 12);
        let blocks = &mut out.bytes.as_chunks_mut().0[..input.floats.len() / BLOCK];
        for (index, piece) in blocks.chunks_mut(PIECE).enumerate() {
            let (grades, count) = grades(piece.len());
            out.word +=
                contexts(isa, &grades[..count], Columns::new(&offsets, 7), index % 2 == 1, piece) as u64;
        }
    });
    let stochastic = Rounding::Stochastic(Random::new(5, 0));
    for (name, rounding) in
        [("nearest", Rounding::Nearest), ("dead zone", Rounding::DeadZone), ("stochastic", stochastic)]
    {
        cases.add(format!("graded quantise, {name}"), move |isa, input, out| {
            let context = |block: usize, i: usize| ((block + i * (2 * block / PIECE)) % CONTEXTS) as u8;
            let contexts: [_; PIECE] =
                std::array::from_fn(|block| std::array::from_fn(|i| context(block, i)));
            let outs = out.bytes.chunks_mut(4 * PIECE * BLOCK);
            for (blocks, bytes) in input.floats.as_chunks().0.chunks(PIECE).zip(outs) {
                let ((grades, count), (tops, planes)) =
                    (grades(blocks.len()), bytes.split_at_mut(blocks.len() * BLOCK));
                let codes = Codes { tops: bytemuck::cast_slice_mut(tops), planes: planes.as_chunks_mut().0 };
                let quantiser = Quantiser::new(0.3, rounding);
                out.word += quantise(isa, &quantiser, blocks, &grades[..count], &contexts, codes) as u64;
            }
        });
    }
    cases.add("graded dequantise", |isa, input, out| {
        let codes = (bytemuck::cast_slice(input.bytes).as_chunks().0, input.bytes.as_chunks().0);
        for blocks in out.floats.as_chunks_mut().0.chunks_mut(PIECE) {
            let (grades, count) = grades(blocks.len());
            dequantise(
                isa,
                Dequantiser { step: 0.3, offset: -0.01 },
                &grades[..count],
                codes,
                blocks,
                input.store,
            );
        }
    });
}
