"""Compares the size of a public model's weights under EXACT and under its lossless peers.

    pip install . -r benches/peers/requirements.txt
    python benches/peers/weights.py google-bert/bert-base-uncased --dtype bfloat16

Every round trip is checked, and the exit status is 1 if a peer is smaller than the default EXACT.
"""

import argparse
import math

import lossless
import models
import torch
from method import Method, allocating
from run import squared_error
from safetensors.torch import load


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
    models.add_arguments(parser)
    parser.add_argument("--match", default="", help="take only the tensors with this in their names")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    own = {name: allocating(name) for name in ("EXACT", "EXACT:mode=small")}
    peers = {name: lossless.PEERS[name] for name in ("ZipNN", "OpenZL", "pcodec")}
    beaten = False
    for model in arguments.models:
        weights = models.weights(model, arguments.dtype)
        tensors = {name: x for name, x in weights.items() if x.numel() and arguments.match in name}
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
