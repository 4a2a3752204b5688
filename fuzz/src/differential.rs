//! Each decoder behind a valid header: scalar against every vector level, and accumulating against
//! decoding and then adding.

use gradpack::{CompressionDescriptor, Registry, SimdLevel, Tensor, TypeEx};

use crate::input::Input;
use crate::{context, payloads, values};

const START: f32 = 1.5;
const SCALE: f32 = -0.3;

pub fn run(registry: &Registry, input: &[u8]) {
    let mut input = Input(input);
    let summing_level = input.pick(&SimdLevel::available().collect::<Vec<_>>());
    let Some(frame) = payloads::frame(registry, &mut input) else { return };
    let mut cx = context();
    let mut decode = |level| {
        cx.set_simd(level).unwrap();
        registry.decompress(&frame, &mut cx)
    };
    let scalar = decode(SimdLevel::Scalar);
    for level in SimdLevel::available().skip(1) {
        match (&scalar, decode(level)) {
            (Ok(scalar), Ok(vector)) => {
                assert!(
                    values::same_decoding(&frame, scalar, &vector),
                    "{level} decodes other values than scalar"
                )
            }
            (Err(_), Err(_)) => {}
            (scalar, vector) => {
                panic!("scalar gives {:?}, and {level} {:?}", scalar.as_ref().err(), vector.err())
            }
        }
    }

    let untouched = vec![START; CompressionDescriptor::read(&frame).unwrap().layout().len()];
    let mut sum = untouched.clone();
    cx.set_simd(summing_level).unwrap();
    match (scalar, registry.accumulate(&frame, &mut sum, SCALE, &mut cx)) {
        (Ok(decoded), Ok(())) => {
            let expected = added(&decoded);
            assert!(values::same_floats(&sum, &expected), "accumulating differs from decoding and adding");
        }
        (Err(_), Err(_)) => assert!(values::same_floats(&sum, &untouched), "a refused frame changed the sum"),
        (decoded, summed) => {
            panic!("decoding gives {:?}, and accumulating {:?}", decoded.err(), summed.err())
        }
    }
}

/// Doubles and integers are added in `f64` and rounded once, since `f32` cannot hold them.
fn added(tensor: &Tensor) -> Vec<f32> {
    let type_ex = tensor.layout().type_ex();
    if type_ex.is_float() && type_ex != TypeEx::Double {
        return values::floats(tensor).iter().map(|value| START + SCALE * value).collect();
    }
    let (start, scale) = (f64::from(START), f64::from(SCALE));
    values::doubles(tensor).iter().map(|value| (start + scale * value) as f32).collect()
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let mut seeds = payloads::seeds(registry, &[0]);
    seeds.iter_mut().enumerate().for_each(|(index, seed)| seed[0] = index as u8);
    seeds
}
