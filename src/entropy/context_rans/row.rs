//! One context's probabilities: making them, storing them, and what each symbol costs under them.

use std::sync::LazyLock;

use super::kernels::{Row, SYMBOLS, escape_of};
use crate::entropy::bits::{BitReader, BitWriter, number_bits};
use crate::error::{Result, ensure};

pub(super) const SLOTS: u32 = 256;

/// The Exp-Golomb order of how far a symbol passes its escape. Wider rows have longer tails.
pub(super) fn excess_order(escape: u8) -> u32 {
    u32::from(escape) / 6
}

/// The row in which a symbol is above `k` with about the chance `above[k]`.
pub(crate) fn row_of(above: [f64; SYMBOLS - 1]) -> Row {
    let slots_above = above.map(|chance| (chance * f64::from(SLOTS) + 0.5) as u32);
    let escape = slots_above.iter().position(|&slots| slots == 0).unwrap_or(SYMBOLS - 1).max(1);
    let (mut row, mut later) = ([u8::MAX; SYMBOLS], 0);
    for symbol in (0..escape).rev() {
        // Every symbol keeps a slot.
        later = slots_above[symbol].clamp(later + 1, SLOTS - 1 - symbol as u32);
        row[symbol] = (SLOTS - 1 - later) as u8;
    }
    row
}

/// The bits of each symbol, with its excess but not its details.
pub(super) fn symbol_bits(row: &Row) -> [f32; SYMBOLS] {
    static BY_SLOTS: LazyLock<[f32; 256]> =
        LazyLock::new(|| std::array::from_fn(|slots| 8.0 - (slots as f32).log2()));
    let (escape, by_slots) = (escape_of(row), &*BY_SLOTS);
    std::array::from_fn(|symbol| {
        let coded = symbol.min(escape.into());
        let bits = by_slots[usize::from(row[coded].wrapping_sub(row[(coded + SYMBOLS - 1) % SYMBOLS]))];
        let excess = symbol.checked_sub(escape.into());
        bits + excess.map_or(0, |excess| number_bits(excess as u32, excess_order(escape))) as f32
    })
}

/// Each stored field of a row after its escape, with its width: the slots that a symbol has beyond one,
/// in as many bits as those that are still spare take.
fn fields(row: &Row) -> impl Iterator<Item = (u32, u32)> {
    let escape = escape_of(row);
    let (mut spare, mut first) = (SLOTS - 1 - u32::from(escape), 0);
    row[..escape.into()].iter().map(move |&last| {
        let field = (u32::from(last) - first, u32::BITS - spare.leading_zeros());
        (spare, first) = (spare - field.0, u32::from(last) + 1);
        field
    })
}

pub(super) fn stored_bits(row: &Row) -> u32 {
    4 + fields(row).map(|(_, width)| width).sum::<u32>()
}

/// Writes at most 16 bytes.
pub(crate) fn write_row(row: &Row, writer: &mut BitWriter) {
    writer.put(escape_of(row).into(), 4);
    fields(row).for_each(|(extra, width)| writer.put(extra, width));
}

pub(crate) fn read_row(reader: &mut BitReader) -> Result<Row> {
    let escape = reader.get(4);
    ensure!(escape > 0, Corrupt, "an entropy table has only one symbol");
    let (mut row, mut spare, mut first) = ([u8::MAX; SYMBOLS], SLOTS - 1 - escape, 0);
    for last in &mut row[..escape as usize] {
        let extra = reader.get(u32::BITS - spare.leading_zeros());
        ensure!(extra <= spare, Corrupt, "the frequencies of an entropy table do not add up");
        *last = (first + extra) as u8;
        (spare, first) = (spare - extra, first + extra + 1);
    }
    Ok(row)
}
