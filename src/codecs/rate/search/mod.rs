//! The encoder, which may change freely. It goes through these stages:
//!
//! 1. [`columns`] and [`block_stats`] measure the magnitude of each column and each block of 64 values. The
//!    two together pick each value's entropy table.
//! 2. [`step`] searches for the step, from a [`rate_distortion`] model and then by coding a [`sample`].
//! 3. [`select`] also plans the [`rest`] that [`factors`], an [`offset`] or a [`palette`] leave, where one may
//!    pay, and keeps the best [`candidate`].
//!    Under error feedback, [`hints`] from the last step shorten all this.
//! 4. [`encode`] writes each [`chunk`], and has the step moved if the result misses its [`target`].
//!
//! Under error feedback, [`one_pass`] runs the first three on a part of a large matrix, and measures the rest as it codes.

mod block_stats;
mod candidate;
mod chunk;
mod columns;
mod encode;
mod factors;
mod hints;
mod log;
mod model;
mod offset;
mod one_pass;
mod palette;
mod probe;
mod quality;
mod quantise;
mod rate_distortion;
mod rest;
mod rounding;
mod sample;
mod select;
mod step;
mod target;
mod two_levels;

pub(super) use encode::Encoder;
pub(super) use one_pass::OnePassEncoder;
pub(super) use target::{Settings, UserTarget, budget, framing_len};
