"""A reducer's state as a dict. `docs/format/hook-state.md` has the layout."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gradpack._arrays import byte_buffer
from gradpack._native import Error, Reducer
from gradpack.torch._plan import Plan

VERSION = 2
KEYS_V1 = ("settings", "rank", "steps", "loss_scale")
# torch.distributed.checkpoint fails on a key that it has not saved, so a job can grow to this many ranks.
RANK_KEYS = 1024

# One rank's state: the digests of its plan, its steps, and the library's bytes. torch.distributed.checkpoint
# takes a tuple as one object, where it would load a bare tensor in place and so demand the same length.
Entry = tuple[str, str, int, Tensor]


def world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def save(reducer: Reducer, plan: Plan, steps: int) -> Entry:
    return *plan.digests(), steps, torch.frombuffer(reducer.save(), dtype=torch.uint8)


def as_dict(entry: Entry | None) -> dict[str, Any]:
    """Ranks share no key under "ranks", since torch.distributed.checkpoint keeps one copy of each key."""
    rank, size = world()
    spare = {str(key): None for key in range(rank + size, RANK_KEYS, size)}
    return {"version": VERSION, "any_rank": entry, "ranks": {str(rank): entry} | spare}


def joined(entries: list[Entry | None]) -> dict[str, Any]:
    """One state that holds every rank's."""
    return {"version": VERSION, "any_rank": entries[0], "ranks": {str(r): e for r, e in enumerate(entries)}}


def entry_of(state: Mapping[str, Any]) -> Entry | None:
    """This rank's entry, or else another's."""
    if (
        isinstance(state, Mapping)
        and state.get("version") == VERSION
        and isinstance(state.get("ranks"), Mapping)
    ):
        match state["ranks"].get(str(world()[0])) or state.get("any_rank"):
            case None:
                return None
            case (str(model), str(part), int(steps), Tensor() as data):
                return model, part, steps, data
    raise Error(f"this is not the state of a gradpack reducer, of version {VERSION} or below")


def is_v1(state: Mapping[str, Any]) -> bool:
    return isinstance(state, Mapping) and state.get("version") == 1 and state.keys() >= {*KEYS_V1, "parts"}


def load(reducer: Reducer, plan: Plan, state: Mapping[str, Any], fresh: Callable[[], Reducer]) -> int:
    """Takes what applies of `state`, and gives its steps. A refusal leaves the reducer as it was."""
    if is_v1(state):
        settings, rank, steps, loss_scale = (state[key] for key in KEYS_V1)
        parts = [byte_buffer(part.cpu()) for part in state["parts"]]
        reducer.restore_v1(settings, rank, steps, loss_scale, parts)
        return steps
    model, part = plan.digests()
    saved_model, saved_part, steps, data = entry_of(state) or (model, None, 0, None)
    if saved_model != model:
        raise Error("cannot load the state: it was saved with another model, whose tensors have other shapes")
    # Every rank restores something, or only some would go on to check what they share.
    reducer.restore(byte_buffer(data.cpu()) if data is not None and saved_part == part else fresh().save())
    return steps
