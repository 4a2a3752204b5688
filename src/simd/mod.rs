//! The vector operations that kernels are written in, the one place that picks an instruction set for them,
//! and the kernels that several codecs share.
//!
//! A kernel is a function of an [`Isa`] and slices. It has a plain scalar twin, gives the twin's bits on
//! every instruction set, and never allocates.

#![allow(unsafe_code)]

pub(crate) mod byte_split;
pub(crate) mod cast;
mod constant;
pub(crate) mod convert;
pub(crate) mod dispatch;
mod float_mode;
pub(crate) mod gather;
pub(crate) mod isa;
#[cfg(test)]
pub(crate) mod kernel_case;
pub(crate) mod minifloat;
mod out_bytes;
mod pages;
mod prefetch;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod store;
pub(crate) mod streams;
pub(crate) mod transpose;
pub(crate) mod update;

pub(crate) use constant::with_constant;
pub(crate) use dispatch::Isa;
pub use dispatch::SimdLevel;
pub(crate) use float_mode::with_standard_floats;
pub use out_bytes::OutBytes;
pub(crate) use pages::zeroed_bytes;
pub(crate) use prefetch::{Prefetcher, Steps, prefetch, prefetch_pages};
pub(crate) use store::{Batch, Store};

/// Clears the sign of an `f32`. What is left orders magnitudes as integers, with NaN above infinity.
pub(crate) const MAGNITUDE: u32 = 0x7FFF_FFFF;
/// The bits of infinity: a magnitude at or above this is not finite.
pub(crate) const INFINITY: u32 = 0x7F80_0000;
