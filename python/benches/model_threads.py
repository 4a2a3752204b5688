"""What each doubling of the threads gains on a whole model, beside `torch.save` and `torch.load`.

python python/benches/model_threads.py [--device cuda] [--folder /dev/shm]

The model has the shapes of GPT-2 and seeded Gaussian weights. The methods take turns, and times are medians.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import gradpack

VOCABULARY = 50257


def weights(args: argparse.Namespace) -> dict[str, Tensor]:
    torch.manual_seed(0)
    width, tensors = args.width, {}
    layer = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    for number, (rows, columns) in enumerate([(VOCABULARY, width), *layer * args.layers]):
        tensors[f"{number}.weight"] = 0.02 * torch.randn(rows, columns) * (0.3 * torch.randn(rows, 1)).exp()
        tensors[f"{number}.bias"] = 0.1 * torch.randn(columns)
    return {name: tensor.to(args.device, getattr(torch, args.dtype)) for name, tensor in tensors.items()}


def medians(calls: list[Callable[[], object]], rounds: int, wait: Callable[[], None]) -> list[float]:
    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        _kept = call()
        wait()
        return time.perf_counter() - start

    turns = [[timed(call) for call in calls] for _ in range(rounds)]
    return [statistics.median(seconds) for seconds in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16")
    parser.add_argument("--codec", default="EXACT")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where the files go")
    args = parser.parse_args()
    tree, counts = weights(args), [1 << power for power in range((os.cpu_count() or 1).bit_length())]
    out = {name: torch.ones_like(tensor) for name, tensor in tree.items()}
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        theirs, ours = Path(folder, "model.pt"), Path(folder, "model.gpk")

        def torch_load_into() -> None:
            for name, tensor in torch.load(theirs, "cpu", mmap=True).items():
                out[name].copy_(tensor)

        contests: dict[str, tuple[Callable[[], object], Callable[..., object]]] = {
            "save": (partial(torch.save, tree, theirs), partial(gradpack.save, tree, ours, args.codec)),
            "load": (partial(torch.load, theirs, "cpu"), partial(gradpack.load, ours)),
            "load(out=)": (torch_load_into, partial(gradpack.load, ours, out=out)),
        }
        megabytes = sum(tensor.nbytes for tensor in tree.values()) / 1e6
        print(
            f"| {megabytes:.0f} MB | torch, ms | Over torch's with "
            + " | ".join(map(str, counts))
            + " threads |"
        )
        print("|---" * (2 + len(counts)) + "|")
        for name, (peer, call) in contests.items():
            calls = [peer] + [partial(call, threads=count) for count in counts]
            base, *seconds = medians(calls, args.rounds, torch.get_device_module(args.device).synchronize)
            ratios = " | ".join(f"{each / base:.2f}" for each in seconds)
            print(f"| `{name}` | {1e3 * base:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
