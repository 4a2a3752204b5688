//! What a frame holds and how it is read. This is frozen, and `docs/format/exact.md` describes it.

pub(super) mod decode;
pub(super) mod joint;
pub(super) mod patched;
pub(super) mod patterns;
pub(super) mod rows;
pub(super) mod scheme;
pub(super) mod sections;
pub(super) mod tile;
pub(super) mod transform;
