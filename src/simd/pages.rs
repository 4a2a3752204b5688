//! Large buffers in huge pages.

/// `len` zeros, which take memory only as they are touched. `None` if there is too little.
pub(crate) fn zeroed_bytes(len: usize) -> Option<Vec<u8>> {
    let mut bytes = bytemuck::try_zeroed_vec(len).ok()?;
    advise_huge_pages(&mut bytes);
    Some(bytes)
}

/// Faulting a buffer in by small pages takes longer than coding it. Many distributions give huge ones only on request.
#[cfg(target_os = "linux")]
pub(super) fn advise_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let len = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: these are whole pages within `memory`, and the advice changes no value. A refusal does no harm.
        unsafe { libc::madvise(memory.as_mut_ptr().byte_add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn advise_huge_pages<T>(_: &mut [T]) {}
