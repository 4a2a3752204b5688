"""SIMD codecs that shrink gradients and other tensors before they cross a network.

`gradpack.torch` holds what trainers use; nothing else needs torch.
"""

import typing as _typing

from gradpack._codecs import CodecInfo, codecs
from gradpack._feedback import ErrorFeedback, FeedbackStats
from gradpack._frames import (
    FrameInfo,
    compress,
    compress_into,
    decompress,
    inspect,
    max_compressed_size,
    mean,
)
from gradpack._native import Error, __version__
from gradpack._trees import dumps, load, loads, save

__all__ = [
    "CodecInfo",
    "Error",
    "ErrorFeedback",
    "FeedbackStats",
    "FrameInfo",
    "__version__",
    "codecs",
    "compress",
    "compress_into",
    "decompress",
    "dumps",
    "inspect",
    "load",
    "loads",
    "max_compressed_size",
    "mean",
    "save",
]

# `import gradpack` is enough to reach gradpack.torch, yet does not import torch.
if _typing.TYPE_CHECKING:
    from gradpack import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name != "torch":
            raise AttributeError(f"module 'gradpack' has no attribute {name!r}")
        import gradpack.torch

        return gradpack.torch
