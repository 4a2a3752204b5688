//! Many named tensors at once: what a lossy codec spares, and how bits are shared.

pub(crate) mod bit_allocation;
mod sparing;

pub use sparing::{Spared, Sparing};
