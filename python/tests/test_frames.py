"""The plain API, with numpy and torch as the oracles."""

import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import gradpack
from gradpack._arrays import DTYPE_NAMES, numpy_dtype


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def round_trip(x, codec):
    return gradpack.decompress(gradpack.compress(x, codec))


@pytest.mark.parametrize("dtype", [numpy_dtype(name) for name in DTYPE_NAMES], ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (7,), (2, 3, 5)], ids=str)
def test_every_type_and_shape_comes_back(dtype, shape):
    x = np.asarray(abs(noise(*shape)) * 3).astype(dtype)
    y = round_trip(x, "LZ4")
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("name", ["FLOAT8", "E4M3", "E5M2"])
def test_each_8_bit_float_means_what_its_numpy_type_means(name):
    codes = np.arange(256, dtype=np.uint8).view(numpy_dtype(name))
    np.testing.assert_array_equal(gradpack.mean([gradpack.compress(codes, "NOOP")]), codes.astype(np.float32))


def awkward_arrays():
    x = noise(6, 8, 10)
    records = np.zeros(9, [("tag", "u1"), ("value", "f4")])
    records["value"] = noise(9)
    return {
        "fortran": np.asfortranarray(x),
        "reversed and stepped": x[::-1, 1::3, ::-2],
        "broadcast": np.broadcast_to(x[0, 0], (4, 10)),
        "big-endian": x.astype(">f4"),
        "unaligned": np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1),
        "record field": records["value"],
        "scalar": x[0, 0, 0],
        "list": [1.5, 2.5],
    }


@pytest.mark.parametrize("name", awkward_arrays())
def test_arrays_are_read_in_logical_order(name):
    x = awkward_arrays()[name]
    np.testing.assert_array_equal(round_trip(x, "NOOP"), x)
    np.testing.assert_array_equal(round_trip(x, "FLOAT16"), np.asarray(x).astype(np.float16))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.bool], ids=str)
def test_torch_tensors_go_in_and_are_filled_in_place(dtype):
    x = torch.from_numpy(noise(5, 7)).to(dtype).T
    frame = gradpack.compress(x, "NOOP")
    np.testing.assert_array_equal(gradpack.decompress(frame).astype(np.float32), x.float())
    for out in (torch.empty(7, 5, dtype=dtype), torch.empty(5, 7, dtype=dtype).T):
        assert gradpack.decompress(frame, out) is out and torch.equal(out.float(), x.float())


def test_autograd_notices_a_tensor_that_was_filled():
    weight = torch.ones(3, requires_grad=True)
    version = weight._version
    gradpack.decompress(gradpack.compress(2 * weight, "FLOAT16"), out=weight)
    assert weight.tolist() == [2, 2, 2] and weight._version > version


def test_bf16_travels_at_two_bytes_a_value():
    frame = gradpack.compress(torch.ones(4000, dtype=torch.bfloat16), "NOOP")
    assert 8000 < len(frame) < 8100 and gradpack.decompress(frame).dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("wrap", [np.asarray, np.transpose, torch.from_numpy])
def test_neither_input_nor_output_is_copied(wrap):
    x, out = wrap(noise(1000, 1000)), np.empty((1000, 1000), np.float32)
    buffer = bytearray(gradpack.max_compressed_size(x, "FLOAT16:scale=none"))
    tracemalloc.start()
    length = gradpack.compress_into(x, "FLOAT16:scale=none", buffer)
    gradpack.decompress(memoryview(buffer)[:length], out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    np.testing.assert_array_equal(out, np.asarray(x).astype(np.float16))


def test_a_frame_may_be_any_kind_of_bytes():
    x = noise(100)
    frame = gradpack.compress(x, "NOOP")
    room = torch.empty(gradpack.max_compressed_size(x, "NOOP"), dtype=torch.uint8)
    length = gradpack.compress_into(x, "NOOP", room)
    for data in (bytes(frame), memoryview(frame), np.frombuffer(frame, np.uint8), room[:length]):
        np.testing.assert_array_equal(gradpack.decompress(data), x)


def test_inspect_reads_the_header_alone():
    frame = gradpack.compress(noise(30, 40), "bfloat16")
    assert gradpack.inspect(frame[:100]) == {
        "codec": "BFLOAT16",
        "lossy": True,
        "dtype": "float32",
        "shape": (30, 40),
        "original_bytes": 4800,
        "compressed_bytes": len(frame),
    }


def test_mean_sums_in_f32_into_any_float_type():
    frames = [gradpack.compress(np.full((2, 3), value, np.float16), "NOOP") for value in (40_000, 48_000)]
    np.testing.assert_array_equal(
        gradpack.mean(iter(frames)), np.full((2, 3), 44_000, np.float32), strict=True
    )
    for out in (np.empty((2, 3), np.float16), np.empty((3, 2)).T, torch.empty(2, 3)):
        assert gradpack.mean(frames, out) is out and (out == 44_000).all()


@pytest.mark.parametrize("x", [np.float64([1 + 1e-12, 1e-60, 1e100]), np.int32([2**24 + 1, -3])], ids=str)
def test_the_mean_of_doubles_or_integers_is_taken_in_doubles(x):
    frames = [gradpack.compress(x, "EXACT")] * 2
    np.testing.assert_array_equal(gradpack.mean(frames), x.astype(np.float64), strict=True)
    zeros = gradpack.compress(np.zeros(len(x), np.float32), "EXACT")
    np.testing.assert_array_equal(gradpack.mean([zeros, frames[0]]), x / 2, strict=True)


def test_a_weighted_mean_is_numpy_s():
    x = noise(3, 50)
    frames = [gradpack.compress(row, "EXACT") for row in x]
    for weights in ([600, 0, 150], np.array([600, 0, 150]), torch.tensor([0.8, 0, 0.2])):
        mean = gradpack.mean(frames, weights=weights)
        np.testing.assert_allclose(mean, np.average(x, 0, [4, 0, 1]), atol=1e-6)
    for weights in ([1, 2], [0, 0, 0], [1, -1, 1], [1, np.nan, 1]):
        with pytest.raises(gradpack.Error, match="weights"):
            gradpack.mean(frames, weights=weights)


def test_seeds_repeat_and_threads_do_not_matter():
    x = noise(300_000)
    one, same, other = (
        gradpack.compress(x, "RANDK:ratio=0.1", seed=s, threads=t) for s, t in [(1, 1), (1, 3), (2, 1)]
    )
    assert one == same != other


@pytest.mark.parametrize("codec", ["QUANT:bits=8", "E4M3", "SIGN", "RATE:bits=2"])
def test_infinity_shows_and_zero_stays_zero(codec):
    assert not np.isfinite(round_trip(np.float32([np.inf, 1]), codec)).all()
    assert not round_trip(np.zeros(128, np.float32), codec).any()
    assert np.isfinite(round_trip(np.float32([480]), codec)).all()


def test_bad_input_raises_an_error_that_names_the_cause():
    x = noise(4, 100)
    frame = gradpack.compress(x, "FLOAT16")
    damaged = frame[:-20] + bytes([frame[-20] ^ 1]) + frame[-19:]
    shared = np.zeros(4000, np.uint8)
    assert issubclass(gradpack.Error, ValueError)
    for message, call in [
        ("FLOAT61", lambda: gradpack.compress(x, "FLOAT61")),
        ("complex64", lambda: gradpack.compress(x.astype(np.complex64), "NOOP")),
        ("object", lambda: gradpack.compress(None, "NOOP")),
        ("layout", lambda: gradpack.compress(torch.eye(2).to_sparse(), "NOOP")),
        ("INT64", lambda: gradpack.compress(np.arange(3), "SIGN")),
        ("seed", lambda: gradpack.compress(x, "NOOP", seed=-1)),
        ("threads", lambda: gradpack.compress(x, "NOOP", threads=-1)),
        ("bytes", lambda: gradpack.compress_into(x, "FLOAT16", bytearray(10))),
        ("writable", lambda: gradpack.compress_into(x, "FLOAT16", bytes(4000))),
        ("shares memory", lambda: gradpack.compress_into(shared[:400].view(np.float32), "FLOAT16", shared)),
        ("contiguous", lambda: gradpack.decompress(memoryview(frame)[::2])),
        ("checksum", lambda: gradpack.decompress(damaged)),
        ("short", lambda: gradpack.decompress(frame[:-1])),
        ("frame", lambda: gradpack.decompress(b"some text that is long enough to be a header")),
        ("1600", lambda: gradpack.decompress(frame, max_bytes=1599)),
        ("1600", lambda: gradpack.decompress(frame, x.copy(), max_bytes=1599)),
        (r"\[100, 4\]", lambda: gradpack.decompress(frame, np.empty((100, 4), np.float32))),
        ("INT32", lambda: gradpack.decompress(frame, np.empty((4, 100), np.int32))),
        ("read-only", lambda: gradpack.decompress(frame, np.broadcast_to(x, x.shape))),
        ("no frames", lambda: gradpack.mean([])),
        (r"\[100, 4\]", lambda: gradpack.mean([frame, gradpack.compress(x.T, "NOOP")])),
        ("INT32", lambda: gradpack.mean([frame], np.empty((4, 100), np.int32))),
    ]:
        with pytest.raises(gradpack.Error, match=message):
            call()
    with pytest.raises(TypeError, match="list of frames"):
        gradpack.mean(frame)


def test_inspect_spells_a_codec_as_a_descriptor_does():
    for codec in ["ZSTD", "BFLOAT16+LZ4", "NOOP"]:
        assert gradpack.inspect(gradpack.compress(noise(9), codec))["codec"] == codec


def test_more_than_2_gib_round_trips():
    # Untouched zero pages cost no memory.
    x = np.zeros(2**31 + 1, np.uint8)
    x[[5, -1]] = 7, 9
    frame = gradpack.compress(x, "LZ4")
    with pytest.raises(gradpack.Error, match=str(len(x))):
        gradpack.decompress(frame, max_bytes=2**31)
    y = gradpack.decompress(frame, max_bytes=len(x))
    assert (len(y), y[5], y[-1], np.count_nonzero(y)) == (len(x), 7, 9, 2)


def test_other_threads_run_during_a_call():
    x, buffer = noise(4_000_000), np.zeros(17_000_000, np.uint8)
    worker = threading.Thread(target=gradpack.compress_into, args=(x, "ZSTD", buffer))
    worker.start()
    half_written = False
    while worker.is_alive():
        half_written |= bool(buffer[1000:1100].any() and not buffer[12_000_000:12_000_100].any())
    assert half_written


def test_a_forked_child_can_use_threads():
    x = noise(1_000_000)
    frame = gradpack.compress(x, "FLOAT16", threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(gradpack.compress(x, "FLOAT16", threads=2) != frame)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_the_package_works_without_torch_and_imports_ml_dtypes_only_for_its_types():
    code = "import sys; sys.modules['torch'] = None\n"
    code += "import gradpack; values = gradpack.decompress(gradpack.compress([0.5], 'NOOP'))\n"
    code += "print(values, 'ml_dtypes' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(Path(gradpack.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"[0.5] False\n"
