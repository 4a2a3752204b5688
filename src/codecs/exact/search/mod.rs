//! The encoder's choices. Any of them gives a valid frame, so they may change freely.

mod columns;
mod encode;
mod evidence;
mod joint;
mod patterns;
mod periods;
mod planner;
mod repeats;
mod sample;
mod signs;
mod tile;

pub(super) use planner::{Effort, max_side_info_len, plan};
