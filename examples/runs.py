"""Trains one model on forked ranks, and keeps the figures of each run in a folder."""

import argparse
import dataclasses
import functools
import json
import os
import pkgutil
import re
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import link
import torch
import torch._dynamo  # Optimisers import it, which takes seconds: once here, not in every rank.
import torch.distributed as dist
import training
from torch.multiprocessing.spawn import start_processes

MODELS = {
    "transformer": "text_transformer:small",
    "large_transformer": "text_transformer:large",
    "cnn": "image_cnn:small",
    "fine_tune": "fine_tune:workload",
    "tuning_transformer": "text_transformer:tuning",
    "tuning_cnn": "image_cnn:tuning",
}
BASELINE = "none"


@dataclass(frozen=True)
class Run:
    """On loopback, or with `mbit` across a link of that rate, where it is timed and not evaluated."""

    model: str
    optimizer: str
    learning_rate: float
    ranks: int
    hook: str
    seed: int
    steps: int
    mbit: int | None = None

    @property
    def setting(self) -> str:
        """What runs must share to be compared."""
        return f"{self.model}, {self.optimizer} at {self.learning_rate:g}, {self.ranks} ranks"


@dataclass(frozen=True)
class Result:
    """The figures of the rank that sent most. Across a link, bytes are the kernel's count."""

    run: Run
    seconds: list[float]
    sent_bytes: list[int]
    losses: list[tuple[int, float]]


@functools.cache
def load(model: str) -> training.Workload:
    return pkgutil.resolve_name(MODELS[model])()


def run_rank(rank: int, ends: list[str] | None, folder: str, run: Run) -> None:
    if ends:
        link.enter(ends[rank])
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=run.ranks)
    workload = load(run.model)
    torch.manual_seed(run.seed)
    model = workload.model()
    ddp, hook_bytes = training.wrap(model, run.hook, run.seed)
    steps = training.train(ddp, workload, run.optimizer, run.learning_rate, run.seed)
    seconds, sent, losses = [], [], []
    dist.barrier()
    for step in range(1, run.steps + 1):
        bytes_before, start = link.bytes_sent() if ends else 0, time.perf_counter()
        next(steps)
        seconds.append(time.perf_counter() - start)
        sent.append(link.bytes_sent() - bytes_before if ends else hook_bytes())
        if not ends and step % (workload.steps // workload.evaluations) == 0:
            losses.append((step, training.held_out_loss(model, workload)))
    Path(folder, str(rank)).write_text(json.dumps({"seconds": seconds, "sent_bytes": sent, "losses": losses}))
    dist.barrier()
    dist.destroy_process_group()


def result_of(run: Run, out: Path) -> Result:
    """Trains only if `out` does not hold this run. Delete its file to repeat it."""
    name = "-".join(str(field) for field in dataclasses.astuple(run) if field is not None)
    path = out / (re.sub(r"[^\w.=,+-]", "_", name) + ".json")
    if not path.exists():
        print(run, file=sys.stderr, flush=True)
        out.mkdir(parents=True, exist_ok=True)
        network = link.link(run.ranks, run.mbit) if run.mbit else nullcontext()
        with network as ends, tempfile.TemporaryDirectory() as folder:
            start_processes(run_rank, (ends, folder, run), run.ranks, daemon=True, start_method="fork")
            texts = [Path(folder, str(rank)).read_text() for rank in range(run.ranks)]
        path.write_text(max(texts, key=lambda text: sum(json.loads(text)["sent_bytes"])))
    return Result(run, **json.loads(path.read_text()))


def parser(description: str | None, models: list[str], seeds: list[int]) -> argparse.ArgumentParser:
    """The arguments that `chosen` reads, with these defaults."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="folder that keeps each run's figures")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=models)
    parser.add_argument("--optimizers", nargs="+", choices=training.OPTIMIZERS, default=["adamw"])
    parser.add_argument("--learning-rates", nargs="+", type=float, help="by default, plain DDP's best")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    return parser


def chosen(args: argparse.Namespace, hooks: list[str]) -> list[Run]:
    """Whole runs of plain DDP and of each hook, in every setting that the arguments name."""
    # Thread pools do not survive a fork.
    torch.set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return [
        Run(model, optimizer, rate, args.ranks, hook, seed, load(model).steps)
        for model in args.models
        for optimizer in args.optimizers
        for rate in args.learning_rates or [load(model).learning_rate(optimizer)]
        for hook in dict.fromkeys([BASELINE, *hooks])
        for seed in args.seeds
    ]
