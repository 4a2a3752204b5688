"""Runs the library's reducers on torch tensors."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack import _native
from gradpack._arrays import elements, type_name
from gradpack.torch._channel import Channel
from gradpack.torch._options import Options, coding
from gradpack.torch._staging import Ready, Staging


def dense_layout(tensor: Tensor) -> tuple[str, tuple[int, ...]]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"only torch tensors can be averaged, not {type(tensor).__name__}")
    if tensor.layout != torch.strided:
        raise _native.Error(f"cannot average a tensor of layout {tensor.layout}; call to_dense() first")
    if tensor.numel() and any(
        n > 1 and step == 0 for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    ):
        raise _native.Error("cannot average an expanded tensor in place; call contiguous() first")
    return type_name(tensor.dtype), tuple(tensor.shape)


class Exchange:
    """Drives reducers over one channel."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.sparse_bytes = 0
        self._channel = Channel(group)
        self._staging = Staging()

    def agreed_reducer(self, tensors: Sequence[Tensor], codec: str, options: Options) -> _native.Reducer:
        """A reducer that every rank has built alike. If they cannot, every rank raises."""
        try:
            layouts = [dense_layout(tensor) for tensor in tensors]
            reducer = _native.Reducer(
                codec, layouts, self._channel.rank, self._channel.size, **coding(options)
            )
        except Exception as error:
            # The others are waiting to hear from this rank; its own error says more than theirs.
            with suppress(_native.Error):
                self._channel.agree(f"failed: {error}")
            raise
        self._channel.agree(reducer.settings())
        return reducer

    def average(self, reducer: _native.Reducer, tensors: dict[int, Tensor], ready: Ready) -> None:
        """Averages numbered tensors of one type and device through host memory. A failure changes none."""
        with self._channel.in_use(), self._staging.on_host(list(tensors.values()), ready) as flat:
            self._run(reducer, {number: tensor.numel() for number, tensor in tensors.items()}, flat)

    def average_bucket(
        self, reducer: _native.Reducer, sizes: dict[int, int], flat: Tensor, ready: Ready
    ) -> None:
        """Averages `flat`, which holds tensors of these numbers and sizes end to end."""
        with self._channel.in_use(), self._staging.reach(flat, ready) as host:
            self._run(reducer, sizes, host)

    def average_sparse(self, tensor: Tensor, ready: Ready) -> tuple[Tensor, bool]:
        """The exact mean of a sparse gradient, which is small already, and whether it is finite."""
        with self._channel.in_use(), self._staging.copies(tensor.device, ready):
            total = tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32)).coalesce()
            self.sparse_bytes += (total.indices().nbytes + total.values().nbytes) * (self._channel.size - 1)
            self._channel.sum_sparse(total)
            mean = (total / self._channel.size).coalesce()
            return mean.to(tensor.device, tensor.dtype), bool(mean.values().isfinite().all())

    def read(self, number: Tensor, ready: Ready) -> float:
        """A one-element tensor's value, without waiting for GPU work queued after `ready`."""
        with self._staging.copies(number.device, ready):
            return number.item()

    def _run(self, reducer: _native.Reducer, sizes: dict[int, int], flat: Tensor) -> None:
        places = list(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        reducer.all_reduce(self._channel, [(elements(flat), places)])
