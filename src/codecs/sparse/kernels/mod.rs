//! The vector kernels that only the sparse codecs use.

pub(super) mod select;
pub(super) mod threshold;

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    select::kernel_cases(cases);
    threshold::kernel_cases(cases);
}
