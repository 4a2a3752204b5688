//! The encoder's choices. Any of them gives a valid frame, so they may change freely.

mod columns;
mod encode;
mod patterns;
mod periods;
mod planner;
mod sample;

pub(super) use planner::{Effort, max_side_info_len, plan};
