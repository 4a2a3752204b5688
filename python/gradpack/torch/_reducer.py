"""Averages a fixed set of tensors over the ranks, step after step, carrying the coding error forward."""

from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest
from threading import Lock
from typing import Any, NoReturn, NotRequired, TypedDict, Unpack, cast

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack import _native
from gradpack._native import Error
from gradpack.torch import _state
from gradpack.torch._exchange import Exchange, build
from gradpack.torch._group import resolve
from gradpack.torch._options import Options
from gradpack.torch._plan import Plan, averaged_part, device_of, layout_of, listed, plan_of
from gradpack.torch._staging import Ready, mark_ready


class Stats(TypedDict):
    """One rank's figures. Bytes are those of the frames, without the transport's headers."""

    exchange: str
    steps: int
    skipped_steps: int
    gradient_bytes: int
    sent_bytes: int
    last_step_sent_bytes: int
    density: float
    residual_norm: float
    coding_seconds: float
    waiting_seconds: float
    gather_sent_bytes: NotRequired[int]
    gather_plain_bytes: NotRequired[int]


class Reducer:
    """Averages tensors with the shapes and types of `tensors`. Every rank of `group` builds one.

    `register` returns one that the trainer drives. Other loops call `all_reduce` once a step.
    """

    _gradients = False

    def __init__(
        self,
        tensors: Tensor | Iterable[Tensor],
        codec: str,
        group: dist.ProcessGroup | None = None,
        **options: Unpack[Options],
    ) -> None:
        given = listed(tensors)
        self._open(resolve(group), device_of(given), lambda: plan_of(given), codec, options)
        if group is None:
            self._exchange.check_same_shards(given)

    def all_reduce(self, tensors: Tensor | Iterable[Tensor]) -> None:
        """Replaces each tensor by its mean over the ranks. They come in the order given at construction."""
        tensors = listed(tensors)
        parts = [averaged_part(tensor) for tensor in tensors]
        for number, (given, planned) in enumerate(zip_longest(map(layout_of, parts), self._plan.layouts)):
            if given != planned:
                raise Error(
                    f"tensor {number} is {given or 'missing'}, but the reducer was built for {planned}"
                )
        with self._lock:
            device = device_of(parts)
            self._follow(self._loss_scale(device), mark_ready(device))
            self._exchange.average_tensors(self._native, parts)
            self._end_step()
        # Lets autograd notice that a tensor it saved has changed.
        torch.autograd.graph.increment_version(tensors)

    def stats(self) -> Stats:
        """Counts since this reducer was built, except `steps`, which `load_state_dict` restores."""
        with self._lock:
            stats = self._native.stats() | {"steps": self._steps(), "sent_bytes": self._sent_bytes()}
            return cast(Stats, stats | {"last_step_sent_bytes": self._last_step_sent_bytes})

    def state_dict(self) -> dict[str, Any]:
        """This rank's own state, as values that weights-only `torch.load` accepts. Save it between steps."""
        return _state.as_dict(self._entry())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues from any rank's state, as far as it applies. A refusal changes nothing."""
        with self._lock:
            steps = _state.load(self._native, self._plan, state, self._fresh)
            self._earlier_steps = steps - self._native.stats()["steps"]

    def _open(
        self,
        group: dist.ProcessGroup,
        device: torch.device,
        make_plan: Callable[[], Plan],
        codec: str,
        options: Options,
    ) -> None:
        self._exchange = Exchange(group, device)
        self._settings = codec, options, device, self._gradients
        self._scaler = options.get("scaler")
        self._lock = Lock()
        # Steps that were taken under another plan.
        self._earlier_steps = 0
        self._adopt(make_plan)

    def _adopt(self, make_plan: Callable[[], Plan]) -> None:
        self._plan, self._native = self._exchange.agreed(make_plan, *self._settings)
        self._sent_before_step = self._last_step_sent_bytes = 0

    def _entry(self) -> _state.Entry | None:
        with self._lock:
            return _state.save(self._native, self._plan, self._steps())

    def _fresh(self) -> _native.Reducer:
        return build(self._plan, *self._settings, self._exchange.channel.rank, self._exchange.channel.size)

    def _steps(self) -> int:
        return self._earlier_steps + self._native.stats()["steps"]

    def _sent_bytes(self) -> int:
        return self._native.stats()["sent_bytes"] + self._exchange.sparse_bytes

    def _loss_scale(self, device: torch.device) -> Tensor | None:
        if self._scaler is None:
            return None
        # Unlike get_scale(), this does not wait for the GPU.
        return self._scaler.scale(torch.ones((), device=device))

    def _follow(self, loss_scale: Tensor | None, ready: Ready) -> None:
        if loss_scale is not None:
            self._native.set_loss_scale(self._exchange.read(loss_scale, ready))

    def _end_step(self) -> None:
        self._native.end_step()
        sent = self._sent_bytes()
        self._last_step_sent_bytes, self._sent_before_step = sent - self._sent_before_step, sent


class GradientReducer(Reducer):
    """One that a trainer drives."""

    _gradients = True

    def all_reduce(self, tensors: Tensor | Iterable[Tensor]) -> NoReturn:
        raise Error("the trainer drives this reducer; build another Reducer for other tensors")


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def after_backward(callback: Callable[[], object]) -> None:
    """Has `backward` call this last, after the callbacks that were queued before it."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)  # type: ignore[arg-type]
