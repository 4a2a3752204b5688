"""The .gpk archive."""

from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from .cursor import Cursor
from .frame import Frame

FOLDER, FILE, ZIP = range(3)
BIG_ENDIAN, FORTRAN_ORDER, ND4J = 1, 2, 4


class Index(NamedTuple):
    tensors: dict  # a name to its frame
    opaque: dict  # a name to its true type and shape
    files: dict  # a path to None for a folder, a list of parts, or a zip's names to their parts


def text(fields):
    return fields.take(fields.uint(2)).decode()


def listed(fields):
    return range(fields.varint())


def read_index(data):
    source, trailer = Cursor(data[:-16]), Cursor(data[-16:])
    assert source.take(7) == b"\x89GPKA\r\n"
    version = source.uint()
    assert version in (1, 2)
    body = Cursor(source.take(source.left - trailer.uint(4)))
    fields = Cursor(source.rest())
    assert trailer.uint(8) == xxh3_64_intdigest(fields.data), "damaged index"
    assert trailer.rest() == b"AKPG"

    # Neither the source format nor its metadata affects the tensors or the files.
    text(fields)
    fields.take(fields.uint(4))
    index = Index({}, {}, {})
    frames = [Frame(body.take(fields.varint())) for _ in listed(fields)] if version == 2 else []
    for _ in listed(fields) if version == 2 else range(fields.uint(4)):
        name = text(fields)
        assert name not in index.tensors
        index.tensors[name] = frames[fields.varint()] if version == 2 else Frame(body.take(fields.uint(8)))
        if version == 2 and (kind := text(fields)):
            index.opaque[name] = kind, [fields.varint() for _ in listed(fields)]
    body.finish()

    def part():
        frame, style = frames[fields.varint()], fields.uint()
        assert style <= ND4J
        return frame, text(fields) if style == ND4J else style

    def member():
        name, _deflated = text(fields), fields.uint()
        return name, [part() for _ in listed(fields)]

    for number in listed(fields) if version == 2 else ():
        path, _mode, kind = text(fields), fields.uint(2), fields.uint()
        assert not {"", ".", ".."} & set(path.split("/")) if number else path == ""
        assert kind in (FOLDER, FILE, ZIP)
        content = [(part if kind == FILE else member)() for _ in listed(fields)] if kind != FOLDER else None
        index.files[path] = dict(content) if kind == ZIP else content
    return index


def read_archive(data):
    """Each tensor's frame."""
    return read_index(data).tensors


def joined(parts):
    """The bytes of a file or a zip member that has no ND4J array."""
    runs = []
    for frame, style in parts:
        elements = frame.decode()
        elements = elements.byteswap() if style & BIG_ENDIAN else elements
        runs.append(elements.tobytes("F" if style & FORTRAN_ORDER else "C"))
    return b"".join(runs)
