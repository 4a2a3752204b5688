"""The settings of a reducer."""

from typing import Any, Literal, TypedDict

import torch


class Options(TypedDict, total=False):
    """Keyword arguments of `register` and `Reducer`. Only `scaler` and `threads` may differ by rank."""

    decay: float
    """The share of each step's coding error that is added to the next, from 0 (no feedback) to 1."""
    balance: bool
    """Whether to divide each matrix by its running row and column magnitudes before coding it."""
    target_density: float
    """For `THRESHOLD`: the share of values to send, toward which each tensor's threshold is steered."""
    exact_below: int
    """Under a lossy codec, tensors with fewer elements than this travel unchanged."""
    exchange: Literal["auto", "gather", "scatter"]
    """The route of the frames; "auto" takes the one on which the busiest rank sends less."""
    scaler: torch.amp.GradScaler
    """The loss scaler, so that the carried error follows changes of scale."""
    threads: int
    """Threads that code each tensor."""
    seed: int | None
    """The seed of codecs that draw random numbers. Each step, rank and tensor gets its own stream."""


def coding(options: Options) -> dict[str, Any]:
    """The options that the library's reducer takes."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown option {name!r}; the options are {', '.join(Options.__annotations__)}")
    if not isinstance(options.get("scaler"), torch.amp.GradScaler | None):
        raise TypeError(f"scaler must be a GradScaler, not {options['scaler']!r}")
    return {name: value for name, value in options.items() if name != "scaler"}
