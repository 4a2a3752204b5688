"""Compares this gradpack's size and speed with another release's, on whole models and one thread.

    pip install --no-deps --target OTHER path/to/its/checkout
    python benches/peers/releases.py OTHER distilbert/distilgpt2 [--dtype bfloat16]

The two take turns in one process. Each figure is how many times as fast this one is, as a median.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import models
import torch

import gradpack


def import_from(folder: str) -> Any:
    """The package in `folder`, beside the one that is imported already."""
    own = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("gradpack")}
    sys.path.insert(0, folder)
    other = importlib.import_module("gradpack")
    sys.modules.update(own)
    if other.__file__ == gradpack.__file__:
        raise SystemExit(f"{folder!r} holds no other gradpack")
    return other


def speedup(own: Callable[[], object], other: Callable[[], object], rounds: int) -> float:
    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def turn(number: int) -> float:
        seconds = {call: timed(call) for call in ((own, other) if number % 2 else (other, own))}
        return seconds[other] / seconds[own]

    return statistics.median(map(turn, range(rounds)))


def calls(
    package: Any, tensors: dict[str, torch.Tensor], codec: str
) -> tuple[int, list[Callable[[], object]]]:
    """The size of all frames, and the calls that make them and that read them back."""
    outs = [torch.zeros_like(tensor) for tensor in tensors.values()]
    encode = partial(package.compress, codec=codec, threads=1)
    frames = list(map(encode, tensors.values()))
    rooms = [bytearray(package.max_compressed_size(tensor, codec)) for tensor in tensors.values()]
    encode_into = partial(package.compress_into, codec=codec, threads=1)
    return sum(map(len, frames)), [
        lambda: list(map(encode, tensors.values())),
        lambda: [encode_into(x, buffer=room) for x, room in zip(tensors.values(), rooms, strict=True)],
        lambda: [package.decompress(frame, out, threads=1) for frame, out in zip(frames, outs, strict=True)],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", help="a folder that the other release is installed in")
    models.add_arguments(parser)
    parser.add_argument("-c", "--codec", default="EXACT")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    torch.set_num_threads(1)
    other = import_from(args.other)
    print("| Model | Size | `compress` | `compress_into` | `decompress(out)` |", "|---" * 5 + "|", sep="\n")
    for model in args.models:
        tensors = models.weights(model, args.dtype)
        (size, own), (other_size, others) = (calls(it, tensors, args.codec) for it in (gradpack, other))
        speedups = " | ".join(f"{speedup(*pair, args.rounds):.2f}" for pair in zip(own, others, strict=True))
        print(f"| {model} | {size / other_size:.4f} | {speedups} |", flush=True)


if __name__ == "__main__":
    main()
