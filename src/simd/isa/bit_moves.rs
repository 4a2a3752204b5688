//! Gathering and scattering the bits of a word under a mask.

use super::{BYTES, ByteOps, CompressExpand, Simd};

/// BMI2's `pext` and `pdep` where the CPU runs them quickly, and otherwise the same by moving bytes.
#[derive(Clone, Copy)]
pub(crate) struct BitMoves<M> {
    bytes: M,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    native: bool,
}

/// AMD's families 15h to 18h, which end with Zen 2, take hundreds of cycles for either instruction.
#[cfg(target_arch = "x86_64")]
fn has_quick_instructions() -> bool {
    static QUICK: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *QUICK.get_or_init(|| {
        let signature = std::arch::x86_64::__cpuid(1).eax;
        !(0x15..=0x18).contains(&((signature >> 8 & 0xF) + (signature >> 20 & 0xFF)))
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn has_quick_instructions() -> bool {
    false
}

impl<M: CompressExpand> BitMoves<M> {
    #[inline(always)]
    pub(crate) fn new(bytes: M) -> Self {
        Self { bytes, native: M::HAS_QUICK_BIT_MOVES || has_quick_instructions() }
    }

    /// The bits that `mask` selects, moved down next to each other.
    #[inline(always)]
    pub(crate) fn extract(self, bits: u64, mask: u64) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.native {
            // SAFETY: every x86-64 token proves BMI2.
            return unsafe { std::arch::x86_64::_pext_u64(bits, mask) };
        }
        let (s, mut kept) = (self.bytes.simd(), [0; BYTES]);
        self.bytes.compress_u8(&bytemuck::cast(s.spread_bits_u8(bits)), mask, &mut kept);
        s.top_bits_u8(s.load(&kept)) & u64::MAX.unbounded_shr(mask.count_zeros())
    }

    /// The lowest bits, moved up to the places that `mask` selects.
    #[inline(always)]
    pub(crate) fn deposit(self, bits: u64, mask: u64) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.native {
            // SAFETY: every x86-64 token proves BMI2.
            return unsafe { std::arch::x86_64::_pdep_u64(bits, mask) };
        }
        let s = self.bytes.simd();
        s.top_bits_u8(self.bytes.expand_u8(
            &bytemuck::cast(s.spread_bits_u8(bits)),
            mask,
            s.spread_bits_u8(mask),
        ))
    }
}

#[test]
fn moving_bytes_gives_what_the_instructions_do() {
    use crate::simd::dispatch::dispatch_compress_expand;
    use crate::simd::random::mix;

    for (bits, mask) in (0..200).map(|i| (mix(i), [0, !0, mix(!i), mix(!i) | mix(i << 9)][i as usize % 4])) {
        let places = (0..64).filter(|place| mask >> place & 1 == 1).enumerate();
        let expected = places.fold([0, 0], |[down, up], (nth, place)| {
            [down | (bits >> place & 1) << nth, up | (bits >> nth & 1) << place]
        });
        for isa in crate::simd::Isa::available() {
            let moved = dispatch_compress_expand!(isa, expected, |bytes| {
                let moves = BitMoves { bytes, native: false };
                [moves.extract(bits, mask), moves.deposit(bits, mask)]
            });
            assert_eq!(moved, expected);
        }
    }
}
