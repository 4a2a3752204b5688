//! A reducer's saved state. `docs/format/hook-state.md` has the layouts.

mod saved;
mod v1;
mod v2;

pub(super) use saved::{Saved, describe};
pub use v1::StateV1;
pub(super) use v2::write;
