//! Running in the standard floating-point mode, whatever the caller's is.
//!
//! Trainers turn on flush-to-zero for speed. Under it, subnormals read and round as zero, so one frame would
//! decode in two ways and replicas would part.

/// Runs `work` with subnormals kept and rounding to nearest, and then restores this thread's mode.
pub(crate) fn with_standard_floats<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(Option<control::Word>);

    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.into_iter().for_each(control::write);
        }
    }

    let _restore = Restore(
        Some(control::read())
            .filter(|&mode| mode != control::STANDARD)
            .inspect(|_| control::write(control::STANDARD)),
    );
    // The compiler knows of no modes, and could otherwise move arithmetic across their change.
    std::hint::black_box(std::hint::black_box(work)())
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u32;
    /// MXCSR with every exception masked.
    pub(super) const STANDARD: Word = 0x1F80;
    /// Sticky flags, which record past exceptions and steer nothing.
    const FLAGS: Word = 0x3F;

    pub(super) fn read() -> Word {
        let mut word: Word = 0;
        // SAFETY: this writes only `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word & !FLAGS
    }

    pub(super) fn write(word: Word) {
        // SAFETY: `word` is the mode that Rust assumes, or the one in which the caller was already running.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }

    #[cfg(test)]
    pub(super) const FLUSHING: Word = STANDARD | 0x8040;
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u64;
    pub(super) const STANDARD: Word = 0;

    pub(super) fn read() -> Word {
        let word;
        // SAFETY: this only reads a register that any program may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: `word` is the mode that Rust assumes, or the one in which the caller was already running.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }

    #[cfg(test)]
    pub(super) const FLUSHING: Word = 1 << 24;
}

/// PyTorch sets the mode on no other CPU.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub(super) type Word = u8;
    pub(super) const STANDARD: Word = 0;

    pub(super) fn read() -> Word {
        STANDARD
    }

    pub(super) fn write(_: Word) {}
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[test]
fn subnormals_are_kept_inside_and_the_caller_s_mode_returns() {
    let halved = || std::hint::black_box(std::hint::black_box(f32::MIN_POSITIVE) / 2.0).to_bits();
    control::write(control::FLUSHING);
    let results = [halved(), with_standard_floats(halved), halved()];
    control::write(control::STANDARD);
    assert_eq!(results, [0, 1 << 22, 0]);
}
