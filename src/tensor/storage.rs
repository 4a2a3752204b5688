//! The one owned, aligned buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use crate::element::{Element, elements_of, elements_of_mut};
use crate::error::{Result, error};
use crate::simd::zeroed_bytes;

/// A cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

/// Elements on the heap, aligned to 64 bytes: the counterpart of BigDL's `ArrayStorage`.
///
/// It dereferences to a slice, which gives indexing, length and iteration. Offsets count from 0.
///
/// ```
/// let mut storage = gradpack::Storage::<f32>::zeros(3)?;
/// storage.fill_range(7.0, 0, 2)?;
/// storage.resize(4)?;
/// storage.copy(&[1.0, 2.0], 3, 1, 1)?;
/// assert_eq!(*storage, [7.0, 7.0, 0.0, 2.0]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Default)]
pub struct Storage<T: Element> {
    /// Over-allocated and entered at `start`, because only modest alignments get lazily zeroed pages.
    bytes: Vec<u8>,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Storage<T> {
    /// `len` zeros. Large buffers take memory only as they are touched; running out is an error.
    pub fn zeros(len: usize) -> Result<Self> {
        if len == 0 {
            return Ok(Self::default());
        }
        let bytes = len
            .checked_mul(size_of::<T>())
            .and_then(|bytes| bytes.checked_add(ALIGNMENT - 1))
            .and_then(zeroed_bytes)
            .ok_or_else(|| error!(Limit, "out of memory for {len} elements of {}", T::TYPE))?;
        Ok(Self::aligned_within(bytes, len))
    }

    /// A copy of `values`.
    pub fn from_slice(values: &[T]) -> Result<Self> {
        let mut storage = Self::zeros(values.len())?;
        storage.copy_from_slice(values);
        Ok(storage)
    }

    fn aligned_within(bytes: Vec<u8>, len: usize) -> Self {
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { bytes, start, len, element: PhantomData }
    }

    /// Changes the length, keeping the elements that still fit. New ones are zero.
    ///
    /// Shrinking keeps the memory, so growing back allocates nothing.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let kept = self.len.min(len);
        if len <= (self.bytes.len() - self.start) / size_of::<T>() {
            self.len = len;
            self[kept..].fill(T::default());
        } else {
            let mut grown = Self::zeros(len)?;
            grown[..kept].copy_from_slice(self);
            *self = grown;
        }
        Ok(())
    }

    /// Sets `len` elements, from `offset` on, to `value`.
    pub fn fill_range(&mut self, value: T, offset: usize, len: usize) -> Result<()> {
        let range = checked_range(offset, len, self.len)?;
        self[range].fill(value);
        Ok(())
    }

    /// Copies `len` elements of `source`, from `source_offset` on, to `offset`.
    pub fn copy(&mut self, source: &[T], offset: usize, source_offset: usize, len: usize) -> Result<()> {
        let target = checked_range(offset, len, self.len)?;
        self[target].copy_from_slice(&source[checked_range(source_offset, len, source.len())?]);
        Ok(())
    }

    /// [`copy`](Self::copy) with this storage as its own source. The ranges may overlap.
    pub fn copy_inside(&mut self, offset: usize, source_offset: usize, len: usize) -> Result<()> {
        let target = checked_range(offset, len, self.len)?;
        let source = checked_range(source_offset, len, self.len)?;
        self.copy_within(source, target.start);
        Ok(())
    }

    /// Takes over the memory of `other`, of any length, without a copy, and leaves `other` empty.
    pub fn set(&mut self, other: &mut Self) {
        *self = std::mem::take(other);
    }

    fn byte_range(&self) -> Range<usize> {
        self.start..self.start + self.len * size_of::<T>()
    }
}

/// `len` elements from `offset` on, if they lie within `available`.
pub(crate) fn checked_range(offset: usize, len: usize, available: usize) -> Result<Range<usize>> {
    offset.checked_add(len).filter(|&end| end <= available).map(|end| offset..end).ok_or_else(|| {
        error!(InvalidInput, "{len} elements at offset {offset} leave a buffer of {available}")
    })
}

/// Casts bytes that this layer aligned. An empty slice may point anywhere.
pub(super) fn cast_aligned<T: Element>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { elements_of(bytes).expect("the bytes are aligned") }
}

pub(crate) fn cast_aligned_mut<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { elements_of_mut(bytes).expect("the bytes are aligned") }
}

impl<T: Element> Deref for Storage<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        cast_aligned(&self.bytes[self.byte_range()])
    }
}

impl<T: Element> DerefMut for Storage<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let range = self.byte_range();
        cast_aligned_mut(&mut self.bytes[range])
    }
}

impl<T: Element> Clone for Storage<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::aligned_within(vec![0; size_of_val(&**self) + ALIGNMENT - 1], self.len);
        copy.copy_from_slice(self);
        copy
    }
}

impl<T: Element> PartialEq for Storage<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Element> fmt::Debug for Storage<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Storage({} x {})", self.len, T::TYPE)
    }
}

impl<'a, T: Element> IntoIterator for &'a Storage<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
