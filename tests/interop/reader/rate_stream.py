"""RATE's integer streams, and the rows of probabilities that they are coded under."""

import math
from collections import deque

from .cursor import Bits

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


def read_block(states, rows, next_word):
    """The symbols and details of 64 integers."""
    symbols, details = [0] * 64, [0] * 64
    for step in range(48):
        lane, first = step % 32 % len(states), 4 * (step % 16)
        x = states[lane]
        if step < 32:
            first += 2 * (step // 16)
            x, slots = divmod(x, 65536)
            for i, slot in ((first + 1, slots >> 8), (first, slots & 255)):
                symbols[i], count, rank = rows[i].slots[slot]
                x = x * count + rank
        else:
            for i in range(first, first + 4):
                if symbols[i]:
                    x, details[i] = divmod(x, 2 << rows[i].shift)
        states[lane] = x << 16 | next_word() if x < 65536 else x
    if len(states) == 64:
        states[:] = states[32:] + states[:32]
    return zip(symbols, details, strict=True)


def read_integers(source, rows):
    """An integer for each of `rows`, which come in whole blocks."""
    bits, blocks = Bits(source), len(rows) // 64
    log_states = bits.take(3)
    lone = bits.golomb(2) if log_states else 0
    assert log_states <= 6 and lone <= blocks
    states = []
    for _ in range(1 << log_states):
        width = 16 + bits.take(4)
        states.append((1 << width) + bits.take(width))

    coded, handed_over = [], deque()

    def next_word():
        return handed_over.popleft() if handed_over else source.uint(2)

    for block in range(blocks):
        if block == blocks - lone:
            handed_over.extend(state % 65536 for state in states[1:])
            assert all(state >> 16 == 1 for state in states[1:])
            del states[1:]
        coded += read_block(states, rows[64 * block : 64 * block + 64], next_word)
    assert set(states) == {65536} and not handed_over

    bits, integers = Bits(source), []
    for (symbol, detail), row in zip(coded, rows, strict=True):
        if symbol == row.escape:
            symbol += bits.golomb(row.escape // 6)
        magnitude = (symbol << row.shift) - (detail >> 1)
        assert magnitude <= 127
        integers.append(-magnitude if detail & 1 else magnitude)
    return integers
