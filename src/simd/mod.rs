//! Kernels, and the one place that picks an instruction set for them.
//!
//! A kernel is a function of a [`Level`] and slices. It has a plain scalar twin, gives the twin's bits at
//! every level, knows nothing of codecs and never allocates.

#![allow(unsafe_code)]

mod ahead;
pub(crate) mod bitmap;
pub(crate) mod cast;
#[cfg(test)]
pub(crate) mod catalogue;
mod constant;
pub(crate) mod convert;
pub(crate) mod digits;
pub(crate) mod exponents;
pub(crate) mod fields;
pub(crate) mod graded;
pub(crate) mod integers;
mod isa;
mod level;
pub(crate) mod matrix;
mod minifloat;
pub(crate) mod periods;
pub(crate) mod planes;
pub(crate) mod random;
pub(crate) mod rans;
pub(crate) mod reduce;
pub(crate) mod scaled;
pub(crate) mod select;
mod store;
mod streams;
pub(crate) mod threshold;
pub(crate) mod transpose;
pub(crate) mod update;

pub(crate) use ahead::Ahead;
pub(crate) use constant::with_constant;
pub(crate) use level::Level;
pub use level::SimdLevel;
pub(crate) use store::Store;

/// Clears the sign of an `f32`. What is left orders magnitudes as integers, with NaN above infinity.
pub(crate) const MAGNITUDE: u32 = 0x7FFF_FFFF;
/// The bits of infinity: a magnitude at or above this is not finite.
pub(crate) const INFINITY: u32 = 0x7F80_0000;
