//! Floats of eight bits, one value at a time.

/// An 8-bit float format: a sign, an exponent and `mantissa_bits`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Minifloat {
    pub(crate) mantissa_bits: u32,
    pub(crate) bias: u32,
    pub(crate) largest: f32,
    /// The code of infinity. A format without one saturates finite values and turns infinity into NaN.
    pub(crate) infinity: Option<u8>,
}

impl Minifloat {
    pub(crate) const FLOAT8: Self = Self { mantissa_bits: 4, bias: 3, largest: 15.5, infinity: Some(0x70) };
    pub(crate) const E4M3: Self = Self { mantissa_bits: 3, bias: 7, largest: 448.0, infinity: None };
    pub(crate) const E5M2: Self = Self { mantissa_bits: 2, bias: 15, largest: 57344.0, infinity: Some(0x7C) };

    /// What every NaN encodes as, whatever its sign.
    pub(crate) const NAN: u8 = 0x7F;

    /// The highest code, less its sign, that is not NaN.
    pub(crate) const fn top_code(self) -> u8 {
        match self.infinity {
            Some(code) => code,
            None => Self::NAN - 1,
        }
    }

    /// The bits of the `f32` that equals this format's least normal value.
    pub(crate) const fn least_normal_bits(self) -> u32 {
        (128 - self.bias) << 23
    }

    /// The distance between subnormal values.
    pub(crate) const fn subnormal_step(self) -> f32 {
        f32::from_bits(self.least_normal_bits() - (self.mantissa_bits << 23))
    }

    /// Rounds to nearest, ties to even.
    pub(crate) fn encode(self, value: f32) -> u8 {
        if value.is_nan() || (value.is_infinite() && self.infinity.is_none()) {
            return Self::NAN;
        }
        let magnitude = value.abs().to_bits();
        let dropped = 23 - self.mantissa_bits;
        let code = if magnitude < self.least_normal_bits() {
            (value.abs() / self.subnormal_step()).round_ties_even() as u32
        } else {
            let rebased = magnitude - self.least_normal_bits() + (1 << 23);
            (rebased + (1 << (dropped - 1)) - 1 + ((rebased >> dropped) & 1)) >> dropped
        };
        code.min(self.top_code().into()) as u8 | (u8::from(value.is_sign_negative()) << 7)
    }

    /// The exact value of a code.
    pub(crate) fn decode(self, code: u8) -> f32 {
        let unsigned = code & 0x7F;
        let magnitude = if unsigned > self.top_code() {
            f32::from_bits(0x7FC0_0000)
        } else if Some(unsigned) == self.infinity {
            f32::INFINITY
        } else if unsigned >> self.mantissa_bits == 0 {
            f32::from(unsigned) * self.subnormal_step()
        } else {
            f32::from_bits(
                (u32::from(unsigned) << (23 - self.mantissa_bits)) + self.least_normal_bits() - (1 << 23),
            )
        };
        f32::from_bits(magnitude.to_bits() | (u32::from(code & 0x80) << 24))
    }
}
