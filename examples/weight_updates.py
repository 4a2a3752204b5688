"""A trainer sends each step's bf16 weights to a second process, which updates its model in place.

python examples/weight_updates.py --steps 100
"""

import argparse
import hashlib
import multiprocessing
from multiprocessing.connection import Connection

import torch
from torch import Tensor, nn

import gradpack

WIDTH = 256


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(2))
    )


def digest(weights: dict[str, Tensor]) -> bytes:
    summary = hashlib.sha256()
    for tensor in weights.values():
        summary.update(tensor.view(torch.uint8).numpy().data)
    return summary.digest()


def serve(link: Connection) -> None:
    weights = network().bfloat16().state_dict()  # The model's own memory.
    while message := link.recv_bytes():
        gradpack.loads(message, base=weights, out=weights)
    link.send_bytes(digest(weights))


def train(link: Connection, steps: int, rate: float) -> None:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    sent = None
    for step in range(steps + 1):
        if step > 0:
            batch = torch.randn(2, 32, WIDTH)
            optimizer.zero_grad()
            (model(batch) - batch.roll(1, 1)).square().mean().backward()
            optimizer.step()
        weights = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
        message = gradpack.dumps(weights, base=sent)  # The first has no base, and so is whole.
        link.send_bytes(message)
        sent = weights
        if step % max(steps // 10, 1) == 0:
            ratio = sum(tensor.nbytes for tensor in weights.values()) / len(message)
            print(f"step {step:4}: {len(message):9,} bytes, {ratio:5.1f} times fewer than the weights have")
    link.send_bytes(b"")
    if link.recv_bytes() != digest(weights):
        raise SystemExit("the models differ")
    print("the receiver's model is bit-identical")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=1e-6, help="the learning rate")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    receiver = context.Process(target=serve, args=[theirs], daemon=True)
    receiver.start()
    theirs.close()
    train(ours, arguments.steps, arguments.rate)
    receiver.join()


if __name__ == "__main__":
    main()
