//! A patch overrides one decoded element, with zero or with an element of the tensor's own type.

use crate::error::{Result, ensure};
use crate::wire::{Reader, write_varint};

/// Writes the patches that give `positions` their `elements`, and returns their length.
pub(crate) fn write(positions: &mut Vec<u32>, (elements, width): (&[u8], usize), out: &mut [u8]) -> usize {
    positions.sort_unstable();
    positions.dedup();
    let (mut at, mut next) = (0, 0);
    for &position in &*positions {
        let element = &elements[position as usize * width..][..width];
        let literal = element.iter().any(|&byte| byte != 0);
        at += write_varint(&mut out[at..], u64::from(position - next) << 1 | u64::from(literal));
        if literal {
            out[at..][..width].copy_from_slice(element);
            at += width;
        }
        next = position + 1;
    }
    at
}

/// Applies stored patches to `elements` of `width` bytes.
pub(crate) fn apply(patches: &[u8], elements: &mut [u8], width: usize) -> Result<()> {
    let mut patches = Patches::new(patches, elements.len() / width, width);
    while let Some((position, element)) = patches.read()? {
        elements[position * width..][..width].copy_from_slice(element);
    }
    Ok(())
}

/// Reads the stored patches to `len` elements of `width` bytes.
pub(crate) struct Patches<'a> {
    reader: Reader<'a>,
    len: usize,
    width: usize,
    next: usize,
}

impl<'a> Patches<'a> {
    pub(crate) fn new(patches: &'a [u8], len: usize, width: usize) -> Self {
        Self { reader: Reader::new(patches, "a patch"), len, width, next: 0 }
    }

    /// The position and the bytes of the next, if there is one.
    pub(crate) fn read(&mut self) -> Result<Option<(usize, &'a [u8])>> {
        if self.reader.rest().is_empty() {
            return Ok(None);
        }
        let (code, len) = (self.reader.varint()?, self.len);
        ensure!(code >> 1 < len - self.next, Corrupt, "a patch lies past the chunk's {len} elements");
        self.next += (code >> 1) + 1;
        Ok(Some((
            self.next - 1,
            if code & 1 == 1 { self.reader.take(self.width)? } else { &[0; 8][..self.width] },
        )))
    }
}
