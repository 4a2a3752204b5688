"""The golden tree, through the reader that follows the format page and through the library."""

import io
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from reader.tree import read_tree
from trees import assert_same, golden_tree, noise

import gradpack

GOLDEN = (Path(__file__).parents[1] / "golden/trees/v1.gpk").read_bytes()


def test_the_library_reads_the_golden():
    tree = gradpack.loads(GOLDEN)
    assert_same(tree, golden_tree())
    assert tree["model"]["tied"] is tree["model"]["weight"]


@pytest.mark.parametrize("fresh", [False, True])
def test_the_reader_reads_the_golden_and_what_is_written_today(fresh):
    tree, expected = read_tree(gradpack.dumps(golden_tree()) if fresh else GOLDEN), golden_tree()
    for key in ("numpy", "clash", "numbers", "text", "containers"):
        assert_same(tree[key], expected[key])
    for name, tensor in expected["model"].items():
        expected["model"][name] = tensor.numpy()
    assert_same(tree["model"], expected["model"])
    weight = tree["model"]["tied"]
    assert weight is tree["model"]["weight"]
    assert_same(tree["leaves"], [weight.astype(ml_dtypes.bfloat16), weight + 1])
    assert_same(tree["sparse"], ("sparse_coo", [4], False, np.int64([[0, 2]]), np.float32([1, 2])))
    assert tree["torch"] == [("size", 2, 3), ("dtype", "float16"), ("device", "cuda:1")]
    pair, wide_pair, scales, words = tree["opaque"]
    assert (pair, scales) == (("C64", [1], np.float32([1, 2]).tobytes()), ("F8_E8M0", [2], bytes([126, 129])))
    assert [np.load(io.BytesIO(it[2])).tolist() for it in (wide_pair, words)] == [[3j], ["a", "bc"]]


def test_the_reader_takes_the_lossless_frame_of_a_tied_tensor():
    x = noise(64, 64).numpy()
    assert_same(read_tree(gradpack.dumps([x, x], {"0": "SIGN"})), [x, x])
