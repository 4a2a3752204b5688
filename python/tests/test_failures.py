"""Wrong arguments, disagreement, dead peers and damaged frames: each raises, and none hangs."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import hooked, loss_on_batch, network, run_ranks, train

import gradpack
from gradpack.torch._channel import Channel


def test_wrong_arguments_fail_at_register_and_leave_the_model_usable():
    def rank(_):
        ddp, _ = hooked(network(), None)
        for error, message, codec, options in [
            (gradpack.Error, "RAET", "RAET:bits=2", {}),
            (gradpack.Error, "bitz", "RATE:bitz=2", {}),
            (gradpack.Error, "bits", "RATE:bits=-1", {}),
            (gradpack.Error, "decay", "SIGN", {"decay": 1.5}),
            (gradpack.Error, "decay", "SIGN", {"decay": float("nan")}),
            (gradpack.Error, "lead must be", "SIGN", {"lead": -0.5}),
            (gradpack.Error, "lead needs decay=1", "SIGN", {"lead": 0.5, "decay": 0.5}),
            (gradpack.Error, "exact_below", "SIGN", {"exact_below": -1}),
            (gradpack.Error, "ring", "SIGN", {"exchange": "ring"}),
            (TypeError, "decai", "SIGN", {"decai": 0.5}),
            (TypeError, "GradScaler", "SIGN", {"scaler": 1024}),
        ]:
            with pytest.raises(error, match=message):
                gradpack.torch.register(ddp, codec, **options)
        with pytest.raises(TypeError, match="DistributedDataParallel"):
            gradpack.torch.register(ddp.module, "SIGN")
        state = gradpack.torch.register(ddp, "SIGN")
        train(ddp, range(2))
        assert state.stats()["steps"] == 2

    run_ranks(2, rank)


def test_a_ddp_model_that_can_take_no_hook_is_refused_at_register():
    def rank(number):
        ddp, state = hooked(network(), "SIGN")
        with pytest.raises(gradpack.Error, match="hook already"):
            gradpack.torch.register(ddp, "SIGN")
        with pytest.raises(gradpack.Error, match="trainer drives"):
            state.all_reduce(ddp.parameters())
        with torch._dynamo.config.patch(optimize_ddp="python_reducer" if number else True):
            other, _ = hooked(network(), None)
        with pytest.raises(gradpack.Error, match="python_reducer"):
            gradpack.torch.register(other, "SIGN")
        train(ddp, range(2))
        assert state.stats()["steps"] == 2

    run_ranks(2, rank)


def test_a_tensor_that_cannot_be_averaged_leaves_the_group_usable():
    def rank(number):
        with pytest.raises(gradpack.Error, match="expanded"):
            gradpack.torch.all_reduce(torch.ones(1).expand(3), "EXACT")
        with pytest.raises(TypeError, match="not str"):
            gradpack.torch.Reducer(network().state_dict(), "EXACT")
        tensor = torch.full((3,), float(number))
        gradpack.torch.all_reduce(tensor, "EXACT")
        assert tensor.tolist() == [0.5] * 3

    run_ranks(2, rank)


def test_ranks_that_disagree_all_fail_with_a_message():
    def rank(number):
        odd = number == 2
        with pytest.raises(gradpack.Error, match=r"rank 0 has SIGN.*rank 2 has FLOAT16"):
            hooked(network(), "FLOAT16" if odd else "SIGN")
        with pytest.raises(gradpack.Error, match=r"disagree.*decay=0\.25"):
            hooked(network(), "SIGN", decay=0.25 if odd else 1)
        with pytest.raises(gradpack.Error, match="SING"):
            hooked(network(), "SING" if odd else "SIGN")
        with pytest.raises(gradpack.Error, match=r"disagree.*\[9\].*\[900\]"):
            gradpack.torch.all_reduce(torch.ones(900 if odd else 9), "NOOP")
        # Spelling is no disagreement, and the failures above have left the group sound.
        tensor = torch.full((9,), float(number))
        gradpack.torch.all_reduce(tensor, " float16 " if odd else "FLOAT16")
        assert tensor.tolist() == [1] * 9

    run_ranks(3, rank)


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
def test_a_dead_peer_raises_from_backward(exchange):
    def rank(number):
        ddp, _ = hooked(network(), "SIGN", exchange=exchange)
        train(ddp, range(3))
        dist.barrier()
        if number == 2:
            os._exit(0)
        loss = loss_on_batch(ddp, 3)
        with pytest.raises((RuntimeError, gradpack.Error), match=r"(?i)connection|peer|pipe|failed on rank"):
            loss.backward()

    run_ranks(3, rank)


def test_a_silent_peer_raises_after_the_group_s_timeout_as_it_is_now(tmp_path):
    def rank(number):
        ddp, _ = hooked(network(), "SIGN")
        train(ddp, range(3))
        (getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout)(timedelta(seconds=1))
        if number == 0:
            with pytest.raises((RuntimeError, gradpack.Error), match="Timed out waiting 1000ms"):
                loss_on_batch(ddp, 3).backward()
            (tmp_path / "raised").touch()
        while not (tmp_path / "raised").exists():
            time.sleep(0.05)

    run_ranks(2, rank)


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
@pytest.mark.parametrize("place", [0, 10, -20])
def test_a_damaged_frame_raises_from_backward_on_every_rank(place, exchange, tmp_path):
    def rank(number):
        ddp, _ = hooked(network(), "SIGN", exchange=exchange)
        train(ddp, range(3))
        start = Channel.start

        def damage(channel, outgoing, incoming):
            outgoing = [(peer, bytearray(message)) for peer, message in outgoing]
            for _, message in outgoing:
                message[place] ^= 1
            return start(channel, outgoing, incoming)

        if number == 1:
            Channel.start = damage
        with pytest.raises((RuntimeError, gradpack.Error)) as caught:
            train(ddp, range(3, 5))
        # Both stay alive, so it is not a process's exit that tells the other.
        dist.barrier()
        return caught.type, str(caught.value)

    (kind, message), (_, peer_message) = run_ranks(2, rank)
    assert kind is gradpack.Error and "from rank 1" in message
    assert "Timed out" not in peer_message


def test_there_must_be_a_process_group():
    with pytest.raises(gradpack.Error, match="init_process_group"):
        gradpack.torch.all_reduce(torch.ones(3), "FLOAT16")
