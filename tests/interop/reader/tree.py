"""A tree's description. Values of torch's own types come back as their tag and parts."""

import base64
import collections
import json
import struct

import ml_dtypes
import numpy as np

from .archive import read_index, text
from .cursor import Cursor

SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
MAPPINGS = {"dict": dict, "counter": collections.Counter, "ordered_dict": collections.OrderedDict}


def read_tree(data):
    """The tree, with a tensor as its elements, or as its opaque type, shape and bytes."""
    index, fields = read_index(data), Cursor(data[-16 - Cursor(data[-16:]).uint(4) :])
    assert text(fields) == "tree"
    description = json.loads(fields.take(fields.uint(4)).decode())
    assert description["version"] == 1
    kinds, names = description["tensors"], list(index.tensors)
    assert len(kinds) == len(names)

    tensors = []
    for position, kind in enumerate(kinds):
        if isinstance(kind, int):
            assert 0 <= kind < position and isinstance(kinds[kind], str)
            tensors.append(tensors[kind])
            continue
        assert kind in ("torch", "numpy", "numpy>", "bytes")
        group = [name for at, name in enumerate(names) if position in (at, kinds[at])]
        name = min(group, key=lambda name: index.tensors[name].lossy)
        elements = index.tensors[name].decode()
        if name in index.opaque:
            tensors.append((*index.opaque[name], elements.tobytes()))
        elif kind == "numpy>":
            tensors.append(elements.astype(elements.dtype.newbyteorder(">")))
        else:
            tensors.append(elements.tobytes() if kind == "bytes" else elements)

    def value(node):
        if not isinstance(node, list):
            return node
        tag, *rest = node
        if tag in ("tensor", "parameter"):
            return tensors[rest[0]]
        if tag == "sparse_coo":
            return tag, *rest[:2], *map(value, rest[2:])
        parts = [value(part) for part in rest]
        if tag in SEQUENCES:
            return SEQUENCES[tag](parts)
        if tag in MAPPINGS:
            mapping = MAPPINGS[tag](dict(zip(parts[::2], parts[1::2], strict=tag != "ordered_dict")))
            if len(parts) % 2:
                mapping._metadata = parts[-1]
            return mapping
        if tag in ("size", "dtype", "device", "quantized"):
            return tag, *parts
        return {
            "int": lambda digits: int(digits, 16),
            "float": lambda digits: struct.unpack("<d", bytes.fromhex(digits))[0],
            "complex": complex,
            "bytes": base64.b64decode,
            "bytearray": lambda text: bytearray(base64.b64decode(text)),
            "scalar": lambda name, digits: np.frombuffer(
                bytes.fromhex(digits), getattr(ml_dtypes, name, name)
            )[0],
        }[tag](*parts)

    return value(description["tree"])
