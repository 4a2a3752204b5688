"""Averages a fixed set of tensors over the ranks, step after step, carrying the coding error forward."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from threading import Lock
from typing import Any, TypedDict, Unpack, cast

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack._native import Error
from gradpack.torch import _state
from gradpack.torch._exchange import Exchange, dense_layout
from gradpack.torch._options import Options
from gradpack.torch._staging import Ready, mark_ready


class Stats(TypedDict):
    """One rank's figures. Bytes are those of the frames, without Gloo's and TCP's headers."""

    exchange: str
    steps: int
    skipped_steps: int
    gradient_bytes: int
    sent_bytes: int
    last_step_sent_bytes: int
    density: float
    residual_norm: float


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise Error("this rank is in no such group; has torch.distributed.init_process_group been called?")
    return group


class Reducer:
    """Averages tensors with the shapes and types of `tensors`. Every rank of `group` builds one.

    `register` returns one that DDP drives. Other loops call `all_reduce` once a step.
    """

    def __init__(
        self,
        tensors: Iterable[Tensor],
        codec: str,
        group: dist.ProcessGroup | None = None,
        **options: Unpack[Options],
    ) -> None:
        tensors = list(tensors)
        self._exchange = Exchange(resolve(group))
        self._native = self._exchange.agreed_reducer(tensors, codec, options)
        self._layouts = [dense_layout(tensor) for tensor in tensors]
        self._scaler = options.get("scaler")
        self._lock = Lock()
        self._sent_before_step = self._last_step_sent_bytes = 0

    def all_reduce(self, tensors: Iterable[Tensor]) -> None:
        """Replaces each tensor by its mean over the ranks. They come in the order given at construction."""
        tensors = list(tensors)
        for number, (given, planned) in enumerate(zip_longest(map(dense_layout, tensors), self._layouts)):
            if given != planned:
                raise Error(
                    f"tensor {number} is {given or 'missing'}, but the reducer was built for {planned}"
                )
        # One exchange for each type. Devices need not match across ranks, so they cannot split it further.
        by_type: dict[torch.dtype, dict[int, Tensor]] = {}
        for number, tensor in enumerate(tensors):
            by_type.setdefault(tensor.dtype, {})[number] = tensor
        if len({tensor.device for tensor in tensors}) > 1:
            raise Error("the tensors must all be on one device")
        with self._lock:
            for same_type in by_type.values():
                first = next(iter(same_type.values()))
                self._follow(self._loss_scale(first.device), None)
                self._exchange.average(self._native, same_type, mark_ready(first))
            self._end_step()

    def stats(self) -> Stats:
        """Counts since this reducer was built, except `steps`, which `load_state_dict` restores."""
        with self._lock:
            stats = self._native.stats() | {"sent_bytes": self._sent_bytes()}
            return cast(Stats, stats | {"last_step_sent_bytes": self._last_step_sent_bytes})

    def state_dict(self) -> dict[str, Any]:
        """This rank's own state, as values that weights-only `torch.load` accepts. Save it between steps."""
        with self._lock:
            return _state.save(self._native)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues from what the same rank saved under the same settings. A refusal changes nothing."""
        with self._lock:
            _state.load(self._native, state)

    def _sent_bytes(self) -> int:
        return self._native.stats()["sent_bytes"] + self._exchange.sparse_bytes

    def _loss_scale(self, device: torch.device) -> Tensor | None:
        # Unlike get_scale(), this does not wait for the GPU.
        return None if self._scaler is None else self._scaler.scale(torch.ones((), device=device))

    def _follow(self, loss_scale: Tensor | None, ready: Ready) -> None:
        if loss_scale is not None:
            self._native.set_loss_scale(self._exchange.read(loss_scale, ready))

    def _end_step(self) -> None:
        self._native.end_step()
        self._last_step_sent_bytes = self._sent_bytes() - self._sent_before_step
        self._sent_before_step = self._sent_bytes()
