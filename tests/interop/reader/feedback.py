"""Saved error feedback."""

import math

from xxhash import xxh3_64_intdigest

from .cursor import Cursor


def read_feedback(data):
    assert Cursor(data[-8:]).uint(8) == xxh3_64_intdigest(data[:-8]), "damaged state"
    source = Cursor(data[:-8])
    magic, version = source.take(4), source.uint(1)
    assert magic == b"\x89GPS" and version in (1, 2)
    steps = source.uint(8)
    assert source.array("f8", 1)[0] > 0
    _seed = source.uint(8) if version > 1 else 0
    residuals = {}
    while source.left:
        key = source.take(source.varint()).decode()
        shape = source.shape()
        assert key not in residuals
        residuals[key] = read_residual(source, math.prod(shape), version).reshape(shape)
    return steps, residuals


def read_residual(source, length, version):
    _threshold = source.array("f8", 1)
    residual, momentum, _kept = (source.array("f4", source.varint()) for _ in range(3))
    assert len(residual) == length and len(momentum) in (0, length)
    if version > 1:
        squares, gradient_norm = source.array("f8", 2)
        assert math.isclose(squares, (residual.astype("f8") ** 2).sum(), rel_tol=1e-3) and gradient_norm >= 0
    return residual
