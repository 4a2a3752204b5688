//! A uniform quantiser over blocks of 64 values, each of which is classified by its magnitude.
//!
//! In a block of shift `k`, an integer plus half of `1 << k` is split in two. Its low `k` bits go to `k` bit
//! planes of one `u64` each, and its *high part* is left as a signed byte for the entropy coder.

mod block;
mod contexts;
mod dequantise;
mod measure;
mod quantise;
mod segments;

pub(crate) use block::{BLOCK, BlockClass, Columns, MAX_SHIFT, Plane};
pub(crate) use contexts::contexts;
pub(crate) use dequantise::{Dequantiser, dequantise};
pub(crate) use measure::{add_shares, has_zero, measure, misses};
pub(crate) use quantise::{Codes, Quantiser, Rounding, capacity, quantise};
pub(crate) use segments::{JOINED, Segment, Tolerances, join};

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    use crate::entropy::context_rans::CONTEXTS;
    use crate::simd::random::Random;

    /// A piece of a run: every third class is shifted, and one in sixteen is empty.
    const PIECE: usize = 64;
    fn classes(count: usize) -> ([BlockClass; PIECE], usize) {
        let class = |index: usize| match index % 16 {
            5 => BlockClass::EMPTY,
            phase => BlockClass { base: phase as i8 - 2, shift: [0, 0, index % 5][index % 3] as u8 },
        };
        (std::array::from_fn(class), count.min(PIECE))
    }

    cases.add("measure blocks", |isa, input, out| {
        let (blocks, weights) = (input.finite.as_chunks().0, std::array::from_fn::<_, 163, _>(|i| i as f32));
        let (sums, peaks) = out.floats[..2 * blocks.len()].split_at_mut(blocks.len());
        measure(isa, blocks, Columns::new(&weights, 7), sums, peaks);
    });
    cases.add("join blocks", |isa, input, out| {
        let tolerances =
            Tolerances { floor: -900, by_height: std::array::from_fn(|i| 250 - 14 * i as u8), shift: 5 };
        let (mut segments, mut peaks, mut logs) = ([Segment::default(); JOINED], [0.0; JOINED], [0; JOINED]);
        for (values, out) in input.floats.chunks(JOINED).zip(out.floats.chunks_mut(JOINED)) {
            for ((value, peak), log) in values.iter().zip(&mut peaks).zip(&mut logs) {
                (*peak, *log) = (value.abs(), (value.abs().to_bits() >> 17) as i16 - 8700);
            }
            let count =
                join(isa, &tolerances, (&peaks[..values.len()], &logs[..values.len()]), &mut segments);
            for (out, Segment { peak, log, blocks }) in out.iter_mut().zip(&segments[..count]) {
                *out = f32::from_bits(peak.to_bits() ^ *log as u32 ^ u32::from(*blocks) << 16);
            }
        }
    });
    cases.add_memory_bound("any zero", |isa, input, out| out.word = has_zero(isa, input.floats).into());
    cases.add("shares of columns", |isa, input, out| {
        out.word = add_shares(
            isa,
            input.floats,
            (input.floats.len() / BLOCK).saturating_sub(1),
            out.floats,
            Default::default(),
        ) as u64;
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
            let (classes, count) = classes(piece.len());
            out.word +=
                contexts(isa, &classes[..count], Columns::new(&offsets, 7), index % 2 == 1, piece).0 as u64;
        }
    });
    let stochastic = Rounding::Stochastic(Random::new(5, 0));
    for (name, rounding) in
        [("nearest", Rounding::Nearest), ("dead zone", Rounding::DeadZone), ("stochastic", stochastic)]
    {
        cases.add(format!("RATE quantise, {name}"), move |isa, input, out| {
            let context = |block: usize, i: usize| ((block + i * (2 * block / PIECE)) % CONTEXTS) as u8;
            let contexts: [_; PIECE] =
                std::array::from_fn(|block| std::array::from_fn(|i| context(block, i)));
            let outs = out.bytes.chunks_mut(4 * PIECE * BLOCK);
            for (blocks, bytes) in input.floats.as_chunks().0.chunks(PIECE).zip(outs) {
                let ((classes, count), (high_parts, planes)) =
                    (classes(blocks.len()), bytes.split_at_mut(blocks.len() * BLOCK));
                let codes = Codes {
                    high_parts: bytemuck::cast_slice_mut(high_parts),
                    planes: planes.as_chunks_mut().0,
                };
                let quantiser = Quantiser::new(0.3, rounding);
                out.word += quantise(isa, &quantiser, blocks, &classes[..count], &contexts, codes) as u64;
            }
        });
    }
    cases.add("RATE dequantise", |isa, input, out| {
        let codes = (bytemuck::cast_slice(input.bytes).as_chunks().0, input.bytes.as_chunks().0);
        for blocks in out.floats.as_chunks_mut().0.chunks_mut(PIECE) {
            let (classes, count) = classes(blocks.len());
            dequantise(
                isa,
                Dequantiser { step: 0.3, offset: -0.01 },
                &classes[..count],
                codes,
                blocks,
                input.store,
            );
        }
    });
}
