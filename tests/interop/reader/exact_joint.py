"""EXACT's joint codes."""

from itertools import accumulate

import numpy as np

from .cursor import Cursor


def read_table(bits):
    short, long = bits.take(2), bits.take(2) + 4
    keys = list(accumulate(bits.folded(0) for _ in range(64)))
    assert 0 <= min(keys) <= max(keys) <= 31
    return short, long, np.argsort(keys, kind="stable")


def read_quotients(source, count):
    quotients = np.zeros(count, "u1")
    for level in range(15):
        reached = quotients == level
        quotients[reached] += source.flags(int(reached.sum()))
    return quotients


class JointCode:
    def __init__(self, bits, sign_bit):
        self.shift = bits.take(3)
        self.flips_signs = self.shift == 7
        if self.flips_signs:
            self.shift = sign_bit.bit_length() - 2
        self.short, self.long, self.orders = map(
            np.array, zip(*(read_table(bits) for _ in range(4)), strict=True)
        )

    def open_streams(self, payload, count):
        """Takes what follows a chunk's tiles, and returns its readers."""
        quotient_count = payload.varint()
        assert quotient_count <= count
        self.quotients = Cursor(read_quotients(payload, quotient_count).tobytes())
        self.escapes = Cursor(payload.rest())
        return [self.quotients, self.escapes]

    def read(self, source, below, scales):
        """The field below the top and the top field, given each element's scale."""
        tables = scales % 4
        short, long = self.short[tables], self.long[tables]
        places = 2 * (below.astype("i8") >> self.shift & 3) + source.flags(len(below))
        longer, heads = places >= short, 2 * places
        heads[longer] += source.flags(int(longer.sum()))
        places[longer] = (heads - short)[longer]
        longest = longer & (heads >= 16 - long)
        places[longest] += long[longest] * self.quotients.array("u1", int(longest.sum()))
        octaves, pairs = np.divmod(self.orders[tables, places % 64], 4)
        top = (scales // 4 + octaves - 11) % 256
        top[octaves == 0] = self.escapes.array("u1", int((octaves == 0).sum()))
        return below & (255 ^ 3 << self.shift) | pairs << self.shift, top
