"""All of a tree but its tensors' values, as the JSON of docs/format/tree.md.

Reading builds only the types that are listed here. No name in a file is imported or called.
"""

import base64
import json
import math
import re
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradpack._arrays import ML_DTYPE_NAMES, dtype_name, is_a, is_torch
from gradpack._names import MAX_DEPTH, Path, check_depth, refusal
from gradpack._native import Error
from gradpack._stored import OPAQUE_NAMES, find_dtype, identity, is_array, values

SOURCE_FORMAT = "tree"
VERSION = 1
# Longer bytes get a frame, which is compressed and does not count against the index's limit.
MAX_INLINE_BYTES = 1024
KINDS = ("torch", "numpy", "numpy>", "bytes")
SCALAR_TYPE = re.compile(r"[<|][biufcmM]\d{1,2}(\[\w{1,12}\])?")
SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered_dict": OrderedDict, "dict": dict}

Node: TypeAlias = Any
# One of KINDS, or the position of an earlier tensor that this one is tied to.
Kind: TypeAlias = str | int


class Writer:
    """Describes a tree, and lists its tensors with their paths."""

    def __init__(self, tree: object) -> None:
        self.paths: list[Path] = []
        self.arrays: list[Any] = []
        self.kinds: list[Kind] = []
        self._first: dict[Hashable, int] = {}
        root = self._node(tree, (), inline=False)
        description = {"version": VERSION, "tensors": self.kinds, "tree": root}
        self.text = json.dumps(description, separators=(",", ":"), check_circular=False).encode()

    def _node(self, x: Any, path: Path, inline: bool) -> Node:
        """`inline` is for keys and the like, which have no name that a tensor could go by."""
        check_depth(path)
        if x is None or type(x) in (str, bool):
            return x
        if not inline and (is_array(x) or (type(x) is bytes and len(x) > MAX_INLINE_BYTES)):
            try:
                return self._array(x, path)
            except (ValueError, RuntimeError) as cause:
                raise refusal(path, cause) from cause
        if isinstance(x, Mapping):
            return self._mapping(x, path, inline)
        if is_a(x, "torch", "Size"):
            return ["size", *x]
        for tag, sequence in SEQUENCES.items():
            if isinstance(x, sequence):
                is_set = isinstance(x, set | frozenset)
                items = [self._node(item, (*path, at), inline or is_set) for at, item in enumerate(x)]
                return [tag, *(sorted(items, key=repr) if is_set else items)]
        if (node := constant(x)) is None:
            where = " as a key, in a set or in _metadata" if inline else ""
            raise refusal(path, f"cannot store an object of type {type(x).__name__}{where}")
        return node

    def _mapping(self, x: Mapping[Any, Any], path: Path, inline: bool) -> Node:
        tag = next((tag for tag, mapping in MAPPINGS.items() if isinstance(x, mapping)), "dict")
        node: list[Node] = [tag]
        for key, value in x.items():
            below = (*path, key)
            node += self._node(key, below, inline=True), self._node(value, below, inline)
        if tag == "ordered_dict" and hasattr(x, "_metadata"):
            node.append(self._node(x._metadata, (*path, "_metadata"), inline=True))
        return node

    def _array(self, x: Any, path: Path) -> Node:
        if type(x) is bytes:
            return ["tensor", self._add(np.frombuffer(x, np.uint8), path, "bytes", id(x))]
        if is_torch(x) and x.is_sparse:
            parts = self._parts(path, indices=x._indices(), values=x._values())
            return ["sparse_coo", list(x.shape), x.is_coalesced(), *parts]
        array = values(x)
        if not is_torch(x):
            is_big_endian = isinstance(array, np.ndarray) and array.dtype.byteorder == ">"
            return ["tensor", self._add(array, path, "numpy>" if is_big_endian else "numpy", identity(array))]
        if x.is_quantized:
            return self._quantized(x, path)
        position = self._add(array, path, "torch", identity(array))
        if is_a(x, "torch.nn", "Parameter"):
            return ["parameter", position, x.requires_grad]
        return ["tensor", position, True] if x.requires_grad else ["tensor", position]

    def _quantized(self, x: Any, path: Path) -> Node:
        if dtype_name(x.dtype) not in ("qint8", "quint8", "qint32") or "float" in str(x.qscheme()):
            raise Error(f"cannot store {x.dtype} under {x.qscheme()}; call dequantize() first")
        integers = self._array(x.int_repr(), path)
        if "per_tensor" in str(x.qscheme()):
            return ["quantized", integers, constant(x.q_scale()), x.q_zero_point()]
        parts = self._parts(path, scales=x.q_per_channel_scales(), zero_points=x.q_per_channel_zero_points())
        return ["quantized", integers, *parts, x.q_per_channel_axis()]

    def _parts(self, path: Path, **parts: Any) -> list[Node]:
        return [self._array(part, (*path, name)) for name, part in parts.items()]

    def _add(self, array: Any, path: Path, kind: str, memory: Hashable) -> int:
        position = len(self.arrays)
        first = self._first.setdefault(memory, position)
        self.paths.append(path)
        self.arrays.append(array)
        self.kinds.append(kind if first == position else first)
        return position


def constant(x: Any) -> Node:
    """The node of a value that holds no other, or None if there is none."""
    if type(x) is int:
        return x if -(2**63) <= x < 2**63 else ["int", f"{x:x}"]
    if type(x) is float:
        return x if math.isfinite(x) else ["float", struct.pack("<d", x).hex()]
    if type(x) is complex:
        return ["complex", constant(x.real), constant(x.imag)]
    if type(x) in (bytes, bytearray):
        return [type(x).__name__, base64.b64encode(x).decode()]
    if isinstance(x, np.str_ | np.bytes_):
        return str(x) if isinstance(x, str) else constant(bytes(x))
    if isinstance(x, np.generic):
        name = dtype_name(x.dtype)
        spelling = name if is_named_scalar(name) else x.dtype.str
        return ["scalar", spelling, x.tobytes().hex()] if scalar_type(spelling) is not None else None
    if is_a(x, "torch", "dtype"):
        return ["dtype", dtype_name(x)]
    if is_a(x, "torch", "device"):
        return ["device", str(x)]
    return None


def is_named_scalar(name: str) -> bool:
    return name in ML_DTYPE_NAMES.values() or name in OPAQUE_NAMES


def scalar_type(spelling: str) -> Any:
    if is_named_scalar(spelling):
        return find_dtype("numpy", spelling)
    return np.dtype(spelling) if SCALAR_TYPE.fullmatch(spelling) else None


def damaged(cause: object) -> Error:
    return Error(f"the tree's description is damaged: {cause}")


def parse(text: bytes, count: int) -> tuple[list[Kind], Node]:
    """The kind of each of an archive's `count` tensors, and the root."""
    try:
        description = json.loads(text.decode())
    except (ValueError, RecursionError) as cause:
        raise damaged(cause) from cause
    match description:
        case {"version": int(version)} if version != VERSION:
            raise Error(f"the tree's description has version {version}; this build reads {VERSION}")
        case {"version": int(), "tensors": list(kinds), "tree": root} if len(kinds) == count:
            for position, kind in enumerate(kinds):
                is_tie = type(kind) is int and 0 <= kind < position and kinds[kind] in KINDS
                if not (is_tie or kind in KINDS):
                    raise damaged(f"tensor {position} is of no known kind")
            return kinds, root
    raise damaged("it lacks a field, or does not list the archive's tensors")


def rebuild(root: Node, arrays: Sequence[Any], given: Container[int]) -> Any:
    """The tree around `arrays`. Those at the positions `given` are the caller's own, and are not wrapped."""
    try:
        return Reader(arrays, given).value(root, 0)
    except (ValueError, TypeError, OverflowError, RuntimeError, IndexError, struct.error) as cause:
        raise damaged(cause) from cause


class Reader:
    def __init__(self, arrays: Sequence[Any], given: Container[int]) -> None:
        self._arrays, self._given = arrays, given
        self._wrapped: dict[Hashable, Any] = {}

    def value(self, node: Node, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"the nesting is past the limit of {MAX_DEPTH}")
        if not isinstance(node, list | dict):
            return node
        match node:
            case ["tensor", int(position)] if position >= 0:
                return self._arrays[position]
            case ["tensor" | "parameter" as tag, int(position), bool(requires_grad)] if position >= 0:
                return self._leaf(tag, position, requires_grad)
            case [str(tag), *items] if tag in SEQUENCES:
                return SEQUENCES[tag](self.value(item, depth + 1) for item in items)
            case [str(tag), *items] if tag in MAPPINGS:
                return self._mapping(tag, (self.value(item, depth + 1) for item in items))
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["float", str(digits)]:
                return struct.unpack("<d", bytes.fromhex(digits))[0]
            case ["complex", float() | ["float", _] as real, float() | ["float", _] as imaginary]:
                return complex(self.value(real, depth), self.value(imaginary, depth))
            case ["bytes" | "bytearray" as tag, str(text)]:
                return (bytes if tag == "bytes" else bytearray)(base64.b64decode(text, validate=True))
            case ["scalar", str(spelling), str(digits)] if (dtype := scalar_type(spelling)) is not None:
                return np.frombuffer(bytes.fromhex(digits), dtype).reshape(())[()]
            case ["size" | "dtype" | "device" | "sparse_coo" | "quantized", *_]:
                return torch_value(node, self._part)
        raise ValueError(f"{node!r:.80} is no known value")

    def _mapping(self, tag: str, parts: Iterable[Any]) -> Any:
        mapping, items = MAPPINGS[tag](), list(parts)
        if tag == "ordered_dict" and len(items) % 2:
            mapping._metadata = items.pop()
        for key, value in zip(items[::2], items[1::2], strict=True):
            mapping[key] = value
        return mapping

    def _leaf(self, tag: str, position: int, requires_grad: bool) -> Any:
        array = self._arrays[position]
        if position in self._given or not is_torch(array):
            return array
        import torch

        if (key := (tag, id(array), requires_grad)) not in self._wrapped:
            leaf = array.detach().requires_grad_(requires_grad)
            self._wrapped[key] = torch.nn.Parameter(leaf, requires_grad) if tag == "parameter" else leaf
        return self._wrapped[key]

    def _part(self, node: Node) -> Any:
        """A tensor that another is built from, and so one that has its values already."""
        import torch

        match node:
            case ["tensor", int(position), *_] if position >= 0 and position not in self._given:
                return torch.as_tensor(self._arrays[position], device="cpu")
        raise ValueError("a part of a sparse or quantized tensor is missing, or is in out")


def torch_value(node: Node, part: Callable[[Node], Any]) -> Any:
    import torch

    match node:
        case ["size", *lengths]:
            return torch.Size(lengths)
        # getattr would import a submodule that the file names.
        case ["dtype", str(name)] if isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        case ["device", str(name)]:
            return torch.device(name)
        case ["sparse_coo", list(shape), bool(coalesced), indices, entries]:
            return torch.sparse_coo_tensor(
                part(indices),
                part(entries),
                shape,
                device="cpu",
                check_invariants=True,
                is_coalesced=coalesced,
            )
        case ["quantized", integers, float(scale), int(zero_point)]:
            return torch._make_per_tensor_quantized_tensor(part(integers), scale, zero_point)
        case ["quantized", integers, scales, zero_points, int(axis)] if axis >= 0:
            integers, scales, zero_points = map(part, (integers, scales, zero_points))
            if scales.shape == zero_points.shape == (integers.shape[axis],):
                return torch._make_per_channel_quantized_tensor(integers, scales, zero_points, axis)
    raise ValueError(f"{node!r:.80} is no known value")
