"""EXACT."""

from collections import namedtuple

import numpy as np

from . import stages
from .cursor import Bits, Cursor, ceil_div, unfold
from .entropy import RansModel, read_bitmap, read_packed, read_prefix_coded, read_prefix_stages
from .exact_joint import JointCode

# Stands for the lack of a coder, in a version that patches fields.
PATCHED = object()
TILE = 8192
DEFAULT_STAGES = [[1, 0, 2], [-1, 3, -2], [-3, 4, -4], [-5, 5, -6, -7, -8, 6, -9]]
# The sign's bit in the field below the top, for the types that count as floats.
SIGN_BITS = {"FLOAT": 0x80, "BFLOAT16": 0x80, "FLOAT16": 0x04, "DOUBLE": 0x80}

Section = namedtuple("Section", "start row_length column_scales")


def read_sections(bits, size):
    sections, start = [], 0
    for _ in range(bits.golomb(1)):
        if sections:
            distance = bits.take(16) + (bits.golomb(2) << 16)
            start += distance
            assert distance >= TILE and start < size
        row_length, scales = bits.golomb(9) + 64, None
        assert row_length <= 2**18
        if bits.take(1):
            order = bits.take(3)
            scales = np.array([bits.folded(order) + 126 for _ in range(row_length)])
            assert 0 <= scales.min() <= scales.max() <= 252
        sections.append(Section(start, row_length, scales))
    return sections


def read_coder(bits, joint_sign_bit):
    """`joint_sign_bit` is given where a joint code is allowed."""
    coder = bits.take(2)
    if coder == 3:
        assert joint_sign_bit
        return JointCode(bits, joint_sign_bit)
    return (read_prefix_stages, RansModel)[coder - 1](bits) if coder else None


def read_field(source, mode, count, coder):
    """`coder` is a prefix code's stages, or a cursor over the symbols of the field's stream."""
    if mode == 0:
        return source.array("u1", count)
    if mode == 1 and coder is PATCHED:
        symbols, marked = read_packed(source, count).copy(), read_bitmap(source, count)
        symbols[marked] = source.array("u1", int(marked.sum()))
        return symbols
    if mode == 1:
        assert coder is not None
        return (
            coder.array("u1", count) if isinstance(coder, Cursor) else read_prefix_coded(source, count, coder)
        )
    if mode == 2:
        return read_packed(source, count)
    marked, symbols = read_bitmap(source, count), np.zeros(count, "u1")
    symbols[marked] = read_packed(source, int(marked.sum()))
    return symbols


def read_row_scales(bits, section, start, count, joint):
    """The scale of each element's row."""
    rows = ((start - section.start) % section.row_length + np.arange(count)) // section.row_length
    dropped = 2 if section.column_scales is None and not joint else 0
    steps = [bits.take(10 - dropped)]
    if rows[-1]:
        order = bits.take(3)
        steps += [bits.folded(order) for _ in range(rows[-1])]
    return (np.cumsum(steps) << dropped)[rows] % 1024


def column_scales(section, start, count):
    if section.column_scales is None:
        return np.zeros(count, "i8")
    return section.column_scales[(start - section.start + np.arange(count)) % section.row_length]


def join(fields, kind):
    """The elements, as unsigned integers, from a row of symbols for each field."""
    width, fields = len(fields), fields.astype("u8")
    sign_at = 8 * width - 1
    if kind in SIGN_BITS:
        below, top = fields[-2:]
        if kind == "FLOAT16":
            upper = (below & 4) << 13 | (top & 31) << 10 | (below & 3) << 8
            return (upper | fields[0]).astype("u2")
        if kind == "DOUBLE":
            e10 = top >> 7
            e7, e9, e8 = ((below >> bit & 1) ^ e10 for bit in (6, 5, 4))
            upper = (e10 << 10 | e9 << 9 | e8 << 8 | e7 << 7 | top & 0x7F) << 4 | below & 15
        else:
            upper = top << 7 | below & 0x7F
        upper |= (below & 0x80) << 8
        fields[-2:] = upper & 0xFF, upper >> 8
    words = sum(field << 8 * i for i, field in enumerate(fields))
    if kind in ("INT16", "INT32", "INT64"):
        words ^= (words >> sign_at) * (2**sign_at - 1)
    return words.astype(f"u{width}")


def read_tile(source, kind, coders, sections, start, count):
    header = source.uint(ceil_div(1 + 2 * len(coders), 8))
    kept = ~read_bitmap(source, count) if header & 1 else np.ones(count, bool)
    negative = read_bitmap(source, count) if header & 1 and kind in SIGN_BITS else None
    fields = np.zeros((len(coders), count), "u1")
    if kept.any():
        section = [None, *(it for it in sections if it.start <= start)][-1]
        joint = isinstance(coders[-1], JointCode)
        for i, coder in enumerate(coders):
            mode = header >> (1 + 2 * i) & 3
            if mode == 1 and isinstance(coder, JointCode):
                firsts = np.flatnonzero(kept)[::64]
                scales = read_row_scales(Bits(source), section, start, count, joint)[firsts - firsts % 64]
                fields[-2:, kept] = coder.read(source, fields[-2, kept], scales.repeat(64)[: kept.sum()])
            else:
                fields[i, kept] = read_field(source, mode, int(kept.sum()), coder)
        if section:
            scales = 0 if joint else read_row_scales(Bits(source), section, start, count, joint)
            fields[-1, kept] += ((scales + column_scales(section, start, count)) >> 2)[kept].astype("u1")
        if joint and coders[-1].flips_signs:
            fields[-2, kept & (column_scales(section, start, count) % 2 == 1)] ^= SIGN_BITS[kind]
    if negative is not None:
        fields[-2, negative] = SIGN_BITS[kind]
    return join(fields, kind)


def read_tiles(payload, kind, coders, sections, start, count):
    modelled = [i for i, coder in enumerate(coders) if isinstance(coder, RansModel)]
    joint = isinstance(coders[-1], JointCode)
    tiles = Cursor(payload.take(payload.uint(4) - 4) if modelled or joint else payload.rest())
    coders = list(coders)
    for i in modelled:
        symbols = payload.varint()
        assert symbols <= count
        coders[i] = Cursor(coders[i].read_stream(payload, symbols) if symbols else b"")
    streams = coders[-1].open_streams(payload, count) if joint else []
    words = [
        read_tile(tiles, kind, coders, sections, start + at, min(TILE, count - at))
        for at in range(0, count, TILE)
    ]
    for source in (tiles, *streams, *(coders[i] for i in modelled)):
        source.finish()
    return np.concatenate(words)


def read_wrapped(payload, dtype, count):
    source = Cursor(stages.unwrap(stages.ZSTD, payload.rest(), count))
    items = source.array(dtype, count)
    source.finish()
    return items


def decoder(frame, side):
    word = f"u{frame.dtype.itemsize}"
    field_count = 3 if frame.kind == "FLOAT16" else frame.dtype.itemsize
    sections, coders = [], [None] * field_count
    if side.left:
        bits = Bits(side)
        sections = read_sections(bits, frame.size)
        sign_bit = frame.version > 1 and len(sections) > 0 and SIGN_BITS.get(frame.kind)
        coders = [read_coder(bits, i == field_count - 1 and sign_bit) for i in range(field_count)]
        assert frame.version >= 3 or not getattr(coders[-1], "flips_signs", False)
    elif frame.kind in SIGN_BITS:
        sections, coders[-1] = [Section(0, 128, None)], DEFAULT_STAGES
    if frame.version > 1:
        coders = [PATCHED if coder is None else coder for coder in coders]

    def read_words(payload, start, count):
        if payload.left == count * frame.dtype.itemsize:
            return payload.array(word, count)
        form = payload.uint()
        if form == 0:
            return read_tiles(payload, frame.kind, coders, sections, start, count)
        if form == 1:
            return read_wrapped(payload, word, count)
        if form == 2:
            return unfold(read_wrapped(payload, word, count)).cumsum(dtype=word)
        assert form == 3
        palette = payload.array(word, payload.uint() + 1)
        return palette[read_wrapped(payload, "u1", count)]

    return lambda payload, start, count: read_words(payload, start, count).view(frame.dtype)
