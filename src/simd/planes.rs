//! Byte planes: byte `p` of every element, for each `p` in turn.

use super::Isa;
use super::dispatch::dispatch;
use super::isa::{LANES, Simd};

const GROUP: usize = 4 * LANES;

/// Lays the `width` planes of `elements` end to end in `planes`.
pub(crate) fn split(isa: Isa, elements: &[u8], width: usize, planes: &mut [u8]) {
    assert!(elements.len() == planes.len() && elements.len().is_multiple_of(width));
    dispatch!(isa, split_scalar(elements, width, planes, 0), |s| match width {
        2 => split_vector::<_, 2>(s, elements, planes),
        4 => split_vector::<_, 4>(s, elements, planes),
        _ => split_scalar(elements, width, planes, 0),
    });
}

/// Undoes [`split`].
pub(crate) fn join(isa: Isa, planes: &[u8], width: usize, elements: &mut [u8]) {
    assert!(elements.len() == planes.len() && elements.len().is_multiple_of(width));
    dispatch!(isa, join_scalar(planes, width, elements, 0), |s| match width {
        2 => join_vector::<_, 2>(s, planes, elements),
        4 => join_vector::<_, 4>(s, planes, elements),
        _ => join_scalar(planes, width, elements, 0),
    });
}

fn split_scalar(elements: &[u8], width: usize, planes: &mut [u8], first: usize) {
    let count = elements.len() / width;
    for plane in 0..width {
        let bytes = planes[plane * count + first..][..count - first].iter_mut();
        bytes
            .zip(elements[first * width..].chunks_exact(width))
            .for_each(|(byte, element)| *byte = element[plane]);
    }
}

fn join_scalar(planes: &[u8], width: usize, elements: &mut [u8], first: usize) {
    let count = elements.len() / width;
    for plane in 0..width {
        let bytes = planes[plane * count + first..][..count - first].iter();
        bytes
            .zip(elements[first * width..].chunks_exact_mut(width))
            .for_each(|(byte, element)| element[plane] = *byte);
    }
}

#[inline(always)]
fn split_vector<S: Simd, const WIDTH: usize>(s: S, elements: &[u8], planes: &mut [u8]) {
    let count = elements.len() / WIDTH;
    for (index, group) in elements.chunks_exact(GROUP * WIDTH).enumerate() {
        let mut vectors = [s.splat(0); 4];
        for (vector, bytes) in vectors.iter_mut().zip(group.chunks_exact(LANES * WIDTH)) {
            s.prefetch_ahead(&bytes[0]);
            *vector = match WIDTH {
                2 => s.widen_u16(bytemuck::pod_read_unaligned(bytes)),
                _ => bytemuck::pod_read_unaligned(bytes),
            };
        }
        for plane in 0..WIDTH {
            let mut bytes = vectors;
            for vector in &mut bytes {
                *vector = s.and(s.shr(*vector, 8 * plane as u32), s.splat(0xFF));
            }
            planes[plane * count + index * GROUP..][..GROUP].copy_from_slice(&s.narrow_u8(bytes));
        }
    }
    split_scalar(elements, WIDTH, planes, count - count % GROUP);
}

#[inline(always)]
fn join_vector<S: Simd, const WIDTH: usize>(s: S, planes: &[u8], elements: &mut [u8]) {
    let count = elements.len() / WIDTH;
    for (index, out) in elements.chunks_exact_mut(GROUP * WIDTH).enumerate() {
        let mut vectors = [s.splat(0); WIDTH];
        for (plane, vector) in vectors.iter_mut().enumerate() {
            *vector = s.load(&planes[plane * count + index * GROUP..][..GROUP].as_chunks::<GROUP>().0[0]);
        }
        for _ in 0..WIDTH.ilog2() {
            let mixed = vectors;
            for pair in 0..WIDTH / 2 {
                [vectors[2 * pair], vectors[2 * pair + 1]] =
                    s.interleave::<1>(mixed[pair], mixed[pair + WIDTH / 2]);
            }
        }
        // Interleaving stays within quarters, so each quarter of the planes has filled one of every vector.
        for (quarter, out) in
            out.as_chunks_mut::<16>().0.as_chunks_mut::<WIDTH>().0[..4].iter_mut().enumerate()
        {
            for (out, vector) in out.iter_mut().zip(vectors) {
                *out = bytemuck::cast::<_, [[u8; 16]; 4]>(vector)[quarter];
            }
        }
    }
    join_scalar(planes, WIDTH, elements, count - count % GROUP);
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    for width in [2, 4] {
        cases.add(format!("split {width} planes"), move |isa, input, out| {
            split(isa, input.bytes, width, out.bytes)
        });
        cases.add(format!("join {width} planes"), move |isa, input, out| {
            join(isa, input.bytes, width, out.bytes)
        });
    }
}
