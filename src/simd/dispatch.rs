//! Choosing an instruction set at run time.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use super::isa;
use crate::error::{Error, Result, error};

/// An instruction set that kernels can run on. Every level produces the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SimdLevel {
    /// Plain code, for any CPU.
    Scalar,
    /// x86-64 with AVX2, BMI2, FMA and F16C.
    Avx2,
    /// x86-64 with AVX-512 F, BW, CD, DQ and VL.
    Avx512,
    /// 64-bit Arm.
    Neon,
}

impl SimdLevel {
    const ALL: [Self; 4] = [Self::Scalar, Self::Avx2, Self::Avx512, Self::Neon];

    /// The levels that this CPU can run, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Isa::available().map(Isa::id)
    }

    /// The lower-case name, as `GRADPACK_SIMD` takes it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        }
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for SimdLevel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().replace('-', "");
        Self::ALL.into_iter().find(|level| level.name().eq_ignore_ascii_case(&name)).ok_or_else(|| {
            error!(InvalidInput, "unknown SIMD level {text:?}; the levels are scalar, avx2, avx512, neon")
        })
    }
}

/// An instruction set together with the proof that this CPU has it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(isa::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(isa::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(isa::Neon),
}

impl Isa {
    fn detect(id: SimdLevel) -> Option<Self> {
        match id {
            SimdLevel::Scalar => Some(Self::Scalar),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2 => isa::Avx2::try_new().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx512 => isa::Avx512::try_new().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            SimdLevel::Neon => isa::Neon::try_new().map(Self::Neon),
            _ => None,
        }
    }

    pub(crate) fn new(id: SimdLevel) -> Result<Self> {
        Self::detect(id).ok_or_else(|| {
            let names: Vec<_> = SimdLevel::available().map(SimdLevel::name).collect();
            error!(Unsupported, "this CPU lacks {id}; it has {}", names.join(", "))
        })
    }

    pub(crate) fn available() -> impl Iterator<Item = Self> {
        SimdLevel::ALL.into_iter().filter_map(Self::detect)
    }

    /// The level that `GRADPACK_SIMD` named when this was first called, or else the widest.
    pub(crate) fn preferred() -> Result<Self> {
        static FORCED: OnceLock<String> = OnceLock::new();
        let forced = FORCED
            .get_or_init(|| std::env::var_os("GRADPACK_SIMD").unwrap_or_default().to_string_lossy().into());
        if forced.trim().is_empty() {
            return Ok(Self::available().last().unwrap_or(Self::Scalar));
        }
        forced.parse().and_then(Self::new).map_err(|error| error.about("GRADPACK_SIMD"))
    }

    #[inline]
    pub(crate) fn for_compress_expand(self) -> CompressExpandIsa {
        match self {
            Self::Scalar => CompressExpandIsa::Scalar,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => CompressExpandIsa::Avx2(simd),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => match isa::Vbmi2::try_new(simd) {
                Some(vbmi2) => CompressExpandIsa::Vbmi2(vbmi2),
                None => isa::Avx2::try_new().map_or(CompressExpandIsa::Scalar, CompressExpandIsa::Avx2),
            },
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => CompressExpandIsa::Neon(simd),
        }
    }

    pub(crate) fn id(self) -> SimdLevel {
        match self {
            Self::Scalar => SimdLevel::Scalar,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => SimdLevel::Avx2,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => SimdLevel::Avx512,
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => SimdLevel::Neon,
        }
    }
}

/// The token with which an [`Isa`] compresses and expands bytes under a mask.
pub(crate) enum CompressExpandIsa {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(isa::Avx2),
    #[cfg(target_arch = "x86_64")]
    Vbmi2(isa::Vbmi2),
    #[cfg(target_arch = "aarch64")]
    Neon(isa::Neon),
}

/// Readies a closure for pulp. It becomes `FnOnce` by kind: any other kind goes through a shim that the
/// compiler stops inlining once the kernel is large, which strips the kernel of its target features.
#[inline(always)]
pub(crate) fn once<R>(kernel: impl FnOnce() -> R) -> impl FnOnce() -> R {
    #[repr(align(64))]
    struct CacheLine(#[expect(dead_code)] u8);

    #[inline(always)]
    move || {
        // Otherwise the stack is aligned to 16 bytes, and spilled registers straddle cache lines or a page.
        std::hint::black_box(&mut CacheLine(0));
        kernel()
    }
}

/// Evaluates `$scalar`, or `$vector` with `$simd` bound to the instruction set's [`isa::Simd`] token.
///
/// Every function and closure that `$vector` calls must be `#[inline(always)]`. One that is not gets
/// compiled without the target features and runs dozens of times slower, with no warning. For the same
/// reason, keep vector operations out of closures given to `map`, `fold` or `array::from_fn`.
///
/// Given one expression, it compiles that for each instruction set.
macro_rules! dispatch {
    ($isa:expr, $plain:expr) => {
        $crate::simd::dispatch::dispatch!($isa, $plain, |_simd| $plain)
    };
    ($isa:expr, $scalar:expr, |$simd:ident| $vector:expr) => {
        match $isa {
            $crate::simd::Isa::Scalar => $scalar,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $simd.vectorize($crate::simd::dispatch::once(
                #[inline(always)]
                move || $vector,
            )),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($simd) => $simd.vectorize($crate::simd::dispatch::once(
                #[inline(always)]
                move || $vector,
            )),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($simd) => $simd.vectorize($crate::simd::dispatch::once(
                #[inline(always)]
                move || $vector,
            )),
        }
    };
}

/// As [`dispatch`], with an [`isa::CompressExpand`] token. AVX-512 without VBMI2 runs the AVX2 kernel.
macro_rules! dispatch_compress_expand {
    ($isa:expr, $scalar:expr, |$token:ident| $vector:expr) => {
        match $isa.for_compress_expand() {
            $crate::simd::dispatch::CompressExpandIsa::Scalar => $scalar,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::dispatch::CompressExpandIsa::Avx2($token) => {
                $token.vectorize($crate::simd::dispatch::once(
                    #[inline(always)]
                    move || $vector,
                ))
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::dispatch::CompressExpandIsa::Vbmi2($token) => {
                $token.vectorize($crate::simd::dispatch::once(
                    #[inline(always)]
                    move || $vector,
                ))
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::dispatch::CompressExpandIsa::Neon($token) => {
                $token.vectorize($crate::simd::dispatch::once(
                    #[inline(always)]
                    move || $vector,
                ))
            }
        }
    };
}

pub(crate) use {dispatch, dispatch_compress_expand};
