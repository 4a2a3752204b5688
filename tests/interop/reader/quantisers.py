"""QUANT, SIGN, and the scaled small floats."""

import ml_dtypes
import numpy as np

from .cursor import Cursor, ceil_div
from .elements import TYPES, to_elements


def integers(bits, divisor):
    half = 1 << (bits - 1)
    return bits, np.r_[:half, -half:0].astype("f4"), ml_dtypes.bfloat16, divisor


def floats(bits, element, scale):
    return bits, np.arange(1 << bits, dtype="u1").view(element).astype("f4"), scale, 1


# By format byte: the bits of a code, each code's value, the type of a scale, and what divides the scale.
FORMATS = {
    "QUANT": {bits: integers(bits, 2 ** (bits - 1)) for bits in range(2, 9)}
    | {0x10 + bits: integers(bits, 2 ** (bits - 1) - 1) for bits in range(2, 9)},
    "SIGN": {0x21: (1, np.array([1, -1], "f4"), ml_dtypes.bfloat16, 1)},
    "E4M3": {0x3A: floats(8, TYPES["E4M3"], "f4")},
    "E5M2": {0x3B: floats(8, TYPES["E5M2"], "f4")},
    "MXFP4": {0x49: floats(4, ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu)},
    "MXFP8": {
        0x4A: floats(8, TYPES["E4M3"], ml_dtypes.float8_e8m0fnu),
        0x4B: floats(8, TYPES["E5M2"], ml_dtypes.float8_e8m0fnu),
    },
}


class Heading:
    def __init__(self, source, codec):
        self.bits, self.code_values, self.scale_type, self.divisor = FORMATS[codec][source.uint()]
        self.run = source.varint()
        assert self.run >= 1

    def read_factors(self, source):
        """The scales run to the end, in the side information as in a chunk."""
        scales = source.array(self.scale_type, source.left // np.dtype(self.scale_type).itemsize)
        assert len(scales) >= 1
        return scales.astype("f4") / np.float32(self.divisor)


def decoder(frame, side):
    shared = Heading(side, frame.codec) if side.left else None
    shared_factors = shared.read_factors(side) if shared else None

    def decode(payload, start, count):
        row = None
        if not shared:
            payload = Cursor(data := payload.rest())
            if frame.version > 1 and data[0] == 0xFF:
                payload.take(1)
                row = payload.varint()
                assert row >= 1
        heading = shared or Heading(payload, frame.codec)
        values = heading.code_values[payload.codes(count, heading.bits)]
        if shared:
            assert start % 16 == 0
            factors = shared_factors
            groups = np.arange(start, start + count, dtype="u8") // heading.run % len(factors)
        else:
            factors, row = heading.read_factors(payload), min(row or count, count)
            rows, columns = np.divmod(np.arange(count, dtype="u8"), row)
            groups = rows * ceil_div(row, heading.run) + columns // heading.run
            assert len(factors) == groups[-1] + 1 and not payload.left
        return to_elements(values * factors[groups], frame.kind)

    return decode
