"""Turns the results of runs into Markdown tables and a plot of loss against time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from runs import BASELINE, Result

# DDP rebuilds its buckets and PowerSGD starts compressing within these; they are timed, but not repeated.
SETTLING_STEPS = 5

Floats = NDArray[np.float64]


def settled_seconds(result: Result) -> float:
    return float(np.mean(result.seconds[SETTLING_STEPS:]))


@dataclass
class Hook:
    """Every run of one hook in one setting."""

    name: str
    results: list[Result]

    def __post_init__(self) -> None:
        whole = [result for result in self.results if result.run.mbit is None]
        self.steps = np.array([step for step, _ in whole[0].losses])
        self.losses = np.array([[loss for _, loss in result.losses] for result in whole])
        self.curve = self.losses.mean(axis=0)
        self.bytes = np.mean([result.sent_bytes for result in whole])
        # At each rate, the quickest turn: other work on the machine only ever adds time.
        turns = sorted(self.results, key=settled_seconds, reverse=True)
        self.timed = {result.run.mbit: result for result in turns if result.run.mbit is not None}

    def step_seconds(self, mbit: int) -> float:
        return settled_seconds(self.timed[mbit])

    def clock(self, mbit: int) -> Floats:
        """The training time at each evaluation. Steps past the timed ones take their mean."""
        timed = self.timed[mbit].seconds
        untimed = np.full(self.steps[-1] - len(timed), self.step_seconds(mbit))
        return np.cumsum(np.concatenate([timed, untimed]))[self.steps - 1]

    def seconds_to(self, loss: float, mbit: int) -> float:
        """When the mean curve first falls to `loss`, between two evaluations; infinite if it never does."""
        reached = np.flatnonzero(self.curve <= loss)
        if len(reached) == 0:
            return np.inf
        around = [reached[0], max(reached[0] - 1, 0)]
        return float(np.interp(loss, self.curve[around], self.clock(mbit)[around]))


def hooks_by_setting(results: list[Result]) -> dict[str, dict[str, Hook]]:
    settings: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        settings.setdefault(result.run.setting, {}).setdefault(result.run.hook, []).append(result)
    return {
        setting: {name: Hook(name, own) for name, own in hooks.items()} for setting, hooks in settings.items()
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


def tables(results: list[Result]) -> Iterator[str]:
    for setting, hooks in hooks_by_setting(results).items():
        baseline = hooks[BASELINE]
        yield f"### {setting}"
        yield table(
            ["Hook", "Final loss, each seed", "Mean", "Against plain", "kB a step", "Fewer bytes"],
            (
                [
                    f"`{hook.name}`",
                    ", ".join(f"{loss:.4f}" for loss in hook.losses[:, -1]),
                    f"{hook.curve[-1]:.4f}",
                    f"{hook.curve[-1] / baseline.curve[-1] - 1:+.1%}",
                    f"{hook.bytes / 1e3:.1f}",
                    f"{baseline.bytes / hook.bytes:.1f}x",
                ]
                for hook in hooks.values()
            ),
        )
        if baseline.timed:
            yield from timing_tables(list(hooks.values()), baseline)


def timing_tables(hooks: list[Hook], baseline: Hook) -> Iterator[str]:
    rates = sorted(baseline.timed)
    columns = [f"{rate} Mbit/s" for rate in rates]

    def step(hook: Hook, rate: int) -> str:
        return f"{hook.step_seconds(rate) * 1e3:.1f}"

    def arrival(hook: Hook, loss: float, rate: int) -> str:
        seconds = hook.seconds_to(loss, rate)
        speed_up = baseline.seconds_to(loss, rate) / seconds
        return f"{seconds:.1f} ({speed_up:.2f}x)" if np.isfinite(seconds) else "never"

    def on_the_wire(hook: Hook) -> str:
        return f"{np.mean(hook.timed[rates[0]].sent_bytes[SETTLING_STEPS:]) / 1e3:.1f}"

    yield table(
        ["ms a step", *columns, "kB a step, with TCP's headers"],
        ([f"`{h.name}`", *(step(h, rate) for rate in rates), on_the_wire(h)] for h in hooks),
    )
    slowest = baseline.timed[rates[0]]
    link_share = sum(slowest.sent_bytes) * 8 / (rates[0] * 1e6) / sum(slowest.seconds)
    yield f"At {rates[0]} Mbit/s, plain DDP's bytes keep the link busy for {link_share:.0%} of a step."
    for name, loss in targets(baseline).items():
        yield table(
            [f"Seconds to {loss:.4f} ({name})", *columns, "Pays up to, Mbit/s"],
            (
                [f"`{h.name}`", *(arrival(h, loss, rate) for rate in rates), break_even(h, baseline, loss)]
                for h in hooks
            ),
        )


def plot(results: list[Result], path: Path) -> None:
    """One panel a model, at the slowest rate that was timed."""
    models = hooks_by_setting(results)
    figure = Figure(figsize=(5 * len(models), 3.8), layout="constrained")
    for axes, (model, hooks) in zip(
        figure.subplots(1, len(models), squeeze=False)[0], models.items(), strict=True
    ):
        mbit = min(hooks[BASELINE].timed)
        for hook in hooks.values():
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
