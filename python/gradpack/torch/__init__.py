"""Compressed averaging on torch.distributed: one line for each trainer, and an all-reduce for other loops."""

import torch as _torch

if _torch.__version__ < "2.6":
    raise ImportError(f"gradpack.torch needs torch 2.6 or later, not {_torch.__version__}")

from gradpack.torch._all_reduce import all_reduce
from gradpack.torch._options import Options
from gradpack.torch._reducer import Reducer, Stats
from gradpack.torch._register import register

__all__ = ["Options", "Reducer", "Stats", "all_reduce", "register"]
