"""Presents arrays and tensors to the extension module without copying them.

A large call leaves the caches cold, where each step of Python counts, so the usual path takes few.
"""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradpack._native import Error

if TYPE_CHECKING:
    import torch


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = "NDArray[Any] | torch.Tensor"
Input: TypeAlias = "Array | ArrayLike | SupportsDLPack"
Bytes: TypeAlias = "bytes | bytearray | memoryview | NDArray[np.uint8] | torch.Tensor"
# A DLPack capsule; or a capsule or buffer with elements of the right width, their type and their shape.
Elements: TypeAlias = Any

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
DLPACK_CPU = (1, 0)


def is_a(x: object, module: str, name: str) -> bool:
    """`isinstance`, with no import: whoever holds such an object has imported its module already."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def is_torch(x: object) -> "TypeGuard[torch.Tensor]":
    return is_a(x, "torch", "Tensor")


@functools.cache
def dtype_name(dtype: object) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


@functools.cache
def type_name(dtype: object) -> str:
    """The library's name for a numpy or torch dtype."""
    name = dtype_name(dtype)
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


def local(x: "torch.Tensor") -> "torch.Tensor":
    """The dense tensor that holds this rank's values: `x`, or a DTensor's shard. Its memory is all there."""
    torch = sys.modules["torch"]
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return local(unwrapped(x))
    if x.layout != torch.strided:
        raise Error(f"cannot handle a tensor of layout {x.layout}; call to_dense() first")
    if x.is_nested or x.is_meta:
        raise Error(
            f"cannot handle a {'nested tensor' if x.is_nested else 'meta tensor, which has no values'}"
        )
    if count := x.numel():
        if not x.is_contiguous():
            count = 1 + sum((length - 1) * step for length, step in zip(x.shape, x.stride(), strict=True))
        if (x.storage_offset() + count) * x.element_size() > x.untyped_storage().nbytes():
            raise Error("the tensor's storage has been freed or shrunk, as FSDP does to gathered parameters")
    return x


def unwrapped(x: Any) -> Any:
    """What a subclass with its own dispatch wraps. Its own memory, if any, need not hold its values."""
    if is_a(x, "torch.distributed.tensor", "DTensor"):
        return x._local_tensor
    if is_a(x, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        return x.trigger_wait()
    raise Error(f"cannot handle a {type(x).__name__}; convert it to a plain tensor first")


def unmasked(x: object) -> NDArray[Any]:
    if type(x) is np.ndarray:
        return x
    # Whoever holds a mask has imported numpy.ma already.
    if masks := sys.modules.get("numpy.ma"):
        x = masks.asarray(x) if isinstance(x, list | tuple) else x
        if isinstance(x, masks.MaskedArray) and masks.is_masked(x):
            raise Error("cannot handle an array with masked values; call filled() first")
    # numpy would take `bytes` for one string.
    return np.asarray(memoryview(x) if isinstance(x, bytes) else x)


def needs_dlpack(x: object) -> bool:
    return not isinstance(x, np.ndarray) and hasattr(x, "__dlpack__")


def capsule(x: Any) -> Elements:
    """The values of any library's array in host memory."""
    try:
        try:
            return x.__dlpack__(max_version=(1, 0), dl_device=DLPACK_CPU)
        except TypeError:
            # The protocol's way to reach a library from before version 1.
            return x.__dlpack__()
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if hasattr(x, "__array__"):
            return elements(unmasked(x))
        raise Error(f"cannot read a {type(x).__name__} through DLPack: {error}") from error


def elements(x: Input) -> Elements:
    """`x` where it lies, or a copy if it is on another device, big-endian or a field of a record."""
    if is_torch(x):
        x, torch = local(x), sys.modules["torch"]
        name = type_name(x.dtype)
        if not x.is_cpu or x.is_neg():
            x = x.detach().cpu().resolve_neg()
        # Unlike numpy(), DLPack leaves the storage resizable. Older versions of it have no 8-bit floats.
        return torch.utils.dlpack.to_dlpack(x.view(torch.uint8) if x.itemsize == 1 else x), name, x.shape
    if needs_dlpack(x):
        return capsule(x)
    array = unmasked(x)
    name = type_name(array.dtype)
    whole_strides = array.flags.c_contiguous or not any(step % array.itemsize for step in array.strides)
    if not (whole_strides and array.dtype.isnative):
        array = array.astype(numpy_dtype(name), order="C")
    # The buffer protocol can carry integers of any width, but not every float.
    array = array.view(INTEGERS[array.itemsize])
    return array if array.ndim else array.reshape(1), name, array.shape


def byte_buffer(data: Bytes) -> Any:
    """A buffer or capsule that shares the memory of `data`."""
    if not is_torch(data):
        return unmasked(data) if isinstance(data, np.ndarray) else data
    if not data.is_cpu:
        raise Error(f"frames must be in host memory, not on {data.device}")
    return elements(data)[0]


def is_packed(out: Array) -> bool:
    """Whether a plain tensor or array can be written where it lies. One that cannot be written is refused."""
    if isinstance(out, np.ndarray):
        if not out.flags.writeable:
            raise Error("out is read-only")
        return out.flags.c_contiguous and out.dtype.isnative
    if out.is_contiguous():
        return out.is_cpu and not (out.is_neg() or out.is_conj())
    if any(step == 0 and length > 1 for length, step in zip(out.shape, out.stride(), strict=True)):
        raise Error("out is expanded, so its elements share memory")
    return False


def assign(out: Array, values: Any) -> None:
    if is_torch(out):
        out.detach().copy_(values)
    else:
        out[...] = values


def mark_changed(out: Array) -> None:
    """Lets autograd notice that a tensor it saved has changed."""
    if is_torch(out):
        sys.modules["torch"].autograd.graph.increment_version(out)


def fill(out: Array, write: Callable[[Elements], None]) -> None:
    """Hands `write` packed elements: those of `out` if it is packed in host memory, else a stand-in."""
    if not (is_torch(out) or isinstance(out, np.ndarray)):
        raise TypeError(f"out must be a numpy array or a torch tensor, not {type(out).__name__}")
    target = local(out) if is_torch(out) else unmasked(out)
    if is_packed(target):
        write(elements(target))
    else:
        if is_torch(target):
            stand_in = sys.modules["torch"].zeros(target.shape, dtype=target.dtype, device="cpu")
        else:
            stand_in = np.zeros(target.shape, numpy_dtype(type_name(target.dtype)))
        write(elements(stand_in))
        assign(target, stand_in)
    mark_changed(out)
