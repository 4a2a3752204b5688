"""Averaging outside DDP, and the choice of route."""

import pytest
import torch
import torch.distributed as dist
from ranks import assert_identical, flat, relative_error, run_ranks
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import gradpack
from gradpack.torch import Reducer, all_reduce


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_the_mean_arrives_in_place_whatever_the_shape_and_strides(size):
    makers = [
        lambda seed: noise(seed, 300, 200),
        lambda seed: noise(seed, 300, 200).T,
        lambda seed: noise(seed, 100_003)[::2],
        lambda seed: noise(seed, 2, 50_000).requires_grad_(),
        lambda seed: noise(seed),
        lambda seed: noise(seed, 3, 0),
    ]

    def rank(number):
        results = []
        for make in makers:
            expected = torch.stack([make(seed) for seed in range(size)]).mean(0)
            for codec, tolerance in [("LZ4", 1e-6), ("QUANT:bits=8", 0.05)]:
                tensor = make(number)
                all_reduce(tensor, codec)
                torch.testing.assert_close(tensor, expected, rtol=0, atol=tolerance)
                results.append(tensor)
        return flat(results)

    assert_identical(run_ranks(size, rank))


def test_half_precision_is_summed_in_f32():
    def rank(_):
        for dtype in (torch.float32, torch.float16):
            tensor = torch.full((5000,), 40_000, dtype=dtype)
            all_reduce(tensor, "FLOAT16")
            assert (tensor == 40_000).all()

    run_ranks(2, rank)


def test_coding_error_does_not_overflow_a_finite_half_tensor():
    # The largest fp16 value rounds up to 65536 in bf16.
    def rank(_):
        tensor = (noise(0, 100, 100) * 60_000).clamp(-65_504, 65_504).half()
        all_reduce(tensor, "BFLOAT16")
        assert tensor.isfinite().all() and tensor.abs().max() == 65_504

    run_ranks(2, rank)


def test_frames_of_uneven_length():
    def rank(number):
        tensor = noise(0, 5000) if number else torch.ones(5000)
        reducer = Reducer([tensor], "ZSTD")
        reducer.all_reduce([tensor])
        torch.testing.assert_close(tensor, (noise(0, 5000) + 1) / 2)
        return reducer.stats()["sent_bytes"]

    short, long = run_ranks(2, rank)
    assert 20 * short < long


def test_random_choices_differ_from_call_to_call_and_rank_to_rank():
    def rank(_):
        first, second = -torch.ones(10_000), -torch.ones(10_000)
        all_reduce(first, "RANDK:ratio=0.1")
        all_reduce(second, "RANDK:ratio=0.1")
        assert not torch.equal(first, second) and first.count_nonzero() > 1500

    run_ranks(2, rank)


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
def test_feedback_on_both_legs_delivers_everything_in_the_end(exchange):
    def error_of_total(decay):
        shapes = [(64, 64), (3000,), (5,)]
        reducer = Reducer(
            [torch.empty(shape) for shape in shapes], "TOPK:ratio=0.2", decay=decay, exchange=exchange
        )
        total = 0
        for _ in range(150):
            tensors = [noise(dist.get_rank(), *shape) for shape in shapes]
            reducer.all_reduce(tensors)
            total += flat(tensors) / 150
        return relative_error(
            total, sum(flat(noise(seed, *shape) for shape in shapes) for seed in range(3)) / 3
        )

    for with_feedback, without in run_ranks(3, lambda _: (error_of_total(1), error_of_total(0))):
        assert with_feedback < 0.04 and without > 0.4


def test_a_reducer_takes_mixed_types_and_refuses_other_tensors():
    def rank(number):
        dtypes = [torch.bfloat16, torch.float32, torch.bfloat16]
        tensors = [
            torch.full((index + 3,), number + index, dtype=dtype) for index, dtype in enumerate(dtypes)
        ]
        reducer = Reducer(tensors, "NOOP")
        for wrong in (tensors[:2], tensors[::-1], [*tensors, tensors[0]], [t.float() for t in tensors]):
            with pytest.raises(gradpack.Error, match="built for"):
                reducer.all_reduce(wrong)
        reducer.all_reduce(tensors)
        assert [tensor.unique().item() for tensor in tensors] == [0.5, 1.5, 2.5]
        for message, wrong in [("INT64", torch.arange(3)), ("layout", torch.eye(3).to_sparse())]:
            with pytest.raises(gradpack.Error, match=message):
                all_reduce(wrong, "NOOP")

    run_ranks(2, rank)


def test_the_route_is_picked_by_bytes():
    def route(length):
        return Reducer([torch.empty(length)], "FLOAT16").stats()["exchange"]

    assert run_ranks(2, lambda _: route(1_000_000)) == ["gather"] * 2
    assert run_ranks(4, lambda _: (route(2_000), route(1_000_000))) == [("gather", "scatter")] * 4


def test_each_of_8_ranks_sends_under_2_2_frames():
    layer = [(384, 128), (384,), (128, 128), (128,), (512, 128), (512,), (128, 512), (128,)]
    cases = [[(1000, 500)], [(500_003,)], [(3, 200_000)], [(256, 128), *layer, *layer]]

    def rank(number):
        results = []
        for shapes in cases:
            for codec in ("RATE:bits=2", "QUANT:bits=8"):
                tensors = [noise(number, *shape) for shape in shapes]
                one_frame = sum(len(gradpack.compress(tensor, codec)) for tensor in tensors)
                reducer = Reducer(tensors, codec, exact_below=0)
                reducer.all_reduce(tensors)
                assert 1.2 < reducer.stats()["sent_bytes"] / one_frame < 2.2, (shapes, codec)
                results += tensors
        return flat(results)

    assert_identical(run_ranks(8, rank))


@pytest.mark.parametrize("codec", ["RATE:bits=1.5", "RATE:rank=2, bits=1.5+LZ4"])
def test_rate_gives_small_tensors_more_of_the_model_s_bits(codec):
    def rank(_):
        given = [noise(0, 512, 512), noise(1, 64, 64), noise(2, 100)]
        tensors = [tensor.clone() for tensor in given]
        reducer = Reducer(tensors, codec)
        reducer.all_reduce(tensors)
        large, small, tiny = map(relative_error, tensors, given)
        assert tiny == 0 < small < large / 4
        budget = 1.5 * (512**2 + 64**2 + 100) / 8
        assert 0.95 * budget < reducer.stats()["sent_bytes"] <= budget

    run_ranks(2, rank)


@pytest.mark.parametrize("bits", [0.05, 12])
def test_sharing_bits_keeps_within_the_range_of_rate(bits):
    def rank(_):
        tensors = [noise(0, 200_000), noise(1, 3), noise(2, 0)]
        reducer = Reducer(tensors, f"RATE:bits={bits}", exact_below=0)
        reducer.all_reduce(tensors)
        assert 0 < reducer.stats()["sent_bytes"] < bits * 200_000 / 8 + 300

    run_ranks(2, rank)


def test_balancing_lets_quiet_rows_and_columns_through():
    loudness = torch.tensor([1, 0.1]).repeat_interleave(32)

    def error_of_quiet_corner(balance):
        reducer = Reducer([torch.empty(64, 64)], "RATE:bits=4", balance=balance, decay=0)
        for step in range(150):
            given = noise(step, 64, 64) * loudness.outer(loudness)
            reducer.all_reduce([tensor := given.clone()])
        return relative_error(tensor[32:, 32:], given[32:, 32:])

    ((balanced, plain),) = run_ranks(1, lambda _: (error_of_quiet_corner(True), error_of_quiet_corner(False)))
    assert balanced < 0.7 * plain


def test_a_bare_tensor_is_a_list_of_one():
    def rank(number):
        listed, bare = noise(number, 200, 200), noise(number, 200, 200)
        Reducer([listed], "RATE:bits=2").all_reduce([listed])
        Reducer(bare, "RATE:bits=2").all_reduce(bare)
        assert torch.equal(listed, bare)

    run_ranks(2, rank)


def test_host_tensors_are_averaged_where_they_lie_and_stay_resizable():
    def rank(number):
        tensors = [torch.full((50, 50), float(number)), torch.full((7,), number * (1 + 2j))]
        reducer = Reducer(tensors, "EXACT")
        reducer.all_reduce(tensors)
        assert (tensors[0] == 0.5).all() and (tensors[1] == 0.5 + 1j).all() and tensors[0]._version > 0
        assert len(reducer._exchange.staging.buffer) == 0
        tensors[0].untyped_storage().resize_(0)
        with pytest.raises(gradpack.Error, match="freed"):
            reducer.all_reduce(tensors)

    run_ranks(2, rank)


def test_dtensors_are_averaged_by_local_shard_but_not_across_shards():
    def rank(number):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "shard"))
        first, second = (
            DTensor.from_local(torch.full((4, 4), float(number)), mesh["shard"], [Shard(0)]) for _ in range(2)
        )
        for call in (all_reduce, Reducer):
            with pytest.raises(gradpack.Error, match="different shards"):
                call(first, "EXACT")
        all_reduce(first, "EXACT", mesh.get_group("outer"))
        Reducer([second], "EXACT", mesh.get_group("outer")).all_reduce([second])
        return flat([first.to_local(), second.to_local()]).unique().item()

    assert run_ranks(4, rank) == [1, 2, 1, 2]
