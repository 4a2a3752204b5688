"""A decoder that follows docs/format.md and docs/format/*.md, to prove that they are enough."""

import math
import struct

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

from .casts import cast
from .exact import exact
from .quantisers import quantised
from .rate import lowrank, rate
from .sparse import entries, randk
from .wire import DTYPES, MASK, TYPES, Cursor, to_elements, unwrap

CODECS = {
    **dict.fromkeys(["NOOP", "FLOAT16", "BFLOAT16", "FLOAT8", "INT8", "UINT8", "INT16"], cast),
    **dict.fromkeys(["QUANT", "SIGN", "E4M3", "E5M2", "MXFP4", "MXFP8"], quantised),
    **{"THRESHOLD": entries, "TOPK": entries, "RANDK": randk},
    **{"EXACT": exact, "RATE": rate, "LOWRANK": lowrank},
}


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
