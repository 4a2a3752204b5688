"""Saving and resuming a reducer."""

from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from ranks import assert_identical, flat, hooked, network, run_ranks, train, weights

import gradpack

GOLDEN = Path(__file__).parents[2] / "tests/golden/hook"
GOLDEN_SHAPES = [[40, 32], [40], [8, 16, 3, 3], [1100]]


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_run_resumed_in_new_processes_equals_an_unbroken_one(size, tmp_path):
    codecs = ["RATE:bits=2", "RATE:bits=1,rank=2", "LOWRANK:rank=2", "RANDK:ratio=0.3", "THRESHOLD"]
    cases = list(enumerate((codec, exchange) for codec in codecs for exchange in ("gather", "scatter")))

    def unbroken(rank):
        finals = []
        for case, (codec, exchange) in cases:
            ddp, state = hooked(network(), codec, exchange=exchange)
            train(ddp, range(10))
            torch.save({"model": ddp.state_dict(), "hook": state.state_dict()}, tmp_path / f"{case}-{rank}")
            train(ddp, range(10, 15))
            finals.append(weights(ddp))
        return torch.stack(finals)

    def resumed(rank, with_hook_state=True):
        finals = []
        for case, (codec, exchange) in cases:
            ddp, state = hooked(network(), codec, exchange=exchange)
            saved = torch.load(tmp_path / f"{case}-{rank}", weights_only=True)
            ddp.load_state_dict(saved["model"])
            if with_hook_state:
                state.load_state_dict(saved["hook"])
            train(ddp, range(10, 15))
            finals.append(weights(ddp))
        return torch.stack(finals)

    expected = run_ranks(size, unbroken)
    assert_identical(expected + run_ranks(size, resumed))
    forgetful = run_ranks(size, lambda rank: resumed(rank, with_hook_state=False))[0]
    assert (forgetful != expected[0]).any(dim=1).all()


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    def rank(_):
        (ddp, state), (twin, _) = (hooked(network(), "RATE:bits=2") for _ in range(2))
        train(ddp, range(1))
        early = state.state_dict()
        entry = early["any_rank"]
        train(ddp, range(1, 3))
        refusals = [
            ("not the state", {}),
            ("not the state", early | {"version": 3}),
            ("another model", hooked(network(width=48), "RATE:bits=2")[1].state_dict()),
            ("cut or altered", early | {"ranks": {}, "any_rank": (*entry[:3], entry[3][:-1])}),
            ("not the state", early | {"ranks": {}, "any_rank": "text"}),
        ]
        for message, wrong in refusals:
            with pytest.raises(gradpack.Error, match=message):
                state.load_state_dict(wrong)
        train(ddp, range(3, 5))
        train(twin, range(5))
        assert_identical([weights(ddp), weights(twin)])

    run_ranks(2, rank)


def test_through_dcp_a_run_goes_on_bit_for_bit_or_on_another_rank_count(tmp_path):
    def run(resumed):
        ddp, state = hooked(network(), "RATE:bits=2")
        if resumed:
            dcp.load({"model": ddp, "hook": state}, checkpoint_id=tmp_path)
        else:
            train(ddp, range(5))
            dcp.save({"model": ddp, "hook": state}, checkpoint_id=tmp_path)
        train(ddp, range(5, 9))
        assert state.stats()["steps"] == 9
        return weights(ddp)

    assert_identical(run_ranks(2, lambda _: run(False)) + run_ranks(2, lambda _: run(True)))
    for size in (1, 3):
        assert_identical(run_ranks(size, lambda _: run(True)))


@pytest.mark.parametrize(
    ("size", "codec"), [(2, "RATE:bits=2"), (3, "RATE:bits=2"), (2, "RATE:bits=0.5"), (2, "SIGN")]
)
def test_rank_0_s_state_alone_serves_any_rank_count_and_budget(size, codec, tmp_path):
    def save(rank):
        ddp, state = hooked(network(), "RATE:bits=2")
        train(ddp, range(5))
        if rank == 0:
            torch.save(state.state_dict(), tmp_path / "hook.pt")

    def resumed(_):
        ddp, state = hooked(network(), codec)
        state.load_state_dict(torch.load(tmp_path / "hook.pt", weights_only=True))
        losses = train(ddp, [0] * 8)
        assert state.stats()["steps"] == 13 and losses[-1] < losses[0]
        return weights(ddp)

    run_ranks(2, save)
    assert_identical(run_ranks(size, resumed))


@pytest.mark.parametrize("version", [1, 2])
def test_a_golden_dict_loads_and_goes_on(version):
    def rank(number):
        tensors = [torch.zeros(shape).fill_(-1) for shape in GOLDEN_SHAPES]
        reducer, fresh = (gradpack.torch.Reducer(tensors, "RATE:bits=2", exact_below=1024) for _ in range(2))
        reducer.load_state_dict(torch.load(GOLDEN / f"v{version}-rate-gather-{number}.pt", weights_only=True))
        fresh.all_reduce(others := [tensor.clone() for tensor in tensors])
        reducer.all_reduce(tensors)
        assert reducer.stats()["steps"] == 4 and not torch.equal(flat(tensors), flat(others))
        return flat(tensors)

    assert_identical(run_ranks(2, rank))
