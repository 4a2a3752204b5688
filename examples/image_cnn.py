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


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 256),
        nn.ReLU(),
        nn.Linear(256, 10),
    )


def workload() -> training.Workload:
    if not FOLDER.is_dir():
        raise SystemExit(f"{FOLDER} is missing: install dataset-fashion-mnist, or set FASHION_MNIST")
    return training.Workload(
        model=cnn,
        train=read("train"),
        held_out=read("t10k"),
        batch=32,
        steps=500,
        learning_rate=9e-3,
        powersgd_learning_rate=9e-3,
    )


if __name__ == "__main__":
    training.main(workload)
