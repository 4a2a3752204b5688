//! The encoder, which may change freely.

pub(super) mod encode;
mod fit;
