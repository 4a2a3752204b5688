"""The training loop that the examples share."""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import gradpack.torch

HOOKS = "none, fp16, powersgd:RANK or a gradpack descriptor"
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
    learning_rate: float
    powersgd_learning_rate: float


def wrap(model: nn.Module, hook: str, seed: int) -> DistributedDataParallel:
    # PyTorch's PowerSGD hook hangs on Gloo unless there is one bucket.
    ddp = DistributedDataParallel(model, bucket_cap_mb=1000 if hook.startswith(POWERSGD) else None)
    if hook == "fp16":
        ddp.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif hook.startswith(POWERSGD):
        rank = int(hook.removeprefix(POWERSGD))
        state = powerSGD_hook.PowerSGDState(
            None, rank, start_powerSGD_iter=2, orthogonalization_epsilon=1e-8, random_seed=seed
        )
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    elif hook != "none":
        gradpack.torch.register(ddp, hook)
    return ddp


def loss_of(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    device = next(model.parameters()).device
    return functional.cross_entropy(model(inputs.to(device)).flatten(0, -2), labels.to(device).flatten())


def held_out_loss(model: nn.Module, workload: Workload) -> float:
    """The mean over the held-out set, of which each rank takes a share."""
    inputs, labels = (t[dist.get_rank() :: dist.get_world_size()] for t in workload.held_out)
    with torch.no_grad():
        batches = zip(inputs.split(64), labels.split(64), strict=True)
        total = torch.stack([loss_of(model, x, y) * len(x) for x, y in batches]).sum()
    dist.all_reduce(total)
    return total.item() / len(workload.held_out[0])


def train(ddp: DistributedDataParallel, hook: str, workload: Workload, seed: int) -> Iterator[int]:
    """Takes one AdamW step each time it is advanced, and yields the number of steps taken."""
    rate = workload.powersgd_learning_rate if hook.startswith(POWERSGD) else workload.learning_rate
    optimizer = torch.optim.AdamW(ddp.parameters(), rate, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / workload.steps)
    )
    inputs, labels = workload.train
    shape = (workload.steps, dist.get_world_size(), workload.batch)
    batches = torch.randint(len(inputs), shape, generator=torch.Generator().manual_seed(seed))
    for step, batch in enumerate(batches[:, dist.get_rank()], 1):
        optimizer.zero_grad()
        loss_of(ddp, inputs[batch], labels[batch]).backward()
        optimizer.step()
        schedule.step()
        yield step


def main(load: Callable[[], Workload]) -> None:
    """Runs one rank under torchrun."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--hook", default="RATE:bits=1.5", help=HOOKS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cuda", action="store_true", help="train on one GPU a rank, with NCCL")
    args = parser.parse_args()
    workload = load()
    torch.manual_seed(args.seed)
    model = workload.model()
    if args.cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        model.cuda()
    dist.init_process_group("nccl" if args.cuda else "gloo")
    start = time.perf_counter()
    for step in train(wrap(model, args.hook, args.seed), args.hook, workload, args.seed):
        if step % 100 == 0:
            loss = held_out_loss(model, workload)
            if dist.get_rank() == 0:
                print(
                    f"step {step}  {time.perf_counter() - start:6.1f} s  held-out loss {loss:.4f}", flush=True
                )
    dist.destroy_process_group()
