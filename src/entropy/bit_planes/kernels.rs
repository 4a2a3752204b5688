//! Symbols of a few bits, stored as bit planes: for each group of 64 symbols, a `u64` for each bit.
//!
//! Nothing here waits on the symbol before, so these run at a fraction of a cycle a symbol.

use crate::entropy::bitmap::set_bits;
use crate::simd::dispatch::dispatch;
use crate::simd::isa::{BYTES, ByteOps, Simd};
use crate::simd::{Isa, with_constant};

pub(crate) type Group = [u8; BYTES];
/// One bit of each symbol in a group, little-endian and at any alignment.
pub(crate) type Plane = [u8; 8];

/// The bits that differ among `symbols`.
pub(crate) fn varying_bits(isa: Isa, symbols: &[u8]) -> u8 {
    dispatch!(isa, varying_plain(symbols))
}

/// Shaped so that the compiler vectorises it for each instruction set.
#[inline(always)]
fn varying_plain(symbols: &[u8]) -> u8 {
    let (first, mut varying) = (symbols.first().map_or(0, |&first| first), 0);
    for symbol in symbols {
        varying |= symbol ^ first;
    }
    varying
}

/// Writes, for each group, the planes of the bits that are set in `mask`, which is not 0, from the lowest.
pub(crate) fn pack(isa: Isa, groups: &[Group], mask: u8, planes: &mut [Plane]) {
    let width = mask.count_ones() as usize;
    let (planes, bits) = (&mut planes[..groups.len() * width], positions(mask));
    dispatch!(
        isa,
        for (group, planes) in groups.iter().zip(planes.chunks_exact_mut(width)) {
            planes.iter_mut().zip(bits).for_each(|(plane, bit)| *plane = plane_of(group, bit));
        },
        |s| with_constant!(WIDTH = width, in [1, 2, 3, 4, 5, 6, 7, 8] => {
            for (group, planes) in groups.iter().zip(planes.as_chunks_mut::<WIDTH>().0) {
                let symbols = s.load(group);
                for (plane, &bit) in planes.iter_mut().zip(&bits) {
                    *plane = s.top_bits_u8(s.shl(symbols, !bit as u32 % 8)).to_le_bytes();
                }
            }
        })
    );
}

/// Of the set bits, from the lowest.
fn positions(mask: u8) -> [usize; 8] {
    let mut bits = set_bits(mask.into());
    std::array::from_fn(|_| bits.next().unwrap_or(0))
}

/// Undoes [`pack`] for all of `groups`, with a `mask` that is not 0. Their other bits become `fixed`.
pub(crate) fn unpack(isa: Isa, planes: &[Plane], mask: u8, fixed: u8, groups: &mut [Group]) {
    let (width, bits) = (mask.count_ones() as usize, positions(mask));
    let planes = &planes[..groups.len() * width];
    dispatch!(
        isa,
        for (group, planes) in groups.iter_mut().zip(planes.chunks_exact(width)) {
            *group = [fixed; BYTES];
            planes.iter().zip(bits).for_each(|(&plane, bit)| add_plane(plane, bit, group));
        },
        |s| with_constant!(WIDTH = width, in [1, 2, 3, 4, 5, 6, 7, 8] => {
            for (group, planes) in groups.iter_mut().zip(planes.as_chunks::<WIDTH>().0) {
                let mut symbols = s.splat_u8(fixed);
                for (&plane, &bit) in planes.iter().zip(&bits) {
                    symbols = s.or(symbols, spread_plane(s, plane, bit));
                }
                s.store(group, symbols);
            }
        })
    );
}

pub(crate) fn plane_of(group: &Group, bit: usize) -> Plane {
    // The multiplication moves the low bit of byte `i` to bit `56 + i`.
    let gather =
        |eight: u64| ((eight >> bit & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    bytemuck::cast::<_, [u64; 8]>(*group).map(gather)
}

pub(crate) fn add_plane(plane: Plane, bit: usize, group: &mut Group) {
    for (eight, bits) in group.as_chunks_mut::<8>().0.iter_mut().zip(plane) {
        eight.iter_mut().enumerate().for_each(|(index, symbol)| *symbol |= (bits >> index & 1) << bit);
    }
}

#[inline(always)]
pub(crate) fn spread_plane<S: ByteOps>(s: S, plane: Plane, bit: usize) -> S::Vector {
    s.and(s.spread_bits_u8(u64::from_le_bytes(plane)), s.splat_u8(1 << bit))
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    cases.add("find the bits that vary", |isa, input, out| {
        out.word = varying_bits(isa, input.bytes).into();
    });
    cases.add("pack bit planes", |isa, input, out| {
        pack(isa, input.bytes.as_chunks().0, 0b1010_0001, out.bytes.as_chunks_mut().0);
    });
    cases.add("unpack bit planes", |isa, input, out| {
        unpack(isa, input.bytes.as_chunks().0, 0b1010_0001, 0b0100_0010, out.bytes.as_chunks_mut().0);
    });
}
