//! Magnitudes as fixed-point logarithms.

/// A [`Log`]'s units in an octave.
pub(super) const OCTAVE: i32 = 64;
/// Levels are half an octave apart.
pub(super) const LEVEL: i32 = OCTAVE / 2;
/// A base-2 logarithm in 64ths.
pub(super) type Log = i16;

/// Within about a unit. Zero gives a number far below that of any `f32`.
#[inline]
pub(super) fn log_of(magnitude: f32) -> Log {
    // A sum of no values is -0.
    let magnitude = magnitude.abs();
    // The bits of a subnormal are its value in units of 2^-149.
    let is_small = magnitude < f32::MIN_POSITIVE;
    let bits = if is_small { magnitude.to_bits() as i32 as f32 } else { magnitude }.to_bits() as i32;
    let (octaves, fraction) = ((bits >> 23) - 127 - 149 * i32::from(is_small), bits >> 11 & 4095);
    // A parabola bends the straight line between two powers of two into the logarithm.
    let bent = fraction + ((fraction * (4096 - fraction) * 11) >> 17);
    (octaves * OCTAVE + ((bent + 32) >> 6)) as Log
}

#[test]
fn logs_are_within_a_unit_from_subnormals_up() {
    for bits in (1..f32::MAX.to_bits()).step_by(100_003) {
        let value = f32::from_bits(bits);
        assert!((f64::from(log_of(value)) - 64.0 * f64::from(value).log2()).abs() < 1.2, "{value}");
    }
    assert!(log_of(0.0) < log_of(f32::from_bits(1)) - 2000);
}
