"""The training loop that the examples share."""

import argparse
import ast
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from muon import Muon
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import gradpack.torch

HOOKS = "none, fp16, powersgd:RANK, or a gradpack descriptor and its options, as in 'RATE:bits=1 decay=0.5'"
OPTIMIZERS = ["adamw", "sgd", "muon"]
POWERSGD = "powersgd:"
WARM_UP_STEPS = 25


@dataclass(frozen=True)
class Workload:
    """A model with its data, as (inputs, class labels), and its schedule. `batch` is per rank."""

    model: Callable[[], nn.Module]
    train: tuple[Tensor, Tensor]
    held_out: tuple[Tensor, Tensor]
    batch: int
    steps: int
    # Plain DDP's best peak rate, for each optimiser that it was tuned with.
    learning_rates: Mapping[str, float]
    evaluations: int = 10

    def learning_rate(self, optimizer: str) -> float:
        if optimizer not in self.learning_rates:
            raise SystemExit(f"this model has no tuned learning rate for {optimizer}: give --learning-rate")
        return self.learning_rates[optimizer]


def wrap(model: nn.Module, hook: str, seed: int) -> tuple[DistributedDataParallel, Callable[[], int]]:
    """Also returns a function, to call after each step, for the bytes that this rank sent in it.

    They leave out Gloo's and TCP's headers. PyTorch's hooks are counted as a ring all-reduce sends them.
    """
    # PyTorch's PowerSGD hook hangs on Gloo unless there is one bucket.
    ddp = DistributedDataParallel(model, bucket_cap_mb=1000 if hook.startswith(POWERSGD) else None)
    plain = sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)
    ring = 2 - 2 / dist.get_world_size()
    if hook == "none":
        return ddp, lambda: round(ring * plain)
    if hook == "fp16":
        ddp.register_comm_hook(None, default_hooks.fp16_compress_hook)
        return ddp, lambda: round(ring * plain / 2)
    if hook.startswith(POWERSGD):
        rank = int(hook.removeprefix(POWERSGD))
        state = powerSGD_hook.PowerSGDState(
            None, rank, start_powerSGD_iter=2, orthogonalization_epsilon=1e-8, random_seed=seed
        )
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        # The ratio is 0 until it starts to compress.
        return ddp, lambda: round(ring * plain / (state.compression_stats()[0] or 1))
    descriptor, *pairs = hook.split()
    options = {key: literal(value) for key, _, value in (pair.partition("=") for pair in pairs)}
    reducer = gradpack.torch.register(ddp, descriptor, **options)
    return ddp, lambda: reducer.stats()["last_step_sent_bytes"]


def literal(text: str) -> Any:
    """A number, True or False, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except ValueError:
        return text


def optimizers(model: nn.Module, name: str, rate: float) -> list[torch.optim.Optimizer]:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if name == "sgd":
        return [torch.optim.SGD(parameters, rate, momentum=0.9)]
    # Muon is for the hidden matrices. The first matrix, the last and all other tensors stay with AdamW.
    hidden = [parameter for parameter in parameters if parameter.ndim == 2][1:-1] if name == "muon" else []
    rest = [parameter for parameter in parameters if all(parameter is not other for other in hidden)]
    adamw = torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), fused=True)
    if not hidden:
        return [adamw]
    return [adamw, Muon(hidden, rate)]


def loss_of(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    device = next(model.parameters()).device
    return functional.cross_entropy(model(inputs.to(device)).flatten(0, -2), labels.to(device).flatten())


def held_out_loss(model: nn.Module, workload: Workload) -> float:
    """The mean over the held-out set, of which each rank takes a share."""
    inputs, labels = (t[dist.get_rank() :: dist.get_world_size()] for t in workload.held_out)
    with torch.no_grad():
        batches = zip(inputs.split(workload.batch), labels.split(workload.batch), strict=True)
        total = torch.stack([loss_of(model, x, y) * len(x) for x, y in batches]).sum()
    dist.all_reduce(total)
    return total.item() / len(workload.held_out[0])


def train(
    ddp: DistributedDataParallel, workload: Workload, optimizer: str, rate: float, seed: int
) -> Iterator[int]:
    """Takes one step each time it is advanced, and yields the number of steps taken."""
    warm_up = min(WARM_UP_STEPS, workload.steps // 10)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(part, lambda s: min((s + 1) / warm_up, 1 - s / workload.steps))
        for part in optimizers(ddp, optimizer, rate)
    ]
    inputs, labels = workload.train
    shape = (workload.steps, dist.get_world_size(), workload.batch)
    batches = torch.randint(len(inputs), shape, generator=torch.Generator().manual_seed(seed))
    for step, batch in enumerate(batches[:, dist.get_rank()], 1):
        ddp.zero_grad()
        loss_of(ddp, inputs[batch], labels[batch]).backward()
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.step()
        yield step


def main(load: Callable[[], Workload]) -> None:
    """Runs one rank under torchrun."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--hook", default="RATE:bits=1.5", help=HOOKS)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adamw")
    parser.add_argument("--learning-rate", type=float, help="by default, plain DDP's best")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cuda", action="store_true", help="train on one GPU a rank, with NCCL")
    args = parser.parse_args()
    workload = load()
    rate = args.learning_rate or workload.learning_rate(args.optimizer)
    torch.manual_seed(args.seed)
    model = workload.model()
    if args.cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        model.cuda()
    dist.init_process_group("nccl" if args.cuda else "gloo")
    ddp, sent_bytes = wrap(model, args.hook, args.seed)
    start = time.perf_counter()
    for step in train(ddp, workload, args.optimizer, rate, args.seed):
        if step % (workload.steps // workload.evaluations) == 0:
            loss, seconds = held_out_loss(model, workload), time.perf_counter() - start
            if dist.get_rank() == 0:
                sent = f"{sent_bytes() / 1e3:.1f} kB a step"
                print(f"step {step}  {seconds:6.1f} s  {sent}  held-out loss {loss:.4f}", flush=True)
    dist.destroy_process_group()
