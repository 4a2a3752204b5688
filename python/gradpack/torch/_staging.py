"""Brings tensors that the codecs cannot use where they lie to packed host memory, and back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import torch
from torch import Tensor

# The point in a GPU's queue after which a tensor is complete; None where it is complete already.
Ready = torch.cuda.Event | None
ALIGNMENT = 64


def mark_ready(device: torch.device) -> Ready:
    """Marks the end of the work queued so far. Call it on the thread that queued that work."""
    if device.type == "cuda":
        return torch.cuda.current_stream(device).record_event()
    synchronize(device)
    return None


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()


def is_usable(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()


def to_stage(tensors: Sequence[Tensor]) -> list[int]:
    """The places of those that are strided, on an accelerator, or overlap one that is used in place."""
    staged, end = [], 0
    for start, place in sorted((tensor.data_ptr(), place) for place, tensor in enumerate(tensors)):
        if start >= end and is_usable(tensors[place]):
            end = start + tensors[place].nbytes
        else:
            staged.append(place)
    return sorted(staged)


class Staging:
    """One host buffer, as large as the largest bucket's staged tensors, and a CUDA stream for the copies."""

    def __init__(self) -> None:
        self.buffer = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    @contextmanager
    def copies(self, device: torch.device, ready: Ready) -> Iterator[None]:
        """Work on `device` in this block starts after `ready`, and is complete when the block ends."""
        if ready is None:
            yield
            synchronize(device)
            return
        # A stream of its own lets `backward` run on meanwhile.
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
    def on_host(
        self, tensors: Sequence[Tensor], ready: Ready, copy_back: bool = True
    ) -> Iterator[list[Tensor]]:
        """Yields tensors of one device, or stand-ins that are copied back unless the block fails."""
        hosts, staged = list(tensors), to_stage(tensors)
        if not staged:
            yield hosts
            return
        device = tensors[0].device
        starts = [0, *accumulate(-(-tensors[place].nbytes // ALIGNMENT) * ALIGNMENT for place in staged)]
        self._reserve(starts[-1], pinned=device.type == "cuda")
        with self.copies(device, ready):
            for place, start in zip(staged, starts, strict=False):
                tensor = tensors[place].detach()
                hosts[place] = (
                    self.buffer[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
                )
                hosts[place].copy_(tensor, non_blocking=True)
        yield hosts
        if copy_back:
            with self.copies(device, ready):
                for place in staged:
                    tensors[place].detach().copy_(hosts[place], non_blocking=True)

    def _reserve(self, size: int, pinned: bool) -> None:
        if size > len(self.buffer) or (pinned and not self.buffer.is_pinned()):
            # A tensor made in inference mode could not be written outside it later.
            with torch.inference_mode(False):
                self.buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
