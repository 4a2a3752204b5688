#![doc = include_str!("../docs/rust.md")]

#[cfg(target_endian = "big")]
compile_error!("gradpack reads elements in place as little-endian, so it needs a little-endian target");

mod archive;
pub mod bigdl;
#[cfg(feature = "cli")]
pub mod cli;
mod codec;
mod codecs;
mod compressor;
mod element;
mod entropy;
mod error;
pub mod exchange;
mod exec;
mod feedback;
#[cfg(feature = "formats")]
pub mod formats;
mod frame;
#[cfg(test)]
mod kernel_cases;
mod linalg;
pub mod model;
pub mod nd4j;
mod registry;
mod simd;
mod tensor;
mod wire;

pub use archive::{ArchiveReader, ArchiveWriter};
pub use codec::{
    ChunkCx, ChunkDecoder, ChunkEncoder, Codec, CodecInfo, DecodeCx, Domain, ErrorBound, Parameter, Params,
    PlanCx, Policy, Values, ValuesMut,
};
pub use compressor::Compressor;
pub use element::{Element, TypeEx};
pub use error::{Error, ErrorKind, Result};
pub use exec::{Context, Scope, Seed, Workspace};
pub use feedback::{ErrorFeedback, FeedbackOptions, StepStats, ThresholdControl};
pub use frame::CompressionDescriptor;
pub use half::{bf16, f16};
pub use registry::Registry;
#[doc(hidden)]
pub use simd::OutBytes;
pub use simd::SimdLevel;
pub use simd::convert::convert;
pub use tensor::{
    DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut, Layout, MAX_RANK, Order, ShapeInfo, Storage, Tad,
    TadDescriptor, Tensor, TensorView,
};

/// Has the examples of these pages compiled as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/nd4j.md")]
#[doc = include_str!("../README.md")]
struct Pages;
