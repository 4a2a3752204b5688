//! Table look-ups by vector, with indices that are in range by construction.

use super::isa::ByteOps;

/// Sets each lane of `rounds` to the entry of its symbol, and shows `visit` each round once it is filled.
#[inline(always)]
pub(crate) fn by_byte<S: ByteOps>(
    s: S,
    table: &[u32; 256],
    symbols: &[[u8; 64]],
    rounds: &mut [[S::Vector; 4]],
    mut visit: impl FnMut(usize, &[S::Vector; 4]),
) {
    assert_eq!(symbols.len(), rounds.len());
    // A loop of its own, so that the indices are in memory well before the look-ups load them.
    for (indices, &symbols) in rounds.as_flattened_mut().iter_mut().zip(symbols.as_flattened().as_chunks().0)
    {
        *indices = s.widen_u8(symbols);
    }
    for (number, round) in rounds.iter_mut().enumerate() {
        for lanes in round.iter_mut() {
            // SAFETY: every lane was just set to a byte, and the table has an entry for each.
            *lanes = unsafe { s.gather(table, lanes) };
        }
        visit(number, round);
    }
}

/// Indices into a table, taken from the top of each key's low `BITS` bits.
pub(crate) struct Slots<'a, S: ByteOps, const BITS: u32, const VECTORS: usize> {
    table: &'a [u32],
    shift: u32,
    indices: &'a mut [S::Vector; VECTORS],
}

impl<'a, S: ByteOps, const BITS: u32, const VECTORS: usize> Slots<'a, S, BITS, VECTORS> {
    /// `table` has from 1 to `2^BITS` entries.
    #[inline(always)]
    pub(crate) fn new(s: S, table: &'a [u32], indices: &'a mut [S::Vector; VECTORS]) -> Self {
        assert!(BITS < 32 && table.len().ilog2() <= BITS);
        *indices = [s.splat(0); VECTORS];
        Self { table, shift: BITS - table.len().ilog2(), indices }
    }

    #[inline(always)]
    pub(crate) fn locate(&mut self, s: S, keys: &[S::Vector; VECTORS]) {
        for (indices, &key) in self.indices.iter_mut().zip(keys) {
            *indices = s.shr(s.and(key, s.splat((1 << BITS) - 1)), self.shift);
        }
    }

    #[inline(always)]
    pub(crate) fn entries(&self, s: S, vector: usize) -> S::Vector {
        // SAFETY: an index is zero, or was shifted below the table's length by `locate`.
        unsafe { s.gather(self.table, &self.indices[vector]) }
    }
}
