"""What is copied to a host buffer, and the threads that an accelerator's tensors get."""

import os

import pytest
import torch
from ranks import assert_identical, hooked, needs_fsdp2, network, run_ranks, train, weights
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradpack.torch
from gradpack.torch import _exchange, _options, _staging
from gradpack.torch._staging import Staging


def stage_everything():
    _staging.is_usable = lambda _: False


def test_only_strided_and_overlapping_tensors_are_staged_in_one_buffer():
    staging, places = Staging(), set()
    for dtype in (torch.float32, torch.bfloat16, torch.float32):
        packed = torch.ones(4, dtype=dtype)
        tensors = [torch.arange(6, dtype=dtype).view(2, 3).T, packed, packed[1:]]
        with staging.on_host(tensors, None) as hosts:
            assert hosts[0].view(-1).tolist() == [0, 3, 1, 4, 2, 5]
            assert hosts[1] is packed and hosts[2].data_ptr() != tensors[2].data_ptr()
            places.add(hosts[0].data_ptr())
            for host in hosts:
                host *= 2
        assert tensors[0].tolist() == [[0, 6], [2, 8], [4, 10]] and packed.tolist() == [2] * 4
    assert len(places) == 1


def test_a_failed_exchange_leaves_the_tensors_alone():
    tensor = torch.ones(4)[::2]
    with pytest.raises(gradpack.Error), Staging().on_host([tensor], None) as (host,):
        host.zero_()
        raise gradpack.Error("damaged")
    assert tensor.all()


def test_a_reducer_stages_a_bucket_at_a_time_whatever_the_other_ranks_stage():
    def rank(number):
        _exchange.BUCKET_BYTES = 2 * 40_000
        tensors = [torch.full((100, 100), float(number + index)) for index in range(10)]
        tensors = [tensor.T for tensor in tensors] if number else tensors
        reducer = gradpack.torch.Reducer(tied := [*tensors, tensors[0], tensors[0]], "EXACT")
        reducer.all_reduce(tied)
        assert [tensor.unique().item() for tensor in tensors] == [index + 0.5 for index in range(10)]
        return len(reducer._exchange.staging.buffer)

    assert run_ranks(2, rank) == [40_000, 80_000]


def test_staged_buckets_give_the_same_training_in_a_bucket_s_memory():
    def trained():
        ddp, state = hooked(network(layers=12), "RATE:bits=2", {"bucket_cap_mb": 0.03})
        train(ddp, range(5))
        return weights(ddp), len(state._exchange.staging.buffer)

    def rank(_):
        in_place, _ = trained()
        stage_everything()
        staged, buffer_bytes = trained()
        assert_identical([staged, in_place])
        assert 0 < buffer_bytes < 3 * 64 * 65 * 4

    run_ranks(2, rank)


@needs_fsdp2
def test_a_staged_reduce_scatter_gives_the_same_training():
    def trained():
        model = fully_shard(network(), mesh=init_device_mesh("cpu", (2,)))
        gradpack.torch.register(model, "RATE:bits=2")
        train(model, range(3))
        return weights(model)

    def rank(_):
        in_place = trained()
        stage_everything()
        assert_identical([trained(), in_place])

    run_ranks(2, rank)


def test_an_accelerator_without_events_is_synchronised_around_each_copy(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.mps, "synchronize", lambda: calls.append("wait"))
    device = torch.device("mps")
    with Staging().copies(device, _staging.mark_ready(device)):
        calls.append("copy")
    assert calls == ["wait", "copy", "wait"]


@pytest.mark.parametrize(
    ("device", "local_ranks", "allowed", "threads"),
    [("cpu", 1, 32, 1), ("cuda", 4, 32, 8), ("cuda", 4, 6, 6), ("cuda", 64, 32, 1), ("cuda", 1, 32, 16)],
)
def test_accelerator_tensors_get_this_rank_s_share_of_the_cores(
    device, local_ranks, allowed, threads, monkeypatch
):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(local_ranks))
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    assert _options.coding({}, torch.device(device))["threads"] == threads
    assert _options.coding({"threads": 3}, torch.device(device))["threads"] == 3
