//! A counter-based generator: element `i` gets the same bits however the work is divided.

use super::isa::Simd;

const MULTIPLIERS: [u32; 2] = [0x7FEB_352D, 0x846C_A68B];

/// Scrambles 64 bits one to one, with SplitMix64's constants.
pub(crate) fn mix(bits: u64) -> u64 {
    let bits = bits.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

/// Random bits for a run of consecutive elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Random {
    counter: u32,
    key: u32,
}

impl Random {
    /// The stream of `key`, from logical element `start` on.
    pub(crate) fn new(key: u64, start: usize) -> Self {
        let key = mix(key ^ (start as u64 >> 32));
        Self { counter: (key as u32).wrapping_add(start as u32), key: (key >> 32) as u32 }
    }

    /// 32 uniform bits for the element `offset` places into the run.
    #[inline(always)]
    pub(crate) fn bits(self, offset: usize) -> u32 {
        let x = self.counter.wrapping_add(offset as u32);
        let x = (x ^ x >> 16).wrapping_mul(MULTIPLIERS[0]) ^ self.key;
        let x = (x ^ x >> 15).wrapping_mul(MULTIPLIERS[1]);
        x ^ x >> 16
    }

    /// A uniform multiple of 2^-24 in `[0, 1)`.
    #[inline(always)]
    pub(crate) fn unit(self, offset: usize) -> f32 {
        (self.bits(offset) >> 8) as f32 / (1 << 24) as f32
    }

    /// [`Self::unit`] for 16 elements from `offset` on.
    #[inline(always)]
    pub(crate) fn units<S: Simd>(self, s: S, offset: usize) -> S::Vector {
        let lanes = s.load(&[0u32, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
        let x = s.add(s.splat(self.counter.wrapping_add(offset as u32)), lanes);
        let x = s.xor(s.mul(s.xor(x, s.shr(x, 16)), s.splat(MULTIPLIERS[0])), s.splat(self.key));
        let x = s.mul(s.xor(x, s.shr(x, 15)), s.splat(MULTIPLIERS[1]));
        s.mul_f32(s.i32_to_f32(s.shr(s.xor(x, s.shr(x, 16)), 8)), s.splat_f32(1.0 / (1 << 24) as f32))
    }
}
