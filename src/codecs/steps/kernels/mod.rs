//! Bitmaps of elements. Bit `i % 64` of word `i / 64` belongs to element `i`, and bits past the last are 0.

mod locate;
mod marks;
mod places;
mod scan;

pub(super) use locate::{Bitmaps, Locate};
pub(super) use marks::compare;
pub(super) use places::{invert, nonzero, scatter};
pub(super) use scan::{Scan, ScanRoom};

pub(super) use crate::entropy::bitmap::kernels::count;

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    use super::format::code::{Code, ExponentField, with_code};
    use super::format::model::Classes;
    use crate::element::TypeEx;

    let digest = |words: &[u64]| words.iter().fold(0u64, |hash, word| hash.rotate_left(1) ^ word);
    for type_ex in [TypeEx::E4m3, TypeEx::Bfloat16, TypeEx::Float, TypeEx::Double] {
        let by = (ExponentField::of(type_ex), Classes([3, 9, 127, 200]));
        cases.add(format!("compare and scan {type_ex}"), move |isa, input, out| {
            with_code!(T = type_ex => {
                let old: Vec<T> = bytemuck::pod_collect_to_vec(input.bytes);
                let (mut new, mut changed) = (old.clone(), vec![0; old.len().div_ceil(64)]);
                new.iter_mut().step_by(97).for_each(|code| *code ^= 1 << (*code % T::BITS as T));
                compare(isa, [&old, &new], 0, &mut changed);
                let (mut idle, mut ranks) = (vec![0; changed.len()], vec![0; 5 * old.len()]);
                let (steps, exponents) = (&mut vec![0; old.len()], &mut vec![0; old.len()]);
                let mut scan = Scan::new(by, true, ScanRoom { ranks: &mut ranks, steps, exponents, idle: &mut idle });
                scan.add(isa, [&old, &new]);
                let (count, classes) = (scan.count, scan.classes());
                let numbers = classes.iter().flat_map(|(part, size)| ranks[part.clone()].iter().chain([size])).chain(&idle);
                let changes = steps[..count].iter().zip(&*exponents).map(|(step, &exponent)| step.widen() ^ u64::from(exponent));
                out.word = digest(&changed) ^ digest(&Vec::from_iter(numbers.map(|&it| u64::from(it)).chain(changes)));
            });
        });
        cases.add(format!("locate {type_ex}"), move |isa, input, out| {
            with_code!(T = type_ex => {
                let old: Vec<T> = bytemuck::pod_collect_to_vec(input.bytes);
                let (bits, idle) = ([input.bytes, &[0; 24]].concat(), vec![1 << 9; old.len() / 4096 + 1]);
                let (places, codes) = (&mut vec![0; old.len()], &mut vec![0; old.len()]);
                let (cursors, inverted) = ([0, 3, 13, 8, 63], [false, true, false, false, false]);
                let mut state = Locate::new(Bitmaps { bits: &bits, cursors, inverted, idle: &idle }, places, codes);
                state.add(isa, (&old, 0), by);
                let (cursors, count) = (state.bitmaps.cursors, state.count);
                out.word = places[..count].iter().map(|&place| u64::from(place)).sum::<u64>() ^ digest(&cursors.map(|at| at as u64));
            });
        });
    }
    cases.add_memory_bound("scatter", |isa, input, out| {
        let (elements, len) = (input.bytes.as_chunks::<2>().0, input.floats.len() as u32);
        scatter(isa, &Vec::from_iter((0..len).step_by(3)), elements, out.bytes.as_chunks_mut().0);
    });
}
