"""The mean of one tensor, with no error carried between calls."""

from collections.abc import Iterator
from itertools import count
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch import Tensor

from gradpack.torch._exchange import Exchange
from gradpack.torch._options import Options
from gradpack.torch._reducer import resolve
from gradpack.torch._staging import mark_ready

# Each group's connections and buffers, and a seed for each call so that rounding errors do not repeat.
_opened: WeakKeyDictionary[dist.ProcessGroup, tuple[Exchange, Iterator[int]]] = WeakKeyDictionary()


def all_reduce(
    tensor: Tensor, codec: str, group: dist.ProcessGroup | None = None, *, threads: int = 1
) -> None:
    """Replaces `tensor` by its mean over the ranks of `group`, bit-identical on each.

    What the codec loses is lost. A loop that averages the same tensors again should use a `Reducer`.
    """
    group = resolve(group)
    if group not in _opened:
        _opened[group] = Exchange(group), count()
    exchange, seeds = _opened[group]
    options = Options(decay=0.0, balance=False, threads=threads, seed=next(seeds))
    exchange.average(exchange.agreed_reducer([tensor], codec, options), {0: tensor}, mark_ready(tensor))
