"""The .gpk archive."""

from xxhash import xxh3_64_intdigest

from .cursor import Cursor
from .frame import Frame


def read_archive(data):
    source, trailer = Cursor(data[:-16]), Cursor(data[-16:])
    assert source.take(8) == b"\x89GPKA\r\n\x01"
    body = Cursor(source.take(source.left - trailer.uint(4)))
    index = Cursor(source.rest())
    assert trailer.uint(8) == xxh3_64_intdigest(index.data), "damaged index"
    assert trailer.rest() == b"AKPG"

    # Neither the source format nor its metadata affects the tensors.
    index.take(index.uint(2))
    index.take(index.uint(4))
    frames = {}
    for _ in range(index.uint(4)):
        name = index.take(index.uint(2)).decode()
        assert name not in frames
        frames[name] = Frame(body.take(index.uint(8)))
    body.finish()
    return frames
