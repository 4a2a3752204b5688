"""Tensors to frames and back."""

from collections.abc import Iterable
from typing import Any, NotRequired, SupportsFloat, TypedDict, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from gradpack import _native
from gradpack._arrays import (
    DTYPE_NAMES,
    ML_DTYPE_NAMES,
    Array,
    Bytes,
    Elements,
    Input,
    byte_buffer,
    elements,
    fill,
    is_torch,
    local,
    needs_dlpack,
    numpy_dtype,
    type_name,
    unmasked,
)

Out = TypeVar("Out", bound=Array)
# The types whose mean is taken in float32.
NARROW_FLOATS = {"FLOAT", "FLOAT16", *ML_DTYPE_NAMES}


class FrameInfo(TypedDict):
    """What a frame's header says. `dtype` is spelled as in numpy and torch."""

    codec: str
    lossy: bool
    dtype: str
    shape: tuple[int, ...]
    original_bytes: int
    compressed_bytes: int
    base_hash: NotRequired[int]
    result_hash: NotRequired[int]


def base_elements(base: "Input | None") -> "Elements | None":
    return None if base is None else elements(base)


def compress(
    x: Input, codec: str, *, base: "Input | None" = None, threads: int = 1, seed: int | None = None
) -> bytearray:
    """Encodes `x` as one frame. Codecs that draw random numbers use `seed`; None draws afresh.

    With `base`, an earlier version that the receiver holds, only the change is coded.
    """
    return _native.compress(elements(x), codec, threads, seed, base_elements(base))


def compress_into(
    x: Input,
    codec: str,
    buffer: Bytes,
    *,
    base: "Input | None" = None,
    threads: int = 1,
    seed: int | None = None,
) -> int:
    """Writes the frame at the start of `buffer`, of `max_compressed_size` bytes, and returns its length."""
    return _native.compress_into(elements(x), codec, byte_buffer(buffer), base_elements(base), threads, seed)


def max_compressed_size(x: Input, codec: str, *, base: "Input | None" = None) -> int:
    """The longest frame that `codec` makes of any tensor with the shape and type of `x`, and any `base`."""
    if is_torch(x):
        # Only the shape matters, so a meta tensor will do.
        name, shape = type_name(x.dtype), list((x if x.is_meta else local(x)).shape)
    elif needs_dlpack(x):
        # The protocol tells the type only along with the values.
        name, shape = _native.inspect(compress(x, "NOOP"))[2:4]
    else:
        array = unmasked(x)
        name, shape = type_name(array.dtype), list(array.shape)
    return _native.max_compressed_size(name, shape, codec, base is not None)


def inspect(frame: Bytes) -> FrameInfo:
    """Reads a frame's header. The payload may be missing, and other bytes may follow the frame."""
    codec, lossy, name, shape, original, compressed, hashes = _native.inspect(byte_buffer(frame))
    info = FrameInfo(
        codec=codec,
        lossy=lossy,
        dtype=DTYPE_NAMES[name],
        shape=tuple(shape),
        original_bytes=original,
        compressed_bytes=compressed,
    )
    if hashes:
        info["base_hash"], info["result_hash"] = hashes
    return info


@overload
def decompress(
    frame: Bytes,
    out: None = None,
    *,
    base: "Input | None" = None,
    max_bytes: int | None = None,
    threads: int = 1,
) -> NDArray[Any]: ...
@overload
def decompress(
    frame: Bytes, out: Out, *, base: "Input | None" = None, max_bytes: int | None = None, threads: int = 1
) -> Out: ...
def decompress(
    frame: Bytes,
    out: "Array | None" = None,
    *,
    base: "Input | None" = None,
    max_bytes: int | None = None,
    threads: int = 1,
) -> Array:
    """Decodes a frame into a new numpy array, or into `out`, which has the frame's shape and type.

    `base` is what the frame was coded against, or its result. It may be `out`, which no error changes.
    A frame that declares more than `max_bytes` of elements is refused before any memory is taken.
    """
    data = byte_buffer(frame)
    if out is None:
        name, shape = _native.checked_layout(data, max_bytes)
        out = np.zeros(shape, numpy_dtype(name))
    fill(out, lambda target: _native.decompress_into(data, target, base_elements(base), max_bytes, threads))
    return out


def kept(frame: Bytes) -> Bytes:
    """The frame in memory that its sender cannot change, without the bytes that follow it."""
    if isinstance(frame, bytes):
        return frame
    length = inspect(frame)["compressed_bytes"]
    if is_torch(frame):
        return frame.detach().flatten()[:length].clone()
    return np.frombuffer(byte_buffer(frame), np.uint8)[:length].tobytes()


@overload
def mean(
    frames: Iterable[Bytes],
    out: None = None,
    weights: Iterable[SupportsFloat] | None = None,
    *,
    max_bytes: int | None = None,
    threads: int = 1,
) -> NDArray[np.floating[Any]]: ...
@overload
def mean(
    frames: Iterable[Bytes],
    out: Out,
    weights: Iterable[SupportsFloat] | None = None,
    *,
    max_bytes: int | None = None,
    threads: int = 1,
) -> Out: ...
def mean(
    frames: Iterable[Bytes],
    out: "Array | None" = None,
    weights: Iterable[SupportsFloat] | None = None,
    *,
    max_bytes: int | None = None,
    threads: int = 1,
) -> Array:
    """Decodes frames of one shape and averages them in the order given, with a weight for each if given.

    The result is `out`, which has that shape and any float type, or else a new array: of float64 if a frame
    holds doubles or integers, and otherwise of float32.
    """
    if isinstance(frames, bytes | bytearray | memoryview):
        raise TypeError("mean takes a list of frames, not one frame")
    # An iterator may receive each frame into the same buffer.
    data = [
        byte_buffer(frame) for frame in (frames if isinstance(frames, list | tuple) else map(kept, frames))
    ]
    if not data:
        raise _native.Error("the mean of no frames is undefined")
    shares = [1.0] * len(data) if weights is None else list(weights)
    if out is None:
        layouts = [_native.checked_layout(frame, max_bytes) for frame in data]
        is_narrow = all(name in NARROW_FLOATS for name, _ in layouts)
        out = np.zeros(layouts[0][1], np.float32 if is_narrow else np.float64)
    fill(out, lambda target: _native.mean(data, shares, target, max_bytes, threads))
    return out
