//! What the stored layout fixes.

pub(super) mod code;
pub(super) mod decode;
pub(super) mod gaps;
pub(super) mod model;
