"""A decoder that follows docs/format.md and docs/format/*.md, to prove that they are enough."""

import math
import struct
import zlib

import lz4.block
import ml_dtypes
import numpy as np
import zstandard
from xxhash import xxh3_64_intdigest as xxh3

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


class Frame:
    """The header's fields, `side`, and each chunk's payload and range of elements."""

    def __init__(self, data):
        header = Cursor(data)
        assert header.take(5) == b"\x89GPF\x01"
        flags, header_len, frame_len = header.number(1), header.number(2), header.number(6)
        assert flags < 8 and xxh3(data[: header_len - 4]) % 2**32 == Cursor(data[header_len - 4 :]).number(4)
        self.lossy, self.kind = bool(flags & 1), TYPES[header.number(1)]
        self.shape = [header.varint() for _ in range(header.number(1))]
        self.size, chunk_len = math.prod(self.shape), header.varint()
        self.version, self.codec = header.number(1), header.take(header.number(1)).decode().upper()
        stage = flags & 4 and header.number(1)

        blocks = Cursor(data[header_len:frame_len])

        def block(salt):
            content = blocks.take(blocks.number(4))
            assert blocks.number(8) == (xxh3(content) + salt) & MASK
            return content

        self.side = block(0) if flags & 2 else b""
        self.chunks = []
        for index, start in enumerate(range(0, self.size, chunk_len)):
            content = block((xxh3(self.side) if flags & 2 else 0) + index + 1)
            span = range(start, min(self.size, start + chunk_len))
            self.chunks.append((unwrap(content, stage) if stage else content, span))
        assert not blocks.rest

    def decode(self):
        assert self.version == 1
        parts = [np.zeros(0, DTYPES[self.kind])]
        for payload, span in self.chunks:
            cursor = Cursor(payload)
            with np.errstate(all="ignore"):
                values = CODECS[self.codec](self, cursor, span)
                parts.append(values if values.dtype == parts[0].dtype else to_elements(values, self.kind))
            assert not cursor.rest
        return np.concatenate(parts).reshape(self.shape)


def cast(frame, cursor, span):
    kind = frame.kind if frame.codec == "NOOP" else frame.codec
    items = cursor.items(len(span), kind)
    if kind == frame.kind:
        return items
    exponent = int(cursor.items(1, "INT16")[0]) if kind == "FLOAT16" and cursor.rest else 0
    return items.astype("f4") * np.float32(2.0**exponent)


def sparse_positions(cursor, count, n):
    if count in (0, n):
        return np.arange(count)
    b = (n // count).bit_length() - 1
    high_bits = count + ((n - 1) >> b)
    if math.ceil(count * b / 8) + math.ceil(high_bits / 8) >= math.ceil(n / 8):
        return np.flatnonzero(cursor.bits(n))
    low = cursor.fields(count, b)
    return ((np.flatnonzero(cursor.bits(high_bits)) - np.arange(count)) << b) + low


def sparse_values(cursor, count):
    if count == 0:
        return []
    form = cursor.number(1)
    if form < 0x40:
        return cursor.items(count, TYPES[form]).astype("f4")
    m = cursor.items(1, "FLOAT")[0]
    if form < 0x80:
        items = cursor.items(count, TYPES[form - 0x40]).astype("f8")
        return items * (float(m) / largest(TYPES[form - 0x40])) if np.isfinite(m) else np.nan
    values = np.where(cursor.bits(count)[:count], -m, m)
    return np.where(cursor.bits(count)[:count], np.nan, values) if form == 0x81 else values


def scatter(cursor, positions, n):
    values = np.zeros(n, "f4")
    values[positions] = sparse_values(cursor, len(positions))
    return values


def entries(frame, cursor, span):
    return scatter(cursor, sparse_positions(cursor, cursor.varint(), len(span)), len(span))


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & MASK
    return x ^ x >> 31


def randk(frame, cursor, span):
    if cursor.number(1) == 1:
        return entries(frame, cursor, span)
    side = Cursor(frame.side)
    key, k = side.number(8), side.varint()
    starts = [(j * frame.size + key % k) // k for j in range(k + 1)]
    drawn = [starts[j] + (mix(key + j) * (starts[j + 1] - starts[j]) >> 64) for j in range(k)]
    return scatter(cursor, [position - span.start for position in drawn if position in span], len(span))


def quantised(frame, cursor, span):
    scales = Cursor(frame.side) if frame.side else cursor
    (family, low), run = divmod(scales.number(1), 16), scales.varint()
    if family < 2:
        codes = cursor.fields(len(span), low)
        values = codes - (codes >> (low - 1) << low)
    elif family == 2:
        values = 1 - 2 * cursor.fields(len(span), 1)
    elif low == 9:
        values = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()[cursor.fields(len(span), 4)]
    else:
        values = cursor.items(len(span), {0xA: "E4M3", 0xB: "E5M2"}[low])

    kind = {3: "FLOAT", 4: "UINT8"}.get(family, "BFLOAT16")
    factors = scales.items(len(scales.rest) // DTYPES[kind].itemsize, kind).astype("f4")
    if family < 2:
        factors = factors / np.float32(2 ** (low - 1) - family)
    elif family == 4:
        factors = np.where(factors == 255, np.nan, 2 ** (factors.astype("f8") - 127)).astype("f4")
    indices = np.array(span) // run % len(factors) if frame.side else np.arange(len(span)) // run
    return values.astype("f4") * factors[indices]


CODECS = {
    **dict.fromkeys(["NOOP", "FLOAT16", "BFLOAT16", "FLOAT8", "INT8", "UINT8", "INT16"], cast),
    **dict.fromkeys(["QUANT", "SIGN", "E4M3", "E5M2", "MXFP4", "MXFP8"], quantised),
    **{"THRESHOLD": entries, "TOPK": entries, "RANDK": randk},
}


def read_archive(data):
    """The frames by name."""
    index_len, checksum, magic = struct.unpack("<IQ4s", data[-16:])
    index, frames = Cursor(data[-16 - index_len : -16]), Cursor(data[: -16 - index_len])
    assert frames.take(8) == b"\x89GPKA\r\n\x01" and magic == b"AKPG" and xxh3(index.rest) == checksum
    index.take(index.number(2))
    index.take(index.number(4))
    listed = [(index.take(index.number(2)).decode(), index.number(8)) for _ in range(index.number(4))]
    return {name: Frame(frames.take(length)) for name, length in listed}


def read_feedback(data):
    """The number of steps, and the residuals by key."""
    cursor, residuals = Cursor(data[:-8]), {}
    assert xxh3(cursor.rest) == Cursor(data[-8:]).number(8) and cursor.take(5) == b"\x89GPS\x01"
    steps, _unit = cursor.number(8), cursor.take(8)
    while cursor.rest:
        key = cursor.take(cursor.varint()).decode()
        shape, _threshold = [cursor.varint() for _ in range(cursor.number(1))], cursor.take(8)
        residual, _momentum, _memory = (cursor.items(cursor.varint(), "FLOAT") for _ in range(3))
        residuals[key] = residual.reshape(shape)
    return steps, residuals
