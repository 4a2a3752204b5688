"""Which tensors a reducer averages, and how they are grouped into calls."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradpack._arrays import is_a, local, type_name
from gradpack._native import Error

# An element type as the library names it, and a shape.
Layout = tuple[str, tuple[int, ...]]
BUCKET_BYTES = 32 << 20


@dataclass(frozen=True)
class Plan:
    """`layouts` are what travels. The rest tell a saved state whether it belongs here."""

    layouts: list[Layout]
    # The whole shape of every tensor of the model, frozen or not.
    model: list[tuple[int, ...]]
    # What else decides the meaning of `layouts`, such as this rank's place among the shards.
    place: object = None
    owners: list[int] | None = None

    def digests(self) -> tuple[str, str]:
        """Of the model, and of this rank's part of it."""
        model, part = (repr(each).encode() for each in (self.model, (self.layouts, self.place)))
        return hashlib.sha256(model).hexdigest()[:16], hashlib.sha256(part).hexdigest()[:16]


def listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """Iterating over a bare tensor would give its rows."""
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def device_of(tensors: Sequence[object]) -> torch.device:
    return tensors[0].device if tensors and isinstance(tensors[0], Tensor) else torch.device("cpu")


def layout_of(tensor: Tensor) -> Layout:
    """A complex tensor travels as floats, with its last axis twice as long."""
    shape = tuple(tensor.shape)
    if tensor.is_complex():
        return type_name(tensor.dtype.to_real()), (*shape[:-1], 2 * (shape[-1] if shape else 1))
    return type_name(tensor.dtype), shape


def averaged_part(tensor: Tensor) -> Tensor:
    """What is averaged in place of `tensor`: itself, or a DTensor's local shard."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"only torch tensors can be averaged, not {type(tensor).__name__}")
    part = local(tensor)
    if not part.is_contiguous() and any(
        n > 1 and not step for n, step in zip(part.shape, part.stride(), strict=True)
    ):
        raise Error("cannot average an expanded tensor in place; call contiguous() first")
    if part.is_conj():
        raise Error("cannot average a conjugate view in place; call resolve_conj() first")
    return part


def shard_place(tensor: Any) -> list[int]:
    """Which of a DTensor's shards this rank holds."""
    if not is_a(tensor, "torch.distributed.tensor", "DTensor"):
        return []
    axes = zip(tensor.device_mesh.get_coordinate() or [], tensor.placements, strict=False)
    return [index for index, placement in axes if not (placement.is_replicate() or placement.is_partial())]


def buckets(sizes: Sequence[int], full: int) -> Iterator[slice]:
    """Cuts tensors of these sizes into runs as DDP does: a run ends with the tensor that makes it `full`."""
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= full or end == len(sizes):
            yield slice(start, end)
            start, total = end, 0


def plan_of(tensors: Sequence[Tensor]) -> Plan:
    layouts = [layout_of(averaged_part(tensor)) for tensor in tensors]
    return Plan(layouts, [tuple(tensor.shape) for tensor in tensors], [shard_place(each) for each in tensors])
