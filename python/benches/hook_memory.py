"""The hook's peak memory beside the residuals, over plain DDP's, as the model grows. For Linux.

python python/benches/hook_memory.py
"""

import argparse
import os
import resource
import tempfile
from typing import Any

import torch
import torch._dynamo  # DDP imports it, which takes seconds: once here, not in every rank.
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradpack.torch

# A layer then has 4 MiB.
WIDTH = 1024


def train(rank: int, folder: str, mib: int, codec: str | None, peaks: Any) -> None:
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model = DistributedDataParallel(nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(mib // 4))))
    if codec:
        gradpack.torch.register(model, codec, decay=0.0)
    for _ in range(3):
        model(torch.randn(4, WIDTH)).square().sum().backward()
    peaks[rank] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    dist.barrier()


def peak_mib(mib: int, codec: str | None) -> float:
    peaks = torch.multiprocessing.get_context("fork").Array("d", 2)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder, mib, codec, peaks), 2, start_method="fork")
    return max(peaks[0], peaks[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--codec", default="QUANT:bits=8,block=256")
    parser.add_argument("--mib", type=int, nargs="+", default=[64, 256, 512], help="the models' sizes")
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    print("| Model, MiB | Plain DDP's peak | The hook adds |\n|---|---|---|", flush=True)
    for mib in args.mib:
        plain = peak_mib(mib, None)
        print(f"| {mib} | {plain:.0f} | {peak_mib(mib, args.codec) - plain:.0f} |", flush=True)


if __name__ == "__main__":
    main()
