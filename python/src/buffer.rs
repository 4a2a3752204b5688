//! The boundary between Python's memory and Rust's slices, by the buffer protocol or DLPack.
//!
//! As with numpy's and torch's own functions that release the GIL, no other thread may write to the memory that
//! an argument spans during a call, or free a tensor's storage.
#![allow(unsafe_code)]

mod dlpack;
mod lent;
mod loader;

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use gradpack::{Layout, OutBytes, Result, TensorView};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCapsule};

use crate::error::{Raise, invalid};
pub use lent::Lent;
pub use loader::OwnedLoader;

/// What keeps a [`Memory`] alive.
#[allow(dead_code, reason = "it is held only to be dropped")]
enum Owner {
    Buffer(PyUntypedBuffer),
    Capsule(Py<PyCapsule>),
}

/// Elements in host memory that a Python object lends.
struct Memory {
    /// The address of the element whose indices are all 0.
    first: usize,
    width: usize,
    shape: Vec<usize>,
    /// In bytes. None at all stands for C order.
    strides: Vec<isize>,
    read_only: bool,
    _owner: Owner,
}

impl Memory {
    fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(capsule) = object.cast::<PyCapsule>() {
            return Ok(dlpack::borrow(capsule)?.0);
        }
        let buffer = PyUntypedBuffer::get(object)?;
        // The names of a record's fields stand between colons.
        let mut codes = buffer.format().to_bytes().split(|&byte| byte == b':').step_by(2).flatten();
        if codes.any(|code| b"OP&".contains(code)) || buffer.suboffsets().is_some() {
            return Err(invalid("the buffer holds objects or pointers, not numbers")).raise();
        }
        Ok(Self {
            first: buffer.buf_ptr().expose_provenance(),
            width: buffer.item_size(),
            shape: buffer.shape().to_vec(),
            strides: buffer.strides().to_vec(),
            read_only: buffer.readonly(),
            _owner: Owner::Buffer(buffer),
        })
    }

    fn byte_len(&self) -> usize {
        self.shape.iter().fold(self.width, |bytes, &len| bytes.saturating_mul(len))
    }

    fn is_packed(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let packed = |step: usize, (&len, &stride): (&usize, &isize)| {
            (len == 1 || stride == step as isize).then(|| step.saturating_mul(len))
        };
        self.byte_len() == 0 || axes.try_fold(self.width, packed).is_some()
    }

    fn span(&self) -> Span {
        if self.is_packed() {
            return Span(self.first..self.first + self.byte_len());
        }
        let mut span = self.first..self.first + self.width;
        for (&len, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = (len - 1) * stride.unsigned_abs();
            if stride < 0 { span.start -= reach } else { span.end += reach }
        }
        Span(span)
    }

    fn read(&self) -> &[u8] {
        let Span(span) = self.span();
        if span.is_empty() {
            return &[];
        }
        // SAFETY: the elements lie in one allocation, which the span stays inside and the owner keeps alive
        // for this borrow. `write` refuses to overlap it.
        unsafe { std::slice::from_raw_parts(with_exposed_provenance_mut(span.start), span.len()) }
    }

    fn write(&mut self, inputs: impl IntoIterator<Item = Span>) -> Result<&mut [u8]> {
        let span = self.span();
        if self.read_only || !self.is_packed() {
            return Err(invalid("the output must be writable and contiguous"));
        }
        if inputs.into_iter().any(|input| input.overlaps(&span)) {
            return Err(invalid("the output shares memory with an input"));
        }
        if span.0.is_empty() {
            return Ok(&mut []);
        }
        // SAFETY: the memory is packed, writable, alive for this borrow, and apart from every other slice.
        Ok(unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(self.first), span.0.len()) })
    }
}

/// The packed bytes of a DLPack capsule, or of any object with the buffer protocol.
pub struct Bytes(Memory);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let memory = Memory::of(&object)?;
        if !memory.is_packed() {
            return Err(invalid("the buffer's bytes are not contiguous")).raise();
        }
        Ok(Self(memory))
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self.read()
    }
}

impl Bytes {
    pub fn span(&self) -> Span {
        self.0.span()
    }

    pub fn read(&self) -> &[u8] {
        self.0.read()
    }

    /// `inputs` are all the other buffers that the call holds.
    pub fn write(&mut self, inputs: impl IntoIterator<Item = Span>) -> Result<&mut [u8]> {
        self.0.write(inputs)
    }
}

/// An array of any strides, as `gradpack._arrays.elements` presents it.
pub struct Elements {
    memory: Memory,
    layout: Layout,
}

impl FromPyObject<'_, '_> for Elements {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (memory, layout) = if let Ok(capsule) = object.cast::<PyCapsule>() {
            dlpack::borrow(&capsule)?
        } else {
            let (array, type_name, shape): (Bound<'_, PyAny>, String, Vec<usize>) = object.extract()?;
            (Memory::of(&array)?, layout(&type_name, &shape))
        };
        let layout = layout.raise()?;
        if memory.byte_len() != layout.byte_len() {
            return Err(invalid("the buffer does not hold the stated shape")).raise();
        }
        Ok(Self { memory, layout })
    }
}

impl Elements {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn span(&self) -> Span {
        self.memory.span()
    }

    /// Whether both are the same packed elements of the same memory.
    pub fn is_same(&self, other: &Self) -> bool {
        let are_packed = self.memory.is_packed() && other.memory.is_packed();
        are_packed && self.span().0 == other.span().0 && self.layout.type_ex() == other.layout.type_ex()
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        let (bytes, type_ex, shape) = (self.memory.read(), self.layout.type_ex(), self.layout.shape());
        if self.memory.is_packed() {
            return TensorView::from_bytes(bytes, type_ex, shape);
        }
        let width = type_ex.width();
        let strides: Vec<isize> = self.memory.strides.iter().map(|bytes| bytes / width as isize).collect();
        let offset = (self.memory.first - self.span().0.start) / width;
        TensorView::strided(bytes, type_ex, shape, &strides, offset)
    }

    /// The packed elements. `inputs` are all the other buffers that the call holds.
    pub fn write(&mut self, inputs: impl IntoIterator<Item = Span>) -> Result<&mut [u8]> {
        self.memory.write(inputs)
    }
}

/// The packed elements of each array, all writable at once.
pub fn write_all<'a>(arrays: impl IntoIterator<Item = &'a mut Elements>) -> Result<Vec<&'a mut [u8]>> {
    let arrays: Vec<_> = arrays.into_iter().collect();
    let mut spans: Vec<_> =
        arrays.iter().map(|array| array.span()).filter(|span| !span.0.is_empty()).collect();
    spans.sort_by_key(|span| span.0.start);
    if spans.windows(2).any(|pair| pair[0].overlaps(&pair[1])) {
        return Err(invalid("two outputs share memory"));
    }
    arrays.into_iter().map(|array| array.write([])).collect()
}

/// Whether any of `these` overlaps any of `those`.
pub fn any_overlap(these: impl Iterator<Item = Span>, those: impl Iterator<Item = Span>) -> bool {
    let mut spans = Vec::from_iter(these.map(|span| (span.0, 0)).chain(those.map(|span| (span.0, 1))));
    spans.retain(|(span, _)| !span.is_empty());
    spans.sort_by_key(|(span, _)| span.start);
    let mut ends = [0; 2];
    spans.into_iter().any(|(span, side): (_, usize)| {
        ends[side] = span.end.max(ends[side]);
        span.start < ends[1 - side]
    })
}

/// Moves to the back the items that overlap one before them in memory, and counts the others.
pub fn separate<T>(items: &mut Vec<T>, span: impl Fn(&T) -> Span) -> usize {
    items.sort_by_cached_key(|item| span(item).0.start);
    let mut end = 0;
    let overlaps = |item: &mut T| {
        let Span(span) = span(item);
        let overlaps = span.start < end;
        end = if overlaps { end } else { span.end };
        overlaps
    };
    let overlapping: Vec<_> = items.extract_if(.., overlaps).collect();
    let apart = items.len();
    items.extend(overlapping);
    apart
}

pub fn layout(type_name: &str, shape: &[usize]) -> Result<Layout> {
    Layout::new(type_name.parse()?, shape)
}

/// The addresses from a buffer's lowest byte to its highest.
pub struct Span(Range<usize>);

impl Span {
    fn overlaps(&self, other: &Self) -> bool {
        self.0.start.max(other.0.start) < self.0.end.min(other.0.end)
    }
}

/// A new `bytearray` of the length that `fill` returns. `fill` runs without the GIL.
///
/// Unlike `bytes`, it can shrink without a copy. Pages past the frame stay untouched.
pub fn new_bytearray(
    py: Python<'_>,
    capacity: usize,
    fill: impl FnOnce(OutBytes) -> Result<usize> + Send,
) -> PyResult<Bound<'_, PyByteArray>> {
    let array = PyByteArray::new(py, &[]);
    array.resize(capacity)?;
    // SAFETY: the array has `capacity` bytes, and no other code has a reference to it yet. It keeps only those
    // that `OutBytes::fill` has initialised.
    let memory = unsafe { std::slice::from_raw_parts_mut(array.data().cast(), capacity) };
    array.resize(py.detach(|| OutBytes::fill(memory, fill)).raise()?)?;
    Ok(array)
}
