"""Trains the small transformer under FSDP2, plain and then compressed, and compares loss and traffic.

torchrun --nproc-per-node 2 examples/sharded.py
torchrun --nproc-per-node 4 examples/sharded.py --replicas 2    # HSDP
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from typing import Any

import text_transformer
import torch
import torch.distributed as dist
import training
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradpack.torch


class CountedAllGather:
    """FSDP's own all-gather of parameters, with a count of the bytes that this rank sends in training."""

    def __init__(self, sent: Counter[str]) -> None:
        self.sent = sent

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: dist.ProcessGroup, async_op: bool = False
    ) -> Any:
        self.sent["parameters"] += output_tensor.nbytes - input_tensor.nbytes
        return dist.all_gather(list(output_tensor.chunk(group.size())), input_tensor, group, async_op)


def run(
    workload: training.Workload, mesh: DeviceMesh, codec: str | None, seed: int
) -> tuple[float, Counter[str]]:
    """The held-out loss, and the bytes that this rank sent."""
    torch.manual_seed(seed)
    model: Any = workload.model()
    sent = Counter[str]()
    for module in [*model.blocks, model]:
        fully_shard(module, mesh=mesh).set_custom_all_gather(CountedAllGather(sent))
    state = gradpack.torch.register(model, codec) if codec else None
    steps = len(list(training.train(model, workload, "adamw", workload.learning_rate("adamw"), seed)))
    # As rings send them: a reduce-scatter among the shards, and an all-reduce among a shard's replicas.
    replicas, shards = mesh.shape
    shard_bytes = steps * sum(parameter.nbytes for parameter in model.parameters()) // shards
    scattered, reduced = shard_bytes * (shards - 1), 2 * shard_bytes * (replicas - 1) // replicas
    sent["gradients"] = state.stats()["sent_bytes"] if state else reduced or scattered
    sent["within a replica"] = scattered if reduced else 0
    in_training = sent.copy()
    return training.held_out_loss(model, workload), in_training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--codec", default="RATE:bits=1.5")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    shape = args.replicas, dist.get_world_size() // args.replicas
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))
    workload = text_transformer.small()
    (plain_loss, plain), (loss, sent) = (
        run(workload, mesh, codec, args.seed) for codec in (None, args.codec)
    )
    if dist.get_rank() == 0:
        print(f"held-out loss: {plain_loss:.4f} plain, {loss:.4f} compressed ({loss / plain_loss - 1:+.1%})")
        print(f"the compressed exchange sends {plain['gradients'] / sent['gradients']:.1f} times fewer bytes")
        before, after = (counts["parameters"] / counts.total() for counts in (plain, sent))
        print(f"the parameters' all-gather takes {after:.0%} of all traffic, and took {before:.0%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
