"""Lightning's Trainer, from either of its two packages. Neither is imported here."""

import functools
import json
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist

from gradpack._arrays import is_a
from gradpack._native import Error
from gradpack.torch import _fsdp, _models, _state
from gradpack.torch._channel import Channel
from gradpack.torch._deferred import SAMPLE, DeferredReducer
from gradpack.torch._exchange import Exchange
from gradpack.torch._group import resolve
from gradpack.torch._options import Options
from gradpack.torch._plan import Plan

PACKAGES = ("lightning.pytorch", "pytorch_lightning")
KEY = "gradpack"


class Hooks:
    """Hooks the model once the strategy has wrapped it, and brings the states to rank 0, which saves."""

    def __init__(self, package: str, reducer: DeferredReducer) -> None:
        self._package, self._reducer = package, reducer
        self._hooked: Callable[[], object] = lambda: None
        self._channel: Channel | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return callback, (self._package, self._reducer)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        model, reducer = trainer.strategy.model, self._reducer
        if trainer.world_size == 1:
            return
        if model is not self._hooked():
            options = Options(scaler=getattr(trainer.precision_plugin, "scaler", None)) | reducer.options
            self._hooked = weakref.ref(model)
            reducer._attach(_models.register(model, reducer.codec, options))
        self._channel = Channel(resolve(None), trainer.strategy.root_device)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        # A checkpoint may follow on this rank alone. It then holds this rank's state alone.
        self._channel = None

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        entry = self._reducer._entry()
        if entry is None:
            return
        entries: list[_state.Entry | None] = [entry]
        if self._channel:
            labels = self._channel.gather(json.dumps(entry[:3]).encode(), root=0)
            states = self._channel.gather(entry[3].numpy(), root=0)
            for label, data in zip(labels[1:], states[1:], strict=True):
                model, part, steps = json.loads(bytes(label))
                entries.append((model, part, steps, torch.frombuffer(data, dtype=torch.uint8)))
        checkpoint[KEY] = _state.joined(entries)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.strategy.model is not self._hooked():
            self._reducer._attach(None)
        self._reducer.load_state_dict(checkpoint.get(KEY) or _state.as_dict(None))


@functools.cache
def callback_type(package: str) -> type[Hooks]:
    return type("GradpackCallback", (Hooks, import_module(package).Callback), {})


def callback(package: str, reducer: DeferredReducer) -> Hooks:
    return callback_type(package)(package, reducer)


def check(trainer: Any, package: str) -> Plan:
    """Raises unless this trainer will average its gradients in a way that `register` can serve."""
    strategy = trainer.strategy

    def uses(name: str) -> bool:
        return is_a(strategy, f"{package}.strategies", name)

    if any(isinstance(callback, Hooks) for callback in trainer.callbacks):
        raise Error("this trainer is registered already")
    if trainer.state.status == "running":
        raise Error("this trainer is running already; call register before fit()")
    if uses("FSDPStrategy"):
        _fsdp.refuse_fsdp1()
    if uses("ModelParallelStrategy"):
        _fsdp.check_torch(replicated=False)
    elif not uses("DDPStrategy") or uses("DeepSpeedStrategy"):
        raise Error(f"this trainer uses {type(strategy).__name__}; register needs DDP or FSDP2")
    elif strategy._ddp_comm_hook is not None:
        raise Error("this trainer has a DDP communication hook already, and DDP takes only one")
    return SAMPLE


def register(trainer: Any, package: str, codec: str, options: Options) -> DeferredReducer:
    if is_a(trainer.strategy, f"{package}.strategies", "SingleDeviceStrategy"):
        return DeferredReducer(codec, options)
    # Lightning usually starts the other ranks later, in `fit`. They then agree when training starts.
    if dist.is_initialized():
        device = trainer.strategy.root_device
        Exchange(resolve(None), device).agreed(lambda: check(trainer, package), codec, options, device, True)
    check(trainer, package)
    reducer = DeferredReducer(codec, options)
    # First, so that it hears of an exception before a callback that saves on one.
    trainer.callbacks.insert(0, callback(package, reducer))
    return reducer
