"""The time of a call from Python over that of the same call from Rust, at 25 MiB.

cargo build --release && python python/benches/call_cost.py target/release/gradpack
"""

import argparse
import json
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import gradpack

CODECS = ["FLOAT16", "QUANT:bits=8,block=256", "TOPK:ratio=0.01", "EXACT", "RATE:bits=2"]
ROUNDS = 5
# As long as `gradpack bench` repeats each pass, since the fastest of more runs is faster.
SECONDS_PER_CALL = 0.2


def rust_seconds(binary: str, path: Path, codec: str) -> list[float]:
    """The fastest encode and decode."""
    (result,) = json.loads(subprocess.check_output([binary, "bench", path, "-c", codec, "--json"]))["results"]
    return [result["input_bytes"] / result[key] / 1e9 for key in ("encode_gbps", "decode_gbps")]


def fastest(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS_PER_CALL:
        times.append(timeit.timeit(call, number=1))
    return min(times)


def python_seconds(x: np.ndarray | torch.Tensor, codec: str) -> list[float]:
    """As `rust_seconds`, and likewise into buffers that are reused."""
    buffer, out = np.ones(gradpack.max_compressed_size(x, codec), np.uint8), x * 0
    frame = buffer[: gradpack.compress_into(x, codec, buffer)]
    calls = [lambda: gradpack.compress_into(x, codec, buffer), lambda: gradpack.decompress(frame, out)]
    return [fastest(call) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", help="a release build of the command line, from the same commit")
    parser.add_argument("-c", "--codec", action="append")
    args = parser.parse_args()
    x = np.random.default_rng(0).standard_normal(25 << 18, np.float32)
    print(
        "| Codec | Encode, numpy | Decode, numpy | Encode, torch | Decode, torch |" + "\n" + "|---" * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), x)
        for codec in args.codec or CODECS:
            rust, python = [], []
            for _ in range(ROUNDS):
                rust.append(rust_seconds(args.binary, path, codec))
                python.append([python_seconds(y, codec) for y in (x, torch.from_numpy(x))])
            ratios = (f"{ratio:.2f}" for ratio in (np.min(python, axis=0) / np.min(rust, axis=0)).flat)
            print(f"| `{codec}` | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
