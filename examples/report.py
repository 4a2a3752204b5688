"""Turns the runs of slow_link.py into Markdown tables and a plot of loss against time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

BASELINE = "none"
# DDP rebuilds its buckets and PowerSGD starts compressing within these; they are timed, but not repeated.
SETTLING_STEPS = 5

Run = dict[str, Any]
Floats = NDArray[np.float64]


@dataclass
class Hook:
    """Every run of one hook on one model."""

    name: str
    runs: list[Run]

    def __post_init__(self) -> None:
        self.whole = sorted((run for run in self.runs if run["mbit"] is None), key=lambda run: run["seed"])
        self.steps = np.array([step for step, _ in self.whole[0]["losses"]])
        self.losses = np.array([[loss for _, loss in run["losses"]] for run in self.whole])
        self.curve = self.losses.mean(axis=0)
        self.bytes = np.mean([run["bytes"] for run in self.whole])
        self.settled_bytes = np.mean([run["bytes"][SETTLING_STEPS:] for run in self.whole])
        # The longest run at each rate.
        by_length = sorted(self.runs, key=lambda run: run["steps"])
        self.timed = {run["mbit"]: run for run in by_length if run["mbit"] is not None}

    def step_seconds(self, mbit: int) -> float:
        return float(np.mean(self.timed[mbit]["seconds"][SETTLING_STEPS:]))

    def clock(self, mbit: int) -> Floats:
        """The training time at each evaluation. Steps past the timed ones take their mean."""
        timed = self.timed[mbit]["seconds"]
        untimed = np.full(self.steps[-1] - len(timed), self.step_seconds(mbit))
        return np.cumsum(np.concatenate([timed, untimed]))[self.steps - 1]

    def seconds_to(self, loss: float, mbit: int) -> float:
        """When the mean curve first falls to `loss`, between two evaluations; infinite if it never does."""
        reached = np.flatnonzero(self.curve <= loss)
        if len(reached) == 0:
            return np.inf
        around = [reached[0], max(reached[0] - 1, 0)]
        return float(np.interp(loss, self.curve[around], self.clock(mbit)[around]))


def hooks_by_model(runs: list[Run]) -> dict[str, dict[str, Hook]]:
    """Each model and rank count that has a run of plain DDP to compare with."""
    models: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        models.setdefault(f"{run['model']}, {run['ranks']} ranks", {}).setdefault(run["hook"], []).append(run)
    return {
        model: {name: Hook(name, own) for name, own in hooks.items()}
        for model, hooks in models.items()
        if BASELINE in hooks
    }


def targets(baseline: Hook) -> dict[str, float]:
    """The fixed losses, taken from plain DDP alone."""
    return {"final + 2%": 1.02 * baseline.curve[-1], "halfway": baseline.curve[len(baseline.curve) // 2 - 1]}


def break_even(hook: Hook, baseline: Hook, loss: float) -> str:
    """The link rate at which `hook` stops reaching `loss` first. Time is linear in 1 / rate between runs."""
    rates = sorted(hook.timed.keys() & baseline.timed.keys())
    leads = [baseline.seconds_to(loss, rate) - hook.seconds_to(loss, rate) for rate in rates]
    behind = next((index for index, lead in enumerate(leads) if lead <= 0), None)
    if not rates or behind == 0:
        return "-"
    if behind is None:
        return f"over {rates[-1]}"
    around = [behind, behind - 1]
    return f"{1 / np.interp(0, np.take(leads, around), 1 / np.take(rates, around)):.0f}"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def tables(runs: list[Run]) -> Iterator[str]:
    for model, hooks in hooks_by_model(runs).items():
        baseline = hooks[BASELINE]
        yield f"### {model}"
        yield table(
            [
                "Hook",
                "Final loss, each seed",
                "Mean",
                "Against none",
                "kB a step",
                "Once settled",
                "Fewer bytes",
            ],
            (
                [
                    f"`{hook.name}`",
                    ", ".join(f"{loss:.4f}" for loss in hook.losses[:, -1]),
                    f"{hook.curve[-1]:.4f}",
                    f"{hook.curve[-1] / baseline.curve[-1] - 1:+.1%}",
                    f"{hook.bytes / 1e3:.1f}",
                    f"{hook.settled_bytes / 1e3:.1f}",
                    f"{baseline.bytes / hook.bytes:.1f}x",
                ]
                for hook in hooks.values()
            ),
        )
        if baseline.timed:
            yield from timing_tables([hook for hook in hooks.values() if hook.timed], baseline)


def timing_tables(hooks: list[Hook], baseline: Hook) -> Iterator[str]:
    rates = sorted(baseline.timed)
    columns = [f"{rate} Mbit/s" for rate in rates]

    def step(hook: Hook, rate: int) -> str:
        return f"{hook.step_seconds(rate) * 1e3:.1f}" if rate in hook.timed else "-"

    def arrival(hook: Hook, loss: float, rate: int) -> str:
        if rate not in hook.timed:
            return "-"
        seconds = hook.seconds_to(loss, rate)
        speed_up = baseline.seconds_to(loss, rate) / seconds
        return f"{seconds:.1f} ({speed_up:.2f}x)" if np.isfinite(seconds) else "never"

    yield table(["ms a step", *columns], ([f"`{h.name}`", *(step(h, rate) for rate in rates)] for h in hooks))
    slowest = baseline.timed[rates[0]]
    link_share = sum(slowest["bytes"]) * 8 / (rates[0] * 1e6) / sum(slowest["seconds"])
    yield f"At {rates[0]} Mbit/s, plain DDP's bytes keep the link busy for {link_share:.0%} of a step."
    for name, loss in targets(baseline).items():
        yield table(
            [f"Seconds to {loss:.4f} ({name})", *columns, "Pays up to, Mbit/s"],
            (
                [f"`{h.name}`", *(arrival(h, loss, rate) for rate in rates), break_even(h, baseline, loss)]
                for h in hooks
            ),
        )


def plot(runs: list[Run], path: Path) -> None:
    """One panel a model, at the slowest rate that was timed."""
    models = {model: hooks for model, hooks in hooks_by_model(runs).items() if hooks[BASELINE].timed}
    if not models:
        return
    figure = Figure(figsize=(5 * len(models), 3.8), layout="constrained")
    for axes, (model, hooks) in zip(
        figure.subplots(1, len(models), squeeze=False)[0], models.items(), strict=True
    ):
        mbit = min(hooks[BASELINE].timed)
        for hook in (hook for hook in hooks.values() if mbit in hook.timed):
            label = "plain DDP" if hook.name == BASELINE else hook.name
            (line,) = axes.plot(hook.clock(mbit), hook.curve, marker=".", label=label)
            lowest, highest = hook.losses.min(axis=0), hook.losses.max(axis=0)
            axes.fill_between(
                hook.clock(mbit), lowest, highest, color=line.get_color(), alpha=0.15, linewidth=0
            )
        target = targets(hooks[BASELINE])["final + 2%"]
        axes.axhline(target, color="grey", linestyle=":", label="plain DDP's final loss + 2%")
        axes.set(title=f"{model}, {mbit} Mbit/s", xlabel="seconds of training", ylabel="held-out loss")
        axes.set_xlim(left=0)
        axes.legend(fontsize="small")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gradpack"}):
        figure.savefig(path, metadata={"Date": None})
