"""Times gradpack beside its peers, from Python, on the float tensors of safetensors files.

    pip install . -r benches/peers/requirements.txt
    python benches/peers/run.py gradients.safetensors [--join]

The methods of a contest take turns on the same tensors with the same threads, and either all allocate their
output or all reuse it. Every round trip is checked.
"""

import argparse
import math
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lossless
import lossy
import ml_dtypes
import numpy as np
import torch
from method import Coder, Method, allocating, bytes_of, reusing
from safetensors.torch import load_file

JOINED_BYTES = 25 << 20


@dataclass
class Contest:
    descriptor: str
    peers: dict[str, Method]
    reuses_buffers: bool = False


CONTESTS = [
    Contest("EXACT", lossless.PEERS),
    Contest(
        "FLOAT16", {"torch": lossy.torch_cast(torch.float16), "numpy": lossy.numpy_cast(np.float16)}, True
    ),
    Contest(
        "BFLOAT16",
        {"torch": lossy.torch_cast(torch.bfloat16), "ml_dtypes": lossy.numpy_cast(ml_dtypes.bfloat16)},
        True,
    ),
    Contest(
        "E4M3",
        {
            "torch": lossy.torch_cast(torch.float8_e4m3fn),
            "ml_dtypes": lossy.numpy_cast(ml_dtypes.float8_e4m3fn),
        },
        True,
    ),
    Contest("QUANT:bits=8,block=256", {"fbgemm": lossy.fbgemm}),
    Contest("QUANT:bits=8,block=256", {"pi-quant": lossy.pi_quant}, True),
    Contest("QUANT:bits=8,block=32", {"gguf Q8_0": lossy.gguf_blocks("Q8_0")}),
    Contest("QUANT:bits=4,block=32", {"gguf Q4_0": lossy.gguf_blocks("Q4_0")}),
    Contest("RATE:bits=4", {"NNCodec": lossy.nncodec}),
    Contest("TOPK:ratio=0.01", {"torch.topk": lossy.torch_topk}),
]


@dataclass
class Entrant:
    """A method set up for every tensor, and what its rounds have measured."""

    name: str
    coders: list[Coder]
    encode_seconds: list[float] = field(default_factory=list)
    decode_seconds: list[float] = field(default_factory=list)
    size: int = 0
    squared_error: float | None = None

    def run(self, tensors: list[torch.Tensor], exact: bool) -> None:
        for coder in self.coders:
            coder.restore()
        # All are encoded before any is decoded, so that no frame is still in cache, as at a receiver.
        start = time.perf_counter()
        frames = [coder.encode() for coder in self.coders]
        middle = time.perf_counter()
        outputs = [coder.decode(frame) for coder, frame in zip(self.coders, frames, strict=True)]
        self.decode_seconds.append(time.perf_counter() - middle)
        self.encode_seconds.append(middle - start)

        self.size = sum(coder.size(frame) for coder, frame in zip(self.coders, frames, strict=True))
        error = sum(squared_error(x, output, exact) for x, output in zip(tensors, outputs, strict=True))
        if not math.isfinite(error) or self.squared_error not in (None, error):
            raise SystemExit(f"{self.name} failed its round trip")
        self.squared_error = error


def squared_error(x: torch.Tensor, output: Any, exact: bool) -> float:
    """Infinite if an exact method changed a bit."""
    if exact:
        data = (
            output.reshape(-1).view(np.uint8)
            if isinstance(output, np.ndarray)
            else np.frombuffer(output, np.uint8)
        )
        return 0.0 if np.array_equal(data, bytes_of(x)) else math.inf
    decoded = torch.as_tensor(output).reshape(-1)[: x.numel()]
    return sum(
        float((a - b).square().sum(dtype=torch.float64))
        for a, b in zip(x.reshape(-1).split(1 << 16), decoded.split(1 << 16), strict=True)
    )


def lead(theirs: list[float], ours: list[float]) -> float:
    """The median over rounds of how many times longer a peer took. The first round only warms up."""
    return statistics.median(a / b for a, b in zip(theirs[1:], ours[1:], strict=True))


def hold(contest: Contest, tensors: list[torch.Tensor], threads: int, rounds: int) -> None:
    exact = contest.descriptor == "EXACT"
    if not exact:
        tensors = [x.float() for x in tensors]
    own = (reusing if contest.reuses_buffers else allocating)(contest.descriptor)
    methods = {contest.descriptor: own, **contest.peers}
    entrants = [Entrant(name, [method(x, threads) for x in tensors]) for name, method in methods.items()]
    for _ in range(rounds + 1):
        for entrant in entrants:
            entrant.run(tensors, exact)

    size, energy = sum(x.nbytes for x in tensors), sum(float(x.double().square().sum()) for x in tensors)
    ours = entrants[0]
    for entrant in entrants:
        times = [(entrant.encode_seconds, ours.encode_seconds), (entrant.decode_seconds, ours.decode_seconds)]
        snr = f"{10 * math.log10(energy / entrant.squared_error):.1f}" if entrant.squared_error else "exact"
        speeds = "".join(f"{size / statistics.median(seconds[1:]) / 1e9:9.2f}" for seconds, _ in times)
        leads = "".join(f"{lead(*pair):8.2f}x" for pair in times)
        note = (
            ("  reused buffers" if contest.reuses_buffers else "  allocating") if entrant is ours else leads
        )
        label = entrant.name if entrant is ours else f"  {entrant.name}"
        print(f"{label:<24}{size / entrant.size:8.3f}{snr:>8}{speeds}{note}", flush=True)


def load(path: Path, join: bool) -> list[torch.Tensor]:
    floats = (torch.float32, torch.bfloat16, torch.float16)
    tensors = [x.clone() for x in load_file(path).values() if x.dtype in floats and x.numel()]
    if not tensors:
        raise SystemExit(f"{str(path)!r} holds no float32, bfloat16 or float16 values")
    if not join:
        return tensors
    vector = torch.cat([x.reshape(-1) for x in tensors])
    return [vector[: JOINED_BYTES // vector.element_size()].clone()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--join", action="store_true", help="use the first 25 MiB as one vector, like a DDP bucket"
    )
    parser.add_argument("--only", action="append", help="hold only the contests whose descriptor starts so")
    parser.add_argument("--threads", type=int, default=1, help="for every method that can use them")
    parser.add_argument("--rounds", type=int, default=9, help="timed rounds, of which the median counts")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    wanted = tuple(prefix.upper() for prefix in arguments.only or [""])
    for path in arguments.files:
        tensors = load(path, arguments.join)
        print(f"\n{path.name!r}: {len(tensors)} tensors, {sum(x.nbytes for x in tensors) / 2**20:.1f} MiB")
        print(f"{'':<24}{'ratio':>8}{'SNR dB':>8}{'enc GB/s':>9}{'dec GB/s':>9}  gradpack's lead")
        for contest in CONTESTS:
            if contest.descriptor.upper().startswith(wanted):
                hold(contest, tensors, arguments.threads, max(1, arguments.rounds))


if __name__ == "__main__":
    main()
