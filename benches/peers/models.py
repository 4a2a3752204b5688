"""The weights of the models that a benchmark is asked for."""

import argparse
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", help="safetensors files, or names on the Hugging Face hub")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], help="round the weights to it first")


def weights(model: str, dtype: str | None) -> dict[str, torch.Tensor]:
    path = model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")
    return {
        name: x.to(getattr(torch, dtype)) if dtype else x.clone()
        for name, x in load_file(path).items()
        if x.is_floating_point()
    }
