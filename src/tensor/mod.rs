//! Memory, shapes and strided views.

mod buffer;
mod dims;
mod layout;
mod owned;
mod storage;
mod view;
mod workspace;

pub use buffer::{DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut};
pub use layout::{Layout, MAX_RANK};
pub use owned::Tensor;
pub use storage::Storage;
pub use view::TensorView;
pub use workspace::{Scope, Workspace};
