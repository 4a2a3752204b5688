//! Memory, shapes and strided views.

mod buffer;
mod dims;
mod gather;
mod layout;
mod owned;
mod panel;
mod shape_info;
mod storage;
mod tad;
mod view;
mod walk;

pub use buffer::{DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut};
pub(crate) use layout::checked_rank;
pub use layout::{Layout, MAX_RANK};
pub use owned::Tensor;
pub(crate) use panel::Panel;
pub use shape_info::{Order, ShapeInfo};
pub use storage::Storage;
pub(crate) use storage::{ALIGNMENT, cast_aligned_mut, checked_range};
pub(crate) use tad::TadCache;
pub use tad::{Tad, TadDescriptor};
pub use view::TensorView;
pub(crate) use view::check_within;
