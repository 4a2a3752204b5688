"""THRESHOLD, TOPK and RANDK."""

import numpy as np

from .cursor import ceil_div
from .elements import KINDS, largest, read_values, to_elements

ITEM_TYPES = {"FLOAT8", "INT8", "FLOAT16", "FLOAT", "BFLOAT16", "E4M3", "E5M2"}


def read_positions(source, entries, count):
    if entries in (0, count):
        return np.arange(entries)
    width = (count // entries).bit_length() - 1
    high_bytes = ceil_div(entries + ((count - 1) >> width), 8)
    if ceil_div(entries * width, 8) + high_bytes < ceil_div(count, 8):
        low = source.codes(entries, width)
        high = np.flatnonzero(source.flags(8 * high_bytes))
        assert len(high) == entries
        positions = ((high - np.arange(entries)) << width) + low
    else:
        positions = np.flatnonzero(source.flags(8 * ceil_div(count, 8)))
    assert len(positions) == entries and positions[-1] < count and (np.diff(positions) > 0).all()
    return positions


def read_kept(source, entries):
    if entries == 0:
        return np.empty(0, "f4")
    form = source.uint()
    magnitude = source.array("f4", 1)[0] if form >= 0x40 else None
    if form in (0x80, 0x81):
        assert np.isfinite(magnitude)
        values = np.where(source.flags(entries), -magnitude, magnitude)
        if form == 0x81:
            values[source.flags(entries)] = np.nan
        return values
    kind = KINDS[form & ~0x40]
    assert kind in ITEM_TYPES
    items = read_values(source, kind, entries)
    if magnitude is None:
        return items
    if not np.isfinite(magnitude):
        return np.full(entries, np.nan, "f4")
    return (items.astype("f8") * (float(magnitude) / (127 if kind == "INT8" else largest(kind)))).astype("f4")


def scatter(source, positions, count, kind):
    values = np.zeros(count, "f4")
    values[positions] = read_kept(source, len(positions))
    return to_elements(values, kind)


def read_list(source, count, kind):
    entries = source.varint()
    assert entries <= count
    return scatter(source, read_positions(source, entries, count), count, kind)


def list_decoder(frame, side):
    side.rest()
    return lambda payload, start, count: read_list(payload, count, frame.kind)


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def randk_decoder(frame, side):
    key, k = side.uint(8), side.varint()
    assert min(frame.size, 1) <= k <= frame.size
    starts = [(j * frame.size + key % k) // k for j in range(k + 1)] if k else []
    drawn = [starts[j] + (mix(key + j) * (starts[j + 1] - starts[j]) >> 64) for j in range(k)]

    def decode(payload, start, count):
        form = payload.uint()
        if form == 1:
            return read_list(payload, count, frame.kind)
        assert form == 0
        return scatter(payload, [at - start for at in drawn if 0 <= at - start < count], count, frame.kind)

    return decode
