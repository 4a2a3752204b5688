"""Whole trees: what comes back, and what is refused."""

import collections
import copy
import os
import signal
import subprocess
import sys
import tracemalloc
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed as dist
from trees import assert_same, golden_tree, noise, raw

import gradpack


def round_trip(tree, codec="EXACT"):
    return gradpack.loads(gradpack.dumps(tree, codec))


def network():
    layers = torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 64)
    layers[2].weight = layers[0].weight
    return torch.nn.Sequential(*layers)


def step(model, optimizer):
    optimizer.zero_grad()
    model(noise(8, 64)).square().mean().backward()
    optimizer.step()


def test_every_kind_of_value_comes_back(tmp_path):
    gradpack.save(golden_tree(), tmp_path / "a.gpk")
    assert_same(gradpack.load(tmp_path / "a.gpk"), golden_tree())
    assert (tmp_path / "a.gpk").read_bytes() == gradpack.dumps(golden_tree(), threads=1)


@pytest.mark.parametrize(
    "tree",
    [
        None,
        10**5000,
        "\udcff",
        {},
        np.ones(2),
        {"\udcff": np.ones(1)},
        {b"k" * 2000: 1, np.int64(3): np.ones(1)},
    ],
    ids=lambda tree: type(tree).__name__,
)
def test_any_value_may_be_the_root_or_a_key(tree):
    assert_same(round_trip(tree), tree)


def test_other_containers_come_back_as_their_base():
    pair = collections.namedtuple("Pair", "a b")(1, 2)
    assert_same(round_trip(collections.defaultdict(list, x=pair)), {"x": (1, 2)})


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Adafactor", "NAdam"])
def test_a_restored_run_continues_bit_for_bit(name):
    def start():
        model = network()
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01)
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 2])

    first, second = start(), start()
    step(*first[:2])
    states = [part.state_dict() for part in first]
    assert_same(loaded := round_trip(states), states)
    for part, state in zip(second, loaded, strict=True):
        part.load_state_dict(state)
    step(*first[:2]), step(*second[:2])
    assert_same(first[0].state_dict(), second[0].state_dict())


TORCH_TYPES = (
    "bool uint16 int64 bfloat16 float64 complex32 complex64 complex128 float8_e4m3fn float8_e5m2fnuz"
)
NUMPY_TYPES = ["?", ">u2", ">f8", "g", "c8", ">c8", "c16", "S3", ">U1", "M8[s]", "u1,>f4"]
NUMPY_TYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e3m4, ml_dtypes.float8_e8m0fnu, ml_dtypes.int4]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", [*TORCH_TYPES.split(), "float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_every_torch_type_in_any_layout(name):
    if (dtype := getattr(torch, name, None)) is None:
        pytest.skip(f"this torch has no {name}")
    x = (torch.arange(12 * dtype.itemsize) % 3 == 0).to(torch.uint8).view(dtype).reshape(3, 4)
    tree = [x, x.T, x[1:, ::2], x[:0], x[0, 0] if name != "float4_e2m1fn_x2" else x[0]]
    assert_same(round_trip(tree, "RATE:bits=2"), tree)
    out = [torch.empty_like(it) for it in tree]
    gradpack.loads(gradpack.dumps(tree), out=out)
    assert_same(out, tree)


@pytest.mark.parametrize("dtype", NUMPY_TYPES, ids=str)
def test_every_numpy_type_in_any_layout(dtype):
    x = np.arange(1, 13).astype(dtype).reshape(3, 4)
    tree = [x, x.T, x[::-1, ::2], x[:0], x[0, 0, ...]]
    assert_same(round_trip(tree, "RATE:bits=2"), tree)
    out = [np.zeros_like(it) for it in tree]
    gradpack.loads(gradpack.dumps(tree), out=out)
    assert_same(out, tree)


def test_lazy_tensors_give_their_values():
    z = torch.complex(noise(5), noise(5, seed=1))
    tree = [z, z.conj(), z.imag, z.conj().imag, noise(1).expand(3)]
    assert_same(round_trip(tree), tree)


def test_quantized_tensors_come_back():
    with warnings.catch_warnings(action="ignore"):
        scales, zero_points = torch.tensor([0.1, 0.2]).double(), torch.tensor([0, 3])
        tree = [
            torch.quantize_per_tensor(noise(2, 3), 0.1, 2, torch.quint8),
            torch.quantize_per_channel(noise(2, 3), scales, zero_points, 0, torch.qint8),
        ]
        assert_same(round_trip(tree), tree)


@pytest.mark.parametrize("wrap", [torch.Tensor.detach, torch.Tensor.numpy])
def test_tied_tensors_are_stored_once_and_stay_tied_and_equal_ones_do_not(wrap):
    x = noise(100, 100)
    data = gradpack.dumps({"a": wrap(x), "tied": wrap(x), "equal": wrap(x.clone())})
    assert len(data) < len(gradpack.dumps(wrap(x))) + 100
    tree = gradpack.loads(data)
    tree["a"][0, 0] = 99
    assert (tree["tied"][0, 0], tree["equal"][0, 0]) == (99, x[0, 0])


def test_a_dtensor_stands_for_its_local_shard():
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        x, out = (
            DTensor.from_local(noise(4, 3, seed=it), DeviceMesh("cpu", [0]), [Shard(0)]) for it in (0, 1)
        )
        assert_same(round_trip([x]), [noise(4, 3)])
        assert gradpack.loads(gradpack.dumps([x]), out=[out])[0] is out
        assert_same(out.to_local(), noise(4, 3))
    finally:
        dist.destroy_process_group()


def test_a_lossy_codec_spares_what_cannot_bear_it():
    mask = noise(64, 64).masked_fill(noise(64, 64) > 1, -torch.inf)
    spared = {"bias": noise(64), "variance": noise(64, 64).abs(), "mask": mask, "ids": torch.arange(5000)}
    tree = round_trip(spared | {"weight": noise(64, 64)}, "RATE:bits=4")
    assert 0 < (tree.pop("weight") - noise(64, 64)).std() < 0.3
    assert_same(tree, spared)


def test_patterns_choose_codecs_by_dotted_name():
    tree = {"head": [noise(64, 64)], "body": {0: noise(64, 64, seed=1), "bias": noise(64)}}
    loaded = round_trip(tree, {"*": "BFLOAT16", "head.*": "EXACT", "*.bias": "BFLOAT16"})
    assert_same(loaded["head"], tree["head"])
    assert_same(loaded["body"], {key: x.bfloat16().float() for key, x in tree["body"].items()})
    with pytest.raises(gradpack.Error, match="haed"):
        gradpack.dumps(tree, {"*": "BFLOAT16", "haed.*": "EXACT"})


@pytest.mark.parametrize("exact", ["a", "b"])
def test_a_tied_tensor_is_exact_if_one_of_its_names_is(exact):
    tree = round_trip(dict.fromkeys("ab", noise(64, 64)), {"*": "SIGN", exact: "EXACT"})
    assert tree["a"] is tree["b"] and torch.equal(tree["a"], noise(64, 64))


def test_a_seed_repeats():
    first, second, third = (gradpack.dumps(noise(64, 64), "RANDK:ratio=0.1", seed=it) for it in (1, 1, None))
    assert first == second != third


def test_framework_sets_the_kind_of_every_tensor():
    data = gradpack.dumps([torch.nn.Parameter(torch.ones(2).bfloat16()), np.ones(2, ">f4")])
    assert_same(gradpack.loads(data, framework="numpy"), [np.ones(2, ml_dtypes.bfloat16), np.ones(2, "f4")])
    assert_same(gradpack.loads(data, framework="torch")[1], torch.ones(2))
    with pytest.raises(gradpack.Error, match="'pt'"):
        gradpack.loads(data, framework="pt")


def test_out_fills_a_model_and_loads_anew_what_is_under_none():
    model, other = network(), network()
    saved = {"model": model.state_dict(), "rest": {"x": noise(3), "epoch": 4}}
    out = {"rest": None, "model": other.state_dict(keep_vars=True)}
    version = other[0].weight._version
    tree = gradpack.loads(gradpack.dumps(saved), out=out)
    assert tree["model"]["0.weight"] is other[0].weight and other[0].weight._version > version
    assert_same([other.state_dict(), tree["rest"]], list(saved.values()))


def test_out_may_hold_views_of_one_storage_and_more_names_of_a_tied_tensor():
    def views(flat):
        return {"all": flat, "front": flat[:4], "rest": flat[3:], "columns": flat.view(2, 4).T}

    out = views(torch.zeros(8))
    gradpack.loads(gradpack.dumps(views(noise(8))), out=out | {"again": out["all"].detach()})
    assert_same(out, views(noise(8)))


def test_out_holds_no_second_copy():
    tree = [noise(500, 500, seed=it).numpy() for it in range(4)]
    data, out = gradpack.dumps(tree), [np.zeros_like(x) for x in tree]
    tracemalloc.start()
    gradpack.loads(data, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000
    assert_same(out, tree)


def test_out_is_unchanged_after_any_refusal():
    data = gradpack.dumps({"a": noise(900), "b": noise(900, seed=1)}, "NOOP")
    a, b = torch.zeros(900), torch.zeros(900)
    damaged = bytearray(data)
    damaged[data.index(raw(noise(900, seed=1))) + 50] ^= 1
    for message, archive, out in [
        ('"b".*checksum', damaged, {"a": a, "b": b}),
        ("lacks the tensor 'b'", data, {"a": a}),
        ("'c', which the archive lacks", data, {"a": a, "b": b, "c": torch.zeros(1)}),
        (r"'b'.*float32 \[900\], but out is float32 \[30, 30\]", data, {"a": a, "b": b.view(30, 30)}),
        ("'b'.*int32", data, {"a": a, "b": b.view(torch.int32)}),
        ("'b'.*read-only", data, {"a": a, "b": np.broadcast_to(np.float32(0), 900)}),
        ("'b'.*expanded", data, {"a": a, "b": b[:1].expand(900)}),
        ("'b'.*meta", data, {"a": a, "b": b.to("meta")}),
        ("'b'.*tied to 'a'", data, {"a": a, "b": a}),
    ]:
        with pytest.raises(gradpack.Error, match=message):
            gradpack.loads(archive, out=out)
        assert not a.any() and not b.any()
    with pytest.raises(gradpack.Error, match="shares memory with the archive"):
        gradpack.loads(own := bytearray(data), out={"a": np.frombuffer(own, "f4", 900), "b": b})


def test_what_cannot_be_stored_is_refused_by_key_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "a.gpk").write_bytes(b"old")
    loop = []
    loop.append(loop)
    for message, value in [
        ("type function", copy.copy),
        ("type type", np.ndarray),
        ("type Linear", torch.nn.Linear(1, 1)),
        ("type object", np.array([None])),
        ("masked", np.ma.masked_equal([1, 2], 1)),
        ("meta", torch.empty(2, device="meta")),
        ("as a key", {torch.ones(1): 1}),
        ("holds itself", loop),
    ]:
        with pytest.raises(gradpack.Error, match=rf"\['state'\]\[1\].*{message}"):
            gradpack.save({"state": [noise(9), value]}, path)
    with pytest.raises(gradpack.Error, match="FLOAT61"):
        gradpack.save(noise(9), path, "FLOAT61")
    assert os.listdir(tmp_path) == ["a.gpk"] and path.read_bytes() == b"old"


def test_a_missing_file_or_folder_is_an_os_error(tmp_path):
    for call in (gradpack.load, lambda path: gradpack.save(1, path)):
        with pytest.raises(FileNotFoundError, match="absent"):
            call(tmp_path / "absent/a.gpk")


def test_nesting_has_a_limit():
    tree = 1j
    for _ in range(64):
        tree = [tree]
    assert round_trip(tree) == tree
    with pytest.raises(gradpack.Error, match="limit of 64"):
        gradpack.dumps([tree])


def test_the_size_limit_holds_for_the_total():
    data = gradpack.dumps([np.zeros(1000, np.uint8) for _ in range(3)])
    assert len(gradpack.loads(data, max_bytes=3000)) == 3
    with pytest.raises(gradpack.Error, match=r"3000 bytes in all.*max_bytes"):
        gradpack.loads(data, max_bytes=2999)


def test_a_signal_stops_a_save_and_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.gpk").write_bytes(b"old")
    x = noise(1 << 20).numpy()

    def stop_once_writing(*_):
        if len(os.listdir(tmp_path)) > 1:
            raise TimeoutError

    previous = signal.signal(signal.SIGALRM, stop_once_writing)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        with pytest.raises(TimeoutError):
            gradpack.save([x[start:] for start in range(200)], path, "GZIP", threads=1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert os.listdir(tmp_path) == ["a.gpk"] and path.read_bytes() == b"old"


def test_numpy_trees_load_neither_torch_nor_ml_dtypes():
    code = "import sys, gradpack, numpy as np\n"
    code += (
        "gradpack.loads(gradpack.dumps([np.ones(2), np.float32(1), np.ones(2, 'c8')])), gradpack.codecs()\n"
    )
    code += "sys.exit('torch' in sys.modules or 'ml_dtypes' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
