//! Which entropy table each value gets.

use super::block::{BLOCK, BlockClass, Columns};
use crate::entropy::context_rans::CONTEXTS;
use crate::simd::Isa;
use crate::simd::dispatch::dispatch;

/// Writes the context of each value of the coded blocks, halved if `coarse`, and counts those blocks and their planes.
pub(crate) fn contexts(
    isa: Isa,
    classes: &[BlockClass],
    offsets: Columns<i8>,
    coarse: bool,
    out: &mut [[u8; BLOCK]],
) -> (usize, usize) {
    // A constant keeps the choice out of the loop.
    dispatch!(
        isa,
        match coarse {
            true => contexts_plain(classes, offsets, true, out),
            false => contexts_plain(classes, offsets, false, out),
        }
    )
}

/// The compiler vectorises this.
#[inline(always)]
fn contexts_plain(
    classes: &[BlockClass],
    mut offsets: Columns<i8>,
    coarse: bool,
    out: &mut [[u8; BLOCK]],
) -> (usize, usize) {
    const LAST: u8 = CONTEXTS as u8 - 1;
    let (mut coded, mut planes) = (0, 0);
    for class in classes {
        coded += u32::from(!class.is_empty());
        planes += u32::from(class.shift);
    }
    let mut outs = out[..coded as usize].iter_mut();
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
        let Some(out) = outs.next() else { break };
        *out = block;
    }
    (coded as usize, planes as usize)
}
