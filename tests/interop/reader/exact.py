"""docs/format/exact.md and entropy.md"""

import math
from itertools import islice

import numpy as np

from .wire import DTYPES, BitString, Cursor, unwrap

FLOATS = ["FLOAT", "BFLOAT16", "FLOAT16", "DOUBLE"]
DEFAULT_SIEVES = [[1, 0, 2], [-1, 3, -2], [-3, 4, -4], [-5, 5, -6, -7, -8, 6, -9]]


def planes(cursor, n, width):
    groups = [np.zeros(0, int)]
    for size in [min(64, n - start) for start in range(0, n, 64)]:
        groups.append(sum((cursor.fields(size, 1) << p for p in range(width)), np.zeros(size, int)))
    return np.concatenate(groups)


def packed(cursor, n):
    varying, fixed = cursor.take(2)
    places = [bit for bit in range(8) if varying >> bit & 1]
    digits = planes(cursor, n, len(places))
    return sum(((digits >> p & 1) << bit for p, bit in enumerate(places)), np.full(n, fixed))


def bitmap(cursor, n):
    bits = BitString(cursor)
    form = bits.field(2)
    if form == 0:
        return cursor.fields(n, 1) == 1
    count = bits.golomb(2)
    order = count and bits.field(4)
    listed = np.zeros(n, bool)
    listed[np.cumsum([bits.golomb(order) + 1 for _ in range(count)], dtype=int) - 1] = True
    return [listed, ~listed, np.cumsum(listed) % 2 == 1][form - 1]


def read_sieves(bits):
    base = bits.field(8)
    return [[base + bits.field(4) for _ in range((2 << bits.field(2)) - 1)] for _ in range(bits.field(3))]


def cascade(cursor, n, sieves):
    symbols, waiting = np.zeros(n, int), np.arange(n)
    for named in sieves:
        digits = planes(cursor, len(waiting), len(named).bit_length())
        symbols[waiting] = np.array([0, *named])[digits] % 256
        waiting = waiting[digits == 0]
    symbols[waiting] = cursor.items(len(waiting), "UINT8")
    return symbols


def read_model(bits):
    precision, escape, implied, end = bits.field(3) + 5, bits.field(8), bits.golomb(1), bits.golomb(2) + 1
    frequencies, width = [], 0
    while len(frequencies) < end:
        width += bits.folded(1)
        b = (width - 1) // 2
        frequencies += [(2**b + bits.field(b)) << (width - 1 - b)] if width else [0] * (bits.golomb(0) + 1)
    frequencies += [0] * (255 - end)
    frequencies.insert(implied, 2**precision - sum(frequencies))
    return escape, [frequency << (12 - precision) for frequency in frequencies]


def stream(cursor, escape, counts):
    owners, firsts = np.repeat(np.arange(256), counts).tolist(), np.cumsum([0, *counts]).tolist()
    n, symbols = cursor.varint(), []
    if n:
        literal_count, s = divmod(cursor.varint(), 8)
        literals, states = iter(cursor.take(literal_count)), [cursor.number(4) for _ in range(2**s)]
        for i in range(n):
            high, slot = divmod(states[i % 2**s], 4096)
            symbol = owners[slot]
            state = counts[symbol] * high + slot - firsts[symbol]
            states[i % 2**s] = state if state >= 2**15 else state << 16 | cursor.number(2)
            symbols.append(next(literals) if symbol == escape else symbol)
        assert set(states) == {2**15}
    return iter(symbols)


def read_side(frame, field_count):
    """The sections as (start, row length, column scales), the cascades by field, and the models by field."""
    if not frame.side:
        return (
            ([(0, 128, None)], {field_count - 1: DEFAULT_SIEVES}, {})
            if frame.kind in FLOATS
            else ([], {}, {})
        )
    bits, sections, start, coders = BitString(Cursor(frame.side)), [], 0, {1: {}, 2: {}}
    for index in range(bits.golomb(1)):
        start += index and bits.field(16) + (bits.golomb(2) << 16)
        row_len, columns = bits.golomb(9) + 64, None
        if bits.field(1):
            order = bits.field(3)
            columns = np.array([bits.folded(order) + 126 for _ in range(row_len)])
        sections.append((start, row_len, columns))
    for field in range(field_count):
        if coder := bits.field(2):
            coders[coder][field] = (read_sieves if coder == 1 else read_model)(bits)
    return sections, coders[1], coders[2]


def predictions(cursor, sections, first, n):
    start, row_len, columns = [section for section in sections if section[0] <= first][-1]
    rows, places = divmod((first - start) % row_len + np.arange(n), row_len)
    bits, d = BitString(cursor), 2 if columns is None else 0
    scales = [bits.field(10 - d)]
    if rows[-1]:
        order = bits.field(3)
        scales += [bits.folded(order) for _ in range(rows[-1])]
    return ((np.cumsum(scales) << d)[rows] % 1024 + (0 if columns is None else columns[places])) >> 2


def join(fields, kind):
    *low, below, top = [0, *fields.astype("u8")]
    if kind in ("FLOAT", "BFLOAT16"):
        high = below >> 7 << 15 | top << 7 | below & 0x7F
    elif kind == "FLOAT16":
        high = (below & 4) << 5 | (top & 31) << 2 | below & 3
    elif kind == "DOUBLE":
        e10 = top >> 7
        middle = (below >> 5 & 1 ^ e10) << 2 | (below >> 4 & 1 ^ e10) << 1 | below >> 6 & 1 ^ e10
        high = below >> 7 << 15 | e10 << 14 | middle << 11 | (top & 0x7F) << 4 | below & 15
    width = DTYPES[kind].itemsize
    if kind in FLOATS:
        words = sum(field << 8 * i for i, field in enumerate([*low[1:], high]))
        return words.astype(f"<u{width}").view(DTYPES[kind])
    elements = fields.T.astype("u1").copy().view(DTYPES[kind]).ravel()
    if kind in ("INT16", "INT32", "INT64"):
        return np.where(elements < 0, elements ^ np.iinfo(DTYPES[kind]).max, elements)
    return elements


def blocks(frame, cursor, span):
    field_count = 3 if frame.kind == "FLOAT16" else DTYPES[frame.kind].itemsize
    sections, cascades, models = read_side(frame, field_count)
    streams = {}
    if models:
        data = cursor.take(cursor.number(4) - 4)
        streams, cursor = {field: stream(cursor, *model) for field, model in models.items()}, Cursor(data)
    parts = []
    for first in span[::8192]:
        n, header = min(8192, span.stop - first), cursor.number(math.ceil((1 + 2 * field_count) / 8))
        kept = ~bitmap(cursor, n) if header & 1 else np.ones(n, bool)
        negative = bitmap(cursor, n) if header & 1 and frame.kind in FLOATS else np.zeros(n, bool)
        fields, m = np.zeros((field_count, n), int), int(kept.sum())
        for field in range(field_count if m else 0):
            mode = header >> (1 + 2 * field) & 3
            if mode == 0:
                fields[field, kept] = cursor.items(m, "UINT8")
            elif mode == 1 and field in streams:
                fields[field, kept] = list(islice(streams[field], m))
            elif mode == 1:
                fields[field, kept] = cascade(cursor, m, cascades[field])
            else:
                places = np.flatnonzero(kept)[bitmap(cursor, m) if mode == 3 else ...]
                fields[field, places] = packed(cursor, len(places))
        if m and sections:
            fields[-1, kept] = (fields[-1] + predictions(cursor, sections, first, n))[kept] % 256
        if negative.any():
            fields[-2, negative] = 4 if frame.kind == "FLOAT16" else 0x80
        parts.append(join(fields, frame.kind))
    assert not cursor.rest
    return np.concatenate(parts)


def exact(frame, cursor, span):
    dtype = DTYPES[frame.kind]
    if len(cursor.rest) == len(span) * dtype.itemsize:
        return cursor.items(len(span), frame.kind)
    form = cursor.number(1)
    if form == 0:
        return blocks(frame, cursor, span)
    palette = cursor.items(cursor.number(1) + 1, frame.kind) if form == 3 else None
    data = unwrap(cursor.take(len(cursor.rest)), 2)
    if form == 2:
        folded = np.frombuffer(data, f"<u{dtype.itemsize}")
        return np.cumsum(folded >> 1 ^ -(folded & 1), dtype=folded.dtype).view(dtype)
    return np.frombuffer(data, dtype) if form == 1 else palette[np.frombuffer(data, "u1")]
