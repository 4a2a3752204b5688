//! Digits of a few bits, stored as bit planes: for each group of 64 symbols, a `u64` for each bit.
//!
//! Nothing here waits on the symbol before, so these run at a fraction of a cycle a symbol.

use crate::entropy::bitmap::marked;
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BYTES, ByteOps, CompressExpand, Simd};
use crate::simd::{Isa, Prefetcher, with_constant};

pub(crate) type Group = [u8; BYTES];
/// One bit of each symbol in a group, little-endian and at any alignment.
pub(crate) type Plane = [u8; 8];

/// Names some of 16 consecutive symbols by digits of `width` bits, from 1 to 4. Digit 0 passes a symbol on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PrefixStage {
    pub(crate) width: usize,
    /// The first of the 16 symbols, which wrap round from 255 to 0.
    pub(crate) base: u8,
    /// The digit of each of them.
    pub(crate) digits: [u8; 16],
    /// The symbol of each digit, and 0 for digit 0.
    pub(crate) symbols: [u8; 16],
}

/// Writes the digits of `groups` and copies the symbols passed on to `passed`, which is as long. Counts those.
pub(crate) fn sift(
    isa: Isa,
    sieve: &PrefixStage,
    groups: &[Group],
    planes: &mut [Plane],
    passed: &mut [u8],
    ahead: &mut [Prefetcher; 2],
) -> usize {
    let planes = &mut planes[..groups.len() * sieve.width];
    dispatch_compress_expand!(isa, sift_scalar(sieve, groups, planes, passed), |m| {
        with_constant!(WIDTH = sieve.width, in [1, 2, 3, 4] => sift_vector::<_, WIDTH>(m, *sieve, groups, planes, passed, ahead))
    })
}

fn sift_scalar(sieve: &PrefixStage, groups: &[Group], planes: &mut [Plane], passed: &mut [u8]) -> usize {
    let mut count = 0;
    for (group, planes) in groups.iter().zip(planes.chunks_exact_mut(sieve.width)) {
        let digits = group.map(|symbol| {
            let digit =
                sieve.digits.get(usize::from(symbol.wrapping_sub(sieve.base))).map_or(0, |&digit| digit);
            passed[count] = symbol;
            count += usize::from(digit == 0);
            digit
        });
        planes.iter_mut().enumerate().for_each(|(bit, plane)| *plane = plane_of(&digits, bit));
    }
    count
}

#[inline(always)]
fn sift_vector<M: CompressExpand, const WIDTH: usize>(
    m: M,
    sieve: PrefixStage,
    groups: &[Group],
    planes: &mut [Plane],
    passed: &mut [u8],
    ahead: &mut [Prefetcher; 2],
) -> usize {
    let (s, planes) = (m.simd(), planes.as_chunks_mut::<WIDTH>().0);
    let [mut early, mut late] = *ahead;
    for (group, planes) in groups.iter().zip(&mut *planes) {
        early.step(s);
        let digits = s.look_up_u8(sieve.digits, s.sub_u8(s.load(group), s.splat_u8(sieve.base)));
        for (bit, plane) in planes.iter_mut().enumerate() {
            *plane = s.top_bits_u8(s.shl(digits, 7 - bit as u32)).to_le_bytes();
        }
    }
    // Loads can be made to wait for the addresses of earlier stores, so those must be known early: hence
    // a loop of its own, which reads each mask a turn before it is needed.
    let (mut count, mut pass) = (0, planes.first().map_or(0, |planes| !named(planes)));
    for (index, group) in groups.iter().enumerate() {
        let next = planes.get(index + 1).map_or(0, |planes| !named(planes));
        late.step(s);
        m.compress_u8(group, pass, passed[count..].first_chunk_mut().expect("no more pass than came"));
        (count, pass) = (count + pass.count_ones() as usize, next);
    }
    *ahead = [early, late];
    count
}

/// How many digits are not 0.
pub(crate) fn count_named(isa: Isa, planes: &[Plane], width: usize) -> usize {
    dispatch!(isa, with_constant!(WIDTH = width, in [1, 2, 3, 4] => count_plain::<WIDTH>(planes)), |_s| {
        with_constant!(WIDTH = width, in [1, 2, 3, 4] => count_plain::<WIDTH>(planes))
    })
}

#[inline(always)]
fn count_plain<const WIDTH: usize>(planes: &[Plane]) -> usize {
    let mut count = 0;
    for planes in planes.as_chunks::<WIDTH>().0 {
        count += named(planes).count_ones() as usize;
    }
    count
}

/// Marks the symbols of a group whose digit is not 0.
#[inline(always)]
pub(crate) fn named(planes: &[Plane]) -> u64 {
    let mut named = 0;
    for &plane in planes {
        named |= u64::from_le_bytes(plane);
    }
    named
}

/// Undoes [`sift`] for all of `groups`. `passed` has a group to spare. Counts the symbols taken from it.
pub(crate) fn merge(
    isa: Isa,
    sieve: &PrefixStage,
    planes: &[Plane],
    passed: &[u8],
    groups: &mut [Group],
    ahead: &mut Prefetcher,
) -> usize {
    let planes = &planes[..groups.len() * sieve.width];
    dispatch_compress_expand!(isa, merge_scalar(sieve, planes, passed, groups), |m| {
        with_constant!(WIDTH = sieve.width, in [1, 2, 3, 4] => merge_vector::<_, WIDTH>(m, *sieve, planes, passed, groups, ahead))
    })
}

fn merge_scalar(sieve: &PrefixStage, planes: &[Plane], passed: &[u8], groups: &mut [Group]) -> usize {
    let mut count = 0;
    for (group, planes) in groups.iter_mut().zip(planes.chunks_exact(sieve.width)) {
        *group = [0; BYTES];
        planes.iter().enumerate().for_each(|(bit, &plane)| add_plane(plane, bit, group));
        *group = group.map(|digit| sieve.symbols[usize::from(digit & 15)]);
        for index in marked(!named(planes)) {
            group[index] = passed[count];
            count += 1;
        }
    }
    count
}

#[inline(always)]
fn merge_vector<M: CompressExpand, const WIDTH: usize>(
    m: M,
    sieve: PrefixStage,
    planes: &[Plane],
    passed: &[u8],
    groups: &mut [Group],
    ahead: &mut Prefetcher,
) -> usize {
    let (s, mut count, mut fetch) = (m.simd(), 0, *ahead);
    for (group, planes) in groups.iter_mut().zip(planes.as_chunks::<WIDTH>().0) {
        fetch.step(s);
        let mut digits = s.splat(0);
        for (bit, &plane) in planes.iter().enumerate() {
            digits = s.or(digits, spread_plane(s, plane, bit));
        }
        let (pass, from) =
            (!named(planes), passed[count..].first_chunk().expect("there is a group to spare"));
        let others = m.expand_u8(from, pass, s.equal_u8(digits, s.splat(0)));
        s.store(group, s.or(s.look_up_bytes(sieve.symbols, digits), others));
        count += pass.count_ones() as usize;
    }
    *ahead = fetch;
    count
}

/// The bits that differ among `symbols`.
pub(crate) fn varying_bits(isa: Isa, symbols: &[u8]) -> u8 {
    dispatch!(isa, varying_plain(symbols), |_s| varying_plain(symbols))
}

/// Shaped so that the compiler vectorises it for each level.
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
    let pairs = groups.iter().zip(planes[..groups.len() * width].chunks_exact_mut(width));
    let bits = positions(mask);
    dispatch!(
        isa,
        for (group, planes) in pairs {
            planes.iter_mut().zip(bits).for_each(|(plane, bit)| *plane = plane_of(group, bit));
        },
        |s| for (group, planes) in pairs {
            let symbols = s.load(group);
            for (plane, &bit) in planes.iter_mut().zip(&bits) {
                *plane = s.top_bits_u8(s.shl(symbols, 7 - bit as u32)).to_le_bytes();
            }
        }
    );
}

/// Of the set bits, from the lowest.
fn positions(mask: u8) -> [usize; 8] {
    let mut bits = marked(mask.into());
    std::array::from_fn(|_| bits.next().unwrap_or(0))
}

/// Undoes [`pack`] for all of `groups`, with a `mask` that is not 0. Their other bits become `fixed`.
pub(crate) fn unpack(isa: Isa, planes: &[Plane], mask: u8, fixed: u8, groups: &mut [Group]) {
    let (width, bits) = (mask.count_ones() as usize, positions(mask));
    let planes = planes[..groups.len() * width].chunks_exact(width);
    dispatch!(
        isa,
        for (group, planes) in groups.iter_mut().zip(planes) {
            *group = [fixed; BYTES];
            planes.iter().zip(bits).for_each(|(&plane, bit)| add_plane(plane, bit, group));
        },
        |s| for (group, planes) in groups.iter_mut().zip(planes) {
            let mut symbols = s.splat_u8(fixed);
            for (&plane, &bit) in planes.iter().zip(&bits) {
                symbols = s.or(symbols, spread_plane(s, plane, bit));
            }
            s.store(group, symbols);
        }
    );
}

fn plane_of(group: &Group, bit: usize) -> Plane {
    // The multiplication moves the low bit of byte `i` to bit `56 + i`.
    let gather =
        |eight: u64| ((eight >> bit & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    bytemuck::cast::<_, [u64; 8]>(*group).map(gather)
}

fn add_plane(plane: Plane, bit: usize, group: &mut Group) {
    for (eight, bits) in group.as_chunks_mut::<8>().0.iter_mut().zip(plane) {
        eight.iter_mut().enumerate().for_each(|(index, symbol)| *symbol |= (bits >> index & 1) << bit);
    }
}

#[inline(always)]
fn spread_plane<S: ByteOps>(s: S, plane: Plane, bit: usize) -> S::Vector {
    s.and(s.spread_bits_u8(u64::from_le_bytes(plane)), s.splat_u8(1 << bit))
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for width in 1..=4 {
        let digits = std::array::from_fn(|index| (index * 7 % (1 << width)) as u8);
        let sieve =
            PrefixStage { width, base: 250, digits, symbols: std::array::from_fn(|digit| 17 * digit as u8) };
        cases.add(format!("sift {width}-bit digits"), move |isa, input, out| {
            let groups = input.bytes.as_chunks().0;
            let count = sift(
                isa,
                &sieve,
                groups,
                bytemuck::cast_slice_mut(out.floats.as_chunks_mut::<2>().0),
                out.bytes,
                &mut [Prefetcher::after(input.bytes, 9000); 2],
            );
            out.bytes[count..].iter_mut().take(BYTES).for_each(|undefined| *undefined = 0);
            out.word = count as u64;
        });
        cases.add(format!("merge {width}-bit digits"), move |isa, input, out| {
            let planes = input.bytes.as_chunks().0;
            let count = merge(
                isa,
                &sieve,
                planes,
                input.bytes,
                out.bytes.as_chunks_mut().0,
                &mut Prefetcher::default(),
            );
            out.word = (count + count_named(isa, planes, width)) as u64;
        });
    }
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
