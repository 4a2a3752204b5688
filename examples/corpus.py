"""Text that every machine has: the source of Python's standard library."""

import sysconfig
from pathlib import Path

import torch
from torch import Tensor

Pairs = tuple[Tensor, Tensor]


def text() -> str:
    """The public top-level modules, about 3 MB. Indentation is too easy to predict, so it is dropped."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return " ".join(word for path in paths for word in path.read_text(encoding="utf-8").split())


def split(tokens: Tensor, context: int, held_out: int) -> tuple[Pairs, Pairs]:
    """Disjoint windows with their next tokens: those to train on, and `held_out` evenly spaced others."""
    windows = tokens.long().unfold(0, context + 1, context + 1)
    is_held = torch.zeros(len(windows), dtype=torch.bool)
    is_held[torch.arange(held_out) * len(windows) // held_out] = True
    train, held = windows[~is_held], windows[is_held]
    return (train[:, :-1], train[:, 1:]), (held[:, :-1], held[:, 1:])
