"""Saving and resuming a reducer."""

import pytest
import torch
from ranks import assert_identical, hooked, network, run_ranks, train, weights

import gradpack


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
        train(ddp, range(1, 3))
        refusals = [
            ("not the state", {}),
            ("not the state", early | {"version": 3}),
            ("another model", hooked(network(width=48), "RATE:bits=2")[1].state_dict()),
            ("cut or altered", early | {"state": early["state"][:-1]}),
        ]
        for message, wrong in refusals:
            with pytest.raises(gradpack.Error, match=message):
                state.load_state_dict(wrong)
        train(ddp, range(3, 5))
        train(twin, range(5))
        assert_identical([weights(ddp), weights(twin)])

    run_ranks(2, rank)
