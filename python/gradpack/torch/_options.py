"""The settings of a reducer."""

import os
from typing import Any, Literal, TypedDict

import torch
import torch.distributed as dist

from gradpack._native import Error

# As torchrun, Open MPI and MPICH set it.
LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
MOST_DEFAULT_THREADS = 16


class Options(TypedDict, total=False):
    """Keyword arguments of `register` and `Reducer`. Only `scaler` and `threads` may differ by rank."""

    decay: float
    """The share of each step's coding error that is added to the next, from 0 (no feedback) to 1."""
    lead: float
    """The most of each gradient, from 0 to 1, that is sent ahead to make up for the delay of feedback."""
    balance: bool
    """Whether to divide each matrix by its running row and column magnitudes before coding it."""
    target_density: float
    """For `THRESHOLD`: the share of values to send, toward which each tensor's threshold is steered."""
    exact_below: int
    """Under a lossy codec, tensors with fewer elements than this travel unchanged."""
    exchange: Literal["auto", "gather", "scatter"]
    """The route of the frames; "auto" takes the one on which the busiest rank sends less."""
    gather_changes: bool
    """For FSDP2: whether its all-gather sends only changes, for a copy of the model in host memory."""
    scaler: torch.amp.GradScaler | None
    """The loss scaler, so that the carried error follows changes of scale exactly."""
    threads: int | None
    """Threads that code. By default one for host tensors, and this rank's share of the cores for others."""
    seed: int | None
    """The seed of codecs that draw random numbers. Each step, rank and tensor gets its own stream."""


def for_gradients(options: Options) -> Options:
    """Without the one that is about weights."""
    rest = options.copy()
    if not isinstance(gathers := rest.pop("gather_changes", False), bool | None):
        raise TypeError(f"gather_changes must be True or False, not {gathers!r}")
    return rest


def coding(options: Options, device: torch.device) -> dict[str, Any]:
    """The options that the library's reducer takes."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown option {name!r}; the options are {', '.join(Options.__annotations__)}")
    if not isinstance(options.get("scaler"), torch.amp.GradScaler | None):
        raise TypeError(f"scaler must be a GradScaler, not {options['scaler']!r}")
    if options.get("gather_changes"):
        raise Error("gather_changes is for an FSDP2 model, since no other gathers its weights")
    given = for_gradients(options).items()
    chosen = {name: value for name, value in given if name != "scaler" and value is not None}
    return {"threads": default_threads(device)} | chosen


def default_threads(device: torch.device) -> int:
    """A model on the host keeps its cores busy. One on an accelerator leaves them idle."""
    if device.type == "cpu":
        return 1
    stated = [int(os.environ[name]) for name in LOCAL_RANKS if os.environ.get(name, "").isdigit()]
    world = dist.get_world_size() if dist.is_initialized() else 1
    local_ranks = stated[0] if stated else min(world, torch.get_device_module(device).device_count())
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    return max(1, min(cores // max(local_ranks, 1), allowed, MOST_DEFAULT_THREADS))
