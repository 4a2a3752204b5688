"""Tensors and trees against a base."""

import copy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import gradpack


def model(seed=0, dtype=torch.bfloat16):
    torch.manual_seed(seed)
    layers = [torch.nn.Embedding(300, 64), torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64)]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(64, 300, bias=False)).to(dtype)
    net[3].weight = net[0].weight
    return net.state_dict()


def moved(tree, rate=1e-3):
    tree = copy.deepcopy(tree)
    for tensor in tree.values():
        tensor.copy_(tensor + (rate * torch.randn(tensor.shape) if tensor.is_floating_point() else 1))
    return tree


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x.view(torch.int16).numpy()[::2]])
def test_one_tensor_in_new_memory_in_other_memory_and_in_place(view):
    first = model()
    old, new, other = (view(tree["0.weight"]) for tree in (first, moved(first), model(1)))
    frame = gradpack.compress(new, "EXACT", base=old)
    assert len(frame) < len(gradpack.compress(new, "EXACT")) / 3
    room = bytearray(gradpack.max_compressed_size(new, "EXACT", base=old))
    assert room[: gradpack.compress_into(new, "EXACT", room, base=old)] == frame
    assert gradpack.compress(gradpack.decompress(frame, base=old), "NOOP") == gradpack.compress(new, "NOOP")
    with pytest.raises(gradpack.Error, match="wrong base"):
        gradpack.decompress(frame, out=other, base=other)
    with pytest.raises(gradpack.Error, match="none was given"):
        gradpack.decompress(frame, out=old)
    assert (gradpack.decompress(frame, out=other, base=old) == new).all()
    for _retry in range(2):
        assert gradpack.decompress(frame, out=old, base=old) is old and (old == new).all()
    following = gradpack.inspect(gradpack.compress(other, "EXACT", base=new))
    assert following["base_hash"] == gradpack.inspect(frame)["result_hash"]


def test_an_output_that_overlaps_part_of_the_base_is_refused():
    memory = np.arange(101.0)
    frame = gradpack.compress(memory[:100] + 1, "EXACT", base=memory[:100])
    with pytest.raises(gradpack.Error, match="shares memory"):
        gradpack.decompress(frame, out=memory[1:], base=memory[:100])


def test_a_chain_of_100_updates_ends_bit_identical(tmp_path):
    sent, held = model(), model()
    for _ in range(100):
        new = moved(sent, 1e-4)
        gradpack.save(new, tmp_path / "update.gpk", base=sent)
        gradpack.load(tmp_path / "update.gpk", base=held, out=held)
        sent = new
    assert same(held, sent) and held["0.weight"].data_ptr() == held["3.weight"].data_ptr()


def test_an_update_in_place_makes_no_array():
    held = {"weight": np.random.default_rng(0).standard_normal(1 << 20, np.float32)}
    data = gradpack.dumps({"weight": held["weight"] + 1e-4}, base=held)
    tracemalloc.start()
    gradpack.loads(data, base=held, out=held)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < held["weight"].nbytes / 20


def test_tensors_are_matched_by_name_and_others_are_coded_whole():
    values = torch.randn(4096)
    old = {"kept": values, "shape": values, "type": values, "gone": values, "odd": values.cfloat()}
    new = {"new": values + 1, "type": values.double(), "shape": values.view(64, 64), "kept": values.clone()}
    new["odd"] = old["odd"] * 1
    data = gradpack.dumps(new, base=old)
    assert same(gradpack.loads(data, base={"kept": values, "odd": old["odd"]}), new)
    with pytest.raises(gradpack.Error, match=r'"kept".*wrong base'):
        gradpack.loads(data, base={"odd": old["odd"]})
    with pytest.raises(gradpack.Error, match=r'"(kept|odd)".*none was given'):
        gradpack.loads(data)


def test_equal_tensors_with_other_bases_each_get_their_own():
    old = {"a": torch.zeros(2000), "b": torch.zeros(2000), "c": torch.zeros(2000)}
    old["b"][7] = 1
    new = {name: torch.zeros(2000) for name in old}
    gradpack.loads(gradpack.dumps(new, base=old), base=old, out=old)
    assert same(old, new)


def test_a_lossy_sender_follows_its_receiver():
    weights, held = model(dtype=torch.float32), model(dtype=torch.float32)
    known = copy.deepcopy(held)
    for _ in range(30):
        weights = moved(weights, 0.01)
        data = gradpack.dumps(weights, "RATE:bits=3", base=known)
        for tree in known, held:
            gradpack.loads(data, base=tree, out=tree)
    assert same(held, known) and (held["0.weight"] - weights["0.weight"]).std() < 0.005


@pytest.mark.parametrize("place", ["in place", "strided", "elsewhere"])
def test_bad_input_names_the_tensor_and_changes_nothing(place):
    first = model()
    second = moved(first)
    update, following = gradpack.dumps(second, base=first), gradpack.dumps(moved(second), base=second)

    def refused(data, base, cause):
        if place == "strided":
            base["1.weight"] = base["1.weight"].T.contiguous().T
        out = model(5) if place == "elsewhere" else base
        before = copy.deepcopy(out)
        with pytest.raises(gradpack.Error, match=cause):
            gradpack.loads(data, base=base, out=out)
        assert same(out, before)

    for name in "1.weight", "2.running_var":
        flipped = model()
        flipped[name].view(torch.int16).view(-1)[-1] ^= 1
        refused(update, flipped, f'"{name}".*wrong base')
    refused(following, model(), r'tensor ".*wrong base')
    refused(update[:300], model(), r'cut short.* in tensor "0.weight"')
    refused(update[:-1], model(), r'cut short.* after tensor "2\.')
    refused(update[:300] + b"\0\1" + update[302:], model(), r'"0.weight".*checksum')


def test_the_example_ends_bit_identical():
    example = Path(__file__).parents[2] / "examples/weight_updates.py"
    assert "bit-identical" in subprocess.check_output([sys.executable, example, "--steps", "3"], text=True)
