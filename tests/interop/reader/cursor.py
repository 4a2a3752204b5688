"""Reading bytes and bit strings in order."""

import numpy as np


class Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    @property
    def left(self):
        return len(self.data) - self.at

    def take(self, count):
        assert 0 <= count <= self.left, "truncated"
        self.at += count
        return self.data[self.at - count : self.at]

    def rest(self):
        return self.take(self.left)

    def finish(self):
        assert not self.left, "unused bytes"

    def uint(self, size=1):
        return int.from_bytes(self.take(size), "little")

    def varint(self):
        number = 0
        for shift in range(0, 70, 7):
            byte = self.uint()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        assert byte < 0x80 and number < 2**64
        return number

    def shape(self):
        rank = self.uint()
        assert rank <= 32
        return [self.varint() for _ in range(rank)]

    def array(self, dtype, count):
        return np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype)

    def flags(self, count):
        """`count` bits, lowest first, from whole bytes."""
        return np.unpackbits(self.array("u1", ceil_div(count, 8)), count=count, bitorder="little").view(bool)

    def codes(self, count, width):
        """`count` numbers of `width` bits each, from whole bytes."""
        return self.flags(count * width).reshape(count, width) @ (1 << np.arange(width))


class Bits:
    """A bit string. It takes bytes only as it needs them, so dropping it skips the padding."""

    def __init__(self, source):
        self.source, self.held, self.count = source, 0, 0

    def take(self, width):
        while self.count < width:
            self.held |= self.source.uint() << self.count
            self.count += 8
        self.held, field = divmod(self.held, 1 << width)
        self.count -= width
        return field

    def golomb(self, order):
        width = order
        while not self.take(1):
            width += 1
        assert width <= 24
        return (1 << width) + self.take(width) - (1 << order)

    def folded(self, order):
        return unfold(self.golomb(order))


def unfold(number):
    return (number >> 1) ^ -(number & 1)


def ceil_div(a, b):
    return -(-a // b)
