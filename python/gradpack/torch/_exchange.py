"""The order of the messages that average one bucket.

Gather: each rank sends its frames to every other, and each averages them all.
Scatter: each rank sends each piece to its owner, which averages, re-encodes and sends the result to all.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack import _native
from gradpack._arrays import elements, type_name
from gradpack.torch._channel import Channel
from gradpack.torch._options import Options, coding
from gradpack.torch._staging import HostBuffer, Ready, Staging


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


@dataclass
class Inbox:
    """Room for a message from each of some ranks, in rank order, and the receives that fill it."""

    rooms: dict[int, Tensor]
    receives: list[dist.Work]

    def wait(self) -> list[tuple[int, object]]:
        for receive in self.receives:
            receive.wait()
        return [(rank, room.numpy()) for rank, room in self.rooms.items()]


class Exchange:
    """Drives coders over one channel, and counts the bytes that it sends."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.sent_bytes = 0
        self._channel = Channel(group)
        self._everyone = range(self._channel.size)
        self._buffer = HostBuffer()
        self._staging = Staging()

    def agreed_coder(self, tensors: Sequence[Tensor], codec: str, options: Options) -> _native.Coder:
        """A coder that every rank has built alike. If they cannot, every rank raises."""
        try:
            layouts = [dense_layout(tensor) for tensor in tensors]
            coder = _native.Coder(codec, layouts, self._channel.rank, self._channel.size, **coding(options))
        except Exception as error:
            # The others are waiting to hear from this rank; its own error says more than theirs.
            with suppress(_native.Error):
                self._channel.agree(f"failed: {error}")
            raise
        self._channel.agree(coder.settings())
        return coder

    def average(self, coder: _native.Coder, tensors: dict[int, Tensor], ready: Ready) -> None:
        """Averages numbered tensors of one type and device through host memory. A failure changes none."""
        with self._channel.in_use(), self._staging.on_host(list(tensors.values()), ready) as flat:
            self._run(coder, list(tensors), flat)

    def average_bucket(self, coder: _native.Coder, numbers: list[int], flat: Tensor, ready: Ready) -> None:
        """Averages `flat`, which holds the numbered tensors end to end."""
        with self._channel.in_use(), self._staging.reach(flat, ready) as host:
            self._run(coder, numbers, host)

    def average_sparse(self, tensor: Tensor, ready: Ready) -> tuple[Tensor, bool]:
        """The exact mean of a sparse gradient, which is small already, and whether it is finite."""
        with self._channel.in_use(), self._staging.copies(tensor.device, ready):
            total = tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32)).coalesce()
            self.sent_bytes += (total.indices().nbytes + total.values().nbytes) * (self._channel.size - 1)
            self._channel.sum_sparse(total)
            mean = (total / self._channel.size).coalesce()
            return mean.to(tensor.device, tensor.dtype), bool(mean.values().isfinite().all())

    def read(self, number: Tensor, ready: Ready) -> float:
        """A one-element tensor's value, without waiting for GPU work queued after `ready`."""
        with self._staging.copies(number.device, ready):
            return number.item()

    def _run(self, coder: _native.Coder, numbers: list[int], flat: Tensor) -> None:
        values = elements(flat)
        messages = coder.start_bucket(numbers, values)
        me = self._channel.rank
        # Whose shares of each message this rank holds: everyone's if it is to average them, else its own.
        senders = [self._everyone if owner in (None, me) else [me] for owner, _ in messages]
        lengths = [
            bound
            for (owner, bound), ranks in zip(messages, senders, strict=True)
            for _ in range(len(ranks) + (owner is not None))
        ]
        rooms = iter(self._buffer.take(sum(lengths)).split(lengths))

        # Every receive is posted before any send. Otherwise the notice that one is ready queues behind
        # outgoing payload, and the two directions of the link take turns.
        shares, means, sends = [], [], []
        for tag, (owner, _) in enumerate(messages):
            shares.append(self._expect(senders[tag], rooms, 2 * tag))
            means.append(shares[-1] if owner is None else self._expect([owner], rooms, 2 * tag + 1))
        # Gloo's thread sends each message while the next is encoded.
        for tag, (owner, _) in enumerate(messages):
            room = shares[tag].rooms[me]
            length = coder.encode(tag, values, room.numpy())
            sends += self._send(room[:length], self._everyone if owner is None else [owner], 2 * tag)
        for tag, (owner, _) in enumerate(messages):
            if owner == me:
                room = means[tag].rooms[me]
                length = coder.reduce(tag, shares[tag].wait(), room.numpy())
                sends += self._send(room[:length], self._everyone, 2 * tag + 1)
        for tag, inbox in enumerate(means):
            coder.decode(tag, inbox.wait(), values)
        for send in sends:
            send.wait()

    def _expect(self, ranks: Sequence[int], rooms: Iterator[Tensor], tag: int) -> Inbox:
        inbox = {rank: next(rooms) for rank in ranks}
        peers = [rank for rank in ranks if rank != self._channel.rank]
        return Inbox(inbox, [self._channel.receive(inbox[peer], peer, tag) for peer in peers])

    def _send(self, message: Tensor, ranks: Sequence[int], tag: int) -> list[dist.Work]:
        peers = [rank for rank in ranks if rank != self._channel.rank]
        self.sent_bytes += len(message) * len(peers)
        return [self._channel.send(message, peer, tag) for peer in peers]
