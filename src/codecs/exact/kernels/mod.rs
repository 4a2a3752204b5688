//! The vector kernels that only `EXACT` uses.

pub(super) mod exponents;
pub(super) mod joint;
pub(super) mod periods;

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut crate::simd::kernel_case::KernelCases) {
    exponents::kernel_cases(cases);
    joint::kernel_cases(cases);
    periods::kernel_cases(cases);
}
