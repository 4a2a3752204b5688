"""Finds the wrapper that averages a model's gradients."""

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gradpack.torch import _fsdp
from gradpack.torch._ddp import BucketReducer
from gradpack.torch._options import Options
from gradpack.torch._reducer import Reducer

# Where torch.compile and Lightning Fabric keep the module that they wrap.
WRAPPED = ("_forward_module", "_orig_mod")


def register(model: nn.Module, codec: str, options: Options) -> Reducer | None:
    """The model's new reducer, or None if it is under neither DDP nor FSDP2."""
    for name in WRAPPED:
        model = model._modules.get(name) or model
    if isinstance(model, DistributedDataParallel):
        return BucketReducer(model, codec, options)
    return _fsdp.register(model, codec, options) if _fsdp.is_sharded(model) else None
