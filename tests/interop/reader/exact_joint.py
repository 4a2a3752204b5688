"""EXACT's joint codes."""

from itertools import accumulate

import numpy as np

from .cursor import Bits


def read_table(bits):
    short, long = bits.take(2), bits.take(2) + 4
    keys = list(accumulate(bits.folded(0) for _ in range(64)))
    assert 0 <= min(keys) <= max(keys) <= 31
    return short, long, np.argsort(keys, kind="stable")


def read_quotients(source, count):
    bits, quotients = Bits(source), np.zeros(count, "i8")
    for i in range(count):
        while not bits.take(1):
            quotients[i] += 1
    return quotients % 16


class JointCode:
    def __init__(self, bits):
        self.shift = bits.take(3)
        assert self.shift < 7
        self.short, self.long, self.orders = map(
            np.array, zip(*(read_table(bits) for _ in range(4)), strict=True)
        )

    def read(self, source, below, scales):
        """The field below the top and the top field, given each element's scale."""
        tables = scales % 4
        short, long = self.short[tables], self.long[tables]
        places = 2 * (below.astype("i8") >> self.shift & 3) + source.flags(len(below))
        longer, heads = places >= short, 2 * places
        heads[longer] += source.flags(int(longer.sum()))
        places[longer] = (heads - short)[longer]
        longest = longer & (heads >= 16 - long)
        places[longest] += long[longest] * read_quotients(source, int(longest.sum()))
        octaves, pairs = np.divmod(self.orders[tables, places % 64], 4)
        top = (scales // 4 + octaves - 11) % 256
        top[octaves == 0] = source.array("u1", int((octaves == 0).sum()))
        return below & (255 ^ 3 << self.shift) | pairs << self.shift, top
