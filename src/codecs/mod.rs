//! The built-in codecs, each with its own kernels.

pub(crate) mod byte_stage;
mod cast;
pub(crate) mod exact;
mod lowrank;
pub(crate) mod noop;
pub(crate) mod quantise;
pub(crate) mod rate;
mod sampling;
pub(crate) mod sparse;
pub(crate) mod steps;

use std::sync::Arc;

use crate::codec::Codec;

/// Every built-in codec, in the order that listings show.
pub(crate) fn built_in() -> Vec<Arc<dyn Codec>> {
    let mut codecs: Vec<Arc<dyn Codec>> = vec![Arc::new(noop::Noop::new()), Arc::new(exact::Exact::new())];
    codecs.extend(cast::codecs());
    codecs.extend(sparse::codecs());
    codecs.extend(quantise::codecs());
    codecs.push(Arc::new(lowrank::LowRank::new()));
    codecs.push(Arc::new(rate::Rate::new()));
    codecs
}
