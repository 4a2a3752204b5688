"""Presents numpy arrays and torch tensors to the extension module without copying them.

A large call leaves the caches cold, where each step of Python counts, so the usual path takes few.
"""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from gradpack._native import Error

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "NDArray[Any] | torch.Tensor"
Bytes: TypeAlias = "bytes | bytearray | memoryview | NDArray[np.uint8] | torch.Tensor"
# The elements as integers of their width, which the buffer protocol can carry; their type; their shape.
Elements: TypeAlias = tuple[NDArray[Any], str, tuple[int, ...]]

# numpy and torch spell each of these alike.
ML_DTYPE_NAMES = {
    "BFLOAT16": "bfloat16",
    "FLOAT8": "float8_e3m4",
    "E4M3": "float8_e4m3fn",
    "E5M2": "float8_e5m2",
}
DTYPE_NAMES = (
    {"BOOL": "bool", "FLOAT16": "float16", "FLOAT": "float32", "DOUBLE": "float64"}
    | ML_DTYPE_NAMES
    | {f"{kind}{bits}".upper(): f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
)
TYPE_NAMES = {dtype_name: name for name, dtype_name in DTYPE_NAMES.items()}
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


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The inverse of `type_name`."""
    if name in ML_DTYPE_NAMES:
        # It takes many times as long to import as this package, so only those who need it wait.
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, ML_DTYPE_NAMES[name]))
    return np.dtype(DTYPE_NAMES[name])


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
            array = array.astype(numpy_dtype(name), order="C")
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
        array = out if direct else np.empty(out.shape, numpy_dtype(type_name(out.dtype)))
        write(elements(array))
        if not direct:
            out[...] = array
    else:
        raise TypeError(f"out must be a numpy array or a torch tensor, not {type(out).__name__}")
