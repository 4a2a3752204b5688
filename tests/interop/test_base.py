"""docs/format/base.md, through a reader that follows it, against the golden updates and the library."""

from pathlib import Path

import numpy as np
import pytest
import reader
from reader.base import tensor_hash
from reader.elements import TYPES

import gradpack

GOLDEN = Path(__file__).parents[1] / "golden/updates"


@pytest.mark.parametrize("path", sorted(GOLDEN.iterdir()), ids=lambda path: path.name)
def test_golden_updates_give_the_results_that_they_name(path):
    frames = reader.read_archive(path.read_bytes())
    for name in (name for name in frames if not name.endswith(" base")):
        result = frames[name].decode(frames[f"{name} base"].decode())
        assert tensor_hash(result.ravel()) == frames[name].result_hash, name


@pytest.mark.parametrize("kind", TYPES)
def test_fresh_updates_decode_as_the_library_decodes_them(kind):
    random = np.random.default_rng(list(TYPES).index(kind))
    is_float = "INT" not in kind and kind != "BOOL"
    for codec in ["EXACT", "RATE:bits=2", "TOPK:ratio=0.1+ZSTD"][: 3 if is_float else 1]:
        for rate in [1e-3, 0.1, 10]:
            values = np.abs(random.normal(size=random.integers(1, 70, 2)) * 3)
            moved = np.abs(values + rate * random.normal(size=values.shape))
            with np.errstate(all="ignore"):
                old, new = values.astype(TYPES[kind]), moved.astype(TYPES[kind])
            frame = bytes(gradpack.compress(new, codec, base=old))
            assert reader.Frame(frame).decode(old).tobytes() == gradpack.decompress(frame, base=old).tobytes()
