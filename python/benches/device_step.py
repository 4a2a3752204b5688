"""Trains briefly with and without the hook, and times a step against plain DDP's for 1 to 16 threads.

torchrun --nproc-per-node 2 python/benches/device_step.py

Ranks that have a GPU each use NCCL. Otherwise they share one, and plain DDP uses Gloo.
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradpack.torch

THREADS = [1, 2, 4, 8, 16]
LAYERS, TOKENS, WARM_UP_STEPS = 8, 256, 3
# The share of plain DDP's fall in loss that the hook must reach.
LEAST_PROGRESS = 0.8


def train(args: argparse.Namespace, device: torch.device, threads: int | None) -> tuple[float, float, float]:
    """The fall in loss, a step's median seconds, and its seconds of coding. No `threads` means no hook."""
    torch.manual_seed(0)
    layers = (
        module
        for _ in range(LAYERS)
        for module in (nn.Linear(args.width, args.width), nn.LayerNorm(args.width))
    )
    model = DistributedDataParallel(nn.Sequential(*layers).to(device))
    state = gradpack.torch.register(model, args.codec, threads=threads) if threads else None
    optimizer = torch.optim.AdamW(model.parameters(), 0.1 / args.width)
    torch.manual_seed(1 + dist.get_rank())
    inputs, losses, seconds = torch.randn(TOKENS, args.width, device=device), [], []
    for _ in range(args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = (model(inputs) - inputs).square().mean()
        loss.backward()
        optimizer.step()
        # This waits for the device.
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    mine = nn.utils.parameters_to_vector(model.parameters()).detach()
    dist.broadcast(first := mine.clone(), 0)
    if not torch.equal(mine, first):
        raise SystemExit("the replicas differ")
    coding = state.stats()["coding_seconds"] / args.steps if state else 0.0
    return losses[0] - losses[-1], statistics.median(seconds[WARM_UP_STEPS:]), coding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--codec", default="RATE:bits=1.5")
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    device, gpus = torch.device("cpu"), torch.cuda.device_count() if args.device == "cuda" else 0
    if args.device == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus))
    backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
    dist.init_process_group(backend)
    plain_fall, plain_seconds, _ = train(args, device, None)
    rows = [f"| Plain DDP on {backend} | {plain_fall:.3f} | {plain_seconds * 1e3:.1f} | 1 | |"]
    for threads in THREADS:
        fall, seconds, coding = train(args, device, threads)
        if not fall > LEAST_PROGRESS * plain_fall > 0:
            raise SystemExit(
                f"the loss fell by {fall:.3f} with {threads} threads, and by {plain_fall:.3f} in plain DDP"
            )
        figures = f"{fall:.3f} | {seconds * 1e3:.1f} | {seconds / plain_seconds:.2f} | {coding * 1e3:.1f}"
        rows.append(f"| `{args.codec}`, threads={threads} | {figures} |")
    if dist.get_rank() == 0:
        print(
            "| Hook | Fall in loss | Step, ms | Over plain | Coding, ms |", "|---" * 5 + "|", *rows, sep="\n"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
