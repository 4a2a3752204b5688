"""Saved error feedback."""

import math

from xxhash import xxh3_64_intdigest

from .cursor import Cursor


def read_feedback(data):
    assert Cursor(data[-8:]).uint(8) == xxh3_64_intdigest(data[:-8]), "damaged state"
    source = Cursor(data[:-8])
    assert source.take(5) == b"\x89GPS\x01"
    steps = source.uint(8)
    assert source.array("f8", 1)[0] > 0
    residuals = {}
    while source.left:
        key = source.take(source.varint()).decode()
        shape = source.shape()
        _threshold = source.array("f8", 1)
        residual, momentum, _kept = (source.array("f4", source.varint()) for _ in range(3))
        assert key not in residuals and len(momentum) in (0, math.prod(shape))
        residuals[key] = residual.reshape(shape)
    return steps, residuals
