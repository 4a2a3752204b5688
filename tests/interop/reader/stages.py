"""The byte stages that wrap a chunk's payload."""

import zlib

import lz4.block
import numpy as np
import zstandard

from .cursor import Cursor

LZ4, ZSTD, GZIP = 1, 2, 3


def unpack(stage, packed, size):
    if stage == LZ4:
        return lz4.block.decompress(packed, uncompressed_size=size)
    stream = zstandard.ZstdDecompressor().decompressobj() if stage == ZSTD else zlib.decompressobj(-15)
    plane = stream.decompress(packed)
    assert stream.eof and not stream.unused_data
    return plane


def unwrap(stage, content, elements):
    source = Cursor(content)
    width = source.uint()
    if width == 0:
        return source.rest()
    length = source.varint()
    assert width <= 8 and width <= length <= 16 * elements + 4096
    size, tail = length // width, source.take(length % width)
    stored = [source.take(source.varint()) for _ in range(width)]
    source.finish()
    planes = [plane if len(plane) == size else unpack(stage, plane, size) for plane in stored]
    assert all(len(plane) == size for plane in planes)
    return np.frombuffer(b"".join(planes), "u1").reshape(width, size).T.tobytes() + tail
