//! A tensor that owns its elements.

use super::layout::Layout;
use super::storage::{Storage, cast_aligned, cast_aligned_mut};
use super::view::TensorView;
use crate::element::Element;
use crate::error::{Result, ensure};
use crate::simd::Isa;

/// Elements in row-major order, aligned to 64 bytes. Two tensors are equal if their layouts and bits are.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    layout: Layout,
    bytes: Storage<u8>,
}

impl Tensor {
    /// All zeros. Large tensors take memory only as they are touched; running out is an error.
    pub fn zeros(layout: Layout) -> Result<Self> {
        Ok(Self { bytes: Storage::zeros(layout.byte_len())?, layout })
    }

    /// The element type and shape.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Borrows the tensor, as every compressor takes it.
    pub fn view(&self) -> TensorView<'_> {
        TensorView::packed(&self.bytes, self.layout.clone())
    }

    /// The elements as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements as writable little-endian bytes.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The elements, if `T` is their type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_type::<T>()?;
        Ok(cast_aligned(&self.bytes))
    }

    /// The writable elements, if `T` is their type.
    pub fn as_slice_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_type::<T>()?;
        Ok(cast_aligned_mut(&mut self.bytes))
    }

    /// The same bytes under another layout of their length.
    pub(crate) fn with_layout(self, layout: Layout) -> Self {
        assert_eq!(layout.byte_len(), self.bytes.len());
        Self { layout, ..self }
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        let held = self.layout.type_ex();
        ensure!(held == T::TYPE, InvalidInput, "the tensor holds {held}, not {}", T::TYPE);
        Ok(())
    }
}

impl TensorView<'_> {
    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.layout().clone())?;
        self.gather(Isa::preferred()?, 0, tensor.as_bytes_mut());
        Ok(tensor)
    }
}
