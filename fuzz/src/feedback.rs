//! Any bytes as saved error feedback, and then a step from that state.

use gradpack::{ErrorFeedback, FeedbackOptions, Registry, TypeEx};

use crate::input::Input;
use crate::{chosen_codecs, context, samples};

const KEYS: [(&str, &[usize]); 2] = [("bias", &[3]), ("weight", &[14, 12])];

/// A descriptor on one line and a byte of options come before the state.
fn feedback(registry: &Registry, input: &mut Input) -> Option<ErrorFeedback> {
    let descriptor = input.line()?;
    // Other settings are for `round_trip` to explore, and some would only be slow.
    registry.codecs().flat_map(|info| info.examples()).find(|example| *example == descriptor)?;
    let plain = FeedbackOptions::default();
    let options =
        input.pick(&[plain, plain.momentum(0.9).decay(0.5).clip(1.0), plain.residual_clipping(5.0, 1)]);
    ErrorFeedback::new(registry.compressor(descriptor).unwrap(), options).ok()
}

fn step(registry: &Registry, feedback: &mut ErrorFeedback) {
    let mut cx = context();
    for (key, shape) in KEYS {
        // The state may hold another shape under the key.
        if let Ok(frame) = feedback.compress(key, &samples::small(TypeEx::Float, shape).view(), &mut cx) {
            registry.decompress(&frame, &mut cx).expect("a frame made under feedback decodes");
        }
    }
    feedback.commit();
}

pub fn run(registry: &Registry, input: &[u8]) {
    let mut input = Input(input);
    let Some(mut feedback) = feedback(registry, &mut input) else { return };
    let empty = feedback.save();
    if feedback.restore(input.0).is_err() {
        return assert!(feedback.save() == empty, "a refused state changed something");
    }
    step(registry, &mut feedback);
    let _ = feedback.rescale(1024.0);
    let saved = feedback.save();
    feedback.restore(&saved).expect("what was saved can be restored");
    assert!(feedback.save() == saved, "restoring changed the state");
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for example in chosen_codecs(registry).flat_map(|info| info.examples()) {
        for options in 0..3 {
            let start = [example.as_bytes(), &[b'\n', options]].concat();
            if let Some(mut feedback) = feedback(registry, &mut Input(&start)) {
                step(registry, &mut feedback);
                seeds.push([start, feedback.save()].concat());
            }
        }
    }
    seeds
}
