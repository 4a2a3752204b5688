"""Runs the library's reducers on torch tensors."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack import _native
from gradpack._arrays import elements
from gradpack.torch._channel import Channel
from gradpack.torch._options import Options, coding
from gradpack.torch._plan import BUCKET_BYTES, Plan, buckets, shard_place
from gradpack.torch._staging import Ready, Staging, mark_ready

# The number and first element of each tensor in an array, in order.
Places = list[tuple[int, int]]


class Exchange:
    """Drives reducers over one channel."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self.channel = Channel(group, device)
        self.staging = Staging()
        self.sparse_bytes = 0

    def agreed(
        self,
        make_plan: Callable[[], Plan],
        codec: str,
        options: Options,
        device: torch.device,
        gradients: bool,
    ) -> tuple[Plan, _native.Reducer]:
        """A reducer that every rank has built alike. If they cannot, every rank raises."""
        channel = self.channel
        try:
            plan = make_plan()
            reducer = build(plan, codec, options, device, gradients, channel.rank, channel.size)
        except Exception as error:
            # The others are waiting to hear from this rank; its own error says more than theirs.
            with suppress(_native.Error):
                channel.agree(f"failed: {error}")
            raise
        channel.agree(reducer.settings())
        return plan, reducer

    def check_same_shards(self, tensors: Sequence[Tensor]) -> None:
        """For the default group, which the caller may not have meant: it can span a DTensor's shards."""
        if any(places := [shard_place(tensor) for tensor in tensors]):
            try:
                self.channel.agree(str(places))
            except _native.Error:
                raise _native.Error(
                    "the ranks hold different shards of a DTensor, which have no mean; "
                    "pass the group of its replicas, such as mesh.get_group('replicate')"
                ) from None

    def average_tensors(self, reducer: _native.Reducer, tensors: Sequence[Tensor]) -> None:
        """Averages all of a reducer's tensors, a bucket at a time, so that memory follows a bucket's size."""
        if len({tensor.device for tensor in tensors}) > 1:
            raise _native.Error("the tensors must all be on one device")
        reals = [torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor for tensor in tensors]
        places = [[(number, 0)] for number in range(len(tensors))]
        for bucket in buckets([tensor.nbytes for tensor in tensors], BUCKET_BYTES):
            self.average(reducer, reals[bucket], places[bucket], mark_ready(tensors[0].device))

    def average(
        self, reducer: _native.Reducer, arrays: Sequence[Tensor], places: Sequence[Places], ready: Ready
    ) -> None:
        """Averages the tensors in arrays of one device. A failure changes none."""
        with self.channel.in_use(), self.staging.on_host(arrays, ready) as hosts:
            reducer.all_reduce(self.channel, list(zip(map(elements, hosts), places, strict=True)))

    def reduce_scatter(self, reducer: _native.Reducer, flat: Tensor, places: Places, out: Tensor) -> None:
        """Sets `out` to the mean of this rank's part of `flat`, which has an equal part for each rank."""
        ready = mark_ready(flat.device)
        with self.channel.in_use(), self.staging.on_host([flat], ready, copy_back=False) as (host,):
            reducer.reduce_scatter(self.channel, [(elements(host), places)])
            with self.staging.copies(flat.device, ready):
                out.copy_(host.view(self.channel.size, -1)[self.channel.rank], non_blocking=True)

    def average_sparse(self, tensor: Tensor, ranks: int, ready: Ready) -> tuple[Tensor, bool]:
        """The exact mean over `ranks` of a sparse gradient, and whether it is finite."""
        with self.staging.copies(tensor.device, ready):
            own = tensor.to("cpu").coalesce()
        indices, values = (self._gather(part) for part in (own.indices().T, own.values()))
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        mean = torch.sparse_coo_tensor(indices.T, values, own.shape, device="cpu", check_invariants=True)
        mean = mean.coalesce() / ranks
        with self.staging.copies(tensor.device, ready):
            return mean.to(tensor.device, tensor.dtype), bool(mean._values().isfinite().all())

    def read(self, number: Tensor, ready: Ready) -> float:
        """A one-element tensor's value, without waiting for GPU work queued after `ready`."""
        with self.staging.copies(number.device, ready):
            return number.item()

    def _gather(self, rows: Tensor) -> Tensor:
        """Every rank's rows, one after the other."""
        self.sparse_bytes += rows.nbytes * (self.channel.size - 1)
        packed = rows.flatten().clone(memory_format=torch.contiguous_format)
        messages = self.channel.gather(packed.view(torch.uint8).numpy())
        joined = bytearray().join(messages)
        return torch.frombuffer(joined, dtype=rows.dtype).view(-1, *rows.shape[1:]) if joined else rows


def build(
    plan: Plan, codec: str, options: Options, device: torch.device, gradients: bool, rank: int, ranks: int
) -> _native.Reducer:
    settings = coding(options, device)
    return _native.Reducer(
        codec, plan.layouts, rank, ranks, owners=plan.owners, gradients=gradients, **settings
    )
