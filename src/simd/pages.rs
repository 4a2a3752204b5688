//! Large buffers in huge pages.

/// `len` zeros, which take memory only as they are touched. `None` if there is too little.
pub(crate) fn zeroed_bytes(len: usize) -> Option<Vec<u8>> {
    let mut bytes = bytemuck::try_zeroed_vec(len).ok()?;
    advise_huge_pages(&mut bytes);
    Some(bytes)
}

/// Faulting a buffer in by small pages takes longer than coding it. Many distributions give huge ones only on request.
#[cfg(target_os = "linux")]
fn advise_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let len = bytes.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: these are whole pages within `bytes`, and the advice changes no value. A refusal does no harm.
        unsafe { libc::madvise(bytes[skipped..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: &mut [u8]) {}
