"""docs/format/rate.md and lowrank.md"""

import math
from bisect import bisect_right
from itertools import accumulate

import numpy as np

from .wire import BitString, Cursor, largest, to_elements

TAILS = [(0.636, 0.248, 5), (0.768, 0.214, 3), (1.023, 0.058, 3), (1.333, 0, 2)]
STOCHASTIC_TAILS = [(1, 0.21, 5), (1, 0.18, 3), (1, 0.05, 3), (1, 0, 2)]


def without_infinities(values):
    return values.clip(-largest("FLOAT"), largest("FLOAT"))


def product(left, right, span):
    rows, columns = divmod(np.array(span), right.shape[1])
    return sum((a[rows] * b[columns] for a, b in zip(left, right, strict=True)), np.zeros(len(span), "f4"))


def lowrank(frame, cursor, span):
    if not frame.side:
        return cursor.items(len(span), frame.kind)
    side = Cursor(frame.side)
    columns, rank, scale = side.varint(), side.varint(), side.items(1, "FLOAT")[0]
    left, right = (side.items(rank * n, "FLOAT").reshape(rank, n) for n in (frame.size // columns, columns))
    values = product(left, right, span)
    return values if scale == 1 else without_infinities(values * scale)


def built_in_row(family, shape, c, shift):
    """The first slot of each symbol, and then 256."""
    a, b, h = (STOCHASTIC_TAILS if family == 2 else TAILS)[shape]

    def tail(u):
        y = 1 + (a * u + b * u * u) / 2**h
        for _ in range(h):
            y *= y
        return 1 / y

    def chance(m):
        if family == 2:
            mean = 0.84 * 2**c / 1024
            return mean * (tail((m - 1) / mean) - tail(m / mean))
        mean = 2 ** (c // 2) / 8 * (math.sqrt(2) if c % 2 else 1)
        return tail((m - (0.5 if family == 1 else max(0.5 - 0.07 / mean, 0.25))) / mean)

    above = [math.floor(256 * chance(k * 2**shift + 1) + 0.5) for k in range(15)]
    above = [*above[: max(1, [*above, 0].index(0))], 0]
    for k in reversed(range(len(above) - 1)):
        above[k] = min(max(above[k], above[k + 1] + 1), 255 - k)
    return [0] + [256 - count for count in above]


def stored_row(bits):
    escape = bits.field(4)
    spare, counts = 255 - escape, []
    for _ in range(escape):
        counts.append(bits.field(spare.bit_length()) + 1)
        spare -= counts[-1] - 1
    return [0, *accumulate(counts), 256]


class Coding:
    def __init__(self, mode, cursor):
        shape, family = mode & 3, mode >> 2 & 3
        self.unit, self.lowered, self.coarse = (21, 0, 2) if family == 2 else (9, 3, 1)
        self.shifts = [max(c, 12) - 12 if family == 2 else max(c, 8) // 2 - 4 for c in range(16)]
        self.step, self.centroid = cursor.items(1, "FLOAT")[0], cursor.items(1, "INT8")[0]
        self.offsets = np.zeros(1, int)
        if mode & 32:
            columns, bits = cursor.varint(), BitString(cursor)
            centre, order = bits.field(3), bits.field(2)
            self.offsets = np.array([bits.folded(order) - centre for _ in range(columns)])
        bits = BitString(cursor)
        self.rows = [
            stored_row(bits)
            if mode & 16 and bits.field(1)
            else built_in_row(family, shape, c, self.shifts[c])
            for c in range(16)
        ]

    def integers(self, cursor, contexts):
        bits = BitString(cursor)
        n = 1 << bits.field(3)
        lone = bits.golomb(2) if n > 1 else 0
        states = [2 ** (width := 16 + bits.field(4)) + bits.field(width) for _ in range(n)]
        symbols, details, spare_words = [0] * len(contexts), [0] * len(contexts), []
        for block in range(0, len(contexts), 64):
            if block == len(contexts) - 64 * lone:
                spare_words, n = [state % 65536 for state in states[1:]], 1
                states[1:] = [state >> 16 << 16 for state in states[1:]]
            for t in range(48):
                x, first = states[t % 32 % n], block + 4 * (t % 16)
                if t < 32:
                    first += t // 16 * 2
                    x, slots = x >> 16, [(first + 1, x >> 8 & 255), (first, x & 255)]
                    for i, slot in slots:
                        row = self.rows[contexts[i]]
                        symbol = symbols[i] = bisect_right(row, slot) - 1
                        x = x * (row[symbol + 1] - row[symbol]) + slot - row[symbol]
                else:
                    for i in filter(symbols.__getitem__, range(first, first + 4)):
                        x, details[i] = divmod(x, 2 << self.shifts[contexts[i]])
                if x < 65536:
                    x = x << 16 | (spare_words.pop(0) if spare_words else cursor.number(2))
                states[t % 32 % n] = x
            if n == 64:
                states = states[32:] + states[:32]
        assert set(states) == {65536}
        bits, tops = BitString(cursor), []
        for c, symbol, detail in zip(contexts, symbols, details, strict=True):
            escape = len(self.rows[c]) - 2
            symbol += bits.golomb(escape // 6) if symbol == escape else 0
            tops.append(((symbol << self.shifts[c]) - (detail >> 1)) * (-1 if detail & 1 else 1))
        return np.array(tops)

    def values(self, cursor, span):
        blocks, bits = math.ceil(len(span) / 64), BitString(cursor)
        runs, level, levels = bits.golomb(0) + 1, bits.field(6), []
        for _ in range(runs - 1):
            levels += [level] * (bits.golomb(min(15, max(1, blocks // runs // 2).bit_length() - 1)) + 1)
            d = bits.golomb(1)
            level += (d // 2 + 1) * (-1 if d % 2 else 1)
        levels = np.repeat(levels + [level] * (blocks - len(levels)), 64)[: len(span)]
        p, low = np.maximum(0, levels - self.unit - 4) // 2, np.zeros(len(span), int)
        for start in range(0, len(span), 64):
            for plane in range(p[start]):
                low[start : start + 64] += cursor.fields(min(64, len(span) - start), 1) << plane
        offsets = self.offsets[np.array(span) % len(self.offsets)]
        contexts = np.minimum(15, np.maximum(0, levels - 2 * p - self.lowered + offsets) // self.coarse)
        contexts, tops = contexts[levels > 0].tolist(), np.zeros(len(span), int)
        if contexts:
            tops[levels > 0] = self.integers(cursor, contexts + [0] * (-len(contexts) % 64))[: len(contexts)]
        q = ((tops << p) + low - (1 << p) // 2).astype("f4")
        outward = np.float32(self.centroid / 256) * self.step
        return without_infinities(np.where(q == 0, 0, q * self.step + np.sign(q) * outward))


def patched(cursor, values, kind):
    elements, at = to_elements(values, kind), -1
    while cursor.rest:
        skipped, is_literal = divmod(cursor.varint(), 2)
        at += skipped + 1
        elements[at] = cursor.items(1, kind)[0] if is_literal else 0
    return elements


def read_factors(header, size):
    columns, rank = header.varint(), header.varint()
    gains, rows = header.items(rank, "BFLOAT16").astype("f4"), size // columns
    coded = Cursor(header.take(header.varint()))
    values = Coding(coded.number(1), coded).values(coded, range(rank * (rows + columns)))
    vectors = patched(coded, values, "FLOAT").reshape(rank, -1)
    return vectors[:, :rows] * gains[:, None], vectors[:, rows:]


def rate(frame, cursor, span):
    header = Cursor(frame.side) if frame.side else cursor
    mode = header.number(1)
    if mode < 128:
        return (
            np.full(len(span), [0, np.nan][mode - 1], "f4") if mode else cursor.items(len(span), frame.kind)
        )
    coding = Coding(mode, header)
    factors = read_factors(header, frame.size) if mode & 64 else None
    values = coding.values(cursor, span)
    return patched(cursor, values + product(*factors, span) if factors else values, frame.kind)
