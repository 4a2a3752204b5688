"""Each argument gives the right result or a refusal, and stays as it was."""

import array
import ctypes

import numpy as np
import pytest
import torch
from ranks import run_ranks

import gradpack
from gradpack._arrays import DTYPE_NAMES, elements


def round_trip(x):
    return gradpack.decompress(gradpack.compress(x, "EXACT"))


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__


class OldDLPack:
    def __init__(self, inner):
        self.__dlpack__ = lambda stream=None: inner.__dlpack__()


@pytest.mark.parametrize("dtype", [object, [("value", "f4"), ("name", object)]])
def test_a_buffer_of_objects_is_refused_and_unharmed(dtype):
    buffer = np.zeros(100, dtype)
    before = buffer.tolist()
    with pytest.raises(gradpack.Error, match="objects"):
        gradpack.compress_into(np.ones(6, "f4"), "EXACT", buffer)
    with pytest.raises(gradpack.Error, match="objects"):
        gradpack.decompress(buffer)
    assert buffer.tolist() == before


def test_a_field_s_name_is_not_taken_for_its_type():
    buffer = np.zeros(100, [("Offset", "u4")])
    gradpack.compress_into([2.5], "EXACT", buffer)
    assert gradpack.decompress(buffer).tolist() == [2.5]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[4:]])
@pytest.mark.parametrize("bytes_left", [0, 252])
def test_freed_storage_is_refused(view, bytes_left):
    x = view(torch.ones(8, 8))
    frame = gradpack.compress(x, "EXACT")
    x.untyped_storage().resize_(bytes_left)
    for call in (
        lambda: gradpack.compress(x, "EXACT"),
        lambda: gradpack.decompress(frame, x),
        lambda: gradpack.compress_into([1.0], "EXACT", x),
    ):
        with pytest.raises(gradpack.Error, match="freed"):
            call()


def test_tensors_stay_resizable():
    x, out, room = torch.ones(10), torch.zeros(10), torch.zeros(500, dtype=torch.uint8)
    gradpack.compress_into(x, "EXACT", room)
    gradpack.decompress(room, out)
    gradpack.mean([room], out)
    for tensor in (x, out, room):
        assert tensor.untyped_storage().resize_(0).nbytes() == 0


def test_a_tensor_is_lent_and_not_copied():
    x = torch.zeros(4, 6).T[1:]
    lent = elements(x)
    x += torch.arange(4)
    assert gradpack.decompress(gradpack._native.compress(lent, "NOOP", 1, 0)).tolist() == x.tolist()


@pytest.mark.filterwarnings("ignore:.*prototype")
def test_masks_and_tensors_without_plain_values_are_refused():
    masked = np.ma.masked_greater(np.float32([1, 1e20, 3]), 10)
    for message, x in [
        ("masked", masked),
        ("masked", [masked, masked]),
        ("MaskedTensor", torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))),
        ("meta", torch.ones(2, device="meta")),
        ("nested", torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])),
    ]:
        with pytest.raises(gradpack.Error, match=message):
            gradpack.compress(x, "EXACT")
    with pytest.raises(gradpack.Error, match="masked"):
        gradpack.decompress(gradpack.compress(masked.data, "EXACT"), masked)
    assert round_trip(np.ma.masked_greater([1, 2], 10)).tolist() == [1, 2]


def test_lazy_and_odd_tensors_give_their_values():
    with torch.inference_mode():
        inferred = torch.arange(3.0)
    negated = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    for x in (negated, inferred, torch.tensor(2.5), torch.ones(3, 0), torch.arange(2.0).expand(3, 2)):
        assert round_trip(x).tolist() == x.tolist()
        out = torch.zeros_like(x)
        assert torch.equal(gradpack.decompress(gradpack.compress(x, "EXACT"), out), x)


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack])
@pytest.mark.parametrize("name", [name for name in DTYPE_NAMES.values() if hasattr(torch, name)])
def test_any_dlpack_object_is_an_input(name, wrap):
    x = torch.arange(24).view(4, 6).to(getattr(torch, name))[1:, ::2].T
    try:
        x.__dlpack__()
    except (BufferError, RuntimeError):
        pytest.skip("this torch cannot export the type")
    assert gradpack.compress(wrap(x), "NOOP") == gradpack.compress(x, "NOOP")
    assert gradpack.max_compressed_size(wrap(x), "NOOP") == gradpack.max_compressed_size(x, "NOOP")


def test_dlpack_with_negative_strides_or_an_unknown_type():
    x = np.arange(12.0).reshape(3, 4)[::-1, ::-2]
    assert round_trip(OnlyDLPack(x)).tolist() == x.tolist()
    with pytest.raises(gradpack.Error, match="DLPack type 5"):
        round_trip(OnlyDLPack(np.ones(2, np.complex64)))


def test_any_buffer_is_an_input():
    for x, dtype in [
        (b"\1\2", np.uint8),
        (bytearray(b"\1\2"), np.uint8),
        (array.array("f", [1, 2]), np.float32),
        (memoryview(array.array("h", [1, 0, 2]))[::2], np.int16),
        ((ctypes.c_double * 2)(1, 2), np.float64),
    ]:
        np.testing.assert_array_equal(round_trip(x), np.array([1, 2], dtype), strict=True)


@pytest.mark.parametrize("make", [bytearray, np.zeros, torch.zeros])
def test_mean_of_a_generator_that_reuses_its_buffer(make):
    def receive():
        buffer = make(200)
        for value in (1, 3):
            gradpack.compress_into(np.float32([value]), "EXACT", buffer)
            yield buffer

    assert gradpack.mean(receive()).tolist() == [2]


def test_a_dtensor_stands_for_its_local_shard():
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    def rank(number):
        whole = torch.arange(10.0).view(5, 2)
        x = distribute_tensor(whole, init_device_mesh("cpu", (2,)), [Shard(0)])
        frame = gradpack.compress(x, "EXACT")
        assert gradpack.decompress(frame).tolist() == whole.chunk(2)[number].tolist()
        assert torch.equal(gradpack.decompress(frame, torch.zeros_like(x)).full_tensor(), whole)

    run_ranks(2, rank)
