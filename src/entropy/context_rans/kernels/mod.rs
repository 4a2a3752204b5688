//! rANS over small signed integers, each under one of 16 contexts, with every table in registers.
//!
//! An integer's *symbol* is its magnitude, shifted down as its context says and rounded up. Symbols have
//! probabilities in 256ths, so byte shuffles find 64 at once where larger tables would need a gather each.
//! A block of 64 takes 48 steps, and step `i` belongs to state `i % 32 % states.len()`:
//!
//! | Steps | Code, of each four integers |
//! |---|---|
//! | 0 to 15 | The symbols of the first two |
//! | 16 to 31 | The symbols of the last two |
//! | 32 to 47 | The *details* of all four: the sign, and what the shift lost |
//!
//! With 64 states, the two halves trade places after each block, so that two blocks are in flight.

mod block;
mod decode;
mod encode;
mod states;
mod tables;

pub(crate) use block::{BLOCK, BLOCK_BYTES, Blocks, CONTEXTS, LEAST_STATE, MAX_STATES, SYMBOLS};
pub(crate) use decode::decode;
pub(crate) use encode::{classify, encode};
pub(crate) use tables::{Row, Tables, escape_of, shared_context, symbol_of};

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    const PIECE: usize = 16;
    // From two symbols to sixteen, with frequencies from 1 to 255.
    let row = |context: usize| {
        let last =
            |symbol| if context.is_multiple_of(2) { 255 + symbol - context.max(1) } else { symbol * symbol };
        std::array::from_fn(|symbol| if symbol < context.max(1) { last(symbol) as u8 } else { 255 })
    };
    let tables = Tables::new(std::array::from_fn(row), std::array::from_fn(|context| context as u8 / 3 % 4));
    let contexts: [[u8; BLOCK]; PIECE] = std::array::from_fn(|block| {
        std::array::from_fn(|i| ((i * i / 7 * (block / 8) + 3 * block) % CONTEXTS) as u8)
    });
    let digest = |hash: u64, word: u64| hash.rotate_left(7) ^ word;

    let kept = tables.clone();
    cases.add("classify integers", move |isa, input, out| {
        let blocks = bytemuck::cast_slice(input.bytes).as_chunks().0;
        for (integers, classes) in blocks.chunks(PIECE).zip(out.bytes.as_chunks_mut().0.chunks_mut(PIECE)) {
            let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
            classify(isa, kept.shifts, Blocks { integers, contexts, escaped }, classes);
            out.word = escaped.iter().copied().fold(out.word, digest);
        }
    });
    for count in [block::BLOCK_STATES, MAX_STATES] {
        let kept = tables.clone();
        cases.add(format!("encode integers, {count} states"), move |isa, input, out| {
            let (states, mut at) = (&mut [LEAST_STATE; MAX_STATES][..count], out.bytes.len());
            let bytes = &input.bytes[..input.floats.len().saturating_sub(BLOCK_BYTES)];
            for integers in bytemuck::cast_slice(bytes).as_chunks().0.chunks(PIECE) {
                let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
                at = encode(
                    isa,
                    &kept,
                    Blocks { integers, contexts, escaped },
                    states,
                    &mut out.bytes[..at],
                    [&[]; 2],
                );
                out.word = escaped.iter().copied().fold(out.word, digest);
            }
            out.word = states.iter().map(|&state| state.into()).fold(out.word, digest);
            out.bytes[at.saturating_sub(BLOCK_BYTES)..at].fill(0);
        });
        let kept = tables.clone();
        cases.add(format!("decode integers, {count} states"), move |isa, input, out| {
            let (states, len) = (&mut [LEAST_STATE + 77; MAX_STATES][..count], input.floats.len());
            let mut words = &input.bytes[..len / 2];
            for integers in
                bytemuck::cast_slice_mut(&mut out.bytes[..len]).as_chunks_mut().0.chunks_mut(PIECE)
            {
                let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
                let taken = decode(
                    isa,
                    &kept,
                    Blocks { integers, contexts, escaped },
                    states,
                    words,
                    &mut Default::default(),
                );
                words = words.get(taken..).unwrap_or_default();
                out.word = escaped.iter().copied().fold(out.word, digest);
            }
            out.word = states.iter().map(|&state| state.into()).fold(out.word, digest);
        });
    }
}
