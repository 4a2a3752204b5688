"""The communication hook of DistributedDataParallel."""

# DDP compares the hook's annotations by identity, so this file must not postpone them.

import weakref
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from gradpack._native import Error
from gradpack.torch._options import Options
from gradpack.torch._plan import Plan, buckets, layout_of
from gradpack.torch._reducer import GradientReducer, after_backward, in_backward
from gradpack.torch._staging import Ready, mark_ready
from gradpack.torch._worker import Worker

# Before torch 2.16, DDP takes the exception of a hand-made future for its result.
FUTURES_CARRY_EXCEPTIONS = hasattr(torch._C.Future, "_set_exception")


def in_memory_order(parameter: Tensor) -> Tensor:
    """The shape in which a bucket holds this parameter's gradient: for channels-last, not its own."""
    axes = sorted(range(parameter.dim()), key=lambda axis: -parameter.stride()[axis])
    # As a matrix, or a low-rank codec might take the kernel's rows for a part of the output channels.
    return parameter if axes == sorted(axes) else parameter.permute(axes).flatten(1)


def averaged_parameters(ddp: Any) -> list[Tensor]:
    """In the model's order. DDP chose them when it was built, whatever has been frozen since."""
    # By DDP's own rule, under which a tied parameter is ignored only if all its names are.
    named = (
        (f"{prefix}.{name}", parameter)
        for prefix, module in ddp.module.named_modules()
        for name, parameter in module.named_parameters(recurse=False)
    )
    eligible = dict.fromkeys(parameter for name, parameter in named if name not in ddp.parameters_to_ignore)
    eligible = {p: None for p in eligible if p.is_floating_point() or p.is_complex()}
    if all(parameter.requires_grad for parameter in eligible):
        return list(eligible)
    try:
        held = {p for bucket in ddp.reducer._get_zeros_like_grad_buckets() for p in bucket.parameters()}
    except RuntimeError:
        # DDP cannot list its buckets if one is sparse. It still tells how many parameters they hold.
        held = {parameter for parameter in eligible if parameter.requires_grad}
        if len(held) != ddp._get_ddp_logging_data()["num_parameter_tensors"]:
            held = set(eligible)
    return [parameter for parameter in eligible if parameter in held]


def check(ddp: Any) -> None:
    if getattr(ddp, "_use_python_reducer", False):
        raise Error('DDP gives no buckets to a hook under optimize_ddp="python_reducer"; use another mode')
    if ddp._delay_all_reduce_all_params:
        raise Error("DDP calls no hook when every parameter is in delay_all_reduce_named_params")
    if any(hook for hook, _ in ddp._comm_hooks):
        raise Error("this model has a communication hook already, and DDP takes only one")


class BucketReducer(GradientReducer):
    """Averages buckets on one thread, first in first out, so that all ranks take them in one order."""

    def __init__(self, ddp: DistributedDataParallel, codec: str, options: Options) -> None:
        def make_plan() -> Plan:
            check(ddp)
            parameters = averaged_parameters(ddp)
            # State follows the parameter, because DDP regroups and reorders its buckets after the first step.
            self._numbers: dict[Tensor, int] = {
                parameter: number for number, parameter in enumerate(parameters)
            }
            model = list(ddp.module.parameters())
            return Plan(
                [layout_of(in_memory_order(parameter)) for parameter in parameters],
                [tuple(parameter.shape) for parameter in model],
                [place for place, parameter in enumerate(model) if parameter in self._numbers],
            )

        self._open(ddp.process_group, ddp.device, make_plan, codec, options)
        self._ddp = weakref.ref(ddp)
        self._bucket_bytes = ddp.bucket_bytes_cap
        self._worker = Worker("gradpack")
        self._open_step_index = -1
        self._divisor = self._exchange.channel.size
        ddp.register_comm_hook(None, Hook(self))

    def _queue(self, bucket: dist.GradBucket) -> Future[Tensor]:
        """Queues a bucket and returns at once, so that `backward` runs on while it travels."""
        buffer, parameters, index, is_last = (
            bucket.buffer(),
            bucket.parameters(),
            bucket.index(),
            bucket.is_last(),
        )
        # A rank that has joined calls the hook itself, with zeros.
        is_training = in_backward()
        counts_ranks = self._divides_by_training_ranks()
        loss_scale = self._loss_scale(buffer.device)
        ready = mark_ready(buffer.device)
        future: Future[Tensor] = Future(devices=[buffer.device] if buffer.is_cuda else None)

        def work() -> None:
            try:
                with self._lock:
                    # With skip_all_reduce_unused_params, the last step's last bucket may never have come.
                    if index <= self._open_step_index:
                        self._end_step()
                    if not 0 <= self._open_step_index < index:
                        channel = self._exchange.channel
                        flags = channel.gather(bytes([is_training])) if counts_ranks else []
                        self._divisor = sum(int(flag[0]) for flag in flags) or channel.size
                    self._follow(loss_scale, ready)
                    mean = self._average(parameters, buffer, ready)
                    self._open_step_index = -1 if is_last else index
                    if is_last:
                        self._end_step()
                future.set_result(mean)
            except Exception as error:
                self._exchange.channel.fail(str(error))
                future.set_exception(error)  # type: ignore[arg-type]

        self._worker.submit(work)
        if FUTURES_CARRY_EXCEPTIONS:
            return future
        if is_last and is_training:
            # This runs before DDP waits. A chained future fails as well, but always with a RuntimeError.
            after_backward(future.wait)
        return future.then(lambda done: done.wait())

    def _divides_by_training_ranks(self) -> bool:
        """Whether this is under `join(divide_by_initial_world_size=False)`, as it then is on every rank."""
        ddp: Any = self._ddp()
        join = ddp and ddp._join_config
        return bool(join and join.enable and join.is_first_joinable and not ddp._divide_by_initial_world_size)

    def _average(self, parameters: list[Tensor], buffer: Tensor, ready: Ready) -> Tensor:
        exchange = self._exchange
        if buffer.is_sparse:
            mean, finite = exchange.average_sparse(buffer, self._divisor, ready)
            if not finite:
                self._native.void_step()
            return mean
        flat = (torch.view_as_real(buffer) if buffer.is_complex() else buffer).view(-1)
        sizes = [parameter.numel() * (2 if parameter.is_complex() else 1) for parameter in parameters]
        starts = list(accumulate(sizes, initial=0))
        # DDP's first bucket holds the whole model.
        for run in buckets([size * flat.itemsize for size in sizes], self._bucket_bytes):
            first = starts[run.start]
            places = [
                (self._numbers[p], start - first)
                for p, start in zip(parameters[run], starts[run], strict=True)
            ]
            exchange.average(self._native, [flat[first : starts[run.stop]]], [places], ready)
        if self._divisor != exchange.channel.size:
            with exchange.staging.copies(flat.device, ready):
                flat *= exchange.channel.size / self._divisor
        return buffer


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
