"""Frames against a base."""

import copy

import numpy as np
from xxhash import xxh3_64_intdigest

from .cursor import Bits, Cursor, ceil_div
from .elements import TYPES, largest
from .rate_stream import Row, read_counts, read_integers, read_interleaved

NOTHING, STEPS, DIFFERENCE, WHOLE = range(4)
PIECE = 16384
# The bits of the exponent. The mantissa has those below it.
EXPONENT_BITS = {"FLOAT8": 3, "E4M3": 4, "E5M2": 5, "FLOAT16": 5, "BFLOAT16": 8, "FLOAT": 8, "DOUBLE": 11}


def tensor_hash(elements):
    pieces = (elements[start : start + PIECE].tobytes() for start in range(0, len(elements), PIECE))
    return sum((2 * i + 1) * xxh3_64_intdigest(piece) for i, piece in enumerate(pieces)) % 2**64


def read_gaps(source, length):
    bits = Bits(source)
    lists_clear, count = bits.take(1), bits.golomb(4)
    order = bits.take(5) if count else 0
    listed, place = np.zeros(length, bool), -1
    for remainder in [bits.take(order) for _ in range(count)]:
        place += remainder + 1
        while not bits.take(1):
            place += 1 << order
        listed[place] = True
    return ~listed if lists_clear else listed


def exponents_of(codes, kind):
    if kind not in EXPONENT_BITS:
        return np.zeros(len(codes), int)
    bits = EXPONENT_BITS[kind]
    field = (codes >> (8 * codes.itemsize - 1 - bits)).astype(int) % 2**bits
    return (field - 896).clip(0, 255) if kind == "DOUBLE" else field


def read_places(source, exponents):
    bits = Bits(source)
    tops = np.cumsum([bits.take(8), *(bits.golomb(0) for _ in range(3))])
    assert tops[-1] <= 255
    idle = read_gaps(source, ceil_div(len(exponents), 64)).repeat(64)[: len(exponents)]
    classes, changed = (tops < exponents[:, None]).sum(1), np.zeros(len(exponents), bool)
    for number in range(5):
        members = ~idle & (classes == number)
        changed[members] = read_gaps(source, members.sum())
    assert changed.any()
    return np.flatnonzero(changed)


def take_steps(source, codes, kind, version):
    exponents, width = exponents_of(codes, kind), 8 * codes.itemsize
    places = read_places(source, exponents)
    bits = Bits(source)
    unit, floor, cap, pivot = map(bits.take, [6, 6, 6, 9])
    assert unit + max(floor, cap) < width
    rows = [Row(read_counts(bits) if context < 8 and bits.take(1) else [255, 1], 0) for context in range(9)]
    levels = (pivot - exponents[places]).tolist()
    contexts = [
        7 if level > floor and level + 2 >= cap else min(max(floor - level, 0), 6) for level in levels
    ]
    read = read_integers if version >= 2 else read_interleaved
    integers = read(source, [rows[context] for context in contexts + [8] * (-len(places) % 64)])
    bits = Bits(source)
    for place, level, integer in zip(places, levels, integers, strict=False):
        shift = max(min(level, cap), floor)
        step = ((abs(integer) - 1) << shift) + bits.take(shift) + 1 if integer else bits.take(width - unit)
        codes[place] = (int(codes[place]) + ((-step if integer < 0 else step) << unit)) % 2**width
    source.finish()


def decode(frame, old):
    assert old is not None and old.dtype == frame.dtype and old.size == frame.size, "wrong base"
    new = old.flatten()
    if tensor_hash(new) != frame.base_hash:
        assert tensor_hash(new) == frame.result_hash, "wrong base"
    elif frame.content == STEPS:
        assert (frame.codec, frame.side, frame.stage) == ("EXACT", b"", None) and frame.version <= 2
        assert len(frame.chunks) <= 1 or frame.chunk_length % PIECE == 0
        for start, payload in frame.chunks.items():
            if payload:
                codes = new[start : start + frame.chunk_length].view(f"u{new.itemsize}")
                take_steps(Cursor(payload), codes, frame.kind, frame.version)
    elif frame.content == DIFFERENCE:
        inner = copy.copy(frame)
        inner.kind = "DOUBLE" if frame.kind == "DOUBLE" else "FLOAT"
        inner.dtype = np.dtype(TYPES[inner.kind])
        difference, values, limit = inner.decode_alone().ravel(), new.astype(inner.dtype), largest(frame.kind)
        moves = (np.abs(difference) > 0) & np.isfinite(values)
        new[moves] = (values + difference).clip(-limit, limit).astype(frame.dtype)[moves]
    elif frame.content == WHOLE:
        new = frame.decode_alone().ravel()
        if frame.lossy:
            new.reshape(-1, 1).view("u1")[np.isnan(new)] = 0xFF
    else:
        assert frame.content == NOTHING and frame.base_hash == frame.result_hash
    return new.reshape(frame.shape)
