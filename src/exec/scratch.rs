//! Values that a thread keeps from chunk to chunk, and the buffers inside them.

use std::any::Any;
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use super::lock;
use crate::element::Element;
use crate::error::Result;
use crate::simd::convert::Conversion;
use crate::tensor::Storage;

thread_local! {
    /// The bytes that this thread's buffers have gained since a value was last put back. Kept values have
    /// any type, so this is how their owner learns their size.
    static GROWTH: Cell<isize> = const { Cell::new(0) };
}

/// At most one value of each type, such as a codec's buffers or a zstd context.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    values: Vec<Box<dyn Any + Send>>,
    size: usize,
}

impl Scratch {
    /// Removes the kept `T`, or makes one, so that the rest stays usable until it is [`put`](Self::put) back.
    pub(crate) fn take<T: Default + Send + 'static>(&mut self) -> Box<T> {
        let kept = self.values.iter().position(|value| value.is::<T>());
        kept.and_then(|index| self.values.swap_remove(index).downcast().ok()).unwrap_or_default()
    }

    pub(crate) fn put<T: Send + 'static>(&mut self, value: Box<T>) {
        self.values.push(value);
        self.size = self.size.saturating_add_signed(GROWTH.take());
    }

    /// The bytes of the kept [`Buffer`]s.
    pub(super) fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // These buffers must not count against whichever scratch this thread uses next.
        let growth = GROWTH.get();
        self.values.clear();
        GROWTH.set(growth);
    }
}

/// Scratch that no thread is using, each with the size class of the tensors that it is for.
///
/// Some buffers grow with the tensor. Without classes, every thread's would come to fit the largest.
#[derive(Debug, Default)]
pub(crate) struct SpareScratch(Mutex<Vec<(u32, Scratch)>>);

impl SpareScratch {
    /// Lends `work` scratch for a tensor of `bytes`. Work on chunks alone asks for 0.
    pub(super) fn lend<R>(&self, bytes: usize, work: impl FnOnce(&mut Scratch) -> R) -> R {
        const SMALL_BYTES: usize = 1 << 20;
        let (class, mut spares) = (bytes.max(SMALL_BYTES).ilog2(), lock(&self.0));
        let found = spares.iter().rposition(|spare| spare.0 == class);
        let mut scratch = found.map(|index| spares.remove(index).1).unwrap_or_default();
        drop(spares);
        let result = work(&mut scratch);
        lock(&self.0).push((class, scratch));
        result
    }

    pub(super) fn size(&self) -> usize {
        lock(&self.0).iter().map(|(_, scratch)| scratch.size).sum()
    }

    pub(super) fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Scratch elements, which [`grown`] makes room for. They count toward the cap of the workspace that keeps them.
#[derive(Debug, Default)]
pub(crate) struct Buffer<T: Element>(Storage<T>);

/// The first `len` elements of a buffer, which grows if it must. Their values are arbitrary.
pub(crate) fn grown<T: Element>(buffer: &mut Buffer<T>, len: usize) -> Result<&mut [T]> {
    if buffer.len() < len {
        // Doubling keeps lengths that creep up, as sparse counts do, from allocating each time.
        *buffer = Buffer(Storage::zeros(len.max(2 * buffer.len()))?);
        GROWTH.set(GROWTH.get() + size_of_val(&**buffer) as isize);
    }
    Ok(&mut buffer[..len])
}

impl Buffer<u8> {
    /// `elements` after `conversion`, aligned. They are copied here only if they are not so already.
    pub(crate) fn converted<'a>(
        &'a mut self,
        conversion: Conversion,
        elements: &'a [u8],
    ) -> Result<&'a [u8]> {
        if conversion.is_needless(elements) {
            return Ok(elements);
        }
        let converted = grown(self, elements.len() / conversion.from.width() * conversion.to.width())?;
        conversion.run(elements, converted);
        Ok(converted)
    }

    /// Sets `out` to the `conversion` of what `fill` writes into aligned room, which is `out` itself if it can be.
    pub(crate) fn convert_into<R>(
        &mut self,
        conversion: Conversion,
        out: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> Result<R>,
    ) -> Result<R> {
        if conversion.is_needless(out) {
            return fill(out);
        }
        let room = grown(self, out.len() / conversion.to.width() * conversion.from.width())?;
        let result = fill(room)?;
        conversion.run(room, out);
        Ok(result)
    }
}

impl<T: Element> Drop for Buffer<T> {
    fn drop(&mut self) {
        GROWTH.set(GROWTH.get() - size_of_val(&**self) as isize);
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
