"""RATE's integer streams, and the rows of probabilities that they are coded under."""

import math
from collections import deque

from .cursor import Bits, Cursor

# By shape.
TAILS = [(0.636, 0.248, 5), (0.768, 0.214, 3), (1.023, 0.058, 3), (1.333, 0, 2)]
STOCHASTIC_TAILS = [(1, 0.21, 5), (1, 0.18, 3), (1, 0.05, 3), (1, 0, 2)]


class Row:
    def __init__(self, counts, shift):
        self.shift, self.escape = shift, len(counts) - 1
        # For each slot: its symbol, that symbol's count, and the slot less the symbol's start.
        self.slots = [(symbol, count, i) for symbol, count in enumerate(counts) for i in range(count)]


def read_counts(bits):
    escape = bits.take(4)
    counts, spare = [], 255 - escape
    for _ in range(escape):
        extra = bits.take(spare.bit_length())
        counts.append(extra + 1)
        spare -= extra
    assert escape >= 1 and spare >= 0
    return [*counts, spare + 1]


def built_in_counts(shape, rounding, context, shift):
    a, b, squarings = (STOCHASTIC_TAILS if rounding == 2 else TAILS)[shape]

    def tail(u):
        y = 1 + (a * u + b * u * u) / 2**squarings
        for _ in range(squarings):
            y *= y
        return 1 / y

    def chance(magnitude):
        if rounding == 2:
            mean = 0.84 * 2**context / 1024
            return mean * (tail((magnitude - 1) / mean) - tail(magnitude / mean))
        mean = 2 ** (context // 2) / 8 * (math.sqrt(2) if context % 2 else 1)
        return tail((magnitude - (0.5 if rounding == 1 else max(0.5 - 0.07 / mean, 0.25))) / mean)

    above = [math.floor(256 * chance((k << shift) + 1) + 0.5) for k in range(15)]
    escape = max(1, [*above, 0].index(0))
    above[escape:] = [0]
    for k in reversed(range(escape)):
        above[k] = min(max(above[k], above[k + 1] + 1), 255 - k)
    return [before - after for before, after in zip([256, *above], above, strict=False)]


def read_states(bits, count):
    widths = (16 + bits.take(4) for _ in range(count))
    return [(1 << width) + bits.take(width) for width in widths]


def take_pair(x, rows, symbols, first):
    x, slots = divmod(x, 65536)
    for i, slot in ((first + 1, slots >> 8), (first, slots & 255)):
        symbols[i], count, rank = rows[i].slots[slot]
        x = x * count + rank
    return x


def with_excesses(bits, places, rows, symbols, details):
    integers = [0] * len(rows)
    for i in places:
        excess = bits.golomb(rows[i].escape // 6) if symbols[i] == rows[i].escape else 0
        magnitude = ((symbols[i] + excess) << rows[i].shift) - (details[i] >> 1)
        assert magnitude <= 127
        integers[i] = -magnitude if details[i] & 1 else magnitude
    return integers


def read_integers(source, rows):
    """An integer for each of `rows`, which come in whole blocks."""
    bits, symbols, details = Bits(source), [0] * len(rows), [0] * len(rows)
    states = read_states(bits, 1 << bits.take(3))
    for start in range(0, len(rows), 64):
        for step in range(32):
            x = take_pair(states[step % len(states)], rows, symbols, start + 2 * step)
            states[step % len(states)] = x << 16 | source.uint(2) if x < 65536 else x
        states = states[32:] + states[:32]
    assert all(state >> 16 == 1 for state in states)
    sets = [states[start : start + 32] for start in range(0, len(states), 32)]
    held = b"".join((state % 65536).to_bytes(2, "little") for each in reversed(sets) for state in each)
    tail = Cursor(held + bytes(source.data[source.at :]))

    bits, blocks = Bits(tail), [range(start, start + 64) for start in range(len(rows) - 64, -1, -64)]
    for block in blocks:
        for j in range(4):
            for i in block:
                if symbols[i] and j <= rows[i].shift:
                    details[i] |= bits.take(1) << j
    integers = with_excesses(Bits(tail), (i for block in blocks for i in block), rows, symbols, details)
    source.take(max(0, tail.at - len(held)))
    return integers


def read_interleaved(source, rows):
    """The same from an interleaved stream."""
    bits, symbols, details = Bits(source), [0] * len(rows), [0] * len(rows)
    log_states = bits.take(3)
    lone = bits.golomb(2) if log_states else 0
    assert log_states <= 6 and 64 * lone <= len(rows)
    states, handed_over = read_states(bits, 1 << log_states), deque()
    for start in range(0, len(rows), 64):
        if start == len(rows) - 64 * lone:
            handed_over.extend(state % 65536 for state in states[1:])
            assert all(state >> 16 == 1 for state in states[1:])
            del states[1:]
        for step in range(48):
            lane, first = step % 32 % len(states), start + 4 * (step % 16)
            x = states[lane]
            if step < 32:
                x = take_pair(x, rows, symbols, first + 2 * (step // 16))
            else:
                for i in range(first, first + 4):
                    if symbols[i]:
                        x, details[i] = divmod(x, 2 << rows[i].shift)
            if x < 65536:
                x = x << 16 | (handed_over.popleft() if handed_over else source.uint(2))
            states[lane] = x
        states = states[32:] + states[:32]
    assert set(states) == {65536} and not handed_over
    return with_excesses(Bits(source), range(len(rows)), rows, symbols, details)
