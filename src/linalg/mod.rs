//! Matrix products and subspace iteration, for the low-rank codecs.
//!
//! Every sum has a fixed order and nothing is fused, so results are the same on every CPU.

mod gram;
mod matrix;
mod orthonormal;
pub(crate) mod product;
pub(crate) mod sides;
pub(crate) mod subspace;

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    gram::kernel_cases(cases);
    matrix::kernel_cases(cases);
    product::kernel_cases(cases);
}
