"""Trees to test with, and a strict comparison of two."""

import struct
from collections import Counter, OrderedDict

import ml_dtypes
import numpy as np
import torch


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def raw(x):
    if isinstance(x, torch.Tensor):
        packed = torch.empty(x.shape, dtype=x.dtype).copy_(x.detach())
        return packed.reshape(-1).view(torch.uint8).numpy().tobytes()
    return x.tobytes()


def assert_same(a, b):
    """Types, order and bits."""
    assert type(a) is type(b)
    if isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
        assert_same(getattr(a, "_metadata", None), getattr(b, "_metadata", None))
    elif isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    elif isinstance(a, torch.Tensor) and a.is_sparse:
        assert_same(*([x.shape, x.is_coalesced(), x._indices(), x._values()] for x in (a, b)))
    elif isinstance(a, torch.Tensor) and a.is_quantized:
        assert_same(*([x.dtype, x.int_repr(), x.dequantize()] for x in (a, b)))
    elif isinstance(a, torch.Tensor | np.ndarray | np.generic):
        assert (a.dtype, a.shape, raw(a)) == (b.dtype, b.shape, raw(b))
        assert getattr(a, "requires_grad", None) == getattr(b, "requires_grad", None)
    elif isinstance(a, float):
        assert struct.pack("d", a) == struct.pack("d", b)
    else:
        assert a == b


def golden_tree():
    """What tests/golden/trees/v1.gpk holds: every kind of tensor, and every node but `quantized`."""
    weight = torch.arange(12.0).reshape(3, 4)
    model = OrderedDict(weight=weight, tied=weight.detach(), steps=torch.tensor(7))
    model._metadata = OrderedDict({"": {"version": 1}})
    return {
        "model": model,
        "leaves": [torch.nn.Parameter(weight.bfloat16()), (weight + 1).requires_grad_()],
        "opaque": [
            torch.tensor([1 + 2j], dtype=torch.complex64),
            torch.tensor([3j], dtype=torch.complex128),
            np.array([0.5, 4], ml_dtypes.float8_e8m0fnu),
            np.array(["a", "bc"]),
        ],
        "numpy": (
            np.arange(3, dtype=">i4"),
            np.float32(1.5),
            ml_dtypes.bfloat16(2),
            np.datetime64("2020-01"),
        ),
        "sparse": torch.sparse_coo_tensor([[0, 2]], [1.0, 2.0], (4,), check_invariants=True),
        "clash": {0: np.zeros(1), "0": np.ones(1)},
        "numbers": [1, 1.0, -0.0, -(2**70), float("-inf"), float("nan"), 1 - 2j, True, None],
        "text": ["é\n", b"\0\xff", bytearray(b"a"), b"long" * 300],
        "containers": [Counter({3: 2}), {1, 2}, {(1, "a"): frozenset([None])}, [], (), {}],
        "torch": [torch.Size([2, 3]), torch.float16, torch.device("cuda:1")],
    }
