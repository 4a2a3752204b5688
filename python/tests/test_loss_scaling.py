"""Overflow, and GradScaler's changes of scale."""

import pytest
import torch
from ranks import assert_identical, gradients, hooked, loss_on_batch, network, run_ranks, train, weights
from torch import nn

CODECS = ["RATE:bits=2", "SIGN", "TOPK:ratio=0.1", "THRESHOLD", "LOWRANK:rank=2", "E4M3", "FLOAT16", "NOOP"]


def spoil(parameter, value):
    def hook(gradient):
        gradient = gradient.clone()
        gradient.view(-1)[3] = value
        return gradient

    return parameter.register_hook(hook)


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
def test_one_inf_on_one_rank_costs_one_step(exchange):
    def rank(number):
        finals = []
        for codec in CODECS:
            scaler = torch.amp.GradScaler("cpu", init_scale=1024)
            ddp, state = hooked(network(), codec, exchange=exchange, scaler=scaler)
            optimizer = torch.optim.SGD(ddp.parameters(), 0.1)
            skipped = []
            for step in range(10):
                before = weights(ddp)
                optimizer.zero_grad()
                handle = spoil(ddp.module[0].weight, torch.inf) if (step, number) == (5, 1) else None
                scaler.scale(loss_on_batch(ddp, step)).backward()
                if handle:
                    handle.remove()
                scaler.step(optimizer)
                scaler.update()
                if torch.equal(before, weights(ddp)):
                    skipped.append(step)
            assert (skipped, scaler.get_scale(), state.stats()["skipped_steps"]) == ([5], 512, 1), codec
            finals.append(weights(ddp))
        return torch.cat(finals)

    assert_identical(run_ranks(3, rank))


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_overflow_in_the_last_bucket_voids_the_earlier_ones_too(value, exchange):
    def rank(number):
        # With no scaler given, the reducer would allow for a loss scale that has halved.
        options = {"exchange": exchange, "scaler": torch.amp.GradScaler("cpu", enabled=False)}
        (ddp, _), (clean, _) = (hooked(network(), "RATE:bits=2", **options) for _ in range(2))
        train(ddp, range(3))
        handle = spoil(ddp.module[0].weight, value if number == 0 else 0)
        loss_on_batch(ddp, 99).backward()
        assert not gradients(ddp).isfinite().all()
        handle.remove()
        train(ddp, range(3, 6))
        train(clean, range(6))
        assert_identical([weights(ddp), weights(clean)])

    run_ranks(3, rank)


def test_overflow_in_a_sparse_gradient_voids_the_step():
    def rank(_):
        ddp, state = hooked(nn.Sequential(nn.Embedding(50, 64, sparse=True), network()), "SIGN")
        ddp.module[0].weight.register_hook(lambda gradient: gradient * torch.inf)
        ddp(torch.tensor([1, 2])).sum().backward()
        assert (state.stats()["steps"], state.stats()["skipped_steps"]) == (0, 1)

    run_ranks(2, rank)


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
def test_the_carried_error_follows_a_growing_scale(exchange):
    # Scaling by powers of two is exact, so only an error left in old units could change the result.
    def final_weights(scaler, /, **options):
        ddp, _ = hooked(network(), "TOPK:ratio=0.1", exchange=exchange, **options)
        optimizer = torch.optim.SGD(ddp.parameters(), 0.1)
        for step in range(8):
            optimizer.zero_grad()
            scaler.scale(loss_on_batch(ddp, step)).backward()
            scaler.step(optimizer)
            scaler.update()
        return weights(ddp)

    def rank(_):
        followed, ignored = (torch.amp.GradScaler("cpu", 4, growth_interval=2) for _ in range(2))
        unscaled = final_weights(torch.amp.GradScaler("cpu", enabled=False))
        assert_identical([final_weights(followed, scaler=followed), unscaled])
        assert not torch.equal(final_weights(ignored), unscaled)

    run_ranks(2, rank)
