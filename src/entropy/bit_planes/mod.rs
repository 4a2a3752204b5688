//! Runs of bit planes: whole groups of 64 symbols, then a last group whose planes are shortened to whole bytes.

pub(crate) mod kernels;

use super::bits::first_word;
use crate::error::{Result, ensure};
use crate::simd::Isa;
use crate::wire::Reader;
use kernels::{Group, Plane};

/// The bytes that `len` symbols of `width` bits take.
fn stored_len(len: usize, width: usize) -> usize {
    len.div_ceil(8) * width
}

/// The groups that hold the first `len` of the padded `symbols`.
pub(super) fn groups(symbols: &[u8], len: usize) -> &[Group] {
    &symbols.as_chunks().0[..len.div_ceil(64)]
}

/// Removes the padding from the last group that a kernel wrote to `out`, and returns the bytes left.
pub(super) fn trim(out: &mut [u8], len: usize, width: usize) -> usize {
    let (last, kept) = (&mut out[len / 64 * 8 * width..], (len % 64).div_ceil(8));
    if kept > 0 {
        for plane in 0..width {
            let word = bytemuck::pod_read_unaligned::<u64>(&last[8 * plane..][..8]) & ((1 << (len % 64)) - 1);
            last[kept * plane..][..8].copy_from_slice(&word.to_le_bytes());
        }
    }
    stored_len(len, width)
}

/// Stored planes, with the last group made whole again.
#[derive(Clone, Copy, Default)]
pub(super) struct Stored<'a> {
    pub(super) len: usize,
    pub(super) whole: &'a [Plane],
    /// Its bits past `len` are 0.
    pub(super) last: [Plane; 8],
}

impl<'a> Stored<'a> {
    pub(super) fn read(reader: &mut Reader<'a>, len: usize, width: usize) -> Result<Self> {
        let whole = reader.take(len / 64 * 8 * width)?.as_chunks().0;
        let mut last = [[0; 8]; 8];
        for plane in &mut last[..width] {
            *plane = (first_word(reader.rest()) & ((1 << (len % 64)) - 1)).to_le_bytes();
            reader.take((len % 64).div_ceil(8))?;
        }
        Ok(Self { len, whole, last })
    }

    /// The whole groups of the padded `symbols`, and the last group if there is one.
    pub(super) fn places<'s>(&self, symbols: &'s mut [u8]) -> (&'s mut [Group], &'s mut [Group]) {
        symbols.as_chunks_mut().0[..self.len.div_ceil(64)].split_at_mut(self.len / 64)
    }
}

/// The bits that differ among `symbols`. For noise, the first few settle it.
pub(crate) fn varying_bits(isa: Isa, symbols: &[u8]) -> u8 {
    match kernels::varying_bits(Isa::Scalar, &symbols[..symbols.len().min(32)]) {
        0xFF => 0xFF,
        _ => kernels::varying_bits(isa, symbols),
    }
}

/// What [`pack`] takes.
pub(crate) fn packed_len(len: usize, varying: u8) -> usize {
    2 + stored_len(len, varying.count_ones() as usize)
}

/// Stores the first `len` padded `symbols`, which differ only in `varying`. `out` needs 64 bytes to spare.
pub(crate) fn pack(isa: Isa, symbols: &[u8], len: usize, varying: u8, out: &mut [u8]) -> usize {
    pack_with(isa, (symbols, len), [varying, if len > 0 { symbols[0] & !varying } else { 0 }], out)
}

/// As [`pack`], with the other bits taken to be `fixed`.
pub(crate) fn pack_with(
    isa: Isa,
    (symbols, len): (&[u8], usize),
    [varying, fixed]: [u8; 2],
    out: &mut [u8],
) -> usize {
    let (heading, out) = out.split_at_mut(2);
    heading.copy_from_slice(&[varying, fixed]);
    if varying != 0 {
        kernels::pack(isa, groups(symbols, len), varying, out.as_chunks_mut().0);
    }
    heading.len() + trim(out, len, varying.count_ones() as usize)
}

/// Undoes [`pack`] into the padded `symbols`.
pub(crate) fn unpack(isa: Isa, reader: &mut Reader, len: usize, symbols: &mut [u8]) -> Result<()> {
    let [varying, fixed] = reader.array()?;
    ensure!(varying & fixed == 0, Corrupt, "packed symbols have a bit that is both fixed and varying");
    if varying == 0 {
        symbols[..len].fill(fixed);
        return Ok(());
    }
    let stored = Stored::read(reader, len, varying.count_ones() as usize)?;
    let (whole, last) = stored.places(symbols);
    kernels::unpack(isa, stored.whole, varying, fixed, whole);
    kernels::unpack(isa, &stored.last, varying, fixed, last);
    Ok(())
}
