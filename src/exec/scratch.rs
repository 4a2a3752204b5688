//! Values that a thread keeps from chunk to chunk.

use std::any::Any;

use crate::element::Element;
use crate::error::Result;
use crate::tensor::Storage;

/// At most one value of each type, such as a codec's buffers or a zstd context.
#[derive(Debug, Default)]
pub(crate) struct Scratch(Vec<Box<dyn Any + Send>>);

impl Scratch {
    /// Removes the kept `T`, or makes one, so that the rest stays usable until it is [`put`](Self::put) back.
    pub(crate) fn take<T: Default + Send + 'static>(&mut self) -> Box<T> {
        let kept = self.0.iter().position(|value| value.is::<T>()).map(|index| self.0.swap_remove(index));
        kept.and_then(|value| value.downcast().ok()).unwrap_or_default()
    }

    pub(crate) fn put<T: Send + 'static>(&mut self, value: Box<T>) {
        self.0.push(value);
    }
}

/// The first `len` elements of a scratch buffer, which grows if it must. Their values are arbitrary.
pub(crate) fn grown<T: Element>(buffer: &mut Storage<T>, len: usize) -> Result<&mut [T]> {
    if buffer.len() < len {
        // Doubling keeps lengths that creep up, as sparse counts do, from allocating each time.
        *buffer = Storage::zeros(len.max(2 * buffer.len()))?;
    }
    Ok(&mut buffer[..len])
}
