//! Element encodings: their names, widths and scalar conversions.

mod minifloat;
mod primitive;

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::error::{Error, error};
pub(crate) use minifloat::Minifloat;
pub use primitive::Element;
pub(crate) use primitive::{bytes_of, bytes_of_mut, elements_of, elements_of_mut};

/// How one element is encoded. Elements wider than a byte are little-endian.
///
/// The first eight are ND4J's, with ND4J's ordinals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TypeEx {
    /// ND4J's 8-bit float: 3 exponent and 4 mantissa bits, largest value 15.5.
    Float8 = 0,
    /// `i8`.
    Int8 = 1,
    /// `u8`.
    Uint8 = 2,
    /// IEEE binary16.
    Float16 = 3,
    /// `i16`.
    Int16 = 4,
    /// `u16`.
    Uint16 = 5,
    /// `f32`.
    Float = 6,
    /// `f64`.
    Double = 7,
    /// The upper half of an `f32`.
    Bfloat16 = 8,
    /// OCP fp8 with 4 exponent bits: largest value 448, no infinity.
    E4m3 = 9,
    /// OCP fp8 with 5 exponent bits: largest value 57344.
    E5m2 = 10,
    /// `i32`.
    Int32 = 11,
    /// `u32`.
    Uint32 = 12,
    /// `i64`.
    Int64 = 13,
    /// `u64`.
    Uint64 = 14,
    /// One byte; anything but 0 is true.
    Bool = 15,
}

impl TypeEx {
    /// Every encoding.
    pub const ALL: &'static [Self] = &[
        Self::Float8,
        Self::Int8,
        Self::Uint8,
        Self::Float16,
        Self::Int16,
        Self::Uint16,
        Self::Float,
        Self::Double,
        Self::Bfloat16,
        Self::E4m3,
        Self::E5m2,
        Self::Int32,
        Self::Uint32,
        Self::Int64,
        Self::Uint64,
        Self::Bool,
    ];

    /// Bytes in one element.
    pub const fn width(self) -> usize {
        match self {
            Self::Float8 | Self::Int8 | Self::Uint8 | Self::E4m3 | Self::E5m2 | Self::Bool => 1,
            Self::Float16 | Self::Int16 | Self::Uint16 | Self::Bfloat16 => 2,
            Self::Float | Self::Int32 | Self::Uint32 => 4,
            Self::Double | Self::Int64 | Self::Uint64 => 8,
        }
    }

    /// Whether this is a floating-point encoding of any width.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Bfloat16 | Self::Float | Self::Double)
            || self.minifloat().is_some()
    }

    /// The upper-case name, which [`str::parse`] reads back in any letter case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Float8 => "FLOAT8",
            Self::Int8 => "INT8",
            Self::Uint8 => "UINT8",
            Self::Float16 => "FLOAT16",
            Self::Int16 => "INT16",
            Self::Uint16 => "UINT16",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Bfloat16 => "BFLOAT16",
            Self::E4m3 => "E4M3",
            Self::E5m2 => "E5M2",
            Self::Int32 => "INT32",
            Self::Uint32 => "UINT32",
            Self::Int64 => "INT64",
            Self::Uint64 => "UINT64",
            Self::Bool => "BOOL",
        }
    }

    /// The byte that stands for this encoding in stored data.
    pub(crate) const fn code(self) -> u8 {
        self as u8
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    pub(crate) const fn minifloat(self) -> Option<Minifloat> {
        match self {
            Self::Float8 => Some(Minifloat::FLOAT8),
            Self::E4m3 => Some(Minifloat::E4M3),
            Self::E5m2 => Some(Minifloat::E5M2),
            _ => None,
        }
    }

    /// The largest `f32` that this encoding holds as a finite value.
    pub(crate) const fn largest_finite(self) -> f32 {
        match (self, self.minifloat()) {
            (_, Some(format)) => format.largest,
            (Self::Float16, _) => f16::MAX.to_f32_const(),
            (Self::Bfloat16, _) => bf16::MAX.to_f32_const(),
            _ => f32::MAX,
        }
    }
}

impl fmt::Display for TypeEx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TypeEx {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|t| t.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|t| t.name()).collect();
            error!(InvalidInput, "unknown element type {text:?}; the types are {}", names.join(", "))
        })
    }
}
