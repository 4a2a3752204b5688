"""Times a whole step of `Reducer.all_reduce` beside Gloo's plain all-reduce, on two ranks over loopback.

python benches/step.py GRADIENTS.safetensors [-c DESC]... [--threads N...] [--device cuda]

The methods take turns, and the figures are medians over the slower rank's steps. The ranks share one GPU.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import Tensor
from torch.multiprocessing.spawn import start_processes

import gradpack.torch

RANKS = 2
CODECS = ["RATE:bits=1.5", "RATE:bits=0.3", "QUANT:bits=8,block=256"]
# Until then, residuals are first touched and warm starts are cold.
WARM_UP_STEPS = 5
VARIANTS = 4


def batches(gradients: list[Tensor]) -> Iterator[Tensor]:
    """The gradients end to end, each time with other noise of half their size and at another scale."""
    joined = torch.cat([gradient.flatten() for gradient in gradients])
    variants = [joined * (1 + 0.5 * torch.randn_like(joined)) for _ in range(VARIANTS)]
    return (variants[step % VARIANTS] * (0.7 + 0.6 * torch.rand(())) for step in count())


def run(rank: int, args: argparse.Namespace, threads: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    gradients = list(load_file(args.file, args.device).values())
    fresh = batches(gradients)
    flat = next(fresh)
    parts = flat.split([gradient.numel() for gradient in gradients])
    tensors = [part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True)]
    reducers = {
        codec: gradpack.torch.Reducer(tensors, codec, threads=threads) for codec in args.codec or CODECS
    }
    wait = torch.get_device_module(flat.device).synchronize

    def timed(step: Callable[..., object], *arguments: object) -> float:
        wait()
        dist.barrier()
        start = time.perf_counter()
        step(*arguments)
        wait()
        return time.perf_counter() - start

    seconds = torch.zeros(args.steps, 1 + len(reducers), dtype=torch.float64)
    for step in range(-WARM_UP_STEPS, args.steps):
        batch = next(fresh)
        seconds[step, 0] = timed(dist.all_reduce, flat.copy_(batch))
        mean = flat / RANKS
        for column, (codec, reducer) in enumerate(reducers.items(), 1):
            flat.copy_(batch)
            seconds[step, column] = timed(reducer.all_reduce, tensors)
            if not torch.cosine_similarity(flat, mean, dim=0) > 0.3:
                raise SystemExit(f"the result of {codec} is unlike the mean")
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    if rank == 0:
        plain, *medians = (statistics.median(column) for column in seconds.T.tolist())
        print(
            f"Gloo's all-reduce of {flat.nbytes / 1e6:.1f} MB: {1e3 * plain:.1f} ms. With threads={threads}:"
        )
        for (codec, reducer), median in zip(reducers.items(), medians, strict=True):
            stats = reducer.stats()
            coding = stats["coding_seconds"] / (stats["coding_seconds"] + stats["waiting_seconds"])
            fewer = stats["gradient_bytes"] / stats["sent_bytes"]
            print(
                f"{codec:26} {1e3 * median:6.1f} ms, {median / plain:.2f} times Gloo's;"
                f" {coding:.0%} of it coding; {fewer:.1f} times fewer bytes"
            )
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("-c", "--codec", action="append")
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--threads", type=int, nargs="+", default=[1], help="of each rank")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    for threads in args.threads:
        with tempfile.TemporaryDirectory() as folder:
            start_processes(run, (args, threads, f"{folder}/store"), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
