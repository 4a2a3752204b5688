"""The golden hook states, through the reader that follows the format page and through the library."""

from pathlib import Path

import numpy as np
import pytest
import reader
import torch

from gradpack._native import Reducer

GOLDEN = Path(__file__).parents[1] / "golden/hook"
SHAPES = [[40, 32], [40], [8, 16, 3, 3], [1100]]
CASES = {
    "rate-gather": "RATE:bits=2",
    "rate-scatter": "RATE:bits=2",
    "lowrank-gather": "LOWRANK:rank=2",
    "quant-scatter": "QUANT:bits=8,block=64",
}


def new_reducer(case, rank):
    layouts = [("FLOAT", shape) for shape in SHAPES]
    return Reducer(CASES[case], layouts, rank, 2, exchange=case.split("-")[1], exact_below=1024)


def owed(residuals_of_each_rank):
    """What is still to be added to each tensor's mean."""
    totals = [np.zeros(np.prod(shape)) for shape in SHAPES]
    for residuals in residuals_of_each_rank:
        for (hop, tensor, start), residual in residuals.items():
            totals[tensor][start : start + residual.size] += residual.ravel() / (1 if hop else 2)
    return np.concatenate(totals)


def in_own_units(powers, residuals):
    """No golden state of version 1 has a balanced tensor that is cut."""
    for tensor in (0, 2) if len(powers) else ():
        count, length = SHAPES[tensor][0], np.prod(SHAPES[tensor])
        rows, columns, powers = np.split(powers, [count, count + length // count])
        for key in [key for key in residuals if key[1] == tensor]:
            residuals[key] = residuals[key].reshape(count, -1) * np.sqrt(np.outer(rows, columns))
    assert len(powers) == 0
    return residuals


@pytest.mark.parametrize("case", CASES)
def test_a_state_of_version_1_loads_with_all_its_residuals(case):
    before, after = [], []
    for rank in range(2):
        state = torch.load(GOLDEN / f"v1-{case}-{rank}.pt", weights_only=True)
        shapes, powers, residuals = reader.read_hook_state_v1(state)
        before.append(in_own_units(powers, residuals))
        reducer, parts = new_reducer(case, rank), [part.numpy() for part in state["parts"]]
        reducer.restore_v1(state["settings"], state["rank"], state["steps"], state["loss_scale"], parts)
        new_shapes, new_powers, residuals = reader.read_hook_state(bytes(reducer.save()))
        after.append(residuals)
        assert shapes == new_shapes == SHAPES and reducer.stats()["steps"] == 3
        assert np.array_equal(np.concatenate(new_powers), powers)
    assert np.count_nonzero(owed(before)) > 2000
    np.testing.assert_allclose(owed(after), owed(before), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("file", sorted(GOLDEN.glob("v2-*.gph")), ids=lambda file: file.name)
def test_a_state_of_version_2_loads_whole(file):
    case, rank = file.stem.removeprefix("v2-").rsplit("-", 1)
    reducer = new_reducer(case, int(rank))
    reducer.restore(file.read_bytes())
    saved, loaded = (reader.read_hook_state(bytes(data)) for data in (file.read_bytes(), reducer.save()))
    assert saved[0] == loaded[0] == SHAPES and all(map(np.array_equal, saved[1], loaded[1]))
    assert np.count_nonzero(owed([saved[2]])) > 2000
    np.testing.assert_allclose(owed([loaded[2]]), owed([saved[2]]), rtol=1e-5, atol=1e-6)
