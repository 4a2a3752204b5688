"""The Trainer of transformers. Only a caller who has imported that package gets here."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import TrainerCallback

from gradpack._native import Error
from gradpack.torch import _fsdp, _models, _state
from gradpack.torch._deferred import SAMPLE, DeferredReducer
from gradpack.torch._exchange import Exchange
from gradpack.torch._group import resolve
from gradpack.torch._options import Options
from gradpack.torch._plan import Plan

# Every rank calls these with the checkpoint's folder, which no callback is told.
SAVE, LOAD = "_save_optimizer_and_scheduler", "_load_optimizer_and_scheduler"


def state_file(folder: str, rank: int) -> Path:
    return Path(folder, f"gradpack_state_{rank}.pt")


class GradpackCallback(TrainerCallback):
    """Hooks the model once the trainer has wrapped it, and keeps each rank's state beside the optimiser's."""

    def __init__(self, trainer: Any, reducer: DeferredReducer) -> None:
        self._trainer, self._reducer = trainer, reducer
        self._hooked: nn.Module | None = None
        self._save_others: Callable[..., None] = getattr(trainer, SAVE)
        self._load_others: Callable[..., None] = getattr(trainer, LOAD)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._hook()

    def save(self, output_dir: str, *args: Any, **kwargs: Any) -> None:
        path = state_file(output_dir, self._trainer.args.process_index)
        path.parent.mkdir(parents=True, exist_ok=True)
        # A job can be killed while this rank still writes, after rank 0 has completed the checkpoint.
        torch.save(self._reducer.state_dict(), partial := path.with_suffix(".partial"))
        partial.replace(path)
        self._save_others(output_dir, *args, **kwargs)

    def load(self, checkpoint: str | None, *args: Any, **kwargs: Any) -> None:
        self._load_others(checkpoint, *args, **kwargs)
        if checkpoint is not None:
            paths = (state_file(checkpoint, rank) for rank in (self._trainer.args.process_index, 0))
            path = next((path for path in paths if path.exists()), None)
            self._hook()
            self._reducer.load_state_dict(
                torch.load(path, weights_only=True) if path else _state.as_dict(None)
            )

    def _hook(self) -> None:
        """A second `train()` keeps its wrapper, unless the trainer builds a new model for it."""
        model, reducer = self._trainer.model_wrapped, self._reducer
        if model is not self._hooked:
            options = Options(scaler=getattr(self._trainer.accelerator, "scaler", None)) | reducer.options
            self._hooked = model
            reducer._attach(_models.register(model, reducer.codec, options))


def check(trainer: Any) -> Plan:
    """Raises unless this trainer will average its gradients in a way that `register` can serve."""
    accelerator = trainer.accelerator
    kind, parallelism = accelerator.distributed_type.name, getattr(accelerator, "parallelism_config", None)
    if any(isinstance(callback, GradpackCallback) for callback in trainer.callback_handler.callbacks):
        raise Error("this trainer is registered already")
    if trainer.is_in_train:
        raise Error("this trainer is training already; call register before train()")
    if not (hasattr(trainer, SAVE) and hasattr(trainer, LOAD)):
        raise Error("this version of transformers saves its checkpoints in a new way; upgrade gradpack")
    if kind == "FSDP" and getattr(accelerator.state.fsdp_plugin, "fsdp_version", 1) != 2:
        _fsdp.refuse_fsdp1()
    if kind == "FSDP" or _fsdp.is_sharded(trainer.model):
        _fsdp.check_torch(replicated=getattr(parallelism, "dp_replicate_enabled", False))
    elif not kind.startswith("MULTI_"):
        raise Error(f"this trainer averages gradients through {kind}; register needs DDP or FSDP2")
    elif getattr(parallelism, "tp_enabled", False) or getattr(
        trainer, "is_distributed_loading_by_transformers", False
    ):
        raise Error("this trainer's model is tensor parallel alone; register needs DDP or FSDP2")
    elif getattr(getattr(accelerator.ddp_handler, "comm_hook", "no"), "value", "no") != "no":
        raise Error("this trainer has a DDP communication hook already, and DDP takes only one")
    return SAMPLE


def register(trainer: Any, codec: str, options: Options) -> DeferredReducer:
    if trainer.args.world_size == 1:
        return DeferredReducer(codec, options)
    if not torch.distributed.is_initialized():
        check(trainer)
    device = trainer.args.device
    Exchange(resolve(None), device).agreed(lambda: check(trainer), codec, options, device, gradients=True)
    reducer = DeferredReducer(codec, options)
    callback = GradpackCallback(trainer, reducer)
    trainer.add_callback(callback)
    setattr(trainer, SAVE, callback.save)
    setattr(trainer, LOAD, callback.load)
    return reducer
