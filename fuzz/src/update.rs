//! Any bytes as a frame against a base, and as the elements that an update must lead to.

use gradpack::{CompressionDescriptor, Context, Layout, Registry, Tensor, TypeEx};

use crate::input::Input;
use crate::{chosen_codecs, context, samples};

const LENGTHS: [usize; 4] = [1, 70, 3000, 20_000];

fn base(input: &mut Input) -> Tensor {
    let layout = Layout::new(input.pick(TypeEx::ALL), &[input.pick(&LENGTHS)]).unwrap();
    samples::tensor(layout, input.byte(), 1)
}

pub fn run(registry: &Registry, input: &[u8]) {
    let (mut input, mut cx) = (Input(input), context());
    let base = base(&mut input);
    apply(registry, input.0, &base, &mut cx);

    // Each byte says how far to go on, and which bits to flip there.
    let (mut new, mut at) = (base.clone(), 0);
    for &byte in input.0 {
        at = (at + usize::from(byte & 15)) % base.as_bytes().len();
        new.as_bytes_mut()[at] ^= byte >> 4 << (byte & 4);
    }
    let frame = registry.compressor("EXACT").unwrap().compress_against(&new.view(), &base.view(), &mut cx);
    assert!(apply(registry, &frame.unwrap(), &base, &mut cx) == Some(new), "an update is not exact");
}

/// In place or not, a frame gives the same result, or the same refusal with the weights as they were.
fn apply(registry: &Registry, frame: &[u8], base: &Tensor, cx: &mut Context) -> Option<Tensor> {
    let decoded = registry.decompress_against(frame, &base.view(), cx).ok();
    let mut weights = base.clone();
    let is_applied = registry.apply(frame, weights.as_bytes_mut(), cx).is_ok();
    assert!(is_applied || weights == *base, "a refused update changed the weights");
    if CompressionDescriptor::read(frame).is_ok_and(|header| header.layout() == base.layout()) {
        assert!(is_applied.then_some(weights) == decoded, "an update in place differs");
    }
    decoded
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |start: [u8; 3], descriptor: &str, stride: usize| {
        let base = base(&mut Input(&start));
        let mut new = base.clone();
        let bytes = new.as_bytes_mut().iter_mut().step_by(stride * base.layout().type_ex().width());
        bytes.enumerate().for_each(|(index, byte)| *byte ^= 1 << index.trailing_ones().min(7));
        let frame = registry.compressor(descriptor).unwrap().compress_against(
            &new.view(),
            &base.view(),
            &mut context(),
        );
        seeds.extend(frame.map(|frame| [&start[..], &frame].concat()));
    };
    for type_ex in 0..TypeEx::ALL.len() as u8 {
        for (length, stride) in [(0, 1), (1, 1), (2, 2), (2, 50), (3, 700)] {
            add([type_ex, length, 1], "EXACT", stride);
        }
    }
    for info in chosen_codecs(registry) {
        [TypeEx::Bfloat16, TypeEx::Double]
            .into_iter()
            .for_each(|it| add([it as u8, 1, 0], &info.examples()[0], 1));
    }
    seeds
}
