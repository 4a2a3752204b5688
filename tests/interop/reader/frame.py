"""The frame: a header, side information and chunks."""

import math

import numpy as np
from xxhash import xxh3_64_intdigest

from . import base, casts, exact, lowrank, quantisers, rate, sparse, stages
from .cursor import Cursor
from .elements import KINDS, TYPES

# Each takes the frame and its side information, and returns a function from a chunk's payload,
# first element and length to its elements.
CODECS = {
    **dict.fromkeys(["NOOP", "FLOAT16", "BFLOAT16", "FLOAT8", "INT8", "UINT8", "INT16"], casts.decoder),
    **dict.fromkeys(quantisers.FORMATS, quantisers.decoder),
    "THRESHOLD": sparse.list_decoder,
    "TOPK": sparse.list_decoder,
    "RANDK": sparse.randk_decoder,
    "EXACT": exact.decoder,
    "RATE": rate.decoder,
    "LOWRANK": lowrank.decoder,
}
# The latest payload version of each codec that has several.
VERSIONS = dict.fromkeys(["FLOAT16", "BFLOAT16", "FLOAT8", "INT8", "UINT8", "INT16", "MXFP4", "MXFP8"], 2)
VERSIONS.update(EXACT=3, RATE=3)


def read_block(source, salt):
    content = source.take(source.uint(4))
    assert source.uint(8) == (xxh3_64_intdigest(content) + salt) % 2**64, "damaged block"
    return content


class Frame:
    def __init__(self, data):
        source = Cursor(data)
        checked = source.take(int.from_bytes(data[6:8], "little") - 4)
        assert source.uint(4) == xxh3_64_intdigest(checked) % 2**32, "damaged header"

        header = Cursor(checked)
        assert header.take(5) == b"\x89GPF\x01"
        flags = header.uint()
        header.take(2)
        assert flags < 16 and header.uint(6) == len(data)
        self.lossy = bool(flags & 1)
        self.kind = KINDS[header.uint()]
        self.dtype = np.dtype(TYPES[self.kind])
        self.shape = header.shape()
        self.size = math.prod(self.shape)
        self.chunk_length = header.varint()
        assert 1 <= self.chunk_length <= min(max(self.size, 1), 2**22)
        self.version = header.uint()
        self.codec = header.take(header.uint()).decode("ascii").upper()
        assert 1 <= self.version <= VERSIONS.get(self.codec, 1), "unknown payload version"
        self.stage = header.uint() if flags & 4 else None
        assert self.stage in (None, stages.LZ4, stages.ZSTD, stages.GZIP)
        self.content = header.uint() if flags & 8 else None
        self.base_hash, self.result_hash = (header.uint(8), header.uint(8)) if flags & 8 else (None, None)

        self.side = read_block(source, 0) if flags & 2 else b""
        salt = xxh3_64_intdigest(self.side) if flags & 2 else 0
        starts = range(0, 0 if self.content == base.NOTHING else self.size, self.chunk_length)
        self.chunks = {start: read_block(source, salt + i + 1) for i, start in enumerate(starts)}
        source.finish()

    # Overflow and NaN are ordinary results of the codecs' arithmetic.
    @np.errstate(all="ignore")
    def decode(self, old=None):
        return self.decode_alone() if self.content is None else base.decode(self, old)

    def decode_alone(self):
        side = Cursor(self.side)
        decode_chunk = CODECS[self.codec](self, side)
        side.finish()
        tensor = np.empty(self.size, self.dtype)
        for start, content in self.chunks.items():
            count = min(self.chunk_length, self.size - start)
            payload = Cursor(stages.unwrap(self.stage, content, count) if self.stage else content)
            elements = decode_chunk(payload, start, count)
            payload.finish()
            assert elements.dtype == self.dtype and len(elements) == count
            tensor[start : start + count] = elements
        return tensor.reshape(self.shape)
