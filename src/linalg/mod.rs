//! Matrix products and subspace iteration, for the low-rank codecs.

pub(crate) mod matrix;
pub(crate) mod product;
pub(crate) mod sides;
pub(crate) mod subspace;
