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
    for_each(patches, elements.len() / width, width, |position, element| {
        elements[position * width..][..width].copy_from_slice(element);
    })
}

/// Shows `visit` the position and the bytes of each stored patch to `len` elements.
pub(crate) fn for_each(
    patches: &[u8],
    len: usize,
    width: usize,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let (mut reader, mut next) = (Reader::new(patches, "a patch"), 0);
    while !reader.rest().is_empty() {
        let code = reader.varint()?;
        ensure!(code >> 1 < len - next, Corrupt, "a patch lies past the chunk's {len} elements");
        next += (code >> 1) + 1;
        visit(next - 1, if code & 1 == 1 { reader.take(width)? } else { &[0; 8][..width] });
    }
    Ok(())
}
