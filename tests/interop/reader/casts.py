"""NOOP and the casts."""

import numpy as np

from .cursor import Cursor
from .elements import TYPES, read_values, to_elements

INTEGERS = ("INT8", "UINT8", "INT16")


def read_scale(payload, codec):
    exponent = int(payload.array("i2", 1)[0])
    if exponent == -32768 and codec in INTEGERS:
        return np.float32("nan")
    assert -126 <= exponent <= 127
    return np.float32(2.0**exponent)


def decoder(frame, side):
    forced = len(side.rest()) > 0
    width = np.dtype(TYPES[frame.kind if frame.codec == "NOOP" else frame.codec]).itemsize
    passes = frame.version > 1 and frame.dtype.itemsize <= width and not forced
    may_be_scaled = frame.codec != "BFLOAT16" if frame.version > 1 else frame.codec == "FLOAT16"

    def decode(payload, start, count):
        if passes or frame.codec in ("NOOP", frame.kind):
            return payload.array(frame.dtype, count)
        items, kind = Cursor(payload.take(count * width)), frame.codec
        if not (may_be_scaled and payload.left):
            return to_elements(read_values(items, kind, count), frame.kind)
        scale = read_scale(payload, kind)
        if kind == "UINT8":
            kind = ("UINT8", "INT8")[payload.uint()]
        return to_elements(read_values(items, kind, count) * scale, frame.kind)

    return decode
