//! Integration tests, in one binary because linking is slow.

mod archive;
mod bigdl;
#[cfg(feature = "cli")]
mod cli;
mod common;
mod contract;
mod exact;
#[cfg(feature = "formats")]
mod formats;
mod nd4j;
mod quantisers;
mod tensor;
