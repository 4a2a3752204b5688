"""Compares hooks across a rate-limited link, and writes results.json and a plot.

sudo python examples/slow_link.py --out results

Each hook is trained in full on the unlimited link for its loss curve and bytes, then timed at each rate.
Runs that results.json already holds are not repeated.
"""

import argparse
import functools
import importlib
import itertools
import json
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import link
import report
import torch
import torch._dynamo  # Optimisers import it, which takes seconds: once here, not in every rank.
import torch.distributed as dist
import training
from torch.multiprocessing.spawn import start_processes

MODELS = ["text_transformer", "image_cnn"]
HOOKS = ["none", "fp16", "powersgd:4", "powersgd:16", "RATE:bits=1.5", "RATE:bits=0.7"]
EVALUATE_EVERY = 50


@functools.cache
def load(model: str) -> training.Workload:
    workload: training.Workload = importlib.import_module(model).workload()
    return workload


def run_rank(rank: int, ends: list[str], folder: str, run: dict[str, Any]) -> None:
    link.enter(ends[rank])
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=len(ends))
    workload = load(run["model"])
    torch.manual_seed(run["seed"])
    model = workload.model()
    steps = training.train(training.wrap(model, run["hook"], run["seed"]), run["hook"], workload, run["seed"])
    seconds, sent, losses = [], [], []
    dist.barrier()
    for step in range(1, run["steps"] + 1):
        bytes_before, start = link.bytes_sent(), time.perf_counter()
        next(steps)
        seconds.append(time.perf_counter() - start)
        sent.append(link.bytes_sent() - bytes_before)
        if run["mbit"] is None and step % EVALUATE_EVERY == 0:
            losses.append((step, training.held_out_loss(model, workload)))
    Path(folder, str(rank)).write_text(json.dumps({"seconds": seconds, "bytes": sent, "losses": losses}))
    dist.barrier()
    dist.destroy_process_group()


def measure(run: dict[str, Any]) -> dict[str, Any]:
    """The figures of the rank that sent most."""
    with link.link(run["ranks"], run["mbit"]) as ends, tempfile.TemporaryDirectory() as folder:
        start_processes(run_rank, (ends, folder, run), len(ends), daemon=True, start_method="fork")
        results = [json.loads(Path(folder, str(rank)).read_text()) for rank in range(len(ends))]
    return max(results, key=lambda result: sum(result["bytes"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="folder for results.json and the plot")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--hooks", nargs="+", default=HOOKS, help=training.HOOKS)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--mbit", nargs="*", type=int, default=[100, 1000, 3000], help="link rates to time")
    parser.add_argument(
        "--timed-steps", type=int, default=100, help="steps timed at each rate; 500 is a whole run"
    )
    args = parser.parse_args()
    # Leave through the `with` blocks, so that the namespaces go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    torch.set_num_threads(1)

    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "results.json"
    results = json.loads(path.read_text()) if path.exists() else []
    for model, hook in itertools.product(args.models, args.hooks):
        whole = [(seed, None, load(model).steps) for seed in args.seeds]
        timed = [(args.seeds[0], mbit, min(args.timed_steps, load(model).steps)) for mbit in args.mbit]
        for seed, mbit, steps in whole + timed:
            run = {
                "model": model,
                "ranks": args.ranks,
                "hook": hook,
                "seed": seed,
                "mbit": mbit,
                "steps": steps,
            }
            if not any(run.items() <= result.items() for result in results):
                print(run, file=sys.stderr, flush=True)
                results.append(run | measure(run))
                path.write_text(json.dumps(results))
    print(*report.tables(results), sep="\n\n")
    report.plot(results, args.out / "loss-against-time.svg")


if __name__ == "__main__":
    main()
