"""The command line on whole files: published models beside ZipNN and lmzip, and many tensors beside fewer.

cargo build --release && pip install huggingface_hub lmzip safetensors torch zipnn
python benches/files.py published|many [--binary PATH]
"""

import argparse
import filecmp
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

MODELS = [
    "openai-community/gpt2",
    "timm/resnet18.a1_in1k",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
# A child's peak memory starts at its parent's, so a small process stands between.
METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""


def run(*command: str | Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak MiB."""
    started = time.perf_counter()
    cpu, peak = subprocess.check_output([sys.executable, "-S", "-c", METER, *command]).split()
    return time.perf_counter() - started, float(cpu), int(peak) / 1024


def zipnn_size(path: Path) -> int:
    """Each tensor coded as its own type, and the header as it is."""
    import safetensors.torch
    import torch

    # ZipNN decorates helpers that its byte interface never calls with this, which torch has dropped.
    with mock.patch("torch.jit.script", lambda function: function, create=True):
        from zipnn import ZipNN

    size = path.stat().st_size
    for tensor in safetensors.torch.load_file(path).values():
        if tensor.is_floating_point():
            coder = ZipNN(input_format="byte", bytearray_dtype=str(tensor.dtype).removeprefix("torch."))
            elements = bytearray(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
            size -= max(0, tensor.nbytes - len(coder.compress(elements)))
    return size


def published(binary: Path) -> None:
    from huggingface_hub import hf_hub_download

    print(
        "| Model | Bytes | gradpack | lmzip | ZipNN | Time to compress and restore, over lmzip's | Peak MiB |"
    )
    print("|---|---|---|---|---|---|---|")
    for model in MODELS:
        source = Path(hf_hub_download(model, "model.safetensors"))
        there = run(binary, "compress", source, "-fo", "a.gpk")
        back = run(binary, "decompress", "a.gpk", "-fo", "a.safetensors")
        assert filecmp.cmp(source, "a.safetensors", shallow=False), model
        lmz = Path(sys.executable).with_name("lmz")
        theirs = (
            run(lmz, "compress", "-qf", source, "a.lmz"),
            run(lmz, "decompress", "-qf", "a.lmz", "a.safetensors"),
        )
        size, sizes = (
            source.stat().st_size,
            [os.path.getsize("a.gpk"), os.path.getsize("a.lmz"), zipnn_size(source)],
        )
        ratios = " | ".join(f"{size / smaller:.4f}" for smaller in sizes)
        times = f"{there[0] / theirs[0][0]:.2f}, {back[0] / theirs[1][0]:.2f}"
        print(f"| {model} | {size:,} | {ratios} | {times} | {there[2]:.0f}, {back[2]:.0f} |", flush=True)


def many(binary: Path) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    commands = {
        "compress": ["compress", "a.safetensors", "-fo", "a.gpk"],
        "decompress": ["decompress", "a.gpk", "-fo", "b.safetensors"],
        "compress -c RATE:bits=4": ["compress", "a.safetensors", "-c", "RATE:bits=4", "-fo", "b.gpk"],
    }
    costs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
    for count in 10_000, 100_000:
        values = np.random.default_rng(0).standard_normal((count, 32, 32), np.float32)
        save_file(
            {f"layers.{number}.weight": matrix for number, matrix in enumerate(values)}, "a.safetensors"
        )
        for name, arguments in commands.items():
            costs[name].append(run(binary, *arguments))
    print("| 100,000 tensors over 10,000 | Clock | CPU | Memory |\n|---|---|---|---|")
    for name, (few, more) in costs.items():
        print(f"| {name} | {' | '.join(f'{b / a:.1f}' for a, b in zip(few, more, strict=True))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["published", "many"])
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "target/release/gradpack")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        {"published": published, "many": many}[arguments.what](binary)


if __name__ == "__main__":
    main()
