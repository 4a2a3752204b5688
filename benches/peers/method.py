"""What the benchmark needs of a compressor, and gradpack in that form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import gradpack


@dataclass
class Coder:
    """One method, set up for one tensor. Only `encode` and `decode` are timed."""

    encode: Callable[[], Any]
    decode: Callable[[Any], Any]
    size: Callable[[Any], int] = len
    # Runs before each `encode`, for a peer that destroys its input.
    restore: Callable[[], Any] = lambda: None


# Takes a tensor and a number of threads.
Method = Callable[[torch.Tensor, int], Coder]


def bytes_of(x: torch.Tensor) -> NDArray[np.uint8]:
    return x.reshape(-1).view(torch.uint8).numpy()


def nbytes(x: Any) -> int:
    return int(x.nbytes)


def allocating(descriptor: str) -> Method:
    return lambda x, threads: Coder(
        lambda: gradpack.compress(x, descriptor, threads=threads),
        lambda frame: gradpack.decompress(frame, threads=threads),
    )


def reusing(descriptor: str) -> Method:
    def coder(x: torch.Tensor, threads: int) -> Coder:
        frame, out = np.ones(gradpack.max_compressed_size(x, descriptor), np.uint8), torch.ones_like(x)
        return Coder(
            lambda: gradpack.compress_into(x, descriptor, frame, threads=threads),
            lambda size: gradpack.decompress(frame[:size], out, threads=threads),
            size=int,
        )

    return coder
