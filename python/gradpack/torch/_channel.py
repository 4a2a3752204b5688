"""Moves messages of any length between the ranks of a group, in rounds.

In a round, every rank sends every other a header with the length of its message, which may be 0. A short
message lies in the header. A longer one follows once the receiver has made room of exactly that length.
"""

import atexit
import hashlib
import struct
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
import torch.distributed as dist

from gradpack._native import Error
from gradpack.torch._group import SideGroup
from gradpack.torch._worker import WORKERS, Worker

SHORT_BYTES = 32
HEADER = struct.Struct(f"<q{SHORT_BYTES}s")
# In place of a length.
FAILED = -1
HEADER_TAG, MESSAGE_TAG, UNUSED_TAG = range(3)
QUOTED_CHARACTERS = 512
NOTICE_TIME = timedelta(milliseconds=100)
EXIT_SECONDS = 0.1
EXIT_TRIES = 20


class Arena:
    """Room for the messages of one exchange, which the next one reuses."""

    def __init__(self) -> None:
        self._bytes, self._used = np.empty(0, np.uint8), 0

    def take(self, length: int) -> Any:
        start, self._used = self._used, self._used + length
        return (
            self._bytes[start : self._used] if self._used <= len(self._bytes) else np.empty(length, np.uint8)
        )

    def release(self) -> None:
        if self._used > len(self._bytes):
            self._bytes = np.empty(self._used + self._used // 8, np.uint8)
        self._used = 0


class Channel:
    """The library's transport. Every rank of `group` opens one at the same point."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self.rank, self.size = group.rank(), group.size()
        self._peers = [peer for peer in range(self.size) if peer != self.rank]
        if self._peers:
            self._side = SideGroup(group, device)
            # It waits for headers, so that the caller can encode the next round meanwhile.
            self._worker = Worker("gradpack-channel")
        # The receive of each peer's next header, posted early so that its send needs no handshake.
        self._expected: dict[int, tuple[bytearray, dist.Work]] = {}
        self._arena = Arena()
        # Gloo must not outlive a buffer that it may still fill, so a round that failed stays here.
        self._rounds: deque[tuple[list[dist.Work], Future[list[Any]]]] = deque()
        self._notices: list[dist.Work] = []
        self._failure: str | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds an exchange. One that stops halfway leaves the ranks out of step for good."""
        if self._failure is not None:
            raise Error(f"an earlier exchange failed: {self._failure}")
        BUSY.add(self)
        try:
            yield
        except BaseException as error:
            self.fail(str(error) or type(error).__name__)
            raise
        finally:
            BUSY.discard(self)
        self._arena.release()

    def start(self, outgoing: list[tuple[int, Any]], incoming: list[tuple[int, int]]) -> None:
        """Opens a round. `incoming` has the most bytes that each sender's message can have."""
        self._start({peer: memoryview(message) for peer, message in outgoing}, dict(incoming), self._arena)

    def finish(self) -> Sequence[Any]:
        """The messages of the oldest open round. They last until the exchange ends."""
        if not self._peers:
            return []
        works, posted = self._rounds[0]
        messages = posted.result()
        for work in works:
            work.wait(self._side.timeout())
        self._rounds.popleft()
        return messages

    def gather(self, message: Any, root: int | None = None) -> list[Any]:
        """Every rank's message, in order, on `root` or else on all ranks."""
        message = np.frombuffer(message, np.uint8)
        message = message if message.flags.writeable else message.copy()
        receives = root in (None, self.rank)
        outgoing = {peer: message for peer in self._peers if root in (None, peer)}
        with self.in_use():
            self._start(outgoing, dict.fromkeys(self._peers if receives else [], sys.maxsize), Arena())
            theirs = list(self.finish())
        return [*theirs[: self.rank], message, *theirs[self.rank :]] if receives else []

    def agree(self, statement: str) -> None:
        """Raises on every rank unless all make the same statement. Its start is quoted in the error."""
        digests = [bytes(digest) for digest in self.gather(hashlib.sha256(statement.encode()).digest())]
        other = next((rank for rank, digest in enumerate(digests) if digest != digests[0]), None)
        if other is not None:
            said = [bytes(text).decode() for text in self.gather(statement[:QUOTED_CHARACTERS].encode())]
            raise Error(f"the ranks disagree: rank 0 has {said[0]}; rank {other} has {said[other]}")

    def fail(self, cause: str) -> None:
        """Makes the peers, and this rank's own waits, fail now instead of at the timeout."""
        if self._failure is not None:
            return
        self._failure = cause
        notice = bytearray(HEADER.pack(FAILED, b""))
        for peer in self._peers:
            with suppress(RuntimeError):
                self._notices.append(self._side.send(notice, peer, HEADER_TAG))
        for work in self._notices:
            with suppress(RuntimeError):
                work.wait(NOTICE_TIME)
        for peer in self._peers:
            self._side.hang_up(peer, UNUSED_TAG)

    def _expect_header(self, peer: int) -> None:
        if peer not in self._expected:
            header = bytearray(HEADER.size)
            self._expected[peer] = header, self._side.receive(header, peer, HEADER_TAG)

    def _start(self, outgoing: dict[int, Any], limits: dict[int, int], arena: Arena) -> None:
        if not self._peers:
            return
        side, works = self._side, []
        for peer in self._peers:
            message = outgoing.get(peer, b"")
            header = HEADER.pack(len(message), bytes(message[:SHORT_BYTES]))
            works.append(side.send(bytearray(header), peer, HEADER_TAG))

        def post() -> list[Any]:
            # Every receive is posted before any send, so the notice that one is ready does not queue behind
            # outgoing payload on the link.
            for peer in self._peers:
                self._expect_header(peer)
            messages = {}
            for peer in self._peers:
                header, arrival = self._expected[peer]
                arrival.wait(side.timeout())
                del self._expected[peer]
                length, start = HEADER.unpack(header)
                if length == FAILED:
                    raise Error(f"the exchange failed on rank {peer}, whose own error has the cause")
                if not 0 <= length <= limits.get(peer, 0):
                    raise Error(
                        f"a message from rank {peer} is damaged or out of turn: it claims {length} bytes"
                    )
                if length <= SHORT_BYTES:
                    messages[peer] = start[:length]
                else:
                    # Only here is the peer sure to read the notice of it. One that left with a notice unread
                    # would reset the connection, and lose what it had yet to deliver.
                    self._expect_header(peer)
                    messages[peer] = arena.take(length)
                    works.append(side.receive(messages[peer], peer, MESSAGE_TAG))
            for peer, message in outgoing.items():
                if len(message) > SHORT_BYTES:
                    works.append(side.send(message, peer, MESSAGE_TAG))
            return [messages[peer] for peer in limits]

        self._rounds.append((works, self._worker.submit(post)))


BUSY: WeakSet[Channel] = WeakSet()


@atexit.register
def hang_up() -> None:
    """A thread that left Gloo while Python shuts down would abort the process, so they all leave first."""
    drained = [worker.submit(lambda: None) for worker in list(WORKERS)]
    for _ in range(EXIT_TRIES):
        for channel in list(BUSY):
            channel.fail("the process is exiting")
        if not wait(drained, EXIT_SECONDS).not_done:
            break
