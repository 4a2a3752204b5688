"""A reducer's state as a dict. `docs/format/hook-state.md` has the layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from gradpack._arrays import byte_buffer
from gradpack._native import Error, Reducer

VERSION = 2
KEYS_V1 = ("settings", "rank", "steps", "loss_scale")


def save(reducer: Reducer) -> dict[str, Any]:
    return {"version": VERSION, "state": torch.from_numpy(np.frombuffer(reducer.save(), np.uint8))}


def load(reducer: Reducer, state: Mapping[str, Any]) -> None:
    if state.get("version") == VERSION and "state" in state:
        reducer.restore(byte_buffer(state["state"].cpu()))
    elif state.get("version") == 1 and state.keys() >= {*KEYS_V1, "parts"}:
        settings, rank, steps, loss_scale = (state[key] for key in KEYS_V1)
        reducer.restore_v1(
            settings, rank, steps, loss_scale, [byte_buffer(part.cpu()) for part in state["parts"]]
        )
    else:
        raise Error(f"this is not the state of a gradpack reducer, of version {VERSION} or below")
