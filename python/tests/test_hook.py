"""The hook under each of DDP's features, with plain DDP as the oracle."""

import copy
import inspect
import pickle
import threading

import pytest
import torch
import torch.distributed as dist
from ranks import (
    assert_identical,
    descend,
    documented,
    flat,
    gradients,
    hooked,
    loss_on_batch,
    network,
    relative_error,
    run_ranks,
    train,
    weights,
)
from torch import nn

import gradpack.torch
from gradpack.torch._exchange import Exchange

LOSSY = "RATE:bits=2"
ROUTES = pytest.mark.parametrize("exchange", ["gather", "scatter"])


@ROUTES
@pytest.mark.parametrize(
    "ddp_options",
    [{}, {"bucket_cap_mb": 25}, {"static_graph": True}, {"gradient_as_bucket_view": True}],
    ids=["many buckets", "one bucket", "static graph", "bucket views"],
)
def test_a_lossless_codec_trains_as_plain_ddp(ddp_options, exchange):
    def rank(_):
        plain, packed = (
            hooked(network(), codec, ddp_options, exchange=exchange)[0] for codec in (None, "LZ4")
        )
        train(plain, range(5))
        train(packed, range(5))
        torch.testing.assert_close(weights(packed), weights(plain), rtol=0, atol=1e-6)

    run_ranks(3, rank)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_every_kind_of_codec_learns_and_keeps_replicas_identical(size):
    codecs = [LOSSY, "RATE:bits=1,rank=2", "LOWRANK:rank=2", "QUANT:bits=4", "SIGN", "TOPK:ratio=0.1"]
    codecs += [
        "RANDK:ratio=0.5",
        "THRESHOLD:threshold=0.01",
        "MXFP4",
        "E4M3",
        "FLOAT16",
        "BFLOAT16+ZSTD",
        "EXACT",
    ]

    def rank(_):
        finals, progress = [], {}
        for codec in codecs:
            for exchange in ("gather", "scatter"):
                ddp, _ = hooked(network(layers=2), codec, {"bucket_cap_mb": 25}, exchange=exchange)
                losses = train(ddp, [0] * 12)
                progress[codec, exchange] = losses[0] - losses[-1]
                finals.append(weights(ddp))
        return torch.cat(finals), progress

    finals, progress = zip(*run_ranks(size, rank), strict=True)
    assert_identical(finals)
    lossless = progress[0]["EXACT", "gather"]
    assert lossless > 0.1 and not {case: fall for case, fall in progress[0].items() if fall < 0.6 * lossless}


@ROUTES
@pytest.mark.parametrize("bucket_cap_mb", [0.01, 25])
def test_the_carried_error_follows_each_parameter_through_the_bucket_rebuild(bucket_cap_mb, exchange):
    # With one bucket, the parameters reverse their order while its index and length stay the same.
    def rank(_):
        plain, _ = hooked(network(), None)
        loss_on_batch(plain, 0).backward()
        ddp, _ = hooked(network(), "TOPK:ratio=0.25", {"bucket_cap_mb": bucket_cap_mb}, exchange=exchange)
        sent = []
        for _ in range(60):
            ddp.zero_grad()
            loss_on_batch(ddp, 0).backward()
            sent.append(gradients(ddp))
        assert relative_error(sent[0], gradients(plain)) > 0.1
        assert relative_error(sum(sent) / len(sent), gradients(plain)) < 0.03

    run_ranks(3, rank)


def test_backward_runs_on_while_a_bucket_travels():
    def rank(_):
        ddp, _ = hooked(network(), LOSSY)
        train(ddp, range(2))
        # The first bucket cannot leave until backward has reached the first layer.
        reached, waits, average = threading.Event(), [], Exchange.average
        ddp.module[0].weight.register_hook(lambda _: reached.set())
        Exchange.average = lambda *args: (waits.append(reached.wait(20)), average(*args))
        train(ddp, [2])
        assert len(waits) > 2 and all(waits)

    run_ranks(2, rank)


def test_no_sync_sends_nothing_and_then_the_sum():
    def accumulate(codec):
        ddp, state = hooked(network(), codec)
        with ddp.no_sync():
            loss_on_batch(ddp, 0).backward()
        assert not state or state.stats()["sent_bytes"] == 0
        loss_on_batch(ddp, 1).backward()
        assert not state or state.stats()["steps"] == 1
        return gradients(ddp)

    run_ranks(2, lambda _: torch.testing.assert_close(accumulate("NOOP"), accumulate(None)))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList([network(), network()])

    def forward(self, inputs, branch):
        return self.branches[branch](inputs)


@ROUTES
def test_parameters_unused_on_some_ranks_average_as_in_plain_ddp(exchange):
    def step(codec):
        ddp, _ = hooked(Branches(), codec, {"find_unused_parameters": True}, exchange=exchange)
        for step in range(3):
            ddp.zero_grad()
            loss_on_batch(ddp, step, (dist.get_rank() + step) % 2).backward()
        return gradients(ddp)

    run_ranks(3, lambda _: torch.testing.assert_close(step("NOOP"), step(None), rtol=0, atol=1e-6))


@ROUTES
def test_a_parameter_unused_on_all_ranks_keeps_its_carried_error(exchange):
    # DDP throws away the mean of such a parameter, and with it any error that was sent.
    def last_gradients(branches):
        ddp, _ = hooked(Branches(), "TOPK:ratio=0.1", {"find_unused_parameters": True}, exchange=exchange)
        for branch in branches:
            ddp.zero_grad()
            loss_on_batch(ddp, 0, branch).backward()
        return gradients(ddp.module.branches[0])

    def rank(_):
        assert_identical([last_gradients([0, 1, 1, 0]), last_gradients([0, 0])])
        assert not torch.equal(last_gradients([0]), last_gradients([0, 0]))

    run_ranks(3, rank)


@pytest.mark.skipif(
    "skip_all_reduce_unused_params" not in inspect.signature(nn.parallel.DistributedDataParallel).parameters,
    reason="torch is too old",
)
def test_steps_end_even_if_ddp_skips_the_last_bucket():
    def rank(_):
        options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": True}
        ddp, state = hooked(Branches(), "TOPK:ratio=0.1", options)
        for step in range(4):
            loss_on_batch(ddp, step, 1).backward()
        assert state.stats()["steps"] >= 3 and state.stats()["residual_norm"] > 0

    run_ranks(2, rank)


@ROUTES
@pytest.mark.parametrize("divide_by_initial_world_size", [True, False])
def test_join_with_uneven_inputs(divide_by_initial_world_size, exchange):
    def uneven(codec):
        ddp, _ = hooked(network(), codec, exchange=exchange)
        with ddp.join(divide_by_initial_world_size):
            train(ddp, range(2 + 2 * dist.get_rank()))
        # The ranks that finished early must have kept in step with the others' state.
        train(ddp, range(2))
        return weights(ddp)

    def rank(_):
        torch.testing.assert_close(uneven("NOOP"), uneven(None), rtol=0, atol=1e-6)
        return uneven(LOSSY)

    assert_identical(run_ranks(3, rank))


def test_a_sparse_embedding_stays_sparse_and_exact():
    def step(codec):
        torch.manual_seed(0)
        ddp, state = hooked(nn.Sequential(nn.Embedding(5000, 64, sparse=True), network()), codec)
        for step in range(3):
            ddp.zero_grad()
            ddp(torch.tensor([step, 7, 7, 100 + dist.get_rank()])).square().sum().backward()
        assert not state or 0 < state.stats()["last_step_sent_bytes"] < 30_000
        return ddp.module[0].weight.grad

    def rank(_):
        gradient = step(LOSSY)
        assert gradient.is_sparse
        torch.testing.assert_close(gradient.to_dense(), step(None).to_dense())
        return gradient.to_dense()

    assert_identical(run_ranks(3, rank))


def test_unused_rows_of_a_dense_embedding_stay_zero_under_a_sign_code():
    def rank(number):
        ddp, _ = hooked(nn.Embedding(64, 1024), "SIGN")
        for _ in range(4):
            ddp.zero_grad()
            ddp(torch.tensor([number])).square().sum().backward()
        assert ddp.module.weight.grad[:2].all() and not ddp.module.weight.grad[8:].any()

    run_ranks(2, rank)


@ROUTES
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_other_float_types_travel_at_their_own_width(dtype, exchange):
    def rank(_):
        models = {
            codec: hooked(network().to(dtype), codec, exchange=exchange) for codec in (None, "NOOP", LOSSY)
        }
        for ddp, _ in models.values():
            loss_on_batch(ddp, 0).backward()
        plain, lossless, lossy = (gradients(ddp) for ddp, _ in models.values())
        assert relative_error(lossless, plain) < 0.01 and relative_error(lossy, plain) < 0.5
        assert models["NOOP"][1].stats()["sent_bytes"] == pytest.approx(len(plain) * dtype.itemsize, rel=0.05)
        return lossy

    assert_identical(run_ranks(2, rank))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_codec_sees_each_parameter_s_shape(memory_format):
    # One output pixel gives a weight gradient of rank 1, but only when it is seen with the right shape.
    def step(codec):
        torch.manual_seed(0)
        ddp, _ = hooked(nn.Conv2d(24, 40, 3).to(memory_format=memory_format), codec)
        ddp(torch.randn(1, 24, 3, 3)).square().sum().backward()
        return gradients(ddp)

    errors = run_ranks(2, lambda _: relative_error(step("LOWRANK:rank=1"), step(None)))
    assert max(errors) < 0.02


def test_frozen_and_tied_parameters():
    def step(codec):
        model = network()
        model[0].weight.requires_grad_(False)
        model[4].weight = model[2].weight
        ddp, _ = hooked(model, codec)
        train(ddp, range(3))
        return weights(ddp)

    run_ranks(2, lambda _: torch.testing.assert_close(step("NOOP"), step(None)))


@pytest.mark.parametrize("sparse", [False, True])
def test_parameters_frozen_and_thawed_after_ddp_was_built(sparse):
    def step(codec):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 64, sparse=sparse), network())
        model[1][4].weight.requires_grad_(False)
        ddp, _ = hooked(model, None, {"find_unused_parameters": True})
        model[1][0].weight.requires_grad_(False)
        if codec:
            gradpack.torch.register(ddp, codec)
        for step in range(4):
            model[1][0].weight.requires_grad_(step > 1)
            ddp.zero_grad()
            ddp(torch.tensor([step, dist.get_rank()])).square().sum().backward()
            descend(ddp, 0.01)
        return weights(ddp)

    run_ranks(2, lambda _: torch.testing.assert_close(step("NOOP"), step(None)))


def test_ignored_parameters_and_a_tied_one_that_is_ignored_under_one_name():
    def step(codec):
        model = network()
        model[4].weight = model[2].weight
        model._ddp_params_and_buffers_to_ignore = ["0.weight", "2.weight"]
        ddp, _ = hooked(model, codec)
        train(ddp, range(3))
        return weights(ddp)

    run_ranks(2, lambda _: torch.testing.assert_close(step("NOOP"), step(None)))


def test_complex_parameters():
    def gradient(codec, ranks):
        torch.manual_seed(0)
        model = nn.Linear(64, 48, dtype=torch.cfloat)
        ddp = hooked(model, codec)[0] if codec else model
        for rank in ranks:
            inputs = torch.randn(32, 64, dtype=torch.cfloat, generator=torch.Generator().manual_seed(rank))
            (ddp(inputs).abs().square().mean() / len(ranks)).backward()
        return flat(torch.view_as_real(parameter.grad) for parameter in model.parameters())

    def rank(number):
        try:
            hooked(nn.Linear(2, 2, dtype=torch.cfloat), None)
        except RuntimeError:
            return None
        expected = gradient(None, [0, 1])
        return [relative_error(gradient(codec, [number]), expected) for codec in ("EXACT", "QUANT:bits=8")]

    errors = run_ranks(2, rank)[0] or pytest.skip("plain DDP takes no complex parameters in this torch")
    assert errors[0] < 1e-6 < errors[1] < 0.03


def test_the_guide_s_line_sends_20_times_less():
    def rank(_):
        ddp, _ = hooked(network(256), None, {"bucket_cap_mb": 25})
        state = documented("DistributedDataParallel", model=ddp)
        losses, stats = train(ddp, [0] * 10), state.stats()
        assert losses[-1] < 0.8 * losses[0] and stats["gradient_bytes"] > 20 * stats["sent_bytes"]
        assert stats["coding_seconds"] > 0 and stats["waiting_seconds"] > 0

    run_ranks(2, rank)


def test_models_on_separate_subgroups():
    def rank(number):
        group, _ = dist.new_subgroups(2)
        ddp, _ = hooked(network(), LOSSY if number < 2 else "SIGN", {"process_group": group})
        train(ddp, range(3))
        return weights(ddp)

    results = run_ranks(4, rank)
    assert_identical(results[:2])
    assert_identical(results[2:])
    assert not torch.equal(results[0], results[2])


@ROUTES
def test_a_step_in_which_nothing_passes_the_threshold_completes(exchange):
    def rank(_):
        ddp, state = hooked(network(), "THRESHOLD:threshold=1", exchange=exchange, exact_below=0)
        (1e-3 * loss_on_batch(ddp, 0)).backward()
        assert not gradients(ddp).any() and state.stats()["residual_norm"] > 0

    run_ranks(2, rank)


def test_a_steered_threshold_sends_the_share_asked_for():
    def rank(_):
        ddp, state = hooked(network(layers=1), "THRESHOLD", target_density=0.02)
        train(ddp, range(300), rate=0)
        return state.stats()["density"]

    assert run_ranks(2, rank) == pytest.approx([0.02, 0.02], rel=0.6)


def test_a_million_signs_take_about_125_kb():
    def rank(_):
        ddp, state = hooked(nn.Linear(1000, 1000, bias=False), "SIGN")
        ddp(torch.randn(4, 1000)).square().sum().backward()
        return state.stats()

    stats = run_ranks(2, rank)[0]
    assert stats["gradient_bytes"] == 4_000_000
    assert 125_000 <= stats["sent_bytes"] == stats["last_step_sent_bytes"] < 145_000


def test_the_mean_lands_in_the_bucket_with_no_staging_copy():
    def rank(_):
        ddp, state = hooked(nn.Linear(1024, 2048), LOSSY, {"gradient_as_bucket_view": True})
        places = []
        for _ in range(4):
            ddp.zero_grad(set_to_none=False)
            ddp(torch.randn(4, 1024)).square().sum().backward()
            descend(ddp, 1e-4)
            places.append(ddp.module.weight.grad.data_ptr())
        assert places[1] == places[2] == places[3]
        assert len(state._exchange.staging.buffer) == 0

    run_ranks(2, rank)


def test_register_finds_ddp_inside_a_compiled_model():
    def rank(_):
        compiled = torch.compile(hooked(network(), None, {"bucket_cap_mb": 25})[0], backend="eager")
        state = gradpack.torch.register(compiled, LOSSY)
        train(compiled, range(3))
        assert state.stats()["steps"] == 3
        return weights(compiled)

    assert_identical(run_ranks(2, rank))


@pytest.mark.parametrize(
    "codec", ["RANDK:ratio=0.3,scale=unbiased", "QUANT:bits=2,scale=tensor,rounding=stochastic"]
)
def test_unbiased_codecs_do_not_feed_their_noise_back(codec):
    def rank(_):
        ddp, _ = hooked(network(), codec, seed=None)
        norms = []
        for _ in range(30):
            train(ddp, [0], rate=0)
            norms.append(gradients(ddp).norm())
        assert max(norms) < 1.5 * norms[0]

    run_ranks(2, rank)


def test_a_hooked_model_can_be_copied_and_saved():
    def rank(_):
        ddp, state = hooked(network(), "SIGN")
        train(ddp, range(2))
        pickled = pickle.dumps(ddp)
        assert b"gradpack" not in pickled
        for twin in (copy.deepcopy(ddp), pickle.loads(pickled)):
            assert torch.equal(weights(twin), weights(ddp))
        train(ddp, range(1))
        assert state.stats()["steps"] == 3

    run_ranks(2, rank)
