"""FSDP2 and HSDP, with the plain ones as the oracle."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import (
    assert_identical,
    descend,
    documented,
    gradients,
    loss_on_batch,
    needs_fsdp2,
    needs_hsdp,
    network,
    relative_error,
    run_ranks,
    train,
    weights,
)
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.utils.checkpoint import checkpoint

import gradpack.torch

LOSSY = "RATE:bits=2"
TWO, THREE = (pytest.param((size,), marks=needs_fsdp2, id=str(size)) for size in (2, 3))
GRID = pytest.param((2, 2), marks=needs_hsdp, id="2x2")


def on_mesh(shape, function):
    names = ("replicate", "shard")[-len(shape) :]
    size = torch.Size(shape).numel()
    return run_ranks(size, lambda _: function(init_device_mesh("cpu", shape, mesh_dim_names=names)))


def sharded(model, mesh, codec=None, **options):
    """Each child with parameters but the last is a unit, and the root has the rest."""
    for child in [child for child in model.children() if list(child.parameters())][:-1]:
        fully_shard(child, mesh=mesh, **options)
    fully_shard(model, mesh=mesh, **options)
    return model, codec and gradpack.torch.register(model, codec)


def units(model):
    return [module for module in model.modules() if isinstance(module, FSDPModule)]


def assert_as_plain(run, tolerance=1e-6):
    error = relative_error(run("EXACT"), run(None))
    assert error < tolerance, error


@pytest.mark.parametrize("shape", [TWO, THREE, GRID, pytest.param((2, 1), marks=needs_hsdp, id="2x1")])
def test_a_lossless_codec_gives_plain_gradients_with_uneven_and_empty_shards(shape):
    # The last layer has 4 rows, which 3 ranks share as 2, 2 and 0.
    def rank(mesh):
        def run(codec):
            model, state = sharded(network(width=65), mesh, codec)
            train(model, range(3))
            assert not state or (state.stats()["steps"] == 3 and state.stats()["sent_bytes"] > 0)
            return gradients(model)

        assert_as_plain(run)

    on_mesh(shape, rank)


@pytest.mark.parametrize("shape", [TWO, THREE, GRID])
def test_the_guide_s_line_learns_on_20_times_fewer_bytes(shape):
    def rank(mesh):
        (plain, _), (model, _) = (sharded(network(width=256, layers=2), mesh) for _ in range(2))
        state = documented("FSDP2", model=model)
        expected, losses = train(plain, [0] * 12, 0.1), train(model, [0] * 12, 0.1)
        assert losses[0] - losses[-1] > 0.9 * (expected[0] - expected[-1]) > 0.1
        # A plain reduce-scatter sends all shards but a rank's own, and 2 replicas swap a shard's worth.
        share = (shape[0] - 1) / shape[0] if len(shape) == 1 else 1 / shape[1]
        assert 20 * state.stats()["last_step_sent_bytes"] < 4 * len(weights(model)) * share
        return weights(model)

    assert_identical(on_mesh(shape, rank))


@needs_fsdp2
def test_the_codec_sees_each_shard_s_shape():
    def rank(mesh):
        def gradient(codec):
            torch.manual_seed(0)
            model, _ = sharded(nn.Linear(96, 101, bias=False), mesh, codec)
            model(torch.randn(1, 96)).square().sum().backward()
            return gradients(model)

        assert 0 < relative_error(gradient("LOWRANK:rank=1"), gradient(None)) < 0.02

    on_mesh((2,), rank)


@pytest.mark.parametrize("shape", [TWO, GRID])
def test_error_feedback_delivers_everything_in_the_end(shape):
    def rank(mesh):
        (plain, _), (model, _) = (
            sharded(network(layers=1), mesh, codec) for codec in (None, "TOPK:ratio=0.25")
        )
        train(plain, [0], rate=0)
        sent = [(train(model, [0], rate=0), gradients(model))[1] for _ in range(50)]
        assert relative_error(sent[0], gradients(plain)) > 0.1
        assert relative_error(sum(sent) / len(sent), gradients(plain)) < 0.04

    on_mesh(shape, rank)


@pytest.mark.parametrize("shape", [TWO, GRID])
def test_mixed_precision(shape):
    def rank(mesh):
        for compute, reduce, tolerance in [
            (torch.bfloat16, torch.float32, 1e-6),
            (torch.bfloat16, torch.bfloat16, 0.01),
            (torch.bfloat16, None, 0.01),
            (torch.float16, torch.float16, 0.002),
        ]:

            def run(codec, policy=MixedPrecisionPolicy(compute, reduce)):  # noqa: B008
                model, _ = sharded(network(layers=1), mesh, codec, mp_policy=policy)
                train(model, [0])
                return gradients(model)

            assert_as_plain(run, tolerance)

    on_mesh(shape, rank)


@pytest.mark.parametrize("shape", [TWO, GRID])
@pytest.mark.parametrize("factor", [1, 2, 5])
def test_the_divide_factor(factor, shape):
    def rank(mesh):
        def run(codec, force_sum):
            model, _ = sharded(network(layers=1), mesh, codec)
            for unit in units(model):
                unit.set_gradient_divide_factor(factor)
                unit.set_force_sum_reduction_for_comms(force_sum)
            train(model, [0])
            return gradients(model)

        # Gloo itself has no PREMUL_SUM, which FSDP asks for unless it is forced to sum.
        expected = run(None, True)
        for force_sum in [True, False] if len(shape) == 1 or factor == shape[1] else [True]:
            assert relative_error(run("EXACT", force_sum), expected) < 1e-6

    on_mesh(shape, rank)


@pytest.mark.parametrize("shape", [TWO, GRID])
@pytest.mark.parametrize("setter", [None, "set_requires_gradient_sync", "set_requires_all_reduce"])
def test_accumulation(setter, shape):
    def rank(mesh):
        def run(codec):
            model, state = sharded(network(layers=2), mesh, codec)
            for step in range(3):
                if setter:
                    getattr(model, setter)(step == 2)
                loss_on_batch(model, step).backward()
            is_deferred = setter == "set_requires_gradient_sync" or (setter and len(shape) == 2)
            assert not state or state.stats()["steps"] == (1 if is_deferred else 3)
            return gradients(model)

        assert_as_plain(run)

    on_mesh(shape, rank)


class Experts(nn.Module):
    """Units whose parameters of one size take turns, a tied one, and one that starts frozen."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(64, 64)
        self.first.bias.requires_grad_(False)
        self.experts = nn.ModuleList([nn.Linear(64, 32), nn.Linear(64, 32), nn.Linear(64, 32)])
        self.experts[2].bias = self.experts[0].bias

    def forward(self, inputs, expert):
        hidden = checkpoint(self.first, inputs.requires_grad_(), use_reentrant=True)
        return self.experts[expert](hidden)[:, :4]


@pytest.mark.parametrize("shape", [TWO, GRID])
def test_unused_tied_and_thawed_parameters_under_activation_checkpointing(shape):
    def rank(mesh):
        def run(codec):
            model, state = sharded(Experts(), mesh, codec)
            for step in range(5):
                assert not state or step != 3 or state.stats()["steps"] == 3
                model.first.bias.requires_grad_(step >= 3)
                model.zero_grad()
                loss_on_batch(model, step, step % 3).backward()
                descend(model)
            return weights(model)

        assert_as_plain(run)

    on_mesh(shape, rank)


@needs_fsdp2
def test_shards_along_another_axis():
    def rank(mesh):
        def run(codec):
            model, _ = sharded(network(), mesh, codec, shard_placement_fn=lambda p: Shard(p.ndim - 1))
            train(model, range(2))
            return gradients(model)

        assert_as_plain(run)

    on_mesh((2,), rank)


@pytest.mark.parametrize("shape", [TWO, GRID])
def test_a_run_resumed_through_dcp_equals_an_unbroken_one(shape, tmp_path):
    def run(mesh, resumed, keys=("model", "hook")):
        model, state = sharded(network(width=128, layers=2), mesh, LOSSY)
        parts = {key: part for key, part in [("model", model), ("hook", state)] if key in keys}
        if resumed:
            dcp.load(parts, checkpoint_id=tmp_path)
        else:
            train(model, range(4))
            dcp.save(parts, checkpoint_id=tmp_path)
        train(model, range(4, 8))
        return weights(model)

    unbroken = on_mesh(shape, lambda mesh: run(mesh, False))
    assert_identical(unbroken + on_mesh(shape, lambda mesh: run(mesh, True)))
    assert not torch.equal(unbroken[0], on_mesh(shape, lambda mesh: run(mesh, True, ["model"]))[0])
    moved = on_mesh((3,), lambda mesh: run(mesh, True))
    assert_identical(moved)
    assert relative_error(moved[0], unbroken[0]) < 0.1


@needs_hsdp
def test_one_shard_s_state_is_not_taken_for_another_s():
    def rank(mesh):
        model, state = sharded(network(width=128, layers=2), mesh, LOSSY)
        train(model, range(2))
        dist.broadcast_object_list(first := [state.state_dict()])
        state.load_state_dict(first[0])
        saved = state.state_dict()["any_rank"][3].numpy().tobytes()
        is_fresh = saved[30:-8] == state._fresh().save()[30:-8]
        assert state.stats()["steps"] == 2
        train(model, range(2))
        with pytest.raises(gradpack.Error, match="another model"):
            sharded(network(), mesh, LOSSY)[1].load_state_dict(first[0])
        return is_fresh, weights(model)

    fresh, finals = zip(*on_mesh((2, 2), rank), strict=True)
    assert fresh == (False, True, False, True)
    assert_identical(finals)


@pytest.mark.parametrize("shape", [TWO, GRID])
def test_a_mistake_on_one_rank_fails_at_register_on_all_and_leaves_the_model_usable(shape):
    def rank(mesh):
        model, _ = sharded(network(), mesh)
        with pytest.raises(gradpack.Error, match=r"SING|another rank"):
            gradpack.torch.register(model, "SING" if dist.get_rank() == 1 else "SIGN")
        state = gradpack.torch.register(model, "SIGN")
        with pytest.raises(gradpack.Error, match="registered already"):
            gradpack.torch.register(model, "SIGN")
        train(model, range(2))
        assert state.stats()["steps"] == 2

    on_mesh(shape, rank)


@pytest.mark.parametrize(
    ("shape", "setter"), [((2,), "set_custom_reduce_scatter"), ((2, 1), "set_custom_all_reduce")]
)
def test_a_torch_without_the_setter_is_refused_at_register(shape, setter):
    def rank(mesh):
        if hasattr(FSDPModule, setter):
            delattr(FSDPModule, setter)
        with pytest.raises(gradpack.Error, match=f"{setter}, which torch .* lacks"):
            sharded(network(), mesh, "SIGN")

    on_mesh(shape, rank)


def test_fsdp1_and_mixed_meshes_are_refused_at_register():
    def rank(mesh):
        old = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
        with pytest.raises(gradpack.Error, match="FSDP1"):
            gradpack.torch.register(old, "SIGN")
        model = network()
        fully_shard(model[0], mesh=mesh["replicate"])
        with pytest.raises(gradpack.Error, match="different meshes"):
            gradpack.torch.register(fully_shard(model, mesh=mesh["shard"]), "SIGN")

    on_mesh((2, 2), rank)


@needs_fsdp2
def test_one_rank_sends_nothing_and_trains_as_plain():
    def rank(mesh):
        (plain, _), (model, state) = (sharded(network(), mesh, codec) for codec in (None, "SIGN"))
        assert train(model, range(3)) == train(plain, range(3)) and state.stats()["sent_bytes"] == 0
        state.load_state_dict(state.state_dict())
        with pytest.raises(gradpack.Error, match="SING"):
            gradpack.torch.register(plain, "SING")

    on_mesh((1,), rank)
