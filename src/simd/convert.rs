//! Conversion between any two element encodings.

use super::cast::{self, Fit};
use super::dispatch::dispatch;
use super::{Isa, Store, update, with_standard_floats};
use crate::element::TypeEx;
use crate::error::{Result, ensure};

/// Elements converted at a time on the way through `f32`.
const BLOCK: usize = 512;

/// Converts the elements of `src` into `dst`, which must have room for exactly as many.
///
/// Floats round once, to nearest even, and overflow to infinity; E4M3, which has none, saturates and turns
/// infinity into NaN. Integers truncate toward zero and saturate, with NaN as 0. Anything but zero is true.
///
/// ```
/// use gradpack::TypeEx;
///
/// let floats: Vec<u8> = [-3.7f32, 1005.0].iter().flat_map(|x| x.to_le_bytes()).collect();
/// let mut bytes = [0; 2];
/// gradpack::convert(&floats, TypeEx::Float, &mut bytes, TypeEx::Int8)?;
/// assert_eq!(bytes, [-3i8 as u8, 127]);
/// # Ok::<(), gradpack::Error>(())
/// ```
pub fn convert(src: &[u8], from: TypeEx, dst: &mut [u8], to: TypeEx) -> Result<()> {
    let (len, spare) = (src.len() / from.width(), src.len() % from.width());
    ensure!(spare == 0, InvalidInput, "{} bytes are not a whole number of {from} elements", src.len());
    ensure!(
        Some(dst.len()) == len.checked_mul(to.width()),
        InvalidInput,
        "the output has {} bytes, but {len} {to} elements take {} each",
        dst.len(),
        to.width()
    );
    let store = Store::for_output(dst.len());
    let conversion = Conversion { isa: Isa::preferred()?, from, to, keep_finite: false, store };
    with_standard_floats(|| conversion.run(src, dst));
    Ok(())
}

/// A conversion of bytes at any alignment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    pub(crate) isa: Isa,
    pub(crate) from: TypeEx,
    pub(crate) to: TypeEx,
    /// Whether finite values saturate where they would overflow to infinity.
    pub(crate) keep_finite: bool,
    pub(crate) store: Store,
}

impl Conversion {
    /// The conversion between a tensor's own type and the one that its codec works in.
    pub(crate) fn keeping_finite(isa: Isa, from: TypeEx, to: TypeEx) -> Self {
        Self { isa, from, to, keep_finite: true, store: Store::Cached }
    }

    /// Whether `elements`, as its input or its output, can stand for the other too.
    pub(crate) fn is_needless(self, elements: &[u8]) -> bool {
        self.from == self.to && elements.as_ptr().addr().is_multiple_of(self.to.width())
    }

    pub(crate) fn run(self, src: &[u8], dst: &mut [u8]) {
        let Self { isa, from, to, store, .. } = self;
        if from == to {
            return update::copy(isa, src, dst, store);
        }
        if from.width() > 2 && from != TypeEx::Float && to.width() > 2 && to != TypeEx::Float {
            return between_wide_types(src, from, dst, to);
        }
        if let (TypeEx::Float, Ok(floats)) = (from, bytemuck::try_cast_slice(src)) {
            return self.write_floats(floats, dst);
        }
        if let (TypeEx::Float, Ok(floats)) = (to, bytemuck::try_cast_slice_mut(dst)) {
            return self.read_floats(src, floats, store);
        }
        let mut block = [0.0; BLOCK];
        for (src, dst) in src.chunks(BLOCK * from.width()).zip(dst.chunks_mut(BLOCK * to.width())) {
            let floats = &mut block[..src.len() / from.width()];
            self.read_floats(src, floats, Store::Cached);
            self.write_floats(floats, dst);
        }
    }

    fn read_floats(self, src: &[u8], floats: &mut [f32], store: Store) {
        let Self { isa, from, to, keep_finite, .. } = self;
        match from {
            _ if from.width() <= 2 => cast::widen(isa, src, from, None, floats, store),
            TypeEx::Float => bytemuck::cast_slice_mut(floats).copy_from_slice(src),
            TypeEx::Double if to == TypeEx::Float => {
                let limit = if keep_finite { f32::MAX } else { f32::INFINITY };
                dispatch!(isa, narrow_doubles(src, limit, floats));
            }
            _ => {
                for (bytes, float) in src.chunks_exact(from.width()).zip(floats) {
                    let number = Number::read(bytes, from);
                    *float = if to == TypeEx::Float { number.nearest_f32() } else { number.odd_f32() };
                }
            }
        }
    }

    fn write_floats(self, floats: &[f32], dst: &mut [u8]) {
        let Self { isa, to, keep_finite, .. } = self;
        match to {
            _ if to.width() <= 2 => {
                cast::narrow(isa, floats, to, keep_finite.then(|| Fit::saturating(to)), dst)
            }
            TypeEx::Float => dst.copy_from_slice(bytemuck::cast_slice(floats)),
            TypeEx::Double => dispatch!(isa, widen_floats(floats, dst)),
            _ => between_wide_types(bytemuck::cast_slice(floats), TypeEx::Float, dst, to),
        }
    }
}

// The compiler vectorises these two as they stand, at whatever level they are inlined into.
#[inline(always)]
fn narrow_doubles(src: &[u8], limit: f32, floats: &mut [f32]) {
    for (bytes, float) in src.as_chunks().0.iter().zip(floats) {
        let double = f64::from_le_bytes(*bytes);
        let overflows = (double as f32).abs() == f32::INFINITY && double.abs() != f64::INFINITY;
        *float = if overflows { limit.copysign(double as f32) } else { double as f32 };
    }
}

#[inline(always)]
fn widen_floats(floats: &[f32], dst: &mut [u8]) {
    for (float, bytes) in floats.iter().zip(dst.as_chunks_mut().0) {
        *bytes = f64::from(*float).to_le_bytes();
    }
}

fn between_wide_types(src: &[u8], from: TypeEx, dst: &mut [u8], to: TypeEx) {
    for (src, dst) in src.chunks_exact(from.width()).zip(dst.chunks_exact_mut(to.width())) {
        Number::read(src, from).write(dst, to);
    }
}

/// The exact value of an element of four or eight bytes.
#[derive(Clone, Copy)]
enum Number {
    Signed(i64),
    Unsigned(u64),
    Real(f64),
}

impl Number {
    #[inline(always)]
    fn read(bytes: &[u8], from: TypeEx) -> Self {
        use bytemuck::pod_read_unaligned as read;
        match from {
            TypeEx::Float => Self::Real(read::<f32>(bytes).into()),
            TypeEx::Double => Self::Real(read(bytes)),
            TypeEx::Int32 => Self::Signed(read::<i32>(bytes).into()),
            TypeEx::Int64 => Self::Signed(read(bytes)),
            TypeEx::Uint32 => Self::Unsigned(read::<u32>(bytes).into()),
            _ => Self::Unsigned(read(bytes)),
        }
    }

    #[inline(always)]
    fn write(self, bytes: &mut [u8], to: TypeEx) {
        macro_rules! saturate {
            ($int:ty) => {
                bytes.copy_from_slice(&<$int>::to_le_bytes(match self {
                    Self::Signed(x) => i128::from(x).clamp(<$int>::MIN.into(), <$int>::MAX.into()) as $int,
                    Self::Unsigned(x) => x.try_into().unwrap_or(<$int>::MAX),
                    Self::Real(x) => x as $int,
                }))
            };
        }
        match (to, self) {
            (TypeEx::Double, Self::Signed(x)) => bytes.copy_from_slice(&(x as f64).to_le_bytes()),
            (TypeEx::Double, Self::Unsigned(x)) => bytes.copy_from_slice(&(x as f64).to_le_bytes()),
            (TypeEx::Double, Self::Real(x)) => bytes.copy_from_slice(&x.to_le_bytes()),
            (TypeEx::Int32, _) => saturate!(i32),
            (TypeEx::Int64, _) => saturate!(i64),
            (TypeEx::Uint32, _) => saturate!(u32),
            _ => saturate!(u64),
        }
    }

    fn nearest_f32(self) -> f32 {
        match self {
            Self::Signed(x) => x as f32,
            Self::Unsigned(x) => x as f32,
            Self::Real(x) => x as f32,
        }
    }

    /// Rounds to the neighbour with an odd mantissa, after which a narrower cast rounds as if only once.
    fn odd_f32(self) -> f32 {
        let nearest = self.nearest_f32();
        let rounded = match self {
            Self::Signed(x) => (nearest.abs() as u128).cmp(&x.unsigned_abs().into()),
            Self::Unsigned(x) => (nearest as u128).cmp(&x.into()),
            Self::Real(x) if x.is_nan() => return nearest,
            Self::Real(x) => f64::from(nearest.abs()).total_cmp(&x.abs()),
        };
        f32::from_bits((nearest.to_bits() - u32::from(rounded.is_gt())) | u32::from(rounded.is_ne()))
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    cases.add("narrow from DOUBLE", |isa, input, out| {
        let len = input.bytes.len() / 8;
        let conversion = Conversion::keeping_finite(isa, TypeEx::Double, TypeEx::Float);
        conversion.run(&input.bytes[..8 * len], bytemuck::cast_slice_mut(&mut out.floats[..len]));
    });
    cases.add_memory_bound("widen to DOUBLE", |isa, input, out| {
        let len = input.floats.len() / 2;
        let conversion = Conversion::keeping_finite(isa, TypeEx::Float, TypeEx::Double);
        conversion.run(bytemuck::cast_slice(&input.floats[..len]), &mut out.bytes[..8 * len]);
    });
}
