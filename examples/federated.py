"""Federated averaging with Flower, in one process: clients send their updates through `gradpack.dumps`.

pip install flwr && python examples/federated.py --codec RATE:bits=2

`train` and `CompressedFedAvg` are what a Flower app needs. `LocalGrid` stands in for its network.
"""

import argparse
import logging
from collections.abc import Iterable
from typing import Any, cast

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity
from torch import Tensor, nn

import gradpack

FEATURES, CLASSES, BATCH = 64, 10, 50
client = ClientApp()


def network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, CLASSES)
    )


def examples(seed: int, count: int) -> tuple[Tensor, Tensor]:
    """Made-up data: noisy points around a centre for each class."""
    centres = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(1000))
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=random)
    return centres[labels] + 2 * torch.randn(count, FEATURES, generator=random), labels


@client.train()
def train(message: Message, context: Context) -> Message:
    model, start = network(), message.content.array_records["arrays"].to_torch_state_dict()
    model.load_state_dict(start)
    inputs, labels = examples(context.node_id, 300 * context.node_id)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch, targets in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), targets).backward()
        optimizer.step()
    # A lossy codec's error follows the size of the values, and a change is far smaller than the weights.
    update = {name: tensor - start[name] for name, tensor in model.state_dict().items()}
    data = gradpack.dumps(update, str(message.content["config"]["codec"]))
    reply = ConfigRecord({"update": data, "num-examples": len(labels)})
    return Message(RecordDict({"reply": reply}), reply_to=message)


class CompressedFedAvg(FedAvg):
    """Adds the mean of the clients' updates, weighted by their examples, to the weights."""

    plain_bytes = sent_bytes = 0

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.weights = arrays.to_torch_state_dict()
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        records: list[Any] = [reply.content["reply"] for reply in replies if not reply.has_error()]
        total = sum(record["num-examples"] for record in records)
        # Loading into this refuses an update of any other names, shapes or types.
        update = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items()}
        size = sum(tensor.nbytes for tensor in update.values())
        for record in records:
            gradpack.loads(record["update"], out=update, max_bytes=size)
            for name, tensor in self.weights.items():
                tensor += record["num-examples"] / total * update[name]
            self.plain_bytes += size
            self.sent_bytes += len(record["update"])
        return ArrayRecord(self.weights), None


class LocalGrid:
    """The part of a `Grid` that a strategy uses. It hands each message straight to the client."""

    def __init__(self, clients: int) -> None:
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in range(1, clients + 1)}
        # Flower's runtime would set these, which every message carries.
        TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Message], timeout: float | None = None) -> list[Message]:
        return [client(message, self.contexts[message.metadata.dst_node_id]) for message in messages]


def federate(codec: str, clients: int = 3, rounds: int = 3) -> tuple[float, int, int]:
    """The accuracy on fresh examples, and the bytes of all updates: plain, and as sent."""
    torch.manual_seed(0)
    model = network()
    strategy = CompressedFedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    grid, config = cast(Grid, LocalGrid(clients)), ConfigRecord({"codec": codec})
    result = strategy.start(grid, ArrayRecord(model.state_dict()), rounds, train_config=config)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    inputs, labels = examples(0, 2000)
    return (
        (model(inputs).argmax(1) == labels).float().mean().item(),
        strategy.plain_bytes,
        strategy.sent_bytes,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--codec", default="RATE:bits=2")
    parser.add_argument("--clients", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    for codec in ("NOOP", args.codec):
        accuracy, plain, sent = federate(codec, args.clients, args.rounds)
        print(f"{codec}: accuracy {accuracy:.1%}; sent {sent:,} of {plain:,} bytes, ratio {plain / sent:.1f}")


if __name__ == "__main__":
    main()
