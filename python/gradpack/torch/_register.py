"""The one line for every trainer."""

from typing import Unpack

from torch import nn

from gradpack._arrays import is_a
from gradpack.torch import _lightning, _models, _state
from gradpack.torch._deferred import DeferredReducer
from gradpack.torch._options import Options
from gradpack.torch._reducer import Reducer


def register(model: object, codec: str, **options: Unpack[Options]) -> Reducer:
    """Makes a DDP or FSDP2 model, or a Trainer of transformers or Lightning, send gradients through `codec`.

    Every rank calls it, with the same descriptor and options, before training starts.
    """
    if is_a(model, "transformers.trainer", "Trainer"):
        from gradpack.torch import _transformers

        return _transformers.register(model, codec, options)
    for package in _lightning.PACKAGES:
        if is_a(model, package, "Trainer"):
            return _lightning.register(model, package, codec, options)
    if isinstance(model, nn.Module) and (reducer := _models.register(model, codec, options)):
        return reducer
    if getattr(model, "_is_accelerate_prepared", False) and _state.world()[1] == 1:
        # Accelerate wraps nothing in a job of one process.
        return DeferredReducer(codec, options)
    raise TypeError(
        "register takes a DistributedDataParallel model, an FSDP2 model, or a Trainer of transformers or "
        f"Lightning, not {type(model).__name__}"
    )
