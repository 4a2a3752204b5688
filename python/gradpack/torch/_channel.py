"""Moves bytes between the ranks of a group, on Gloo connections that nothing else uses."""

import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack._native import Error

STATEMENT_BYTES = 512
LENGTH_BYTES = 8
UNUSED_TAG = 2**31 - 1


class Channel:
    """A side group. Sharing the caller's group would interleave our messages with DDP's own."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank, self.size = group.rank(), group.size()
        # Unlike new_group, this involves only the members of `group`. Each counts its own channels,
        # and all open them in the same order, so the names match.
        store = group.get_group_store()
        number = store.add(f"gradpack/channels/{self.rank}", 1)
        backend: Any = group._get_backend(group._device_types[0])
        self._gloo: Any = dist.ProcessGroupGloo(
            dist.PrefixStore(f"gradpack/{number}", store), self.rank, self.size, backend.options._timeout
        )
        self._failure: str | None = None
        self._rounds: deque[tuple[list[dist.Work], list[Tensor]]] = deque()
        self._started = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds an exchange. One that stops halfway leaves the ranks out of step for good."""
        if self._failure is not None:
            raise Error(f"an earlier exchange failed: {self._failure}")
        try:
            yield
        except BaseException as error:
            self._failure = str(error)
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        """Makes the peers fail now instead of waiting out the timeout."""
        # Gloo has no call for this, but it closes its connections when a receive times out.
        for peer in set(range(self.size)) - {self.rank}:
            with suppress(RuntimeError):
                self.receive(torch.empty(1, device="cpu"), peer, UNUSED_TAG).wait(timedelta(milliseconds=1))

    def start(self, outgoing: list[tuple[int, bytearray]], incoming: list[tuple[int, int]]) -> None:
        """Opens a round. Each message travels behind its length."""
        tag, self._started = self._started, (self._started + 1) % UNUSED_TAG
        # Every receive is posted before any send. Otherwise the notice that one is ready queues behind
        # outgoing payload, and the two directions of the link take turns.
        rooms = [torch.empty(most + LENGTH_BYTES, dtype=torch.uint8, device="cpu") for _, most in incoming]
        works = [self.receive(room, peer, tag) for room, (peer, _) in zip(rooms, incoming, strict=True)]
        for peer, message in outgoing:
            framed = bytearray(len(message).to_bytes(LENGTH_BYTES, "little")) + message
            works.append(self.send(torch.frombuffer(framed, dtype=torch.uint8), peer, tag))
        self._rounds.append((works, rooms))

    def finish(self) -> list[Any]:
        """The messages of the oldest open round."""
        works, rooms = self._rounds.popleft()
        for work in works:
            work.wait()
        arrays = [room.numpy() for room in rooms]
        return [array[LENGTH_BYTES:][: int.from_bytes(array[:LENGTH_BYTES], "little")] for array in arrays]

    def send(self, message: Tensor, peer: int, tag: int) -> dist.Work:
        return self._gloo.send([message], peer, tag)

    def receive(self, room: Tensor, peer: int, tag: int) -> dist.Work:
        """Only the message's own bytes travel. Gloo aborts the process if they exceed `room`."""
        return self._gloo.recv([room], peer, tag)

    def sum_sparse(self, tensor: Tensor) -> None:
        self._gloo.allreduce([tensor]).wait()

    def agree(self, statement: str) -> None:
        """Raises on every rank unless all make the same statement. Its start is quoted in the error."""
        text = statement.encode()
        digests = self._gather(hashlib.sha256(text).digest())
        other = next((rank for rank, digest in enumerate(digests) if digest != digests[0]), None)
        if other is not None:
            starts = self._gather(text[:STATEMENT_BYTES].ljust(STATEMENT_BYTES))
            said = [start.decode(errors="replace").rstrip() for start in starts]
            raise Error(f"the ranks disagree: rank 0 has {said[0]}; rank {other} has {said[other]}")

    def _gather(self, record: bytes) -> list[bytes]:
        mine = torch.frombuffer(bytearray(record), dtype=torch.uint8)
        records = [torch.empty_like(mine) for _ in range(self.size)]
        with self.in_use():
            self._gloo.allgather([records], [mine]).wait()
        return [record.numpy().tobytes() for record in records]
