"""Descriptions that are damaged behind a valid checksum give a tree or `gradpack.Error`, and run nothing."""

import io
import json
import random
import sys

import numpy as np
import pytest
from trees import golden_tree

import gradpack
from gradpack import _description, _native, _stored
from gradpack._arrays import elements

ODD = [
    None,
    True,
    -1,
    0,
    1,
    5,
    2**63,
    1.5,
    "",
    "O",
    "|O8",
    "<f4",
    "<M8[x]",
    "<i0",
    "00",
    "f" * 16,
    [],
    {},
    [[]],
]
ODD += [*_description.KINDS, *_description.SEQUENCES, *_description.MAPPINGS, *_stored.OPAQUE_NAMES]
ODD += ["tensor", "parameter", "scalar", "int", "float", "complex", "size", "dtype", "device", "quantized"]


def archive(description, tensors=()):
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    named = [(str(at), *tensor) for at, tensor in enumerate(tensors)]
    return _native.save(None, ("tree", text), named, [("*", "NOOP")], 1, None)


def of_root(root, kinds=()):
    return {"version": 1, "tensors": kinds, "tree": root}


def lists_in(node):
    if isinstance(node, list) and node:
        yield node
        for item in node:
            yield from lists_in(item)


def loads_or_refuses(data):
    try:
        gradpack.loads(data, threads=1)
    except gradpack.Error:
        return False
    return True


@pytest.mark.filterwarnings("ignore")
def test_random_damage_to_nodes_kinds_and_types():
    rng, described = random.Random(0), _description.Writer(golden_tree())
    stored, outcomes = [_stored.store(array) for array in described.arrays], set()
    for _ in range(2000):
        description, tensors = json.loads(described.text), list(stored)
        lists = [*lists_in(description["tree"]), *[description["tensors"]] * 8]
        for _ in range(rng.randint(1, 2)):
            target, new = rng.choice(lists), json.loads(json.dumps(rng.choice(rng.choice([ODD, ODD, lists]))))
            at = rng.randrange(len(target) + 1)
            target[at : at + (rng.random() < 0.8)] = [new] * (rng.random() < 0.9)
        if rng.random() < 0.3:
            shape = rng.choices([0, 1, 2, 3, 2**62], k=rng.randrange(4))
            opaque = rng.choice([*_stored.OPAQUE_DTYPES, "npy", "F6_E2M3"]), shape
            tensors[rng.randrange(len(tensors))] = rng.choice(stored)[0], opaque
        outcomes.add(loads_or_refuses(archive(description, tensors)))
    assert outcomes == {True, False}


@pytest.mark.filterwarnings("ignore")
def test_random_damage_to_text_and_to_an_npy_header():
    rng, file = random.Random(0), io.BytesIO()
    np.save(file, np.zeros(3, "U2,i4"))
    parts = json.dumps(of_root(["list", ["tensor", 0], ["int", "ff"]], ["numpy"])).encode(), file.getvalue()
    outcomes = set()
    for _ in range(1000):
        text, npy = damaged = [bytearray(part) for part in parts]
        target = rng.choice(damaged)
        target[rng.randrange(len(target))] = rng.choice(b"\0\xff\"'[](){},:-09O ")
        outcomes.add(loads_or_refuses(archive(bytes(text), [(elements(npy), ("npy", []))])))
    assert outcomes == {True, False}


def test_deep_nesting_and_later_versions_are_refused():
    for message, description in [
        ("damaged", b"[" * 1_000_000),
        ("limit of 64", b'{"version":1,"tensors":[],"tree":' + b'["list",' * 99 + b"0" + b"]" * 99 + b"}"),
        ("version 2", {"version": 2}),
    ]:
        with pytest.raises(gradpack.Error, match=message):
            gradpack.loads(archive(description))


def test_nothing_in_a_file_is_unpickled_or_imported():
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    before = set(sys.modules)
    for data in [
        archive(of_root(["tensor", 0], ["numpy"]), [(elements(pickled.getvalue()), ("npy", []))]),
        archive(of_root(["scalar", "|O8", "41" * 8])),
        archive(of_root(["dtype", "onnx"])),
        archive(of_root(["this"])),
    ]:
        assert not loads_or_refuses(data)
    assert set(sys.modules) == before
