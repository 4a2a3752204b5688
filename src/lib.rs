#![doc = include_str!("../docs/rust.md")]

#[cfg(target_endian = "big")]
compile_error!("gradpack reads elements in place as little-endian, so it needs a little-endian target");

pub mod bigdl;
mod codec;
mod element;
mod entropy;
mod error;
mod exec;
#[cfg(feature = "formats")]
pub mod formats;
mod frame;
mod gradient;
pub mod nd4j;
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
    DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut, Layout, MAX_RANK, Order, Scope, ShapeInfo,
    Storage, Tad, TadDescriptor, Tensor, TensorView, Workspace,
};

/// Has the examples of these pages compiled as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/nd4j.md")]
#[doc = include_str!("../README.md")]
struct Pages;
