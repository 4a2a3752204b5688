//! Rewriting elements of any width so that a pattern in them shows.

use crate::simd::with_constant;

pub(crate) const MAX_PALETTE: usize = 256;

/// An element in the top bytes of a word, where its arithmetic wraps as it should.
fn raised<const WIDTH: usize>(element: [u8; WIDTH]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..WIDTH].copy_from_slice(&element);
    u64::from_le_bytes(bytes) << (64 - 8 * WIDTH)
}

fn lowered<const WIDTH: usize>(word: u64) -> [u8; WIDTH] {
    let bytes = (word >> (64 - 8 * WIDTH)).to_le_bytes();
    std::array::from_fn(|index| bytes[index])
}

/// Its high bits are the good ones. Only 0 gives 0.
pub(crate) fn hash(word: u64) -> u64 {
    (word ^ word >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Each element, as an integer, less the one before, folded so that 0, -1, 1, -2 become 0, 1, 2, 3.
pub(crate) fn subtract_neighbours(width: usize, elements: &[u8], out: &mut [u8]) {
    let mut previous = 0;
    with_constant!(WIDTH = width, in [1, 2, 4, 8] => {
        for (out, &element) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(elements.as_chunks::<WIDTH>().0) {
            let step = raised(element).wrapping_sub(previous);
            (*out, previous) = (lowered(step << 1 ^ (step as i64 >> 63) as u64), raised(element));
        }
    });
}

/// Undoes [`subtract_neighbours`].
pub(crate) fn add_neighbours(width: usize, steps: &[u8], out: &mut [u8]) {
    let mut sum = 0u64;
    with_constant!(WIDTH = width, in [1, 2, 4, 8] => {
        for (out, &step) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(steps.as_chunks::<WIDTH>().0) {
            let unfolded = raised(step) >> 1 ^ u64::from(step[0] & 1).wrapping_neg();
            sum = sum.wrapping_add(unfolded & raised([0xFF; WIDTH]));
            *out = lowered(sum);
        }
    });
}

/// Lists the distinct elements in `palette` and counts them, and gives each element its index. `None` if they
/// are more than it has room for, or than [`MAX_PALETTE`].
pub(crate) fn index(width: usize, elements: &[u8], palette: &mut [u8], indices: &mut [u8]) -> Option<usize> {
    const SLOT_BITS: u32 = 12;
    // A slot holds an index plus 1, or 0.
    let (mut slots, mut count) = ([0u16; 1 << SLOT_BITS], 0);
    with_constant!(WIDTH = width, in [1, 2, 4, 8] => {
        let room = palette.len().min(MAX_PALETTE * WIDTH);
        let palette = palette[..room].as_chunks_mut::<WIDTH>().0;
        for (index, &element) in indices.iter_mut().zip(elements.as_chunks::<WIDTH>().0) {
            let mut slot = (hash(raised(element)) >> (64 - SLOT_BITS)) as usize;
            while slots[slot] != 0 && palette[usize::from(slots[slot]) - 1] != element {
                slot = (slot + 1) % slots.len();
            }
            if slots[slot] == 0 {
                *palette.get_mut(count)? = element;
                count += 1;
                slots[slot] = count as u16;
            }
            *index = (slots[slot] - 1) as u8;
        }
    });
    Some(count)
}

/// Undoes [`index`], unless an index is out of range.
pub(crate) fn look_up(width: usize, palette: &[u8], indices: &[u8], out: &mut [u8]) -> bool {
    with_constant!(WIDTH = width, in [1, 2, 4, 8] => {
        let (palette, out) = (palette.as_chunks::<WIDTH>().0, out.as_chunks_mut::<WIDTH>().0);
        out.iter_mut().zip(indices).all(|(out, &index)| palette.get(usize::from(index)).map(|&element| *out = element).is_some())
    })
}
