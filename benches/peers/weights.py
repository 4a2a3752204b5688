"""Compares the size of a public model's weights under EXACT and under its lossless peers.

    pip install . -r benches/peers/requirements.txt
    python benches/peers/weights.py google-bert/bert-base-uncased --dtype bfloat16

Every round trip is checked, and the exit status is 1 if a peer is smaller than the default EXACT.
"""

import argparse
import math
from pathlib import Path

import lossless
import torch
from huggingface_hub import hf_hub_download
from method import Method, allocating
from run import squared_error
from safetensors.torch import load, load_file


def size_of(method: Method, x: torch.Tensor) -> int:
    coder = method(x, 1)
    coder.restore()
    frame = coder.encode()
    if not math.isfinite(squared_error(x, coder.decode(frame), exact=True)):
        raise SystemExit("a round trip failed")
    return coder.size(frame)


def size_as_one_file(tensors: dict[str, torch.Tensor]) -> int:
    """lmzip shares tables and equal tensors within a file, so it gets them all at once."""
    coder = lossless.lmzip_file(tensors, 1)
    archive = coder.encode()
    if not all(torch.equal(x, tensors[name]) for name, x in load(coder.decode(archive)).items()):
        raise SystemExit("lmzip failed its round trip")
    return coder.size(archive)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", help="safetensors files, or names on the Hugging Face hub")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], help="round the weights to it first")
    parser.add_argument("--match", default="", help="take only the tensors with this in their names")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    own = {name: allocating(name) for name in ("EXACT", "EXACT:mode=small")}
    peers = {name: lossless.PEERS[name] for name in ("ZipNN", "OpenZL", "pcodec")}
    beaten = False
    for model in arguments.models:
        path = model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")
        tensors = {
            name: x.to(getattr(torch, arguments.dtype)) if arguments.dtype else x.clone()
            for name, x in load_file(path).items()
            if x.is_floating_point() and x.numel() and arguments.match in name
        }
        if not tensors:
            raise SystemExit(f"{model!r} has no such tensors")
        sizes = {name: sum(size_of(it, x) for x in tensors.values()) for name, it in (own | peers).items()}
        sizes["lmzip"] = size_as_one_file(tensors)
        total = sum(x.nbytes for x in tensors.values())
        ratios = ", ".join(f"{name} {total / size:.4f}" for name, size in sizes.items())
        print(f"{model!r}, {total / 2**20:.0f} MiB: {ratios}", flush=True)
        beaten |= any(size < sizes["EXACT"] for name, size in sizes.items() if name not in own)
    raise SystemExit(int(beaten))


if __name__ == "__main__":
    main()
