"""NOOP and the casts."""

import numpy as np

from .elements import read_values, to_elements


def decoder(frame, side):
    side.rest()

    def decode(payload, start, count):
        if frame.codec in ("NOOP", frame.kind):
            return payload.array(frame.dtype, count)
        values = read_values(payload, frame.codec, count)
        if frame.codec == "FLOAT16" and payload.left:
            exponent = int(payload.array("i2", 1)[0])
            assert -126 <= exponent <= 127
            values *= np.float32(2.0**exponent)
        return to_elements(values, frame.kind)

    return decode
