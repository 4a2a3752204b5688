//! A borrowed tensor with any strides.

use std::fmt;

use super::dims::Dims;
use super::gather::Strided;
use super::layout::Layout;
use super::shape_info::ShapeInfo;
use super::tad::Tad;
use super::walk::{Merged, merged};
use crate::element::{Element, TypeEx, bytes_of};
use crate::error::{Result, ensure, error};
use crate::simd::Isa;

/// Little-endian elements in someone else's memory, at any alignment and with any strides.
#[derive(Clone)]
pub struct TensorView<'a> {
    bytes: &'a [u8],
    layout: Layout,
    strides: Dims<isize>,
    offset: usize,
    row_major: bool,
}

impl<'a> TensorView<'a> {
    /// A vector.
    pub fn from_slice<T: Element>(elements: &'a [T]) -> Self {
        Self::packed(bytes_of(elements), Layout::vector(T::TYPE, elements.len()))
    }

    /// Row-major elements, exactly as many as `shape` holds.
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(bytes_of(elements), T::TYPE, shape)
    }

    /// As [`new`](Self::new), for elements given as bytes.
    pub fn from_bytes(bytes: &'a [u8], type_ex: TypeEx, shape: &[usize]) -> Result<Self> {
        let layout = Layout::new(type_ex, shape)?;
        layout.check_byte_len(bytes.len())?;
        Ok(Self::packed(bytes, layout))
    }

    pub(super) fn packed(bytes: &'a [u8], layout: Layout) -> Self {
        let strides = layout.packed_strides((0..layout.rank()).rev());
        Self { bytes, layout, strides, offset: 0, row_major: true }
    }

    /// The element at index `i` is element `offset + i · strides` of `bytes`.
    ///
    /// Strides count elements and may be negative or zero. Every index must land inside `bytes`.
    ///
    /// ```
    /// use gradpack::{TensorView, TypeEx};
    ///
    /// // The last two columns of a 2 by 3 matrix, bottom row first.
    /// let view = TensorView::strided(&[1, 2, 3, 4, 5, 6], TypeEx::Uint8, &[2, 2], &[-3, 1], 4)?;
    /// assert_eq!(view.to_tensor()?.as_bytes(), [5, 6, 2, 3]);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn strided(
        bytes: &'a [u8],
        type_ex: TypeEx,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        let layout = Layout::new(type_ex, shape)?;
        ensure!(
            strides.len() == shape.len(),
            InvalidInput,
            "shape {shape:?} does not fit strides {strides:?}"
        );
        if layout.is_empty() {
            return Ok(Self::packed(&[], layout));
        }
        check_within(shape, strides, offset, bytes.len() / type_ex.width())?;
        let packed = layout.packed_strides((0..layout.rank()).rev());
        let row_major = (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == packed[axis]);
        Ok(Self { bytes, layout, strides: Dims::new(strides), offset, row_major })
    }

    /// The element type and shape.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The layout and strides, with the order and element-wise stride that follow from them.
    pub fn shape_info(&self) -> ShapeInfo {
        ShapeInfo::inferred(self.layout.clone(), self.strides.clone())
    }

    /// Sub-tensor `index` of `tad`, which must be planned for this view's shape and strides.
    pub fn tad(&self, tad: &Tad, index: usize) -> Result<Self> {
        let (parent, part) = (tad.descriptor().parent(), tad.shape_info());
        let fits = parent.layout().shape() == self.layout.shape() && parent.strides() == self.strides();
        ensure!(fits, InvalidInput, "the TAD was planned for another shape or other strides than {self:?}");
        let step = tad
            .offset(index)
            .ok_or_else(|| error!(InvalidInput, "there is no TAD {index} among {}", tad.count()))?;
        let offset = self.offset.wrapping_add_signed(step);
        Self::strided(self.bytes, self.layout.type_ex(), part.layout().shape(), part.strides(), offset)
    }

    /// The elements as they lie, if that is packed and in row-major order.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        let start = self.offset * self.layout.type_ex().width();
        self.row_major.then(|| &self.bytes[start..][..self.layout.byte_len()])
    }

    /// The elements where they lie, if they are packed and aligned `f32`.
    pub(crate) fn as_floats(&self) -> Option<&'a [f32]> {
        bytemuck::try_cast_slice(self.as_bytes().filter(|_| self.layout().type_ex() == TypeEx::Float)?).ok()
    }

    /// The same elements with axis `axes[i]` as axis `i`; `[1, 0]` transposes a matrix.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.layout.rank();
        let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        ensure!(is_permutation, InvalidInput, "{axes:?} is not a permutation of {rank} axes");
        let shape = Dims::from_fn(rank, |axis| self.layout.shape()[axes[axis]]);
        let strides = Dims::from_fn(rank, |axis| self.strides[axes[axis]]);
        Self::strided(self.bytes, self.layout.type_ex(), &shape, &strides, self.offset)
    }

    pub(super) fn merged_axes(&self) -> Merged {
        merged(self.layout.shape().iter(), self.strides.iter())
    }

    /// Fills `out` with the elements from `start` on, in row-major order.
    pub(crate) fn gather(&self, isa: Isa, start: usize, out: &mut [u8]) {
        let width = self.layout.type_ex().width();
        if let Some(packed) = self.as_bytes() {
            return out.copy_from_slice(&packed[start * width..][..out.len()]);
        }
        let axes = self.merged_axes();
        Strided { bytes: self.bytes, width, offset: self.offset, axes: &axes }.gather(isa, start, out);
    }
}

/// Refuses strides that take some index of a valid shape outside a buffer of `available` elements.
pub(crate) fn check_within(
    shape: &[usize],
    strides: &[isize],
    offset: usize,
    available: usize,
) -> Result<()> {
    let reaches =
        shape.iter().zip(strides).map(|(&extent, &stride)| extent.saturating_sub(1) as i128 * stride as i128);
    let lowest = offset as i128 + reaches.clone().map(|reach| reach.min(0)).sum::<i128>();
    let highest = offset as i128 + reaches.map(|reach| reach.max(0)).sum::<i128>();
    ensure!(
        shape.contains(&0) || (lowest >= 0 && highest < available as i128),
        InvalidInput,
        "shape {shape:?} with strides {strides:?} and offset {offset} leaves a buffer of {available} elements"
    );
    Ok(())
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layout, strides, offset, .. } = self;
        write!(
            f,
            "TensorView({} {:?}, strides {strides:?}, offset {offset})",
            layout.type_ex(),
            layout.shape()
        )
    }
}
