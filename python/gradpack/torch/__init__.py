"""Compressed averaging on torch.distributed: a DDP hook, and an all-reduce for other loops."""

from gradpack.torch._all_reduce import all_reduce
from gradpack.torch._hook import register
from gradpack.torch._options import Options
from gradpack.torch._reducer import Reducer, Stats

__all__ = ["Options", "Reducer", "Stats", "all_reduce", "register"]
