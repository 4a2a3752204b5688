//! What turns a tensor's dequantised values into its own.

use crate::linalg::product::{Base, Product};
use crate::simd::{Isa, Store};

pub(crate) enum Transform {
    /// A low-rank part is added.
    Factors(Product),
}

impl Transform {
    /// Writes what becomes of `values`, which start at element `start`.
    pub(super) fn apply(&self, isa: Isa, start: usize, values: &[f32], out: &mut [f32], store: Store) {
        match self {
            Self::Factors(product) => product.write(isa, start, Base::Plus(values), out, store),
        }
    }
}
