"""Runs a function on several forked ranks, and the small training problem that the tests share."""

import multiprocessing
import os
import pickle
import re
import signal
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel

import gradpack.torch

DEADLINE_SECONDS = 240
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
GUIDE = Path(__file__).parents[2] / "docs/pytorch.md"

needs_fsdp2 = pytest.mark.skipif(
    not hasattr(FSDPModule, "set_custom_reduce_scatter"), reason="torch is too old"
)
needs_hsdp = pytest.mark.skipif(not hasattr(FSDPModule, "set_custom_all_reduce"), reason="torch is too old")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def run_ranks(size, function, *, timeout=60, backend="gloo", killed=False):
    """Each rank's result of `function(rank)`. A rank that leaves by `os._exit(0)` gives None."""

    def run(rank, folder):
        try:
            os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
            # As a launcher sets them, for the trainers.
            os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
            os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size)))
            os.environ["MASTER_ADDR"] = "127.0.0.1"
            meeting = {"init_method": f"file://{folder}/store", "timeout": timedelta(seconds=timeout)}
            dist.init_process_group(backend, rank=rank, world_size=size, **meeting)
            # Gloo fails a rank that is still connecting when another has finished and gone.
            store = dist.distributed_c10d._get_default_store()
            store.set(f"connected/{rank}", "")
            store.wait([f"connected/{peer}" for peer in range(size)])
            outcome = function(rank), None
        except BaseException:
            outcome = None, f"rank {rank}: {traceback.format_exc()}"
        Path(folder, str(rank)).write_bytes(pickle.dumps(outcome))

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=run, args=(rank, folder)) for rank in range(size)]
        for process in processes:
            process.start()
        deadline = time.monotonic() + DEADLINE_SECONDS
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
        files = [Path(folder, str(rank)) for rank in range(size)]
        outcomes = [pickle.loads(file.read_bytes()) if file.exists() else (None, None) for file in files]
    failures = [failure for _, failure in outcomes if failure]
    assert not failures, "\n".join(failures)
    status = -signal.SIGKILL if killed else 0
    assert [process.exitcode for process in processes] == [status] * size, "a rank hung or crashed"
    return [result for result, _ in outcomes]


def on_gpus(size, function, backend="nccl", **options):
    """As `run_ranks`, with each rank as a host of one GPU. NCCL lets no two ranks of a host share one."""

    def rank(number):
        os.environ.update(NCCL_HOSTID=f"host-{number}", NCCL_SOCKET_IFNAME=LOOPBACK, NCCL_NET="Socket")
        os.environ.update(NODE_RANK=str(number), LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
        return function(number)

    return run_ranks(size, rank, backend=backend, **options)


def kill_job():
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def documented(kind, /, **names):
    """Runs the guide's opening lines for this kind of trainer, and gives the `state` that they make."""
    opening = GUIDE.read_text().split("```")[1]
    (lines,) = re.findall(rf"^# {kind}\b.*\n((?:.+\n)+)", opening, re.MULTILINE)
    exec(lines, names := names | {"gradpack": gradpack})
    return names["state"]


def network(width=64, layers=3):
    torch.manual_seed(0)
    hidden = [module for _ in range(layers) for module in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(width, 4))


def hooked(model, codec, ddp_options=None, **options):
    """`model` under DDP with a bucket for about every layer, and its reducer. No codec means plain DDP."""
    ddp = DistributedDataParallel(model, **{"bucket_cap_mb": 0.01} | (ddp_options or {}))
    return ddp, codec and gradpack.torch.register(ddp, codec, **options)


def loss_on_batch(model, step, *args):
    """Regression on a fixed linear map, with inputs that differ by rank and step."""
    weight = next(model.parameters())
    generator = torch.Generator().manual_seed(1000 * step + dist.get_rank())
    inputs = torch.randn(16, weight.shape[1], generator=generator).to(weight)
    return (model(inputs, *args) - inputs[:, :4]).square().mean()


def train(ddp, steps, rate=0.2):
    losses = []
    for step in steps:
        ddp.zero_grad()
        loss = loss_on_batch(ddp, step)
        loss.backward()
        descend(ddp, rate)
        losses.append(loss.item())
    return losses


def descend(model, rate=0.2):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter -= rate * parameter.grad


def flat(tensors):
    whole = [tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor for tensor in tensors]
    return torch.cat([tensor.detach().to_dense().flatten().double().cpu() for tensor in whole])


def weights(model):
    return flat(model.parameters())


def gradients(model):
    return flat(parameter.grad for parameter in model.parameters() if parameter.grad is not None)


def assert_identical(tensors):
    assert tensors[0].isfinite().all()
    for tensor in tensors[1:]:
        assert torch.equal(tensor, tensors[0])


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()
