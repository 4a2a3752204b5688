"""docs/format/sparse.md"""

import math

import numpy as np

from .wire import MASK, TYPES, Cursor, largest


def sparse_positions(cursor, count, n):
    if count in (0, n):
        return np.arange(count)
    b = (n // count).bit_length() - 1
    high_bits = count + ((n - 1) >> b)
    if math.ceil(count * b / 8) + math.ceil(high_bits / 8) >= math.ceil(n / 8):
        return np.flatnonzero(cursor.bits(n))
    low = cursor.fields(count, b)
    return ((np.flatnonzero(cursor.bits(high_bits)) - np.arange(count)) << b) + low


def sparse_values(cursor, count):
    if count == 0:
        return []
    form = cursor.number(1)
    if form < 0x40:
        return cursor.items(count, TYPES[form]).astype("f4")
    m = cursor.items(1, "FLOAT")[0]
    if form < 0x80:
        items = cursor.items(count, TYPES[form - 0x40]).astype("f8")
        return items * (float(m) / largest(TYPES[form - 0x40])) if np.isfinite(m) else np.nan
    values = np.where(cursor.bits(count)[:count], -m, m)
    return np.where(cursor.bits(count)[:count], np.nan, values) if form == 0x81 else values


def scatter(cursor, positions, n):
    values = np.zeros(n, "f4")
    values[positions] = sparse_values(cursor, len(positions))
    return values


def entries(frame, cursor, span):
    return scatter(cursor, sparse_positions(cursor, cursor.varint(), len(span)), len(span))


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & MASK
    return x ^ x >> 31


def randk(frame, cursor, span):
    if cursor.number(1) == 1:
        return entries(frame, cursor, span)
    side = Cursor(frame.side)
    key, k = side.number(8), side.varint()
    starts = [(j * frame.size + key % k) // k for j in range(k + 1)]
    drawn = [starts[j] + (mix(key + j) * (starts[j + 1] - starts[j]) >> 64) for j in range(k)]
    return scatter(cursor, [position - span.start for position in drawn if position in span], len(span))
