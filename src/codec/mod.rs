//! What a codec is: its traits, parameters and contexts, and the grammar of descriptor strings.

mod chunk;
mod context;
pub(crate) mod descriptor;
mod info;
mod params;
mod policy;
mod traits;
mod values;

pub use chunk::ChunkCx;
pub(crate) use chunk::{Chunks, DEFAULT_CHUNK_LEN, MAX_CHUNK_LEN, PIECE_LEN, RECORD_OVERHEAD};
pub use context::{DecodeCx, PlanCx};
pub use info::CodecInfo;
pub(crate) use info::{MAX_NAME_LEN, is_codec_name};
pub use params::{Parameter, Params};
pub use policy::{ErrorBound, Policy};
pub use traits::{ChunkDecoder, ChunkEncoder, Codec};
pub(crate) use traits::{
    Fused, Gather, LazyValues, PieceWork, Pieces, decode_elements, in_decoded_pieces, with_decoded_floats,
};
pub use values::{Domain, Values, ValuesMut};
