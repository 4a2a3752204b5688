//! SIMD codecs that shrink gradients and other tensors before they cross a network.

#[cfg(target_endian = "big")]
compile_error!("gradpack reads elements in place as little-endian, so it needs a little-endian target");

mod element;
mod error;
mod simd;
mod tensor;

pub use element::{Element, TypeEx};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use simd::SimdLevel;
pub use tensor::{
    DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut, Layout, MAX_RANK, Scope, Storage, Tensor,
    TensorView, Workspace,
};
