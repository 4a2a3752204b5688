//! rANS over small signed integers, each under one of 16 contexts, with every table in registers.
//!
//! An integer's *symbol* is its magnitude, shifted down as its context says and rounded up. Symbols have
//! probabilities in 256ths, so byte shuffles find 64 at once where larger tables would need a gather each.
//! A block of 64 takes 32 steps of two symbols each, and step `i` belongs to state `i % states.len()`. With 64 or 128
//! states, blocks take sets of 32 in turn, so that two or four are in flight.
//!
//! An integer's *detail* is its sign and what the shift lost. Those bits are as likely 0 as 1, so they are stored as they are.
//! Its *class* is `16 * symbol + context`.

mod block;
mod decode;
mod details;
mod encode;
mod states;
mod tables;
mod upcoming;

pub(crate) use block::{
    BLOCK, BLOCK_BYTES, BLOCK_STATES, Blocks, CONTEXTS, DETAIL_BYTES, LEAST_STATE, MAX_STATES, SYMBOLS,
};
pub(crate) use decode::{decode, decode_pair};
pub(crate) use details::{DETAIL_SLACK, classify, integer_of, join, split};
pub(crate) use encode::encode;
pub(crate) use tables::{Row, Tables, escape_of, symbol_of};
pub(crate) use upcoming::Upcoming;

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

    for (name, shifts) in [("shifted", tables.shifts), ("unshifted", [0; CONTEXTS])] {
        let tables = Tables::new(std::array::from_fn(row), shifts);
        cases.add(format!("classify integers, {name}"), move |isa, input, out| {
            let blocks = bytemuck::cast_slice(input.bytes).as_chunks().0;
            for (integers, classes) in blocks.chunks(PIECE).zip(out.bytes.as_chunks_mut().0.chunks_mut(PIECE))
            {
                let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
                classify(isa, shifts, Blocks { integers, contexts, escaped }, classes);
                out.word = escaped.iter().copied().fold(out.word, digest);
            }
        });
        let kept = tables.clone();
        cases.add(format!("split integers, {name}"), move |isa, input, out| {
            let ((classes, details), mut position) = (out.bytes.split_at_mut(input.floats.len()), 0);
            let blocks = bytemuck::cast_slice(input.bytes).as_chunks().0;
            for (integers, classes) in blocks.chunks(PIECE).zip(classes.as_chunks_mut().0.chunks_mut(PIECE)) {
                let (integers, escaped) = (&integers[..classes.len()], &mut [0; PIECE][..classes.len()]);
                let blocks = Blocks { integers, contexts: &contexts[..classes.len()], escaped };
                position = split(isa, &kept, blocks, classes, (details, position), Upcoming::new([&[]; 2]));
                out.word = escaped.iter().copied().fold(out.word ^ position as u64, digest);
            }
        });
        cases.add(format!("join integers, {name}"), move |isa, input, out| {
            let (integers, mut details) = (&mut out.bytes[..input.floats.len()], input.bytes);
            integers.iter_mut().zip(input.bytes).for_each(|(symbol, byte)| *symbol = byte % 4 * 5);
            for integers in bytemuck::cast_slice_mut(integers).as_chunks_mut().0.chunks_mut(PIECE) {
                let (contexts, escaped) = (&contexts[..integers.len()], &mut [0; PIECE][..integers.len()]);
                let taken =
                    join(isa, &tables, Blocks { integers, contexts, escaped }, details, Default::default());
                details = &details[taken / 8..];
                out.word = escaped.iter().copied().fold(out.word ^ taken as u64, digest);
            }
        });
    }
    for count in [BLOCK_STATES, 2 * BLOCK_STATES, MAX_STATES] {
        let kept = tables.clone();
        cases.add(format!("encode symbols, {count} states"), move |isa, input, out| {
            let (states, mut at) = (&mut [LEAST_STATE; MAX_STATES][..count], out.bytes.len());
            let (mut classes, mut escaped) = ([[0; BLOCK]; PIECE], [0; PIECE]);
            for integers in
                bytemuck::cast_slice(&input.bytes[..input.floats.len()]).as_chunks().0.chunks(PIECE - 1)
            {
                let (contexts, classes) = (&contexts[..integers.len()], &mut classes[..integers.len()]);
                let (blocks, idle) =
                    (Blocks { integers, contexts, escaped: &mut escaped }, Upcoming::new([&[]; 2]));
                split(isa, &kept, blocks, classes, (&mut [0; PIECE * DETAIL_BYTES], 0), idle);
                at = encode(isa, &kept, classes, states, &mut out.bytes[..at], idle);
            }
            out.word = states.iter().map(|&state| state.into()).fold(out.word, digest);
            out.bytes[at.saturating_sub(BLOCK_BYTES)..at].fill(0);
        });
        let kept = tables.clone();
        cases.add(format!("decode symbols, {count} states"), move |isa, input, out| {
            let (states, mut words) = (&mut [LEAST_STATE + 77; MAX_STATES][..count], input.bytes);
            for symbols in out.bytes[..input.floats.len()].as_chunks_mut().0.chunks_mut(PIECE - 1) {
                let contexts = &contexts[..symbols.len()];
                words = &words[decode(isa, &kept, (symbols, contexts), states, words, Default::default())..];
            }
            out.word = states.iter().map(|&state| state.into()).fold(out.word, digest);
        });
    }
}
