//! Integration tests, in one binary because linking is slow.

mod archive;
mod bigdl;
mod casts;
#[cfg(feature = "cli")]
mod cli;
mod common;
mod contract;
mod exact;
mod exchange;
mod feedback;
#[cfg(feature = "formats")]
mod formats;
mod frames;
#[cfg_attr(not(feature = "formats"), allow(dead_code))]
mod golden;
mod levels;
mod lowrank;
mod model;
mod nd4j;
mod outside_codecs;
mod quantisers;
mod rate;
mod sparse;
mod tensor;
mod updates;
