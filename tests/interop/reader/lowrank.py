"""LOWRANK, and the product that RATE shares with it."""

import numpy as np

from .elements import saturate, to_elements


def read_dimensions(source, size):
    columns, rank = source.varint(), source.varint()
    assert size and columns and size % columns == 0
    rows = size // columns
    assert 1 <= rank <= 256 and rank * (rows + columns) <= size
    return rows, columns, rank


def product(lefts, rights):
    # A matrix product could reorder or fuse the operations, and round differently.
    total = np.float32(0)
    for left, right in zip(lefts, rights, strict=True):
        total = total + np.outer(left, right)
    return total.ravel()


def decoder(frame, side):
    if not side.left:
        return lambda payload, start, count: payload.array(frame.dtype, count)
    rows, columns, rank = read_dimensions(side, frame.size)
    scale = side.array("f4", 1)[0]
    lefts = side.array("f4", rank * rows).reshape(rank, rows)
    rights = side.array("f4", rank * columns).reshape(rank, columns)
    values = product(lefts, rights)
    if scale != 1:
        values = saturate(values * scale)
    return lambda payload, start, count: to_elements(values[start : start + count], frame.kind)
