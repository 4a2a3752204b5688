//! NEON: a vector is four 128-bit registers.

use std::arch::aarch64::{float32x4_t, uint8x16_t, uint16x4_t, uint16x8_t, uint32x4_t};
use std::arch::asm;

use bytemuck::cast;
pub(crate) use pulp::aarch64::Neon;

use super::{LANES, Simd};

type Quad = [uint32x4_t; 4];

/// Builds four registers from an expression in the register's index.
macro_rules! quad {
    (|$index:ident| $register:expr) => {
        [quad!(@ $index = 0, $register), quad!(@ $index = 1, $register), quad!(@ $index = 2, $register), quad!(@ $index = 3, $register)]
    };
    (@ $index:ident = $value:literal, $register:expr) => {{
        let $index = $value;
        $register
    }};
}

pub(super) use quad;

macro_rules! on_all_registers {
    ($($name:ident($($operand:ident),+) = $intrinsic:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: Quad),+) -> Quad {
            quad!(|i| cast(self.neon.$intrinsic($(cast($operand[i])),+)))
        }
    )*};
}

/// The low 16 bits of each lane.
#[inline(always)]
fn low_halves(simd: Neon, a: Quad) -> [uint16x8_t; 2] {
    [simd.neon.vuzp1q_u16(cast(a[0]), cast(a[1])), simd.neon.vuzp1q_u16(cast(a[2]), cast(a[3]))]
}

/// The low 8 bits of each lane.
#[inline(always)]
fn low_bytes(simd: Neon, a: Quad) -> uint8x16_t {
    let [low, high] = low_halves(simd, a);
    simd.neon.vuzp1q_u8(cast(low), cast(high))
}

// The two f16 conversions are in every 64-bit Arm CPU, but their intrinsics need a newer compiler.
#[inline(always)]
fn narrow_f16(values: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: a base NEON instruction that touches registers alone.
    unsafe {
        asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) values, options(pure, nomem, nostack))
    };
    halves
}

#[inline(always)]
fn widen_f16(halves: uint16x4_t) -> float32x4_t {
    let values;
    // SAFETY: a base NEON instruction that touches registers alone.
    unsafe {
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) values, in(vreg) halves, options(pure, nomem, nostack))
    };
    values
}

impl Simd for Neon {
    type Vector = Quad;
    type Mask = Quad;

    on_all_registers! {
        and(a, b) = vandq_u32;
        or(a, b) = vorrq_u32;
        xor(a, b) = veorq_u32;
        add(a, b) = vaddq_u32;
        sub(a, b) = vsubq_u32;
        mul(a, b) = vmulq_u32;
        min(a, b) = vminq_s32;
        max(a, b) = vmaxq_s32;
        max_unsigned(a, b) = vmaxq_u32;
        shl_each(a, counts) = vshlq_u32;
        greater(a, b) = vcgtq_s32;
        select(mask, yes, no) = vbslq_u32;
        add_f32(a, b) = vaddq_f32;
        sub_f32(a, b) = vsubq_f32;
        mul_f32(a, b) = vmulq_f32;
        i32_to_f32(a) = vcvtq_f32_s32;
        truncate_to_i32(a) = vcvtq_s32_f32;
    }

    #[inline(always)]
    fn shl(self, a: Quad, count: u32) -> Quad {
        quad!(|i| self.neon.vshlq_u32(a[i], cast([count; 4])))
    }

    #[inline(always)]
    fn shr(self, a: Quad, count: u32) -> Quad {
        // A negative count shifts right.
        self.shl(a, count.wrapping_neg())
    }

    #[inline(always)]
    fn shr_signed(self, a: Quad, count: u32) -> Quad {
        quad!(|i| cast(self.neon.vshlq_s32(cast(a[i]), cast([count.wrapping_neg(); 4]))))
    }

    #[inline(always)]
    fn sum_f32(self, a: Quad) -> f32 {
        let [a, b, c, d]: [float32x4_t; 4] = cast(a);
        let [low, high] = cast(self.neon.vaddq_f32(self.neon.vaddq_f32(a, c), self.neon.vaddq_f32(b, d)));
        self.neon.vpadds_f32(self.neon.vadd_f32(low, high))
    }

    #[inline(always)]
    fn max_of_each(self, a: [Quad; 4]) -> [i32; 4] {
        let x = self.neon;
        let [a, b, c, d] = quad!(|i| x
            .vmaxq_s32(x.vmaxq_s32(cast(a[i][0]), cast(a[i][1])), x.vmaxq_s32(cast(a[i][2]), cast(a[i][3]))));
        cast(x.vpmaxq_s32(x.vpmaxq_s32(a, b), x.vpmaxq_s32(c, d)))
    }

    #[inline(always)]
    fn look_up_bytes(self, table: [u8; 16], indices: Quad) -> Quad {
        quad!(|i| cast(self.neon.vqtbl1q_u8(cast(table), cast(indices[i]))))
    }

    #[inline(always)]
    fn f32_to_f16(self, a: Quad) -> [u16; LANES] {
        cast(quad!(|i| narrow_f16(cast(a[i]))))
    }

    #[inline(always)]
    fn f16_to_f32(self, a: [u16; LANES]) -> Quad {
        let halves: [uint16x4_t; 4] = cast(a);
        quad!(|i| cast(widen_f16(halves[i])))
    }

    #[inline(always)]
    fn mask_bits(self, masks: [Quad; 4]) -> u64 {
        // Give each lane its bit within a byte, then add neighbours until eight lanes share one.
        let weights = cast([0x8040_2010_0804_0201u64; 2]);
        let bits = quad!(|i| self.neon.vandq_u8(low_bytes(self, masks[i]), weights));
        let fours =
            self.neon.vpaddq_u8(self.neon.vpaddq_u8(bits[0], bits[1]), self.neon.vpaddq_u8(bits[2], bits[3]));
        cast::<_, [u64; 2]>(self.neon.vpaddq_u8(fours, fours))[0]
    }

    #[inline(always)]
    fn narrow_u16(self, a: Quad) -> [u16; LANES] {
        cast(low_halves(self, a))
    }

    #[inline(always)]
    fn narrow_u8(self, a: [Quad; 4]) -> [u8; 4 * LANES] {
        cast(quad!(|i| low_bytes(self, a[i])))
    }

    #[inline(always)]
    fn narrow_i8(self, a: [Quad; 4]) -> [u8; 4 * LANES] {
        let x = self.neon;
        cast(quad!(|i| {
            let low = x.vcombine_s16(x.vqmovn_s32(cast(a[i][0])), x.vqmovn_s32(cast(a[i][1])));
            let high = x.vcombine_s16(x.vqmovn_s32(cast(a[i][2])), x.vqmovn_s32(cast(a[i][3])));
            x.vcombine_s8(x.vqmovn_s16(low), x.vqmovn_s16(high))
        }))
    }

    #[inline(always)]
    fn widen_u16(self, a: [u16; LANES]) -> Quad {
        let halves: [uint16x4_t; 4] = cast(a);
        quad!(|i| self.neon.vmovl_u16(halves[i]))
    }

    #[inline(always)]
    fn widen_u8(self, a: [u8; LANES]) -> Quad {
        let [low, high]: [[u8; 8]; 2] = cast(a);
        self.widen_u16(cast([self.neon.vmovl_u8(cast(low)), self.neon.vmovl_u8(cast(high))]))
    }

    #[inline(always)]
    fn interleave<const WIDTH: usize>(self, a: Quad, b: Quad) -> [Quad; 2] {
        macro_rules! with {
            ($($zip:ident),*) => { [$(quad!(|i| cast(self.neon.$zip(cast(a[i]), cast(b[i]))))),*] };
        }
        match WIDTH {
            1 => with!(vzip1q_u8, vzip2q_u8),
            2 => with!(vzip1q_u16, vzip2q_u16),
            4 => with!(vzip1q_u32, vzip2q_u32),
            _ => with!(vzip1q_u64, vzip2q_u64),
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch changes no state and never faults.
        unsafe {
            asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
        };
    }
}
