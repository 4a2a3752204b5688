"""Host memory that is reused from step to step, and the copies between it and a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

# The point in a GPU's queue after which a tensor is complete; None on the host.
Ready = torch.cuda.Event | None


class HostBuffer:
    """Bytes that grow to the largest request and are never cleared."""

    def __init__(self) -> None:
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._pinned = False

    def take(self, size: int, pinned: bool = False) -> Tensor:
        if size > len(self._bytes) or (pinned and not self._pinned):
            self._pinned |= pinned
            # A tensor made in inference mode could not be written outside it later.
            with torch.inference_mode(False):
                self._bytes = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._pinned)
        return self._bytes[:size]


def mark_ready(tensor: Tensor) -> Ready:
    """Marks the end of the GPU work queued so far. Call it on the thread that produced `tensor`."""
    return torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None


class Staging:
    """Brings tensors to the host, on a stream of its own so that `backward` runs on meanwhile."""

    def __init__(self) -> None:
        self._host = HostBuffer()
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    @contextmanager
    def copies(self, device: torch.device, ready: Ready) -> Iterator[None]:
        """GPU work in this block starts after `ready`, and is complete when the block ends."""
        if ready is None:
            yield
            return
        if device not in self._streams:
            self._streams[device] = torch.cuda.Stream(device)
        stream = self._streams[device]
        with torch.cuda.device(device), torch.cuda.stream(stream):
            stream.wait_event(ready)
            try:
                yield
            finally:
                stream.synchronize()

    @contextmanager
    def on_host(self, tensors: Sequence[Tensor], ready: Ready) -> Iterator[Tensor]:
        """Yields tensors of one type and device end to end, and copies them back unless the block fails."""
        first, counts = tensors[0], [tensor.numel() for tensor in tensors]
        flat = self._host.take(sum(counts) * first.element_size(), pinned=first.is_cuda).view(first.dtype)
        pairs = [
            (t.detach(), part.view(t.shape)) for t, part in zip(tensors, flat.split(counts), strict=True)
        ]
        with self.copies(first.device, ready):
            for tensor, host in pairs:
                host.copy_(tensor, non_blocking=True)
        yield flat
        with self.copies(first.device, ready):
            for tensor, host in pairs:
                tensor.copy_(host, non_blocking=True)

    def reach(self, flat: Tensor, ready: Ready) -> AbstractContextManager[Tensor]:
        """A packed tensor where the codecs can read and write it: in place, if it is on the host."""
        return nullcontext(flat) if flat.is_cpu else self.on_host([flat], ready)
