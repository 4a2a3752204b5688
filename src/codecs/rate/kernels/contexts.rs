//! Which entropy table each value gets.

use super::block::{BLOCK, BlockClass, Columns};
use crate::entropy::context_rans::CONTEXTS;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

/// Writes the context of each value of the coded blocks, halved if `coarse`, and returns how many blocks
/// those are.
pub(crate) fn contexts(
    isa: Isa,
    classes: &[BlockClass],
    offsets: Columns<i8>,
    coarse: bool,
    out: &mut [[u8; BLOCK]],
) -> usize {
    dispatch!(isa, contexts_plain(classes, offsets, coarse, out))
}

/// The compiler vectorises this.
#[inline(always)]
fn contexts_plain(
    classes: &[BlockClass],
    mut offsets: Columns<i8>,
    coarse: bool,
    out: &mut [[u8; BLOCK]],
) -> usize {
    const LAST: u8 = CONTEXTS as u8 - 1;
    let mut coded = 0;
    for class in classes {
        let offsets = offsets.next_block();
        if class.is_empty() {
            continue;
        }
        let mut block = [0; BLOCK];
        for (context, offset) in block.iter_mut().zip(offsets) {
            let sum = class.base.wrapping_add(*offset).max(0) as u8;
            *context = if coarse { sum / 2 } else { sum }.min(LAST);
        }
        out[coded] = block;
        coded += 1;
    }
    coded
}
