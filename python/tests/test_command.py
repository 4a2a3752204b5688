"""The package's `gradpack` command, and the archives that it shares with `save` and `load`."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch
from trees import assert_same, noise

import gradpack

COMMAND = [sys.executable, "-m", "gradpack"]


def run(*arguments):
    return subprocess.check_output([*COMMAND, *arguments])


def mx_tensors():
    if not hasattr(torch, "float4_e2m1fn_x2"):
        return {}
    return {
        "pairs": torch.arange(6, dtype=torch.uint8).view(2, 3).view(torch.float4_e2m1fn_x2),
        "scales": noise(8).abs().to(torch.float8_e8m0fnu),
    }


def tensors():
    return {
        "bias": noise(64),
        "complex": noise(4, 2).view(torch.complex64),
        **mx_tensors(),
        "weight": noise(64, 64).bfloat16(),
    }


def in_order(tree):
    return dict(sorted(tree.items()))


def test_codecs_are_listed_as_the_command_lists_them():
    assert gradpack.codecs() == json.loads(run("codecs", "--json"))["codecs"]


def test_the_exit_status_tells_failure_from_misuse(tmp_path):
    statuses = [subprocess.call([*COMMAND, *it]) for it in (["inspect", tmp_path / "absent"], ["pack"])]
    assert statuses == [1, 2]


def test_the_command_opens_what_save_wrote(tmp_path):
    gradpack.save(tensors(), tmp_path / "a.gpk")
    run("decompress", tmp_path / "a.gpk")
    assert_same(in_order(safetensors.torch.load_file(tmp_path / "a.safetensors")), tensors())


def test_load_opens_what_the_command_wrote_and_both_spare_alike(tmp_path):
    safetensors.torch.save_file(tensors(), tmp_path / "a.safetensors")
    run("compress", tmp_path / "a.safetensors", "-c", "SIGN", "-o", path := tmp_path / "a.gpk")
    expected = gradpack.loads(gradpack.dumps(tensors(), "SIGN"))
    assert_same(in_order(gradpack.load(path, framework="torch")), expected)
    assert not torch.equal(expected["weight"], tensors()["weight"])
    gradpack.load(path, out=(out := tensors()))
    assert_same(out, expected)


def test_an_npz_and_a_bare_frame_load_as_numpy_arrays(tmp_path):
    arrays = {"x": np.arange(3.0), "words": np.array(["a", "bc"]), "z": np.array([1j])}
    np.savez(tmp_path / "a.npz", **arrays)
    run("compress", tmp_path / "a.npz")
    assert_same(gradpack.load(tmp_path / "a.npz.gpk"), arrays)
    assert_same(gradpack.loads(gradpack.compress(arrays["x"], "EXACT")), {"arr_0": arrays["x"]})


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("stage", ["reading", "writing"])
def test_ctrl_c_ends_the_command_and_leaves_nothing(tmp_path, stage):
    np.save(source := tmp_path / "a.npy", noise(1 << 23).numpy())
    arguments = ["compress", source if stage == "writing" else "-", "-c", "GZIP", "-o", tmp_path / "a.gpk"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.PIPE,
        # A shell has its background jobs ignore the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        if stage == "reading":
            # More than a pipe holds, so the command is running when this returns.
            process.stdin.write(source.read_bytes()[: 1 << 20])
        while stage == "writing" and len(os.listdir(tmp_path)) == 1 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert os.listdir(tmp_path) == ["a.npy"]
