"""FSDP2's all-gather as updates to the weights that each rank gathered last."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack._frames import compress, decompress
from gradpack.torch._channel import Channel
from gradpack.torch._group import HOST


class Gathering:
    """What the units of one model share."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.sent_bytes = self.plain_bytes = 0
        self._channels: dict[dist.ProcessGroup, Channel] = {}

    def channel(self, group: dist.ProcessGroup, device: torch.device) -> Channel:
        """All ranks of a group gather at the same point, so they open its channel together."""
        if group not in self._channels:
            self._channels[group] = Channel(group, device)
        return self._channels[group]


class AllGather:
    """What FSDP calls for one unit. It is complete when it returns."""

    def __init__(self, gathering: Gathering) -> None:
        self._gathering = gathering
        # A row for each rank. With reshard_after_forward=N, backward gathers in a smaller group than forward.
        self._held: dict[dist.ProcessGroup, Tensor] = {}

    def allocate(self, size: Sequence[Any], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: dist.ProcessGroup, async_op: bool = False
    ) -> None:
        gathering, threads = self._gathering, self._gathering.threads
        channel = gathering.channel(group, input_tensor.device)
        with channel.in_use():
            own, held = input_tensor.detach().to(HOST), self._held.get(group)
            if held is None or (held.dtype, held.shape[1:]) != (own.dtype, own.shape):
                # A tensor made in inference mode could not be written outside it later.
                with torch.inference_mode(False):
                    shape, pinned = (channel.size, *own.shape), input_tensor.is_cuda
                    held = torch.empty(shape, dtype=own.dtype, device=HOST, pin_memory=pinned)
                self._held[group], frame = held, compress(own, "EXACT", threads=threads)
            else:
                frame = compress(own, "EXACT", base=held[channel.rank], threads=threads)
            for rank, message in enumerate(channel.gather(frame)):
                if rank == channel.rank:
                    held[rank].copy_(own)
                else:
                    decompress(message, held[rank], base=held[rank], threads=threads)
        output_tensor.copy_(held.view(output_tensor.shape))
        gathering.sent_bytes += len(frame) * (channel.size - 1)
        gathering.plain_bytes += own.nbytes * (channel.size - 1)
