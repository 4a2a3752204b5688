//! Values as small codes times a scale that a block of them shares.
//!
//! Encoding is three steps over a tile that stays in cache: [`measure`] the blocks, choose their [`scales`],
//! and [`encode`]. Codes are packed into one stream of bits, lowest bit first.

mod decode;
mod encode;
mod factors;
mod feedback;
mod fused;
pub(crate) mod measure;
pub(crate) mod scales;

pub(crate) use decode::{Sink, decode};
pub(crate) use encode::encode;
use factors::Factor;
pub(crate) use factors::{Factors, Runs};
pub(crate) use feedback::{Left, feed_back, feeds_back};
pub(crate) use fused::encode_blocks;

use crate::element::Minifloat;

/// How many values to measure and then encode at a time. [`encode`] prefetches the tile after its own.
pub(crate) const TILE: usize = 2048;

/// The 4-bit float of OCP microscaling.
const E2M1: Minifloat = Minifloat { mantissa_bits: 1, bias: 1, largest: 6.0, infinity: None };

/// The values that a code can stand for, before scaling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CodeFormat {
    /// 1 and -1.
    Sign,
    /// Two's complement of this many bits, from 2 to 8.
    Integer(u32),
    E2m1,
    E4m3,
    E5m2,
}

impl CodeFormat {
    pub(crate) const fn bits(self) -> u32 {
        match self {
            Self::Sign => 1,
            Self::Integer(bits) => bits,
            Self::E2m1 => 4,
            Self::E4m3 | Self::E5m2 => 8,
        }
    }

    /// The bytes that `count` codes fill.
    pub(crate) const fn packed_len(self, count: usize) -> usize {
        let bits = self.bits() as usize;
        count / 8 * bits + (count % 8 * bits).div_ceil(8)
    }

    /// The largest finite positive value.
    pub(crate) const fn largest(self) -> f32 {
        match self {
            Self::Sign => 1.0,
            Self::Integer(bits) => ((1 << (bits - 1)) - 1) as f32,
            Self::E2m1 => E2M1.largest,
            Self::E4m3 => Minifloat::E4M3.largest,
            Self::E5m2 => Minifloat::E5M2.largest,
        }
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    use crate::simd::random::Random;

    let code_formats = [CodeFormat::Sign, CodeFormat::E2m1, CodeFormat::E4m3, CodeFormat::E5m2]
        .into_iter()
        .chain((2..=8).map(CodeFormat::Integer));
    for (code_format, per_value) in
        code_formats.flat_map(|code_format| [(code_format, false), (code_format, true)])
    {
        let name = format!("{code_format:?}{}", if per_value { ", a factor each" } else { "" });
        let factors: for<'a> fn(&'a [f32]) -> Factors<'a> =
            if per_value { |all| Factors::PerValue(all) } else { |all| Factors::PerVector(all) };
        cases.add(format!("encode {name}"), move |isa, input, out| {
            encode(isa, code_format, None, input.floats, factors(input.finite), out.bytes);
        });
        if let CodeFormat::Integer(2 | 8) = code_format {
            cases.add(format!("encode {name}, stochastic"), move |isa, input, out| {
                encode(
                    isa,
                    code_format,
                    Some(Random::new(5, 9)),
                    input.floats,
                    factors(input.finite),
                    out.bytes,
                );
            });
        }
        for (verb, weight) in [("decode", None), ("decode and add", Some(0.3))] {
            cases.add(format!("{verb} {name}"), move |isa, input, out| {
                let codes = &input.bytes[..code_format.packed_len(out.floats.len())];
                let sink = weight.map_or(Sink::Write(input.store), Sink::Add);
                out.word = decode(isa, code_format, codes, factors(input.finite), sink, out.floats) as u64;
            });
        }
    }
    factors::kernel_cases(cases);
    feedback::kernel_cases(cases);
    fused::kernel_cases(cases);
    measure::kernel_cases(cases);
    scales::kernel_cases(cases);
}
