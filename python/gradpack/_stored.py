"""An array of any element type as a tensor of an archive, and back."""

import functools
import io
import math
import sys
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradpack._arrays import (
    DTYPE_NAMES,
    INTEGERS,
    TYPE_NAMES,
    Array,
    Elements,
    dtype_name,
    elements,
    is_torch,
    local,
    needs_dlpack,
    unmasked,
)
from gradpack._native import Error

# The name and shape of a type that codecs cannot compute with.
Opaque: TypeAlias = tuple[str, list[int]]

MAX_RANK = 32
NPY = "npy"
# Two values to a byte. safetensors counts the values, and torch the bytes.
PAIRS = "float4_e2m1fn_x2"
# The opaque type of a dtype: safetensors' name for it, or else its own.
OPAQUE_NAMES = {
    "complex64": "C64",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    PAIRS: "F4",
}
OPAQUE_NAMES |= {it: it for it in ("complex32", "float8_e4m3", "float8_e4m3b11fnuz", "int2", "int4")}
OPAQUE_NAMES |= {it: it for it in ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "uint2", "uint4")}
OPAQUE_DTYPES = {opaque: name for name, opaque in OPAQUE_NAMES.items()}


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or (not isinstance(x, type) and needs_dlpack(x))


def values(x: Any) -> Any:
    """The plain tensor or array that holds the values of `x`."""
    return local(x) if is_torch(x) else x if needs_dlpack(x) else unmasked(x)


def identity(x: Any) -> Hashable:
    """Equal for tied arrays: those that are the same elements of the same memory."""
    if is_torch(x) and x.numel():
        return x.device, x.data_ptr(), x.dtype, x.shape, x.stride(), x.is_conj(), x.is_neg()
    if isinstance(x, np.ndarray) and x.size:
        return x.__array_interface__["data"][0], x.dtype, x.shape, x.strides
    return id(x)


def as_integers(x: Any) -> Array:
    """The same memory, in a type that the extension module takes."""
    if is_torch(x):
        return x.detach().view(getattr(sys.modules["torch"], f"int{8 * x.itemsize}"))
    return x.view(INTEGERS[x.itemsize])


def store(x: Any) -> tuple[Elements, Opaque | None]:
    if not (is_torch(x) or isinstance(x, np.ndarray)):
        return elements(x), None
    name, shape = dtype_name(x.dtype), list(x.shape)
    if name in TYPE_NAMES and len(shape) <= MAX_RANK:
        return elements(x), None
    if is_torch(x):
        x = x.detach().cpu().resolve_conj().resolve_neg().contiguous()
    if name in OPAQUE_NAMES and len(shape) <= MAX_RANK:
        if name == PAIRS:
            if not shape:
                raise Error(f"cannot store a {name} with no axis")
            shape[-1] *= 2
        packed = x if is_torch(x) else np.asarray(x, x.dtype.newbyteorder("="), order="C")
        return elements(as_integers(packed)), (OPAQUE_NAMES[name], shape)
    array = x.numpy() if is_torch(x) else x
    # An npy file cannot name a type that another package has added to numpy.
    if array.dtype.hasobject or array.dtype.isbuiltin == 2:
        raise Error(f"cannot store elements of type {name}")
    np.lib.format.write_array(file := io.BytesIO(), array, allow_pickle=False)
    return elements(np.frombuffer(file.getbuffer(), np.uint8)), (NPY, [])


@functools.cache
def find_dtype(framework: str, name: str) -> Any:
    """The type of this name in "torch" or "numpy", or None. Each import waits until it is needed."""
    if framework == "torch":
        import torch

        return getattr(torch, name, None)
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None


class Layout(NamedTuple):
    """What an archive says of a tensor."""

    type_name: str
    shape: list[int]
    opaque: Opaque | None

    @property
    def is_npy(self) -> bool:
        return self.opaque is not None and self.opaque[0] == NPY

    def zeros(self) -> NDArray[Any]:
        """Room for the frame's elements. Unlike torch's zeros, numpy's are free until written."""
        return np.zeros(self.shape, INTEGERS[width(self.type_name)])

    def typed(self, framework: str) -> tuple[Any, tuple[int, ...]]:
        """The dtype and shape in `framework`. An opaque type that it lacks stays a vector of bytes."""
        if self.opaque and self.opaque[0] in OPAQUE_DTYPES:
            name, shape = OPAQUE_DTYPES[self.opaque[0]], self.opaque[1]
            if (dtype := find_dtype(framework, name)) is not None:
                if name == PAIRS and shape:
                    shape = [*shape[:-1], shape[-1] // 2]
                if (self.type_name, self.shape) != ("UINT8", [math.prod(shape) * dtype.itemsize]):
                    raise Error(f"its bytes do not make {name} of shape {shape}")
                return dtype, tuple(shape)
        if (dtype := find_dtype(framework, DTYPE_NAMES[self.type_name])) is None:
            raise Error(f"{framework} has no type {DTYPE_NAMES[self.type_name]}")
        return dtype, tuple(self.shape)


@functools.cache
def width(type_name: str) -> int:
    """Told from the name, so that ml_dtypes is not imported for a torch tensor."""
    name = DTYPE_NAMES[type_name]
    return 1 if name == "bool" else int("".join(filter(str.isdigit, name.split("_")[0]))) // 8


def read_npy(data: NDArray[Any]) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(io.BytesIO(data.data), allow_pickle=False)
    except Exception as cause:
        # A damaged header raises whatever Python's parser does.
        raise Error(f"cannot read its npy file: {cause}") from cause


def restore(decoded: NDArray[Any], layout: Layout, kind: str) -> Any:
    """What `Layout.zeros` was filled with, as the `kind` of docs/format/tree.md."""
    if kind == "bytes":
        return decoded.tobytes()
    if layout.is_npy:
        array = read_npy(decoded)
        if kind != "torch":
            return array
        import torch

        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    dtype, shape = layout.typed("torch" if kind == "torch" else "numpy")
    if layout.opaque:
        decoded = decoded.view(INTEGERS[dtype.itemsize]).reshape(shape)
    if kind == "torch":
        return sys.modules["torch"].from_numpy(decoded).view(dtype)
    if kind == "numpy>":
        return decoded.view(dtype).byteswap(inplace=True).view(dtype.newbyteorder(">"))
    return decoded.view(dtype)
