//! What a codec is, how descriptor strings name one, and the built-in codecs.

mod cast;
mod chunk;
mod compressor;
mod context;
mod descriptor;
mod exact;
mod info;
mod lowrank;
pub(crate) mod noop;
mod params;
mod quantise;
mod rate;
mod registry;
pub(crate) mod sparse;
pub(crate) mod stage;
mod traits;

pub use chunk::{ChunkCx, Domain, Values, ValuesMut};
pub(crate) use chunk::{Chunks, decode_elements};
pub use compressor::Compressor;
pub use context::{DecodeCx, PlanCx};
pub use info::CodecInfo;
pub use params::{Parameter, Params};
pub use registry::Registry;
pub(crate) use registry::is_codec_name;
pub(crate) use traits::{BLOCK_OVERHEAD, DEFAULT_CHUNK_LEN, MAX_CHUNK_LEN};
pub use traits::{ChunkDecoder, ChunkEncoder, Codec};

/// Every built-in codec, in the order that listings show.
fn built_in() -> Vec<std::sync::Arc<dyn Codec>> {
    let mut codecs: Vec<std::sync::Arc<dyn Codec>> = vec![std::sync::Arc::new(noop::Noop::new())];
    codecs.push(std::sync::Arc::new(exact::Exact::new()));
    codecs.extend(cast::codecs());
    codecs.extend(sparse::codecs());
    codecs.extend(quantise::codecs());
    codecs.push(std::sync::Arc::new(lowrank::LowRank::new()));
    codecs.push(std::sync::Arc::new(rate::Rate::new()));
    codecs
}
