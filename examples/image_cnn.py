"""Trains a small CNN on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research).

torchrun --nproc-per-node 2 examples/image_cnn.py --hook RATE:bits=1.5

The images come from Debian's dataset-fashion-mnist package, or from the folder that FASHION_MNIST names.
"""

import gzip
import os
from pathlib import Path

import numpy as np
import torch
import training
from torch import Tensor, nn

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def read(part: str) -> tuple[Tensor, Tensor]:
    """The standardised images and the labels of a pair of IDX files."""
    with gzip.open(FOLDER / f"{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16)
    with gzip.open(FOLDER / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return (torch.tensor(images).view(-1, 1, 28, 28) - 73.0) / 90.0, torch.tensor(labels).long()


def cnn(channels: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, channels // 2, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(channels // 2, channels, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(channels, channels, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(channels * 7 * 7, hidden),
        nn.ReLU(),
        nn.Linear(hidden, 10),
    )


def sized(channels: int, hidden: int) -> training.Workload:
    if not FOLDER.is_dir():
        raise SystemExit(f"{FOLDER} is missing: install dataset-fashion-mnist, or set FASHION_MNIST")
    return training.Workload(
        model=lambda: cnn(channels, hidden),
        train=read("train"),
        held_out=read("t10k"),
        batch=64,
        steps=500,
        learning_rates={"adamw": 8e-3},
        evaluations=5,
    )


def small() -> training.Workload:
    """419,000 parameters."""
    return sized(32, 256)


def tuning() -> training.Workload:
    """A shape that no reported run has, on which the hook's defaults are chosen."""
    return sized(24, 192)


if __name__ == "__main__":
    training.main(small)
