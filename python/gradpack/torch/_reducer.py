"""Averages a fixed set of tensors over the ranks, step after step, carrying the coding error forward."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from threading import Lock
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from gradpack._arrays import byte_buffer
from gradpack._native import Error
from gradpack.torch._exchange import Exchange, dense_layout
from gradpack.torch._options import Options
from gradpack.torch._staging import Ready, mark_ready

STATE_VERSION = 1
STATE_KEYS = {"settings", "rank", "steps", "loss_scale", "parts"}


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
        self._coder = self._exchange.agreed_coder(tensors, codec, options)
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
                self._exchange.average(self._coder, same_type, mark_ready(first))
            self._end_step()

    def stats(self) -> Stats:
        """Counts since this reducer was built, except `steps`, which `load_state_dict` restores."""
        with self._lock:
            route, steps, skipped_steps, gradient_bytes, density, residual_norm = self._coder.stats()
            return Stats(
                exchange=route,
                steps=steps,
                skipped_steps=skipped_steps,
                gradient_bytes=gradient_bytes,
                sent_bytes=self._exchange.sent_bytes,
                last_step_sent_bytes=self._last_step_sent_bytes,
                density=density,
                residual_norm=residual_norm,
            )

    def state_dict(self) -> dict[str, Any]:
        """This rank's own state, as values that weights-only `torch.load` accepts. Save it between steps."""
        with self._lock:
            rank, steps, loss_scale, parts = self._coder.save()
            return {
                "version": STATE_VERSION,
                "settings": self._coder.settings(),
                "rank": rank,
                "steps": steps,
                "loss_scale": loss_scale,
                "parts": [torch.from_numpy(np.frombuffer(part, np.uint8)) for part in parts],
            }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues from what the same rank saved under the same settings. A refusal changes nothing."""
        if state.get("version") != STATE_VERSION or not state.keys() >= STATE_KEYS:
            raise Error(f"this is not a version {STATE_VERSION} state of a gradpack reducer")
        with self._lock:
            if state["settings"] != (settings := self._coder.settings()):
                raise Error(f"the state was saved with {state['settings']!r:.300}, not {settings!r:.300}")
            parts = [byte_buffer(part.cpu()) for part in state["parts"]]
            self._coder.restore(state["rank"], state["steps"], state["loss_scale"], parts)

    def _loss_scale(self, device: torch.device) -> Tensor | None:
        # Unlike get_scale(), this does not wait for the GPU.
        return None if self._scaler is None else self._scaler.scale(torch.ones((), device=device))

    def _follow(self, loss_scale: Tensor | None, ready: Ready) -> None:
        if loss_scale is not None:
            self._coder.set_loss_scale(self._exchange.read(loss_scale, ready))

    def _end_step(self) -> None:
        self._coder.end_step()
        self._last_step_sent_bytes = self._exchange.sent_bytes - self._sent_before_step
        self._sent_before_step = self._exchange.sent_bytes
