"""FSDP2's all-gather as updates, with the plain one as the oracle."""

import pytest
import torch
from ranks import hooked, needs_fsdp2, network, run_ranks, train, weights
from test_fsdp import GRID, THREE, TWO, on_mesh, sharded
from torch.distributed.fsdp import MixedPrecisionPolicy

import gradpack.torch

BF16 = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)


def trained(mesh, gather_changes, **options):
    model, _ = sharded(network(width=129), mesh, mp_policy=BF16, **options)
    state = gradpack.torch.register(model, "EXACT", gather_changes=gather_changes)
    losses = train(model, range(2), 1e-3)
    first = state.stats()
    losses += train(model, range(2, 5), 1e-3)
    later = {key: state.stats()[key] - first[key] for key in first if key.startswith("gather")}
    return losses, weights(model), later


@pytest.mark.parametrize("shape", [TWO, THREE, GRID])
def test_training_is_the_same_on_far_fewer_bytes(shape):
    def rank(mesh):
        (expected, plain, _), (losses, ours, later) = trained(mesh, False), trained(mesh, True)
        assert losses == expected and torch.equal(ours, plain)
        assert 0 < 20 * later["gather_sent_bytes"] < later["gather_plain_bytes"]

    on_mesh(shape, rank)


@needs_fsdp2
def test_backward_may_gather_in_a_smaller_group():
    def rank(mesh):
        plain, ours = (trained(mesh, gathers, reshard_after_forward=2)[1] for gathers in (False, True))
        assert torch.equal(ours, plain)

    on_mesh((4,), rank)


@needs_fsdp2
def test_ranks_that_disagree_are_refused():
    def rank(mesh):
        model, _ = sharded(network(), mesh)
        with pytest.raises(gradpack.Error, match="disagree on gather_changes"):
            gradpack.torch.register(model, "EXACT", gather_changes=mesh.get_local_rank() == 0)

    on_mesh((2,), rank)


def test_a_model_that_gathers_nothing_is_refused():
    def rank(_):
        with pytest.raises(gradpack.Error, match="for an FSDP2 model"):
            hooked(network(), "EXACT", gather_changes=True)

    run_ranks(2, rank)
