//! The boundary between Python's buffers and Rust's slices.
//!
//! An exported buffer cannot be freed or resized. As with numpy's own functions that release the GIL,
//! the caller must not write to it from another thread during a call.
#![allow(unsafe_code)]

use std::ops::Range;

use gradpack::{Layout, Result, TensorView};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::error::{Raise, invalid};

/// The packed bytes of any object with the buffer protocol.
pub struct Bytes(PyUntypedBuffer);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(&object)?;
        if !buffer.is_c_contiguous() {
            return Err(invalid("the buffer's bytes are not contiguous")).raise();
        }
        Ok(Self(buffer))
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self.read()
    }
}

impl Bytes {
    pub fn span(&self) -> Span {
        Span::of(&self.0)
    }

    pub fn read(&self) -> &[u8] {
        read(&self.0)
    }

    /// `inputs` are all the other buffers that the call holds.
    pub fn write(&mut self, inputs: impl IntoIterator<Item = Span>) -> Result<&mut [u8]> {
        write(&mut self.0, inputs)
    }
}

/// An array of any strides, from the tuple that `gradpack._arrays.elements` builds.
pub struct Elements {
    buffer: PyUntypedBuffer,
    layout: Layout,
}

impl FromPyObject<'_, '_> for Elements {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (array, type_name, shape): (Bound<'_, PyAny>, String, Vec<usize>) = object.extract()?;
        let (buffer, layout) = (PyUntypedBuffer::get(&array)?, layout(&type_name, &shape).raise()?);
        if buffer.suboffsets().is_some() || buffer.len_bytes() != layout.byte_len() {
            return Err(invalid("the buffer does not hold the stated shape")).raise();
        }
        Ok(Self { buffer, layout })
    }
}

impl Elements {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn span(&self) -> Span {
        Span::of(&self.buffer)
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        let (bytes, type_ex, shape) = (read(&self.buffer), self.layout.type_ex(), self.layout.shape());
        if self.buffer.is_c_contiguous() {
            return TensorView::from_bytes(bytes, type_ex, shape);
        }
        let width = type_ex.width();
        let strides: Vec<isize> = self.buffer.strides().iter().map(|bytes| bytes / width as isize).collect();
        let offset = (self.buffer.buf_ptr().addr() - self.span().0.start) / width;
        TensorView::strided(bytes, type_ex, shape, &strides, offset)
    }

    /// The packed elements. `inputs` are all the other buffers that the call holds.
    pub fn write(&mut self, inputs: impl IntoIterator<Item = Span>) -> Result<&mut [u8]> {
        write(&mut self.buffer, inputs)
    }
}

/// The packed elements of each array, all writable at once.
pub fn write_all(arrays: &mut [Elements]) -> Result<Vec<&mut [u8]>> {
    let mut spans: Vec<_> = arrays.iter().map(Elements::span).filter(|span| !span.0.is_empty()).collect();
    spans.sort_by_key(|span| span.0.start);
    if spans.windows(2).any(|pair| pair[0].overlaps(&pair[1])) {
        return Err(invalid("two outputs share memory"));
    }
    arrays.iter_mut().map(|array| array.write([])).collect()
}

pub fn layout(type_name: &str, shape: &[usize]) -> Result<Layout> {
    Layout::new(type_name.parse()?, shape)
}

/// The addresses from a buffer's lowest byte to its highest.
pub struct Span(Range<usize>);

impl Span {
    fn of(buffer: &PyUntypedBuffer) -> Self {
        let first = buffer.buf_ptr().addr();
        if buffer.len_bytes() == 0 {
            return Self(first..first);
        }
        let mut span = first..first + buffer.item_size();
        for (&len, &stride) in buffer.shape().iter().zip(buffer.strides()) {
            let reach = (len - 1) * stride.unsigned_abs();
            if stride < 0 { span.start -= reach } else { span.end += reach }
        }
        Self(span)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.0.start.max(other.0.start) < self.0.end.min(other.0.end)
    }
}

fn read(buffer: &PyUntypedBuffer) -> &[u8] {
    let Span(span) = Span::of(buffer);
    if span.is_empty() {
        return &[];
    }
    // SAFETY: a strided buffer's elements lie in one allocation, which the span stays inside and the
    // export keeps alive for this borrow. `write` refuses to overlap it.
    unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast::<u8>().with_addr(span.start), span.len()) }
}

fn write(buffer: &mut PyUntypedBuffer, inputs: impl IntoIterator<Item = Span>) -> Result<&mut [u8]> {
    let span = Span::of(buffer);
    if buffer.readonly() || !buffer.is_c_contiguous() {
        return Err(invalid("the output must be writable and contiguous"));
    }
    if inputs.into_iter().any(|input| input.overlaps(&span)) {
        return Err(invalid("the output shares memory with an input"));
    }
    if span.0.is_empty() {
        return Ok(&mut []);
    }
    // SAFETY: the buffer is packed, writable, alive for this borrow, and apart from every other slice.
    Ok(unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.len_bytes()) })
}

/// A new `bytearray` of the length that `fill` returns. `fill` runs without the GIL.
///
/// Unlike `bytes`, it can shrink without a copy. It is not cleared, so pages past the frame stay untouched.
pub fn new_bytearray(
    py: Python<'_>,
    capacity: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<usize> + Send,
) -> PyResult<Bound<'_, PyByteArray>> {
    let array = PyByteArray::new(py, &[]);
    array.resize(capacity)?;
    // SAFETY: no other code has a reference to the array, so nothing reads or resizes it meanwhile.
    // Its bytes are whatever Python's allocator left, and an encoder reads back only those that it wrote.
    let bytes = unsafe { array.as_bytes_mut() };
    array.resize(py.detach(|| fill(bytes)).raise()?)?;
    Ok(array)
}
