"""What docs/format.md says of numbers, element types and byte stages, and the bit strings of entropy.md."""

import math
import zlib

import lz4.block
import ml_dtypes
import numpy as np
import zstandard

# In the order of their codes.
NUMPY_NAMES = {
    **{"FLOAT8": ml_dtypes.float8_e3m4, "INT8": "i1", "UINT8": "u1", "FLOAT16": "<f2", "INT16": "<i2"},
    **{"UINT16": "<u2", "FLOAT": "<f4", "DOUBLE": "<f8", "BFLOAT16": ml_dtypes.bfloat16},
    **{"E4M3": ml_dtypes.float8_e4m3fn, "E5M2": ml_dtypes.float8_e5m2},
    **{"INT32": "<i4", "UINT32": "<u4", "INT64": "<i8", "UINT64": "<u8", "BOOL": "u1"},
}
TYPES = list(NUMPY_NAMES)
DTYPES = {kind: np.dtype(name) for kind, name in NUMPY_NAMES.items()}
MASK = 2**64 - 1


class Cursor:
    def __init__(self, data):
        self.rest = data

    def take(self, count):
        assert count <= len(self.rest), "cut short"
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self, width):
        return int.from_bytes(self.take(width), "little")

    def varint(self):
        byte = self.number(1)
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7

    def items(self, count, kind):
        return np.frombuffer(self.take(count * DTYPES[kind].itemsize), DTYPES[kind])

    def bits(self, count):
        return np.unpackbits(self.items(math.ceil(count / 8), "UINT8"), bitorder="little")

    def fields(self, count, width):
        return self.bits(count * width)[: count * width].reshape(count, width) @ (1 << np.arange(width))


class BitString:
    """Reads from a cursor, and leaves it after the padding."""

    def __init__(self, cursor):
        self.cursor, self.pending, self.count = cursor, 0, 0

    def field(self, width):
        while self.count < width:
            self.pending |= self.cursor.number(1) << self.count
            self.count += 8
        self.pending, value = divmod(self.pending, 1 << width)
        self.count -= width
        return value

    def golomb(self, order):
        width = order
        while not self.field(1):
            width += 1
        return 2**width + self.field(width) - 2**order

    def folded(self, order):
        number = self.golomb(order)
        return number >> 1 ^ -(number & 1)


def largest(kind):
    return 127.0 if kind == "INT8" else float(ml_dtypes.finfo(DTYPES[kind]).max)


def to_elements(values, kind):
    limit = largest("FLOAT" if kind == "DOUBLE" else kind)
    return np.where(np.isfinite(values), values.clip(-limit, limit), values).astype(DTYPES[kind])


def unwrap(content, stage):
    cursor = Cursor(content)
    width = cursor.number(1)
    if width == 0:
        return cursor.rest
    size, spare = divmod(cursor.varint(), width)
    unpack = {
        1: lambda packed: lz4.block.decompress(packed, size),
        2: lambda packed: zstandard.decompress(packed, size),
        3: lambda packed: zlib.decompress(packed, -15),
    }[stage]
    tail = cursor.take(spare)
    stored = [cursor.take(cursor.varint()) for _ in range(width)]
    planes = [np.frombuffer(plane if len(plane) == size else unpack(plane), "u1") for plane in stored]
    return np.stack(planes, axis=1).tobytes() + tail
