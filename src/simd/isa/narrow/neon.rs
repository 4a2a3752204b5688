//! Narrow lanes on NEON.

use std::arch::aarch64::{int8x8_t, uint32x4_t};

use bytemuck::cast;

use super::Narrow;
use crate::simd::isa::neon::quad;
use crate::simd::isa::{ByteOps, LANES, Neon, Simd};

type Quad = [uint32x4_t; 4];

impl Narrow for Neon {
    type ByteMask = Quad;
    type WordMask = Quad;

    #[inline(always)]
    fn greater_i8(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vcgtq_s8(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn select_u8(self, mask: Quad, yes: Quad, no: Quad) -> Quad {
        self.select(mask, yes, no)
    }

    #[inline(always)]
    fn byte_mask_bits(self, mask: Quad) -> u64 {
        self.top_bits_u8(mask)
    }

    #[inline(always)]
    fn abs_i8(self, a: Quad) -> Quad {
        quad!(|i| cast(self.neon.vabsq_s8(cast(a[i]))))
    }

    #[inline(always)]
    fn min_u8(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vminq_u8(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn widen_i8(self, a: [i8; LANES]) -> Quad {
        let [low, high]: [int8x8_t; 2] = cast(a);
        let halves = cast::<_, [[i16; 4]; 4]>([self.neon.vmovl_s8(low), self.neon.vmovl_s8(high)]);
        quad!(|i| cast(self.neon.vmovl_s16(cast(halves[i]))))
    }

    #[inline(always)]
    fn mul_u16(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vmulq_u16(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn high_of_u16(self, a: Quad) -> Quad {
        quad!(|i| cast(self.neon.vshrq_n_u16::<8>(cast(a[i]))))
    }

    #[inline(always)]
    fn mul_high_u16(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| {
            let (a, b) = (cast(a[i]), cast(b[i]));
            let low = self.neon.vmull_u16(self.neon.vget_low_u16(a), self.neon.vget_low_u16(b));
            cast(self.neon.vuzp2q_u16(cast(low), cast(self.neon.vmull_high_u16(a, b))))
        })
    }

    #[inline(always)]
    fn add_u16(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vaddq_u16(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn sub_u16(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vsubq_u16(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn spread_sign_u16(self, a: Quad) -> Quad {
        quad!(|i| cast(self.neon.vshrq_n_s16::<15>(cast(a[i]))))
    }

    #[inline(always)]
    fn at_least_u16(self, a: Quad, b: Quad) -> Quad {
        quad!(|i| cast(self.neon.vcgeq_u16(cast(a[i]), cast(b[i]))))
    }

    #[inline(always)]
    fn select_u16(self, mask: Quad, yes: Quad, no: Quad) -> Quad {
        self.select(mask, yes, no)
    }

    #[inline(always)]
    fn alternate_u16(self, even: Quad, odd: Quad) -> Quad {
        self.select(self.splat(0xFFFF_0000), odd, even)
    }
}
