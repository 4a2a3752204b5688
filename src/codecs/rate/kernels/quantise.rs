//! From values to high parts and bit planes.

use super::block::{BLOCK, BlockClass, MAX_SHIFT, Plane, bias};
use crate::entropy::context_rans::CONTEXTS;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{LANES, Narrow, Simd};
use crate::simd::random::Random;

/// What is added to a magnitude, counted in steps, before it is rounded down.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounding {
    /// One half.
    Nearest,
    /// Less than one half, and less still in low contexts, where small integers save more bits.
    DeadZone,
    /// A uniform deviate.
    Stochastic(Random),
}

/// The bits of what the dead zone adds to one half in context 0. Two contexts up, it is half as much.
const DEAD_ZONE_PULL: u32 = (-0.53f32).to_bits();
/// A wider dead zone than this gives loses more than its zeros save.
const LEAST_ROUNDING: f32 = 0.25;

/// By a context plus twice the shift, the 256ths that the dead zone adds.
const DEAD_ZONE_ROUNDINGS: [u8; CONTEXTS + 2 * MAX_SHIFT as usize] = {
    let (mut roundings, mut index) = ([0; _], 0);
    while index < roundings.len() {
        let pull = f32::from_bits(DEAD_ZONE_PULL - ((index as u32) << 22));
        roundings[index] = ((0.5 + pull).max(LEAST_ROUNDING) * 256.0 + 0.5) as u8;
        index += 1;
    }
    roundings
};

/// Adding this to an `f32` leaves its 256ths in the low 16 bits.
const FIXED_POINT: f32 = (3 << 14) as f32;

/// What [`Rounding::DeadZone`] adds, in 256ths.
#[inline(always)]
fn dead_zone_rounding(context: u8, shift: u8) -> u8 {
    DEAD_ZONE_ROUNDINGS[usize::from(context) % CONTEXTS + 2 * usize::from(shift)]
}

/// The largest magnitude, in steps, that a block of this shift holds. Larger ones and NaN give any integer.
#[inline(always)]
pub(crate) fn capacity(shift: u8) -> f32 {
    ((127 << shift) - 1) as f32
}

/// Turns values into integers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quantiser {
    /// The inverse of the step as two factors, since that of a subnormal step is no `f32`.
    inverse: [f32; 2],
    rounding: Rounding,
}

impl Quantiser {
    pub(crate) fn new(step: f32, rounding: Rounding) -> Self {
        let first = if step < f32::MIN_POSITIVE { (1u64 << 40) as f32 } else { 1.0 };
        Self { inverse: [first, 1.0 / (step * first)], rounding }
    }

    /// The magnitude of `value` in steps.
    #[inline(always)]
    pub(crate) fn steps(&self, value: f32) -> f32 {
        (value * self.inverse[0] * self.inverse[1]).abs()
    }

    /// `isa`, unless the step is subnormal: vector kernels leave out the factor that only it needs.
    pub(super) fn isa(&self, isa: Isa) -> Isa {
        if self.inverse[0] == 1.0 { isa } else { Isa::Scalar }
    }

    #[inline(always)]
    pub(super) fn steps_of<S: Simd>(&self, s: S, values: S::Vector) -> S::Vector {
        s.mul_f32(s.magnitude(values), s.splat_f32(self.inverse[1]))
    }

    /// The integer of the value at `position`, whose magnitude counts as at most `cap` steps.
    #[inline(always)]
    fn integer(&self, value: f32, cap: f32, position: usize, context: u8, shift: u8) -> i32 {
        let added = match self.rounding {
            Rounding::DeadZone if shift == 0 => {
                let [fraction, floor, ..] =
                    (value * self.inverse[0] * self.inverse[1] + FIXED_POINT).to_le_bytes();
                let (floor, added) = (floor as i8, dead_zone_rounding(context, 0));
                return floor.wrapping_add((fraction > if floor < 0 { added } else { !added }).into()).into();
            }
            Rounding::Nearest => 0.5,
            Rounding::DeadZone => f32::from(dead_zone_rounding(context, shift)) / 256.0,
            Rounding::Stochastic(random) => random.unit(position),
        };
        let magnitude = (f32::from_bits(self.steps(value).to_bits().min(cap.to_bits())) + added) as i32;
        if value.is_sign_negative() { -magnitude } else { magnitude }
    }
}

/// The coded blocks of a run, to be written.
pub(crate) struct Codes<'a> {
    pub(crate) high_parts: &'a mut [[i8; BLOCK]],
    pub(crate) planes: &'a mut [Plane],
}

/// Quantises the blocks that are not empty, for which `contexts` has an entry each. Returns the
/// number of planes.
pub(crate) fn quantise(
    isa: Isa,
    quantiser: &Quantiser,
    blocks: &[[f32; BLOCK]],
    classes: &[BlockClass],
    contexts: &[[u8; BLOCK]],
    out: Codes,
) -> usize {
    assert_eq!(blocks.len(), classes.len());
    dispatch!(quantiser.isa(isa), quantise_scalar(quantiser, blocks, classes, contexts, out), |s| {
        // A constant keeps the usual choice out of the loop.
        match quantiser.rounding {
            Rounding::DeadZone => {
                let quantiser = Quantiser { rounding: Rounding::DeadZone, ..*quantiser };
                quantise_vector(s, quantiser, blocks, classes, contexts, out)
            }
            _ => quantise_vector(s, *quantiser, blocks, classes, contexts, out),
        }
    })
}

fn quantise_scalar(
    quantiser: &Quantiser,
    blocks: &[[f32; BLOCK]],
    classes: &[BlockClass],
    contexts: &[[u8; BLOCK]],
    out: Codes,
) -> usize {
    let (mut coded, mut planes) = (0, 0);
    for (index, (block, class)) in blocks.iter().zip(classes).enumerate() {
        if class.is_empty() {
            continue;
        }
        let shift = class.shift;
        let biased: [i32; BLOCK] = std::array::from_fn(|i| {
            let position = index * BLOCK + i;
            quantiser.integer(block[i], capacity(shift), position, contexts[coded][i], shift) + bias(shift)
        });
        out.high_parts[coded] = biased.map(|value| (value >> shift) as i8);
        coded += 1;
        for bit in 0..shift {
            let plane = biased.iter().rev().fold(0, |plane, value| plane << 1 | (value >> bit & 1) as u64);
            out.planes[planes] = plane.to_le_bytes();
            planes += 1;
        }
    }
    planes
}

#[inline(always)]
fn quantise_vector<S: Narrow>(
    s: S,
    quantiser: Quantiser,
    blocks: &[[f32; BLOCK]],
    classes: &[BlockClass],
    contexts: &[[u8; BLOCK]],
    out: Codes,
) -> usize {
    let (mut coded, mut planes) = (contexts.iter().zip(out.high_parts), 0);
    for (index, (block, class)) in blocks.iter().zip(classes).enumerate() {
        if class.is_empty() {
            continue;
        }
        let (shift, (contexts, high_parts)) = (class.shift % 32, coded.next().expect("each has contexts"));
        // Nearly all blocks at low rates, for which every constant is then ready.
        if shift == 0 {
            match quantiser.rounding {
                Rounding::DeadZone => s.store(high_parts, small_integers(s, &quantiser, block, contexts)),
                _ => {
                    *high_parts =
                        bytemuck::cast(s.narrow_i8(integers(s, &quantiser, (index, block), contexts, 0)))
                }
            }
            continue;
        }
        let mut biased = integers(s, &quantiser, (index, block), contexts, shift);
        for biased in &mut biased {
            *biased = s.add(*biased, s.splat(bias(shift) as u32));
        }
        for bit in 0..u32::from(shift) {
            let mut set = [s.greater(biased[0], biased[0]); 4];
            for (set, biased) in set.iter_mut().zip(biased) {
                *set = s.greater(s.splat(0), s.shl(biased, 31 - bit));
            }
            out.planes[planes] = s.mask_bits(set).to_le_bytes();
            planes += 1;
        }
        for biased in &mut biased {
            *biased = s.shr_signed(*biased, shift.into());
        }
        *high_parts = bytemuck::cast(s.narrow_i8(biased));
    }
    planes
}

/// [`Quantiser::integer`] for the `index`th block.
#[inline(always)]
fn integers<S: Narrow>(
    s: S,
    quantiser: &Quantiser,
    (index, block): (usize, &[f32; BLOCK]),
    contexts: &[u8; BLOCK],
    shift: u8,
) -> [S::Vector; 4] {
    let cap = s.splat_f32(capacity(shift));
    let mut integers = [cap; 4];
    macro_rules! round {
        (|$part:pat_param| $added:expr) => {
            for (part, integers) in integers.iter_mut().enumerate() {
                let (x, $part) = (s.load(&block.as_chunks::<LANES>().0[part]), part);
                let magnitude = s.add_f32(s.min(quantiser.steps_of(s, x), cap), $added);
                *integers = s.truncate_to_i32(s.or(magnitude, s.sign(x)));
            }
        };
    }
    match quantiser.rounding {
        Rounding::Nearest => round!(|_| s.splat_f32(0.5)),
        Rounding::DeadZone => {
            let table =
                DEAD_ZONE_ROUNDINGS[2 * usize::from(shift)..].first_chunk().expect("it has every shift");
            let added: [[u8; LANES]; 4] = bytemuck::cast(s.look_up_bytes(*table, s.load(contexts)));
            round!(|part| s.mul_f32(s.i32_to_f32(s.widen_u8(added[part])), s.splat_f32(1.0 / 256.0)))
        }
        Rounding::Stochastic(random) => round!(|part| random.units(s, index * BLOCK + part * LANES)),
    }
    integers
}

/// The same for an unshifted block under a dead zone, whose 64 roundings take one vector of bytes.
#[inline(always)]
fn small_integers<S: Narrow>(
    s: S,
    quantiser: &Quantiser,
    block: &[f32; BLOCK],
    contexts: &[u8; BLOCK],
) -> S::Vector {
    let (mut floors, mut fractions) = ([s.splat(0); 4], [s.splat(0); 4]);
    for (part, values) in block.as_chunks::<LANES>().0.iter().enumerate() {
        let fixed =
            s.add_f32(s.mul_f32(s.load(values), s.splat_f32(quantiser.inverse[1])), s.splat_f32(FIXED_POINT));
        (floors[part], fractions[part]) = (s.and(s.shr(fixed, 8), s.splat(255)), s.and(fixed, s.splat(255)));
    }
    let (floors, fractions) = (s.load(&s.narrow_u8(floors)), s.load(&s.narrow_u8(fractions)));
    let added =
        s.look_up_bytes(*DEAD_ZONE_ROUNDINGS.first_chunk().expect("it has every context"), s.load(contexts));
    // With their top bits flipped, bytes compare as unsigned.
    let limits =
        s.xor(added, s.select_u8(s.greater_i8(s.splat(0), floors), s.splat_u8(0x80), s.splat_u8(0x7F)));
    s.select_u8(
        s.greater_i8(s.xor(fractions, s.splat_u8(0x80)), limits),
        s.add_u8(floors, s.splat_u8(1)),
        floors,
    )
}
