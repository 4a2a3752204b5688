//! Integration tests, in one binary because linking is slow.

mod archive;
mod bigdl;
#[cfg(feature = "cli")]
mod cli;
mod common;
mod contract;
#[cfg(feature = "formats")]
mod formats;
mod nd4j;
mod quantisers;
mod tensor;
