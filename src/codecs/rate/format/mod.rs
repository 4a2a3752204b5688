//! What a frame holds: its readers and its writers. Stored frames depend on all of it.

mod blocks;
pub(super) mod chunk;
mod decode;
pub(super) mod factors;
pub(super) mod header;
mod levels;
mod model;
mod patches;
mod profile;
pub(super) mod runs;
mod shapes;
mod transform;
mod values;

pub(super) use blocks::{Blocks, PIECE};
pub(super) use chunk::Chunk;
pub(super) use decode::Decoder;
pub(super) use header::QuantiserHeader;
pub(super) use levels::{Binning, LEVELS, RoundingMode};
pub(super) use model::Model;
pub(super) use profile::{MAX_OFFSET, Profile, continued};
pub(super) use runs::Run;
pub(super) use shapes::{BuiltIn, SHAPES};
pub(super) use transform::{MAX_PALETTE_LEN, Transform};
pub(super) use values::ChunkValues;
