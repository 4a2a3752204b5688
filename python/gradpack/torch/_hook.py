"""The DDP communication hook."""

# DDP compares the hook's annotations by identity, so this file must not postpone them.

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, Unpack

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from gradpack._native import Error
from gradpack.torch._options import Options
from gradpack.torch._reducer import Reducer
from gradpack.torch._staging import Ready, mark_ready


def in_memory_order(parameter: Tensor) -> Tensor:
    """The shape in which a bucket holds this parameter's gradient: for channels-last, not its own."""
    axes = sorted(range(parameter.dim()), key=lambda axis: -parameter.stride()[axis])
    # As a matrix, or a low-rank codec might take the kernel's rows for a part of the output channels.
    return parameter if axes == sorted(axes) else parameter.permute(axes).flatten(1)


class BucketReducer(Reducer):
    """Averages buckets on one thread, first in first out, so that all ranks take them in one order."""

    def __init__(self, ddp: DistributedDataParallel, codec: str, **options: Unpack[Options]) -> None:
        parameters = [
            parameter
            for name, parameter in ddp.module.named_parameters()
            if parameter.requires_grad and name not in ddp.parameters_to_ignore
        ]
        super().__init__(map(in_memory_order, parameters), codec, ddp.process_group, **options)
        # State follows the parameter, because DDP regroups and reorders its buckets after the first step.
        self._numbers: dict[Tensor, int] = {parameter: number for number, parameter in enumerate(parameters)}
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="gradpack")
        self._open_step_index = -1

    def all_reduce(self, tensors: Iterable[Tensor]) -> NoReturn:
        raise Error("DDP drives this reducer; build another Reducer for other tensors")

    def _queue(self, bucket: dist.GradBucket) -> Future[Tensor]:
        """Queues a bucket and returns at once, so that `backward` runs on while it travels."""
        buffer = bucket.buffer()
        try:
            sizes = {self._numbers[parameter]: parameter.numel() for parameter in bucket.parameters()}
        except KeyError:
            raise Error(
                "DDP averages a parameter that was frozen when register was called; "
                "freeze it before building DDP, or after register"
            ) from None
        index, is_last = bucket.index(), bucket.is_last()
        loss_scale = self._loss_scale(buffer.device)
        ready = mark_ready(buffer)
        future: Future[Tensor] = Future(devices=[buffer.device] if buffer.is_cuda else None)

        def work() -> None:
            try:
                with self._lock:
                    # With skip_all_reduce_unused_params, the last step's last bucket may never have come.
                    if index <= self._open_step_index:
                        self._end_step()
                    self._follow(loss_scale, ready)
                    mean = self._average(sizes, buffer, ready)
                    self._open_step_index = -1 if is_last else index
                    if is_last:
                        self._end_step()
                future.set_result(mean)
            except Exception as error:
                future.set_exception(error)  # type: ignore[arg-type]

        self._worker.submit(work)
        return future

    def _average(self, sizes: dict[int, int], buffer: Tensor, ready: Ready) -> Tensor:
        if not buffer.is_sparse:
            self._exchange.average_bucket(self._native, sizes, buffer, ready)
            return buffer
        mean, finite = self._exchange.average_sparse(buffer, ready)
        if not finite:
            self._native.void_step()
        return mean


class Hook:
    """What DDP calls. A copied or unpickled DDP model runs no hook, so a copy of this is None."""

    def __init__(self, reducer: BucketReducer) -> None:
        self._reducer = reducer
        # DDP logs these.
        self.__name__ = self.__qualname__ = "gradpack"

    def __call__(self, state: object, bucket: dist.GradBucket) -> Future[Tensor]:
        return self._reducer._queue(bucket)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


def register(ddp_model: torch.nn.Module, codec: str, **options: Unpack[Options]) -> Reducer:
    """Makes a DistributedDataParallel model send its gradients through `codec`.

    Every rank calls it, with the same descriptor and options, before the first `backward`.
    """
    # torch.compile wraps the model, and keeps the original here.
    ddp = getattr(ddp_model, "_orig_mod", ddp_model)
    if not isinstance(ddp, DistributedDataParallel):
        raise TypeError(f"register takes a DistributedDataParallel model, not {type(ddp).__name__}")
    reducer = BucketReducer(ddp, codec, **options)
    ddp.register_comm_hook(None, Hook(reducer))
    return reducer
