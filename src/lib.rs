//! SIMD codecs that shrink gradients and other tensors before they cross a network.

#[cfg(target_endian = "big")]
compile_error!("gradpack reads elements in place as little-endian, so it needs a little-endian target");

mod codec;
mod element;
mod error;
mod exec;
#[cfg(feature = "formats")]
pub mod formats;
mod frame;
mod gradient;
mod simd;
mod tensor;
mod wire;

pub use codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, Compressor, DecodeCx, Domain, Parameter, Params,
    PlanCx, Registry, Values, ValuesMut,
};
pub use element::{Element, TypeEx};
pub use error::{Error, ErrorKind, Result};
pub use exec::{Context, Seed};
pub use frame::CompressionDescriptor;
pub use frame::archive::{ArchiveReader, ArchiveWriter};
pub use gradient::{ErrorFeedback, FeedbackOptions, StepStats, ThresholdControl};
pub use half::{bf16, f16};
pub use simd::SimdLevel;
pub use simd::convert::convert;
pub use tensor::{
    DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut, Layout, MAX_RANK, Scope, Storage, Tensor,
    TensorView, Workspace,
};
