//! Each decoder behind a valid header. What it gives depends on the frame alone: not on what the output
//! held, on its alignment, or on what earlier frames left in the context.

use std::cell::RefCell;

use gradpack::{CompressionDescriptor, Context, Registry, SimdLevel, TensorView};

use crate::input::Input;
use crate::{context, payloads, values};

const FILL: u8 = 0xA5;

thread_local! {
    static USED: RefCell<Context> = RefCell::new(context());
}

pub fn run(registry: &Registry, input: &[u8]) {
    let mut input = Input(input);
    let level = input.pick(&SimdLevel::available().collect::<Vec<_>>());
    let skew = usize::from(input.byte() % 8);
    let Some(frame) = payloads::frame(registry, &mut input) else { return };
    let mut fresh = context();
    fresh.set_simd(level).unwrap();
    // The first output is all zeros.
    let decoded = registry.decompress(&frame, &mut fresh);

    let mut buffer = vec![FILL; skew + CompressionDescriptor::read(&frame).unwrap().original_len()];
    let out = &mut buffer[skew..];
    let again = USED.with_borrow_mut(|used| {
        used.set_simd(level).unwrap();
        registry.decompress_into(&frame, out, used)
    });
    match (decoded, again) {
        (Ok(decoded), Ok(())) => {
            let layout = decoded.layout();
            let again = TensorView::from_bytes(out, layout.type_ex(), layout.shape()).unwrap();
            assert!(
                values::same_decoding(&frame, &decoded, &again.to_tensor().unwrap()),
                "the values depend on the output's old contents or on the context's"
            );
        }
        (Err(_), Err(_)) => assert!(
            [0, FILL].into_iter().any(|byte| *out == vec![byte; out.len()]),
            "a refused frame left the output partly decoded"
        ),
        (decoded, again) => {
            panic!("a fresh context gives {:?}, and a used one {:?}", decoded.err(), again.err())
        }
    }
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let mut seeds = payloads::seeds(registry, &[0, 0]);
    seeds.iter_mut().enumerate().for_each(|(index, seed)| seed[0] = index as u8);
    seeds
}
