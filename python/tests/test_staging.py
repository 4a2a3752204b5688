"""The path of GPU tensors. Its buffer logic runs everywhere; its streams and pinning need CUDA."""

import pytest
import torch
from ranks import assert_identical, hooked, network, run_ranks, train, weights

import gradpack.torch
from gradpack.torch._staging import Staging

# Unlike is_available(), counting devices leaves CUDA usable in forked ranks.
needs_cuda = pytest.mark.skipif(torch.cuda.device_count() == 0, reason="needs CUDA")


def test_staging_reuses_its_buffer_and_copies_back():
    staging, places = Staging(), set()
    for dtype in (torch.float32, torch.bfloat16, torch.float32):
        tensors = [torch.arange(6, dtype=dtype).view(2, 3).T, torch.ones((), dtype=dtype)]
        with staging.on_host(tensors, None) as host:
            assert host.tolist() == [0, 3, 1, 4, 2, 5, 1]
            places.add(host.data_ptr())
            host *= 2
        assert tensors[0].tolist() == [[0, 6], [2, 8], [4, 10]] and tensors[1] == 2
    assert len(places) == 1


def test_a_failed_exchange_leaves_the_tensors_alone():
    tensor = torch.ones(4)
    with pytest.raises(gradpack.Error), Staging().on_host([tensor], None) as host:
        host.zero_()
        raise gradpack.Error("damaged")
    assert tensor.all()


def test_staged_buckets_give_the_same_training_as_buckets_in_place():
    def final_weights():
        ddp, _ = hooked(network(), "RATE:bits=2")
        train(ddp, range(5))
        return weights(ddp)

    def rank(_):
        in_place = final_weights()
        Staging.reach = lambda staging, flat, ready: staging.on_host([flat], ready)
        assert_identical([final_weights(), in_place])

    run_ranks(2, rank)


@needs_cuda
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_cuda_buckets_train_as_plain_ddp_through_one_pinned_buffer(backend):
    # NCCL wants a GPU for each rank; Gloo lets two share one.
    size = min(torch.cuda.device_count(), 2) if backend == "nccl" else 2

    def rank(number):
        torch.cuda.set_device(number % torch.cuda.device_count())
        (plain, _), (ddp, state), (lossy, _) = (
            hooked(network().cuda(), c) for c in (None, "NOOP", "RATE:bits=2")
        )
        train(ddp, range(1))
        host = state._exchange._staging._host.take(1)
        train(ddp, range(1, 20))
        train(plain, range(20))
        train(lossy, range(20))
        torch.testing.assert_close(weights(ddp), weights(plain), rtol=0, atol=1e-5)
        assert host.is_pinned() and host.data_ptr() == state._exchange._staging._host.take(1).data_ptr()
        return weights(lossy)

    assert_identical(run_ranks(size, rank, backend=backend))


@needs_cuda
def test_cuda_tensors_outside_ddp():
    def rank(number):
        tensor = torch.full((3000,), float(number), device="cuda")
        gradpack.torch.all_reduce(tensor, "FLOAT16")
        assert (tensor == 0.5).all()
        assert (
            gradpack.decompress(gradpack.compress(tensor, "FLOAT16"), torch.empty_like(tensor)) == 0.5
        ).all()

    run_ranks(2, rank)
