//! One stage of a prefix code, on 64 symbols at a time.

use crate::entropy::bit_planes::kernels::{Group, Plane, add_plane, plane_of, spread_plane};
use crate::entropy::bitmap::set_bits;
use crate::simd::dispatch::{dispatch, dispatch_compress_expand};
use crate::simd::isa::{BYTES, ByteOps, CompressExpand, Simd};
use crate::simd::{Isa, Prefetcher, Steps, with_constant};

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
pub(crate) fn encode(
    isa: Isa,
    stage: &PrefixStage,
    groups: &[Group],
    planes: &mut [Plane],
    passed: &mut [u8],
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let planes = &mut planes[..groups.len() * stage.width];
    dispatch_compress_expand!(isa, encode_scalar(stage, groups, planes, passed), |m| {
        with_constant!(WIDTH = stage.width, in [1, 2, 3, 4] => encode_vector::<_, WIDTH>(m, *stage, groups, planes, passed, prefetch))
    })
}

fn encode_scalar(stage: &PrefixStage, groups: &[Group], planes: &mut [Plane], passed: &mut [u8]) -> usize {
    let mut count = 0;
    for (group, planes) in groups.iter().zip(planes.chunks_exact_mut(stage.width)) {
        let digits = group.map(|symbol| {
            let digit =
                stage.digits.get(usize::from(symbol.wrapping_sub(stage.base))).map_or(0, |&digit| digit);
            passed[count] = symbol;
            count += usize::from(digit == 0);
            digit
        });
        planes.iter_mut().enumerate().for_each(|(bit, plane)| *plane = plane_of(&digits, bit));
    }
    count
}

#[inline(always)]
fn encode_vector<M: CompressExpand, const WIDTH: usize>(
    m: M,
    stage: PrefixStage,
    groups: &[Group],
    planes: &mut [Plane],
    passed: &mut [u8],
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let (s, planes) = (m.simd(), planes.as_chunks_mut::<WIDTH>().0);
    let [mut early, mut late] =
        [0, 1].map(|which| Steps::take(std::array::from_mut(&mut prefetch[which]), groups.len()));
    for (group, planes) in groups.iter().zip(&mut *planes) {
        early.step(s);
        let digits = s.look_up_u8(stage.digits, s.sub_u8(s.load(group), s.splat_u8(stage.base)));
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
    count
}

/// How many digits are not 0.
pub(crate) fn count_named(isa: Isa, planes: &[Plane], width: usize) -> usize {
    dispatch!(isa, with_constant!(WIDTH = width, in [1, 2, 3, 4] => count_plain::<WIDTH>(planes)))
}

#[inline(always)]
fn count_plain<const WIDTH: usize>(planes: &[Plane]) -> usize {
    let mut count = 0;
    for planes in planes.as_chunks::<WIDTH>().0 {
        count += named(planes).count_ones() as usize;
    }
    count
}

/// A bit for each symbol of a group whose digit is not 0.
#[inline(always)]
pub(crate) fn named(planes: &[Plane]) -> u64 {
    let mut named = 0;
    for &plane in planes {
        named |= u64::from_le_bytes(plane);
    }
    named
}

/// Undoes [`encode`] for all of `groups`. `passed` has a group to spare. Counts the symbols taken from it.
pub(crate) fn decode(
    isa: Isa,
    stage: &PrefixStage,
    planes: &[Plane],
    passed: &[u8],
    groups: &mut [Group],
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let planes = &planes[..groups.len() * stage.width];
    dispatch_compress_expand!(isa, decode_scalar(stage, planes, passed, groups), |m| {
        with_constant!(WIDTH = stage.width, in [1, 2, 3, 4] => decode_vector::<_, WIDTH>(m, *stage, planes, passed, groups, prefetch))
    })
}

fn decode_scalar(stage: &PrefixStage, planes: &[Plane], passed: &[u8], groups: &mut [Group]) -> usize {
    let mut count = 0;
    for (group, planes) in groups.iter_mut().zip(planes.chunks_exact(stage.width)) {
        *group = [0; BYTES];
        planes.iter().enumerate().for_each(|(bit, &plane)| add_plane(plane, bit, group));
        *group = group.map(|digit| stage.symbols[usize::from(digit & 15)]);
        for index in set_bits(!named(planes)) {
            group[index] = passed[count];
            count += 1;
        }
    }
    count
}

#[inline(always)]
fn decode_vector<M: CompressExpand, const WIDTH: usize>(
    m: M,
    stage: PrefixStage,
    planes: &[Plane],
    passed: &[u8],
    groups: &mut [Group],
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let (s, mut count, mut fetch) = (m.simd(), 0, Steps::take(prefetch, groups.len()));
    for (group, planes) in groups.iter_mut().zip(planes.as_chunks::<WIDTH>().0) {
        fetch.step(s);
        let mut digits = s.splat(0);
        for (bit, &plane) in planes.iter().enumerate() {
            digits = s.or(digits, spread_plane(s, plane, bit));
        }
        let (pass, from) =
            (!named(planes), passed[count..].first_chunk().expect("there is a group to spare"));
        let others = m.expand_u8(from, pass, s.equal_u8(digits, s.splat(0)));
        s.store(group, s.or(s.look_up_bytes(stage.symbols, digits), others));
        count += pass.count_ones() as usize;
    }
    count
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    for width in 1..=4 {
        let digits = std::array::from_fn(|index| (index * 7 % (1 << width)) as u8);
        let stage =
            PrefixStage { width, base: 250, digits, symbols: std::array::from_fn(|digit| 17 * digit as u8) };
        cases.add(format!("encode a prefix stage of {width} bits"), move |isa, input, out| {
            let groups = input.bytes.as_chunks().0;
            let count = encode(
                isa,
                &stage,
                groups,
                bytemuck::cast_slice_mut(out.floats.as_chunks_mut::<2>().0),
                out.bytes,
                &mut [Prefetcher::after(input.bytes, 9000); 2],
            );
            out.bytes[count..].iter_mut().take(BYTES).for_each(|undefined| *undefined = 0);
            out.word = count as u64;
        });
        cases.add(format!("decode a prefix stage of {width} bits"), move |isa, input, out| {
            let planes = input.bytes.as_chunks().0;
            let count = decode(
                isa,
                &stage,
                planes,
                input.bytes,
                out.bytes.as_chunks_mut().0,
                &mut [Prefetcher::default(); 2],
            );
            out.word = (count + count_named(isa, planes, width)) as u64;
        });
    }
}
