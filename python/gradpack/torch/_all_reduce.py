"""The mean of one tensor, with no error carried between calls."""

from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack.torch._exchange import Exchange
from gradpack.torch._group import resolve
from gradpack.torch._options import Options
from gradpack.torch._plan import averaged_part, device_of, plan_of

# Each group's connections and buffers.
_opened: WeakKeyDictionary[dist.ProcessGroup, Exchange] = WeakKeyDictionary()


def all_reduce(
    tensor: Tensor, codec: str, group: dist.ProcessGroup | None = None, *, threads: int | None = None
) -> None:
    """Replaces `tensor` by its mean over the ranks of `group`, bit-identical on each.

    What the codec loses is lost. A loop that averages the same tensors again should use a `Reducer`.
    """
    members, device = resolve(group), device_of([tensor])
    if members not in _opened:
        _opened[members] = Exchange(members, device)
    exchange, options = _opened[members], Options(decay=0.0, balance=False, threads=threads)
    _, reducer = exchange.agreed(lambda: plan_of([tensor]), codec, options, device, gradients=False)
    if group is None:
        exchange.check_same_shards([tensor])
    exchange.average_tensors(reducer, [averaged_part(tensor)])
    torch.autograd.graph.increment_version(tensor)
