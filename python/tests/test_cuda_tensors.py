"""Frames and archives of tensors on a GPU, which must be those of the same tensors on the host."""

import numpy as np
import pytest
import torch
from ranks import needs_cuda, on_gpus
from trees import assert_same, noise

import gradpack

pytestmark = needs_cuda


def test_frames_go_from_the_gpu_and_back():
    def rank(_):
        for dtype in (torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.bool):
            for view in (
                lambda x: x,
                lambda x: x.T,
                lambda x: x[::2, 1:],
                lambda x: x[:0],
                lambda x: x[0, 0],
            ):
                whole = (10 * noise(300, 200)).to(dtype)
                frame = gradpack.compress(view(whole.cuda()), "EXACT")
                out = view(torch.zeros_like(whole).cuda())
                assert gradpack.decompress(frame, out) is out
                assert_same(out.cpu(), view(whole))

    on_gpus(1, rank)


def test_means_feedback_and_updates_take_gpu_tensors():
    def rank(_):
        old, new = noise(500, 100), noise(500, 100, seed=1)
        frames = [gradpack.ErrorFeedback("SIGN").compress(x.cuda(), "key") for x in (old, new)]
        assert frames[0] == gradpack.ErrorFeedback("SIGN").compress(old, "key")
        assert_same(gradpack.mean(frames, old.cuda()).cpu().numpy(), gradpack.mean(frames))
        update, held = gradpack.compress(new.cuda(), "EXACT", base=old.cuda()), old.cuda()
        assert_same(gradpack.decompress(update, held, base=held).cpu(), new)
        with pytest.raises(gradpack.Error):
            gradpack.decompress(update[:-1], held, base=held)
        assert_same(held.cpu(), new)
        with pytest.raises(gradpack.Error, match="host memory"):
            gradpack.decompress(torch.frombuffer(update, dtype=torch.uint8).cuda())

    on_gpus(1, rank)


def state(device, seed=0):
    weight = noise(600, 500, seed=seed).to(device)
    return {
        "weight": weight,
        "tied": weight,
        "channels_last": noise(8, 4, 3, 3, seed=seed).to(device, memory_format=torch.channels_last),
        "half": torch.nn.Parameter(noise(70, 90, seed=seed).bfloat16().to(device)),
        "complex": torch.view_as_complex(noise(40, 2, seed=seed)).to(device),
        "mask": (noise(100, seed=seed) > 0).to(device),
        "empty": torch.zeros(0, 3, device=device),
        "step": torch.tensor(7 + seed),
    }


def test_a_model_is_saved_from_the_gpu_and_loaded_into_it(tmp_path):
    def assert_holds(tree, seed):
        assert tree["weight"].is_cuda
        for name, expected in state("cpu", seed).items():
            assert_same(tree[name].detach().cpu(), expected.detach())

    def rank(_):
        sparse = {"sparse": noise(30, 30).relu().to_sparse()}
        gradpack.save(state("cuda") | {"sparse": sparse["sparse"].cuda()}, tmp_path / "all.gpk")
        assert_same(gradpack.load(tmp_path / "all.gpk"), state("cpu") | sparse)
        gradpack.loads(gradpack.dumps(state("cuda")), out=(held := state("cuda", 2)))
        assert_holds(held, 0)
        update = gradpack.dumps(state("cuda", 1), base=state("cuda"))
        with pytest.raises(gradpack.Error):
            gradpack.loads(update, base=(other := state("cuda", 2)), out=other)
        assert_holds(other, 2)
        for _ in range(2):
            gradpack.loads(update, base=held, out=held)
            assert_holds(held, 1)

    on_gpus(1, rank)


@pytest.mark.parametrize("package", ["cupy", "jax.numpy"])
def test_another_library_s_gpu_arrays_are_read(package, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(package)

    def rank(_):
        values = noise(300, 200).numpy()
        array = library.asarray(values)
        for given, expected in [(array, values), (array.T, values.T), (array[::2, 1:], values[::2, 1:])]:
            np.testing.assert_array_equal(gradpack.decompress(gradpack.compress(given, "EXACT")), expected)
        np.testing.assert_array_equal(gradpack.loads(gradpack.dumps({"array": array}))["array"], values)

    on_gpus(1, rank)
