"""The golden hook states, through the reader that follows the format page and through the library."""

from pathlib import Path

import pytest
import reader
import torch
from ranks import assert_identical, flat, run_ranks

import gradpack.torch

GOLDEN = Path(__file__).parents[1] / "golden/hook"
SHAPES = [[40, 32], [40], [8, 16, 3, 3], [1100]]
CASES = {
    "rate-gather": "RATE:bits=2",
    "rate-scatter": "RATE:bits=2",
    "lowrank-gather": "LOWRANK:rank=2",
    "quant-scatter": "QUANT:bits=8,block=64",
}


def load(case, rank):
    return torch.load(GOLDEN / f"v1-{case}-{rank}.pt", weights_only=True)


@pytest.mark.parametrize("case", CASES)
def test_a_golden_state_has_a_residual_for_each_lossy_element(case):
    states = [reader.read_hook_state(load(case, rank)) for rank in range(2)]
    lossy = 40 * 32 + 8 * 16 * 9 + 1100
    for shapes, powers, own, _ in states:
        assert shapes == SHAPES
        assert len(powers) == (40 + 32 + 8 + 16 * 9 if case.startswith("rate") else 0)
        assert sum(residual.size for residual in own.values()) == lossy
    owned = sum(residual.size for *_, owned in states for residual in owned.values())
    assert owned == (lossy if case.endswith("scatter") else 0)


@pytest.mark.parametrize("case", CASES)
def test_a_golden_state_loads_whole_and_goes_on(case):
    def rank(number):
        tensors = [torch.full(shape, 1.0 + number) for shape in SHAPES]
        reducer, state = (
            gradpack.torch.Reducer(tensors, CASES[case], exchange=case.split("-")[1]),
            load(case, number),
        )
        reducer.load_state_dict(state)
        assert all(map(torch.equal, reducer.state_dict()["parts"], state["parts"]))
        reducer.all_reduce(tensors)
        assert reducer.stats()["steps"] == 4
        return flat(tensors)

    assert_identical(run_ranks(2, rank))
