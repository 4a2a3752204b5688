//! Room for output, which may come uninitialised from an allocator.

use std::mem::MaybeUninit;
use std::ptr;

use super::pages::advise_huge_pages;
use crate::error::{Result, error};

/// Bytes to write to. Uninitialised ones are cleared as they are first handed out, so a short frame in much room
/// costs little, and a long one is still in cache when it is written.
#[doc(hidden)]
#[derive(Default)]
pub struct OutBytes<'a> {
    bytes: &'a mut [MaybeUninit<u8>],
    /// How many at the end of `bytes` hold no value yet. All others do.
    uninit: Option<&'a mut usize>,
}

impl<'a> From<&'a mut [u8]> for OutBytes<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the layout is the same, and this type never takes a value out of a byte.
        Self { bytes: unsafe { &mut *(ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) }, uninit: None }
    }
}

impl<'a> OutBytes<'a> {
    /// Has `write` fill the start of `memory`, and returns its length. So many bytes are then initialised.
    pub fn fill(
        memory: &mut [MaybeUninit<u8>],
        write: impl FnOnce(OutBytes) -> Result<usize>,
    ) -> Result<usize> {
        advise_huge_pages(memory);
        let mut uninit = memory.len();
        let mut out = OutBytes { bytes: memory, uninit: Some(&mut uninit) };
        let len = write(out.reborrow())?;
        Ok(out.first(len).expect("a writer stays within its room").len())
    }

    /// [`fill`](Self::fill)s a new vector of at most `bound` bytes.
    pub(crate) fn collect(bound: usize, write: impl FnOnce(OutBytes) -> Result<usize>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(bound)
            .map_err(|_| error!(Limit, "out of memory for a frame of {bound} bytes"))?;
        let len = Self::fill(&mut bytes.spare_capacity_mut()[..bound], write)?;
        // SAFETY: `fill` has initialised so many.
        unsafe { bytes.set_len(len) };
        bytes.shrink_to_fit();
        Ok(bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn reborrow(&mut self) -> OutBytes<'_> {
        OutBytes { bytes: self.bytes, uninit: self.uninit.as_deref_mut() }
    }

    /// What lies behind the first `len` bytes, if anything.
    pub(crate) fn skip(&mut self, len: usize) -> OutBytes<'_> {
        let mut rest = self.reborrow();
        rest.split_off_first(len).map_or_else(OutBytes::default, |_| rest)
    }

    /// The first `len` bytes, if there are so many.
    pub(crate) fn first(&mut self, len: usize) -> Option<&mut [u8]> {
        self.reborrow().split_off_first(len)
    }

    /// All bytes that hold values, and so all that were written.
    pub(crate) fn initialised(&mut self) -> &mut [u8] {
        self.first(self.len() - self.uninit.as_deref().unwrap_or(&0)).unwrap_or_default()
    }

    /// As [`first`](Self::first), and keeps only the rest.
    pub(crate) fn split_off_first(&mut self, len: usize) -> Option<&'a mut [u8]> {
        let first = self.bytes.split_off_mut(..len)?;
        let rest = self.bytes.len();
        if let Some(uninit) = self.uninit.as_deref_mut().filter(|uninit| **uninit > rest) {
            first[len + rest - *uninit..].fill(MaybeUninit::new(0));
            *uninit = rest;
        }
        // SAFETY: the bytes that hold no value now all lie in the rest.
        Some(unsafe { &mut *(ptr::from_mut(first) as *mut [u8]) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_cleared_once_and_only_when_handed_out() {
        let mut memory = [MaybeUninit::new(9); 10];
        let len = OutBytes::fill(&mut memory, |mut out| {
            assert!(out.initialised().is_empty());
            out.skip(1).first(2).unwrap().fill(1);
            assert_eq!(out.initialised(), [0, 1, 1]);
            assert!(out.first(11).is_none() && out.skip(11).len() == 0);
            out.split_off_first(2).unwrap()[0] = 2;
            assert_eq!(out.first(2).unwrap(), [1, 0]);
            Ok(6)
        });
        // SAFETY: every byte started with a value.
        let memory = memory.map(|byte| unsafe { byte.assume_init() });
        assert_eq!((len.unwrap(), memory), (6, [2, 1, 1, 0, 0, 0, 9, 9, 9, 9]));
    }

    #[test]
    fn initialised_bytes_are_never_cleared() {
        assert_eq!(OutBytes::from(&mut [1, 2, 3][..]).skip(1).initialised(), [2, 3]);
    }
}
