"""A reducer's state as a dict. `docs/format/hook-state.md` has the layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from gradpack._arrays import byte_buffer
from gradpack._native import Error, Reducer

VERSION = 1
KEYS = ("settings", "rank", "steps", "loss_scale", "parts")


def save(reducer: Reducer) -> dict[str, Any]:
    *fields, parts = reducer.save()
    tensors = [torch.from_numpy(np.frombuffer(part, np.uint8)) for part in parts]
    return {"version": VERSION, **dict(zip(KEYS, [*fields, tensors], strict=True))}


def load(reducer: Reducer, state: Mapping[str, Any]) -> None:
    if state.get("version") != VERSION or not state.keys() >= set(KEYS):
        raise Error(f"this is not a version {VERSION} state of a gradpack reducer")
    parts = [byte_buffer(part.cpu()) for part in state["parts"]]
    reducer.restore((state["settings"], state["rank"], state["steps"], state["loss_scale"], parts))
