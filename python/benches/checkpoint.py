"""`save` and `load` against torch's: a model with its AdamW state, and trees of many small tensors.

python python/benches/checkpoint.py    # needs Linux, transformers and the model's download

Each call runs in a forked child, from a warm cache, so that none finds memory that another has freed.
Times are the fastest of the rounds, and memory is how far the peak rose during the call.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

import gradpack

FORK = multiprocessing.get_context("fork")
Call = Callable[[], object]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: float


def status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(prepare: Callable[[], Call], results: Connection) -> None:
    call = prepare()
    # This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    memory, wall, cpu = status("VmRSS"), time.perf_counter(), time.process_time()
    _kept = call()
    results.send(Cost(time.perf_counter() - wall, time.process_time() - cpu, status("VmHWM") - memory))


def costs(calls: dict[str, Callable[[], Call]], rounds: int) -> dict[str, Cost]:
    """Each value prepares its call, which is then measured."""
    found: dict[str, list[Cost]] = {name: [] for name in calls}
    for name, prepare in list(calls.items()) * rounds:
        receiver, sender = FORK.Pipe(duplex=False)
        child = FORK.Process(target=measure, args=(prepare, sender))
        child.start()
        sender.close()
        found[name].append(receiver.recv())
        child.join()
    return {name: Cost(*map(min, zip(*runs, strict=True))) for name, runs in found.items()}


def train(name: str, dtype: str, path: Path) -> None:
    """Saves the state after two steps on some text, which leave no moment at zero."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    tokens = AutoTokenizer.from_pretrained(name)(Path(__file__).read_text(), return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    for batch in tokens[:, :64].chunk(2, dim=1):
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)


def checkpoint(theirs: Path, ours: Path, rounds: int) -> None:
    saves: dict[str, Callable[[], Call]] = {
        "torch.save": lambda: partial(torch.save, torch.load(theirs), ours),
        "gradpack.save": lambda: partial(gradpack.save, torch.load(theirs), ours),
    }
    loads: dict[str, Callable[[], Call]] = {
        "torch.load": lambda: partial(torch.load, theirs),
        "gradpack.load": lambda: partial(gradpack.load, ours),
        "gradpack.load(out=)": lambda: partial(gradpack.load, ours, out=torch.load(theirs)),
    }
    print("| Call | File, MB | Seconds | Over torch's | CPU seconds | Memory, MB |\n" + "|---" * 6 + "|")
    for found in (costs(saves, 1), costs(loads, rounds)):
        peer = next(iter(found.values()))
        for name, cost in found.items():
            size = (theirs if cost is peer else ours).stat().st_size
            times = f"{cost.seconds:.2f} | {cost.seconds / peer.seconds:.2f} | {cost.cpu_seconds:.2f}"
            print(f"| `{name}` | {size / 1e6:.0f} | {times} | {cost.memory / 1e6:.0f} |", flush=True)


def scaling(path: Path, rounds: int) -> None:
    def calls(count: int) -> dict[str, Callable[[], Call]]:
        def tree() -> dict[str, torch.Tensor]:
            return {f"layers.{at}.weight": torch.randn(64) for at in range(count)}

        return {
            "gradpack.save": lambda: partial(gradpack.save, tree(), path),
            "gradpack.load": lambda: partial(gradpack.load, path),
        }

    few, many = (costs(calls(count), rounds) for count in (10_000, 100_000))
    print(
        "\n| Call | Seconds for 100,000 tensors | Over 10,000: time | CPU time | Memory |\n"
        + "|---" * 5
        + "|"
    )
    for name, cost in many.items():
        ratios = " | ".join(f"{a / b:.1f}" for a, b in zip(cost, few[name], strict=True))
        print(f"| `{name}` | {cost.seconds:.2f} | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument(
        "--state", type=Path, help="a file of torch.save to use, which is made if it is absent"
    )
    parser.add_argument("--only", choices=["checkpoint", "scaling"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = args.state or Path(folder, "state.pt"), Path(folder, "state.gpk")
        if args.only != "scaling":
            if not theirs.exists():
                with ProcessPoolExecutor(1, FORK) as pool:
                    pool.submit(train, args.model, args.dtype, theirs).result()
            checkpoint(theirs, ours, args.rounds)
        if args.only != "checkpoint":
            scaling(ours, args.rounds)


if __name__ == "__main__":
    main()
