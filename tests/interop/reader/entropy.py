"""The entropy codes that EXACT is built from."""

from itertools import accumulate

import numpy as np

from .cursor import Bits


def read_planes(source, count, width):
    groups, rest = divmod(count, 64)
    whole = source.flags(groups * width * 64).reshape(groups, width, 64)
    digits = np.zeros(count, "i8")
    for plane in range(width):
        digits += np.r_[whole[:, plane].ravel(), source.flags(rest)] * (1 << plane)
    return digits


def read_packed(source, count):
    varying, fixed = source.take(2)
    assert not varying & fixed
    # Depositing bits keeps their order, so digit d gives the dth smallest symbol.
    symbols = np.array([fixed | bits for bits in range(256) if not bits & ~varying], "u1")
    return symbols[read_planes(source, count, varying.bit_count())]


def read_bitmap(source, count):
    bits = Bits(source)
    form = bits.take(2)
    if form == 0:
        return source.flags(count)
    listed = np.zeros(count, bool)
    if entries := bits.golomb(2):
        order, at = bits.take(4), -1
        for _ in range(entries):
            at += bits.golomb(order) + 1
            assert at < count
            listed[at] = True
    return {1: listed, 2: ~listed, 3: np.logical_xor.accumulate(listed)}[form]


def read_prefix_stages(bits):
    """A prefix code's table: for each stage, the symbols that its digits name from 1 on."""
    base = bits.take(8)
    return [[base + bits.take(4) for _ in range((2 << bits.take(2)) - 1)] for _ in range(bits.take(3))]


def read_prefix_coded(source, count, table):
    symbols, unnamed = np.zeros(count, "u1"), np.arange(count)
    for names in table:
        digits = read_planes(source, len(unnamed), len(names).bit_length())
        symbols[unnamed] = np.array([0, *names])[digits] % 256
        unnamed = unnamed[digits == 0]
    symbols[unnamed] = source.array("u1", len(unnamed))
    return symbols


class RansModel:
    def __init__(self, bits):
        precision, self.escape = bits.take(3) + 5, bits.take(8)
        implied, end = bits.golomb(1), bits.golomb(2) + 1
        frequencies, width = [], 0
        while len(frequencies) < end:
            width += bits.folded(1)
            assert 0 <= width <= precision
            if width == 0:
                frequencies += [0] * (bits.golomb(0) + 1)
            else:
                stored = (width - 1) // 2
                frequencies.append(((1 << stored) + bits.take(stored)) << (width - 1 - stored))
        assert implied <= 255 and len(frequencies) == end <= 255 and 0 < sum(frequencies) < 1 << precision
        frequencies += [0] * (255 - end)
        frequencies.insert(implied, (1 << precision) - sum(frequencies))
        assert frequencies[self.escape]
        self.counts = [frequency << (12 - precision) for frequency in frequencies]
        self.firsts = [0, *accumulate(self.counts)]
        self.owners = np.repeat(range(256), self.counts).tolist()

    def read_stream(self, source, count):
        literal_count, log_states = divmod(source.varint(), 8)
        literals = source.array("u1", literal_count)
        states = source.array("u4", 1 << log_states).tolist()
        assert log_states <= 6 and all(2**15 <= state < 2**31 for state in states)
        symbols = np.empty(count, "u1")
        for i in range(count):
            lane = i % len(states)
            quotient, slot = divmod(states[lane], 4096)
            symbols[i] = symbol = self.owners[slot]
            state = self.counts[symbol] * quotient + slot - self.firsts[symbol]
            states[lane] = state << 16 | source.uint(2) if state < 2**15 else state
        escaped = symbols == self.escape
        assert set(states) == {2**15} and escaped.sum() == literal_count
        symbols[escaped] = literals
        return symbols.tobytes()
