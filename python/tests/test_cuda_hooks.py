"""The hooks on a GPU. The codecs see the same bytes as on the host, so the host's result is the oracle."""

import pytest
import torch
import torch.distributed as dist
from ranks import (
    assert_identical,
    flat,
    hooked,
    needs_cuda,
    needs_fsdp2,
    needs_hsdp,
    network,
    on_gpus,
    relative_error,
    train,
    weights,
)
from test_fsdp import sharded
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy

import gradpack.torch
from gradpack.torch._channel import Channel

pytestmark = needs_cuda

SHAPES = [(300, 257), (257,), (1100, 1000), (64, 32, 3, 3), (1,), (512, 512)]
LOSSY = "RATE:bits=1.5"


def stall(device):
    """Keeps the current stream busy for about 10 ms, so that a copy that does not wait reads too early."""
    if device.type == "cuda":
        torch.cuda._sleep(20_000_000)


class Late(torch.autograd.Function):
    """Its gradient is `given`, which a GPU writes long after the host has gone on."""

    @staticmethod
    def forward(context, parameter, given):
        context.given = given
        return parameter.new_zeros(()).real

    @staticmethod
    def backward(context, scale):
        stall(scale.device)
        return context.given * scale, None


class Given(nn.Module):
    """A model whose gradients are the same on any device, and differ by rank and step."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.all = nn.ParameterList(torch.zeros(shape, dtype=dtype) for shape in SHAPES)
        self.all[3].data = self.all[3].data.to(memory_format=torch.channels_last)

    def forward(self, step, spoiled=False):
        generator = torch.Generator().manual_seed(1000 * step + dist.get_rank())
        given = [torch.randn(p.shape, dtype=p.dtype, generator=generator) for p in self.all]
        if spoiled:
            given[0][0, 0] = torch.inf
        return sum(
            Late.apply(p, torch.empty_like(p).copy_(gradient))
            for p, gradient in zip(self.all, given, strict=True)
        )


def read_at_once(tensors):
    """Copies on the current stream, with no wait that could hide a late mean."""
    return [(torch.view_as_real(each) if each.is_complex() else each).clone() for each in tensors]


def means(ddp, steps):
    seen = []
    for step in steps:
        ddp.zero_grad()
        ddp(step).backward()
        seen += read_at_once(parameter.grad for parameter in ddp.parameters())
    return flat(seen)


def on_both(codec, dtype=torch.float32, ddp_options=None, **options):
    """A hooked model on the host, and its like on the GPU."""
    ddp_options = {"bucket_cap_mb": 1} | (ddp_options or {})
    host = ddp_options | {"process_group": dist.new_group(backend="gloo")}
    return hooked(Given(dtype), codec, host, **options), hooked(
        Given(dtype).cuda(), codec, ddp_options, **options
    )


@pytest.mark.parametrize(("backend", "size"), [("nccl", 2), ("nccl", 3), ("gloo", 2)])
def test_the_means_are_the_host_s_bit_for_bit(backend, size):
    def rank(_):
        seen = []
        for codec, dtype, ddp_options in [
            (LOSSY, torch.float32, {}),
            (LOSSY, torch.bfloat16, {"gradient_as_bucket_view": True}),
            ("RATE:bits=0.3", torch.float32, {"static_graph": True}),
            ("QUANT:bits=8,block=256", torch.float16, {"find_unused_parameters": True}),
            ("EXACT", torch.float64, {"bucket_cap_mb": 25}),
            ("SIGN", torch.complex64, {}),
        ]:
            (host, _), (gpu, state) = on_both(codec, dtype, ddp_options)
            seen.append(means(gpu, range(4)))
            assert torch.equal(seen[-1], means(host, range(4))), (codec, dtype)
            assert state.stats()["steps"] == 4
        return torch.cat(seen)

    assert_identical(on_gpus(size, rank, backend))


def test_a_trainer_may_use_its_own_stream_and_make_the_gpu_the_default_device():
    def rank(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            (host, _), (gpu, _) = on_both(LOSSY)
            assert_identical([means(gpu, range(3)), means(host, range(3))])
        model = network().cuda()
        with torch.device("cuda"):
            ddp, state = hooked(model, LOSSY)
            ddp(torch.ones(2, 64)).sum().backward()
            state.load_state_dict(state.state_dict())
        assert state.stats()["steps"] == 1

    on_gpus(2, rank)


def test_buckets_train_as_plain_ddp_through_one_pinned_buffer():
    def rank(_):
        (plain, _), (ddp, state) = (hooked(network().cuda(), codec) for codec in (None, "NOOP"))
        train(ddp, range(3))
        host = state._exchange.staging.buffer
        train(ddp, range(3, 20))
        train(plain, range(20))
        torch.testing.assert_close(weights(ddp), weights(plain), rtol=0, atol=1e-5)
        assert host.is_pinned() and host is state._exchange.staging.buffer

    on_gpus(2, rank)


def test_the_loss_scale_is_followed_through_an_overflow():
    def trained(device, group, number):
        scaler = torch.amp.GradScaler(device, 1024, growth_interval=2)
        ddp, state = hooked(Given().to(device), LOSSY, {"process_group": group}, scaler=scaler)
        optimizer = torch.optim.SGD(ddp.parameters(), 1)
        for step in range(7):
            optimizer.zero_grad()
            scaler.scale(ddp(step, spoiled=(step, number) == (3, 1))).backward()
            scaler.step(optimizer)
            scaler.update()
        assert (state.stats()["steps"], state.stats()["skipped_steps"]) == (6, 1)
        return weights(ddp)

    def rank(number):
        assert_identical(
            [trained("cuda", None, number), trained("cpu", dist.new_group(backend="gloo"), number)]
        )

    on_gpus(2, rank)


@pytest.mark.parametrize("divide_by_initial_world_size", [True, False])
def test_join_with_uneven_inputs(divide_by_initial_world_size):
    def rank(number):
        seen = []
        for ddp, _ in on_both(LOSSY):
            with ddp.join(divide_by_initial_world_size):
                seen.append(means(ddp, range(3 + 2 * number)))
        assert_identical(seen)

    on_gpus(2, rank)


def test_a_sparse_embedding_stays_sparse_and_exact():
    def rank(number):
        ddp, _ = hooked(nn.Embedding(50, 64, sparse=True).cuda(), LOSSY)
        ddp(torch.tensor([1, 2 + number]).cuda()).sum().backward()
        gradient = ddp.module.weight.grad
        assert gradient.is_sparse and gradient.is_cuda
        assert gradient.to_dense()[:5, 0].tolist() == [0, 1, 0.5, 0.5, 0]

    on_gpus(2, rank)


def test_a_state_that_was_mapped_to_the_gpu_goes_on_bit_for_bit(tmp_path):
    def rank(number):
        (host, saved), (gpu, state) = on_both(LOSSY)
        means(host, range(2))
        torch.save(saved.state_dict(), tmp_path / str(number))
        state.load_state_dict(torch.load(tmp_path / str(number), map_location="cuda"))
        assert_identical([means(gpu, range(2, 5)), means(host, range(2, 5))])

    on_gpus(2, rank)


def test_a_damaged_frame_raises_from_backward_on_every_rank():
    def rank(number):
        ddp, _ = hooked(network().cuda(), "SIGN")
        train(ddp, range(3))
        start = Channel.start

        def damage(channel, outgoing, incoming):
            return start(channel, [(peer, bytearray(message)[::-1]) for peer, message in outgoing], incoming)

        if number == 1:
            Channel.start = damage
        with pytest.raises((RuntimeError, gradpack.Error)) as caught:
            train(ddp, range(3, 5))
        dist.barrier()
        return caught.type, str(caught.value)

    (kind, message), (_, peer_message) = on_gpus(2, rank)
    assert kind is gradpack.Error and "from rank 1" in message
    assert "Timed out" not in peer_message


@pytest.mark.parametrize(
    "shape", [pytest.param((2,), marks=needs_fsdp2), pytest.param((2, 2), marks=needs_hsdp)]
)
def test_shards_train_as_plain_fsdp(shape):
    def rank(_):
        mesh = init_device_mesh("cuda", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])

        def trained(codec, **options):
            policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
            model, _ = sharded(network(width=257).cuda(), mesh, mp_policy=policy)
            for layer in model.children():
                layer.register_full_backward_pre_hook(lambda _, outputs: stall(outputs[0].device))
            if codec:
                gradpack.torch.register(model, codec, **options)
            train(model, range(12), 0.05)
            return weights(model) - weights(network(width=257))

        plain, exact = trained(None), trained("EXACT")
        assert relative_error(exact, plain) < 1e-3
        assert_identical([trained("EXACT", gather_changes=True), exact])
        assert relative_error(trained(LOSSY), plain) < 0.3

    on_gpus(torch.Size(shape).numel(), rank)


def test_a_reducer_gives_the_host_s_means_whatever_the_strides():
    def averaged(device, number):
        generator, seen = torch.Generator().manual_seed(number), []
        tensors = [torch.zeros(shape, device=device) for shape in [*SHAPES, (0, 3), (3000, 3000), (700, 700)]]
        tensors[0], tensors[2] = tensors[0].T, tensors[2][:, ::2]
        reducer = gradpack.torch.Reducer(tensors, LOSSY)
        for _ in range(3):
            values = [torch.randn(tensor.shape, generator=generator).to(device) for tensor in tensors]
            stall(tensors[0].device)
            torch._foreach_copy_(tensors, values)
            reducer.all_reduce(tensors)
            gradpack.torch.all_reduce(values[0], "FLOAT16")
            seen += read_at_once([*tensors, values[0]])
        return flat(seen)

    def rank(number):
        assert_identical([averaged("cuda", number), averaged("cpu", number)])

    on_gpus(2, rank)
