"""Presents numpy arrays and torch tensors to the extension module without copying them.

A large call leaves the caches cold, where each step of Python counts, so the usual path takes few.
"""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gradpack._native import Error

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "NDArray[Any] | torch.Tensor"
Bytes: TypeAlias = "bytes | bytearray | memoryview | NDArray[np.uint8] | torch.Tensor"
# The elements as integers of their width, which the buffer protocol can carry; their type; their shape.
Elements: TypeAlias = tuple[NDArray[Any], str, tuple[int, ...]]

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "FLOAT16": np.dtype(np.float16),
    "FLOAT": np.dtype(np.float32),
    "DOUBLE": np.dtype(np.float64),
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
    "FLOAT8": np.dtype(ml_dtypes.float8_e3m4),
    "E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "E5M2": np.dtype(ml_dtypes.float8_e5m2),
} | {
    f"{kind}{bits}".upper(): np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
# numpy and torch spell each of these alike.
TYPE_NAMES = {dtype.name: name for name, dtype in DTYPES.items()}
INTEGERS = {width: np.dtype(f"i{width}") for width in (1, 2, 4, 8)}


def is_torch(x: object) -> "TypeGuard[torch.Tensor]":
    # Whoever holds a tensor has imported torch already.
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


@functools.cache
def type_name(dtype: object) -> str:
    """The library's name for a numpy or torch dtype."""
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    if name not in TYPE_NAMES:
        raise Error(f"cannot handle elements of type {name}; the types are {', '.join(TYPE_NAMES)}")
    return TYPE_NAMES[name]


def elements(x: Array) -> Elements:
    """`x` where it lies, or a copy if it is on another device, big-endian or a field of a record."""
    if is_torch(x):
        name, torch = type_name(x.dtype), sys.modules["torch"]
        if x.layout != torch.strided:
            raise Error(f"cannot handle a tensor of layout {x.layout}; call to_dense() first")
        plain = x if x.is_cpu and not x.is_neg() else x.detach().cpu().resolve_neg()
        array = plain.view(getattr(torch, f"int{8 * x.element_size()}")).numpy()
    else:
        array = np.asarray(x)
        name = type_name(array.dtype)
        whole_strides = array.flags.c_contiguous or not any(step % array.itemsize for step in array.strides)
        if not (whole_strides and array.dtype.isnative):
            array = array.astype(DTYPES[name], order="C")
        array = array.view(INTEGERS[array.itemsize])
    return array if array.ndim else array.reshape(1), name, array.shape


def byte_buffer(data: Bytes) -> Any:
    """Something with the buffer protocol that shares the memory of `data`."""
    if not is_torch(data):
        return data
    if not data.is_cpu:
        raise Error(f"frames must be in host memory, not on {data.device}")
    return elements(data)[0]


def fill(out: Array, write: Callable[[Elements], None]) -> None:
    """Hands `write` packed elements: those of `out` if it is packed in host memory, else a stand-in."""
    if is_torch(out):
        torch = sys.modules["torch"]
        direct = out.is_cpu and out.is_contiguous() and not out.is_neg()
        tensor = out if direct else torch.empty(out.shape, dtype=out.dtype, device="cpu")
        write(elements(tensor))
        if direct:
            # Lets autograd notice that a tensor it saved has changed.
            torch.autograd.graph.increment_version(out)
        else:
            out.detach().copy_(tensor)
    elif isinstance(out, np.ndarray):
        if not out.flags.writeable:
            raise Error("out is read-only")
        direct = out.flags.c_contiguous and out.dtype.isnative
        array = out if direct else np.empty(out.shape, DTYPES[type_name(out.dtype)])
        write(elements(array))
        if not direct:
            out[...] = array
    else:
        raise TypeError(f"out must be a numpy array or a torch tensor, not {type(out).__name__}")
