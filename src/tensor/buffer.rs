//! Typed windows on memory that is borrowed, owned or lent by a workspace.

use std::ops::{Deref, DerefMut, Range};

use super::storage::{Storage, cast_aligned_mut, checked_range};
use crate::element::{Element, bytes_of, bytes_of_mut, elements_of};
use crate::error::{Result, ensure};
use crate::simd::convert::convert;

/// A [`DataBuffer`] of `f32`.
pub type FloatBuffer<'a> = DataBuffer<'a, f32>;

/// A [`DataBufferMut`] of `f32`.
pub type FloatBufferMut<'a> = DataBufferMut<'a, f32>;

/// The whole memory beneath a buffer and all of its views.
#[derive(Clone, Debug)]
enum Root<B, T: Element> {
    Borrowed(B),
    Owned(Storage<T>),
}

impl<B: Deref<Target = [T]>, T: Element> Root<B, T> {
    fn elements(&self) -> &[T] {
        match self {
            Self::Borrowed(elements) => elements,
            Self::Owned(storage) => storage,
        }
    }
}

impl<T: Element> Root<&mut [T], T> {
    fn elements_mut(&mut self) -> &mut [T] {
        match self {
            Self::Borrowed(elements) => elements,
            Self::Owned(storage) => storage,
        }
    }
}

/// The part of `window` that has `len` elements and starts `offset` into it.
fn narrow(window: &Range<usize>, offset: usize, len: usize) -> Result<Range<usize>> {
    let part = checked_range(offset, len, window.len())?;
    Ok(window.start + part.start..window.start + part.end)
}

fn element_count<T: Element>(bytes: &[u8]) -> Result<usize> {
    let len = bytes.len();
    ensure!(
        len.is_multiple_of(size_of::<T>()),
        InvalidInput,
        "{len} bytes are not whole {} elements",
        T::TYPE
    );
    Ok(len / size_of::<T>())
}

/// Read-only elements with an offset and a length. It dereferences to a slice.
///
/// ```
/// let buffer = gradpack::FloatBuffer::converted(&[1i32, 2, 3, 4])?;
/// let tail = buffer.view(1, 3)?;
/// let inner = tail.view(1, 2)?;
/// assert_eq!((&*inner, inner.offset()), (&[3.0, 4.0][..], 2));
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DataBuffer<'a, T: Element> {
    root: Root<&'a [T], T>,
    window: Range<usize>,
}

impl<'a, T: Element> DataBuffer<'a, T> {
    /// Borrows `elements`.
    pub fn new(elements: &'a [T]) -> Self {
        Self { window: 0..elements.len(), root: Root::Borrowed(elements) }
    }

    /// Reads little-endian elements in place, or from a copy if `bytes` is not aligned for `T`.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let len = element_count::<T>(bytes)?;
        if let Some(elements) = elements_of(bytes) {
            return Ok(Self::new(elements));
        }
        let mut copy = Storage::zeros(len)?;
        bytes_of_mut::<T>(&mut copy).copy_from_slice(bytes);
        Ok(copy.into())
    }

    /// An owned copy of `elements`, each turned into a `T` as [`convert`] does it.
    pub fn converted<S: Element>(elements: &[S]) -> Result<Self> {
        let mut storage = Storage::zeros(elements.len())?;
        convert(bytes_of(elements), S::TYPE, bytes_of_mut::<T>(&mut storage), T::TYPE)?;
        Ok(storage.into())
    }

    /// `len` elements from `offset` on, counted from this buffer's start, without a copy.
    pub fn view(&self, offset: usize, len: usize) -> Result<DataBuffer<'_, T>> {
        let window = narrow(&self.window, offset, len)?;
        Ok(DataBuffer { root: Root::Borrowed(self.root.elements()), window })
    }

    /// The whole buffer that this one is a view of.
    pub fn root(&self) -> DataBuffer<'_, T> {
        DataBuffer::new(self.root.elements())
    }

    /// Where this buffer starts in its [`root`](Self::root), in elements.
    pub fn offset(&self) -> usize {
        self.window.start
    }
}

impl<T: Element> From<Storage<T>> for DataBuffer<'_, T> {
    fn from(storage: Storage<T>) -> Self {
        Self { window: 0..storage.len(), root: Root::Owned(storage) }
    }
}

impl<T: Element> Deref for DataBuffer<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.root.elements()[self.window.clone()]
    }
}

/// Writable elements with an offset and a length. It dereferences to a slice.
///
/// ```
/// let mut values = [1.0; 4];
/// gradpack::FloatBufferMut::new(&mut values).view_mut(1, 2)?.fill(0.0);
/// assert_eq!(values, [1.0, 0.0, 0.0, 1.0]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Debug)]
pub struct DataBufferMut<'a, T: Element> {
    root: Root<&'a mut [T], T>,
    window: Range<usize>,
}

impl<'a, T: Element> DataBufferMut<'a, T> {
    /// Borrows `elements`.
    pub fn new(elements: &'a mut [T]) -> Self {
        Self { window: 0..elements.len(), root: Root::Borrowed(elements) }
    }

    /// Uses `bytes` in place as little-endian elements. They must be aligned for `T`.
    pub fn from_bytes(bytes: &'a mut [u8]) -> Result<Self> {
        let aligned = element_count::<T>(bytes)? == 0 || bytes.as_ptr().cast::<T>().is_aligned();
        ensure!(aligned, InvalidInput, "the bytes are not aligned for {} elements", T::TYPE);
        Ok(Self::new(cast_aligned_mut(bytes)))
    }

    /// `len` elements from `offset` on, counted from this buffer's start, without a copy.
    pub fn view(&self, offset: usize, len: usize) -> Result<DataBuffer<'_, T>> {
        let window = narrow(&self.window, offset, len)?;
        Ok(DataBuffer { root: Root::Borrowed(self.root.elements()), window })
    }

    /// As [`view`](Self::view); what is written to it shows in this buffer.
    pub fn view_mut(&mut self, offset: usize, len: usize) -> Result<DataBufferMut<'_, T>> {
        let window = narrow(&self.window, offset, len)?;
        Ok(DataBufferMut { root: Root::Borrowed(self.root.elements_mut()), window })
    }

    /// Where this buffer starts in the one that it is a view of, through any number of views.
    pub fn offset(&self) -> usize {
        self.window.start
    }
}

impl<T: Element> From<Storage<T>> for DataBufferMut<'_, T> {
    fn from(storage: Storage<T>) -> Self {
        Self { window: 0..storage.len(), root: Root::Owned(storage) }
    }
}

impl<T: Element> Deref for DataBufferMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.root.elements()[self.window.clone()]
    }
}

impl<T: Element> DerefMut for DataBufferMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.root.elements_mut()[self.window.clone()]
    }
}
