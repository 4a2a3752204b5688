//! The list of all kernels, and the test that holds each instruction set to their scalar twins.

use crate::simd::kernel_case::KernelCases;
use crate::{codecs, entropy, linalg, simd};

pub(crate) fn all() -> KernelCases {
    let mut cases = KernelCases::default();
    simd::byte_split::kernel_cases(&mut cases);
    simd::cast::kernel_cases(&mut cases);
    simd::convert::kernel_cases(&mut cases);
    simd::reduce::kernel_cases(&mut cases);
    simd::transpose::kernel_cases(&mut cases);
    simd::update::kernel_cases(&mut cases);
    simd::update::balanced::kernel_cases(&mut cases);
    entropy::bit_planes::kernels::kernel_cases(&mut cases);
    entropy::bitmap::kernels::kernel_cases(&mut cases);
    entropy::byte_rans::kernels::kernel_cases(&mut cases);
    entropy::context_rans::kernels::kernel_cases(&mut cases);
    entropy::histogram::kernel_cases(&mut cases);
    entropy::prefix_code::kernels::kernel_cases(&mut cases);
    entropy::unary::kernel_cases(&mut cases);
    linalg::kernel_cases(&mut cases);
    codecs::exact::kernels::kernel_cases(&mut cases);
    codecs::quantise::kernels::kernel_cases(&mut cases);
    codecs::rate::kernels::kernel_cases(&mut cases);
    codecs::sparse::kernels::kernel_cases(&mut cases);
    codecs::steps::kernels::kernel_cases(&mut cases);
    cases
}

#[test]
fn every_instruction_set_gives_the_scalar_bits() {
    use simd::kernel_case::{Input, Output, normal_deviates, random_bytes};
    use simd::random::Random;
    use simd::{Isa, Store};

    const LONGEST: usize = 9001;
    const EDGES: [f32; 12] = [
        0.0,
        f32::NAN,
        f32::INFINITY,
        f32::MAX,
        f32::MIN_POSITIVE,
        1e-42,
        0.5,
        2.5,
        15.75,
        464.0,
        65520.0,
        3e9,
    ];
    let (finite, bytes) = (normal_deviates(1, LONGEST + 16), random_bytes(2, 4 * LONGEST + 16));
    let random = Random::new(3, 0);
    let mixed = finite.iter().enumerate().map(|(i, &x)| match random.bits(i) % 16 {
        0 => EDGES[random.bits(i + LONGEST) as usize % EDGES.len()].copysign(x),
        1 => f32::from_bits(random.bits(i + LONGEST)),
        2 => f32::from_bits(x.to_bits() & 0xFFFF_8000),
        _ => x,
    });
    let mixed: Vec<f32> = mixed.collect();

    for case in all().0 {
        for (round, len) in (0..=200).chain([255, 256, 257, 1000, 4096, 4161, 8192, LONGEST]).enumerate() {
            let skew = round % 16;
            let input = Input {
                floats: &[&mixed, &mixed, &finite][round % 3][skew..][..len],
                finite: &finite[skew..][..len],
                bytes: &bytes[skew..][..4 * len],
                store: if round % 5 < 2 && !case.memory_bound { Store::Cached } else { Store::Streamed },
            };
            let run = |isa| {
                let (mut floats, mut bytes) = (vec![0.25f32; skew + len], vec![0xA5; skew + 4 * len]);
                let mut out = Output { floats: &mut floats[skew..], bytes: &mut bytes[skew..], word: 0 };
                (case.run)(isa, &input, &mut out);
                (out.word, bytemuck::cast_vec::<f32, u32>(floats), bytes)
            };
            let expected = run(Isa::Scalar);
            for isa in Isa::available().skip(1) {
                assert!(run(isa) == expected, "{} differs at {} on {len} values", case.name, isa.id());
            }
        }
    }
}
