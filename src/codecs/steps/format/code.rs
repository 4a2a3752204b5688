//! Elements of any type as unsigned integers.

use crate::element::{Element, TypeEx};

/// Where a type keeps its exponent. Integers have none, so theirs is always 0.
#[derive(Clone, Copy)]
pub(crate) struct ExponentField {
    /// The bits of the mantissa.
    pub(crate) shift: u32,
    mask: u16,
}

impl ExponentField {
    pub(crate) fn of(type_ex: TypeEx) -> Self {
        let (shift, bits) = match type_ex {
            TypeEx::Float8 => (4, 3),
            TypeEx::E4m3 => (3, 4),
            TypeEx::E5m2 => (2, 5),
            TypeEx::Float16 => (10, 5),
            TypeEx::Bfloat16 => (7, 8),
            TypeEx::Float => (23, 8),
            TypeEx::Double => (52, 11),
            _ => (0, 0),
        };
        Self { shift, mask: (1 << bits) - 1 }
    }
}

/// The bits of an element.
pub(crate) trait Code: Element + bytemuck::Pod {
    const BITS: u32;

    /// The low bits of `word`.
    fn truncate(word: u64) -> Self;
    fn widen(self) -> u64;
    fn signed(self) -> i64;
    fn exponent(self, field: ExponentField) -> u8;
    /// Parts a step, which is a multiple of `2^unit` but not 0, into its integer and its raw bits.
    fn split(self, unit: u32, shift: u32) -> (i8, Self);
    /// Adds the step that was [`split`](Self::split).
    fn stepped(self, parts: (i8, Self), unit: u32, shift: u32) -> Self;
}

macro_rules! codes {
    ($($unsigned:ty, $signed:ty, $lane:ty, $signed_lane:ty, $bias:literal;)*) => {$(
        impl Code for $unsigned {
            const BITS: u32 = <$unsigned>::BITS;

            #[inline(always)]
            fn truncate(word: u64) -> Self {
                word as Self
            }

            #[inline(always)]
            fn widen(self) -> u64 {
                self.into()
            }

            #[inline(always)]
            fn signed(self) -> i64 {
                (self as $signed).into()
            }

            #[inline(always)]
            fn exponent(self, field: ExponentField) -> u8 {
                let exponent = self.wrapping_shr(field.shift) as u16 & field.mask;
                if $bias == 0 { exponent as u8 } else { exponent.saturating_sub($bias).min(255) as u8 }
            }

            #[inline(always)]
            fn split(self, unit: u32, shift: u32) -> (i8, Self) {
                let step = <$signed_lane>::from(self as $signed).wrapping_shr(unit);
                let magnitude = step.unsigned_abs().wrapping_sub(1);
                let high = magnitude.wrapping_shr(shift);
                let integer = if step < 0 { !high } else { high.wrapping_add(1) };
                match high < i8::MAX as $lane {
                    true => (integer as i8, (magnitude ^ high.wrapping_shl(shift)) as Self),
                    false => (0, self.wrapping_shr(unit)),
                }
            }

            #[inline(always)]
            fn stepped(self, (integer, raw): (i8, Self), unit: u32, shift: u32) -> Self {
                let (integer, raw) = (<$signed_lane>::from(integer), <$lane>::from(raw));
                let magnitude = integer.unsigned_abs().wrapping_sub(1).wrapping_shl(shift) | raw;
                let step = if integer < 0 { !magnitude } else { magnitude.wrapping_add(1) };
                self.wrapping_add((if integer == 0 { raw } else { step }).wrapping_shl(unit) as Self)
            }
        }
    )*};
}
// Lanes are those that vectors can shift one by one. A double's exponent counts as that of the same value in `f32`.
codes! { u8, i8, u32, i32, 0; u16, i16, u32, i32, 0; u32, i32, u32, i32, 0; u64, i64, u64, i64, 896; }

/// Evaluates `$body` with `$code` as the [`Code`] of a type.
macro_rules! with_code {
    ($code:ident = $type_ex:expr => $body:expr) => {
        with_code!(@ $code, $type_ex.width(), $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@ $code:ident, $width:expr, $body:expr, $($case:pat => $unsigned:ty),*) => {
        match $width {
            $($case => {
                type $code = $unsigned;
                $body
            })*
        }
    };
}
pub(crate) use with_code;
