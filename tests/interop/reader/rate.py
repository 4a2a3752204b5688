"""RATE."""

import numpy as np

from . import lowrank
from .cursor import Bits, Cursor, ceil_div
from .elements import read_values, saturate, to_elements
from .entropy import read_planes
from .rate_stream import Row, built_in_counts, read_counts, read_integers, read_interleaved

RAW, ZEROS, NANS, OFFSET, PALETTE = range(5)
HAS_ROWS, HAS_PROFILE, HAS_FACTORS, CODED = 0x10, 0x20, 0x40, 0x80


def read_offsets(source):
    columns, bits = source.varint(), Bits(source)
    centre, order = bits.take(3), bits.take(2)
    offsets = np.array([bits.folded(order) - centre for _ in range(columns)])
    assert columns >= 1 and abs(offsets).max() <= 12
    return offsets


def read_levels(bits, blocks):
    runs, level, levels = bits.golomb(0) + 1, bits.take(6), []
    order = min(15, max(1, blocks // runs // 2).bit_length() - 1)
    for _ in range(runs - 1):
        levels += [level] * (bits.golomb(order) + 1)
        distance, down = divmod(bits.golomb(1), 2)
        level += -(distance + 1) if down else distance + 1
    assert len(levels) < blocks
    return np.array(levels + [level] * (blocks - len(levels)))


def apply_patches(payload, elements):
    at = -1
    while payload.left:
        skip, stored = divmod(payload.varint(), 2)
        at += skip + 1
        assert at < len(elements)
        elements[at : at + 1] = payload.array(elements.dtype, 1) if stored else 0
    return elements


class QuantiserHeader:
    def __init__(self, source, mode, version):
        shape, rounding = mode & 3, mode >> 2 & 3
        assert mode & CODED and (rounding != 3 or version >= 3)
        self.read_integers = read_integers if version >= 3 else read_interleaved
        self.unit, self.lowered, self.coarse = (21, 0, 2) if rounding == 2 else (9, 3, 1)
        self.step = source.array("f4", 1)[0]
        assert 0 < self.step < np.inf
        self.outward = np.float32(source.array("i1", 1)[0]) / 256 * self.step
        self.offsets = read_offsets(source) if mode & HAS_PROFILE else np.array([0])
        self.rows, bits = [], Bits(source)
        for context in range(16):
            shift = {2: max(context, 12) - 12, 3: 0}.get(rounding, max(context, 8) // 2 - 4)
            stored = mode & HAS_ROWS and bits.take(1)
            counts = read_counts(bits) if stored else built_in_counts(shape, rounding, context, shift)
            self.rows.append(Row(counts, shift))

    def read_values(self, payload, start, count):
        """A coded chunk up to its patches."""
        levels = read_levels(Bits(payload), ceil_div(count, 64))
        assert 0 <= levels.min() <= levels.max() <= self.unit + 37
        planes = np.maximum(0, levels - self.unit - 4) // 2
        lows = [read_planes(payload, min(64, count - 64 * i), int(p)) for i, p in enumerate(planes)]

        # From here on there is an entry for each value, and for the filling of a short block.
        levels, planes = levels.repeat(64), planes.repeat(64)
        offsets = self.offsets[(start + np.arange(len(levels))) % len(self.offsets)]
        contexts = np.minimum(15, np.maximum(0, levels - 2 * planes - self.lowered + offsets) // self.coarse)
        contexts[count:] = 0
        high = np.zeros_like(levels)
        if levels.any():
            high[levels > 0] = self.read_integers(payload, [self.rows[it] for it in contexts[levels > 0]])

        q = (((high << planes) - (1 << planes) // 2)[:count] + np.concatenate(lows)).astype("f4")
        values = q * self.step + np.where(q > 0, self.outward, -self.outward)
        return saturate(np.where(q == 0, 0, values))


def read_product(source, size, version):
    rows, columns, rank = lowrank.read_dimensions(source, size)
    count = rank * (rows + columns)
    assert count <= 2**26
    gains = read_values(source, "BFLOAT16", rank)
    coded = Cursor(source.take(source.varint()))
    values = QuantiserHeader(coded, coded.uint(), version).read_values(coded, 0, count)
    vectors = apply_patches(coded, values).reshape(rank, rows + columns)
    return lowrank.product(vectors[:, :rows] * gains[:, None], vectors[:, rows:])


def read_header(frame, source):
    mode = source.uint()
    if mode == RAW:
        return lambda payload, start, count: payload.array(frame.dtype, count)
    if mode in (ZEROS, NANS):
        value = 0 if mode == ZEROS else np.nan
        return lambda payload, start, count: to_elements(np.full(count, value, "f4"), frame.kind)
    offset = palette = product = None
    if frame.version >= 2 and mode in (OFFSET, PALETTE):
        numbers = source.array("f4", source.uint() + 1 if mode == PALETTE else 1)
        assert np.isfinite(numbers).all()
        offset, palette = (numbers[0], None) if mode == OFFSET else (None, numbers)
        quantiser = QuantiserHeader(source, source.uint(), frame.version)
    else:
        quantiser = QuantiserHeader(source, mode, frame.version)
        product = read_product(source, frame.size, frame.version) if mode & HAS_FACTORS else None

    def decode(payload, start, count):
        values = quantiser.read_values(payload, start, count)
        if product is not None:
            values += product[start : start + count]
        if offset is not None:
            values += offset
        if palette is not None:
            whole = np.clip(values, -128, 127).astype(int)
            values = palette[np.minimum(np.where(whole < 0, -2 * whole - 1, 2 * whole), len(palette) - 1)]
        return apply_patches(payload, to_elements(values, frame.kind))

    return decode


def decoder(frame, side):
    if side.left:
        return read_header(frame, side)
    assert len(frame.chunks) <= 1
    return lambda payload, start, count: read_header(frame, payload)(payload, start, count)
