"""The command line against numpy, safetensors, a terminal and a browser.

Run `cargo build`, then `pytest tests/interop`. GRADPACK names another binary.
"""

import base64
import json
import os
import pty
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from reader import archive

BINARY = os.environ.get("GRADPACK") or Path(__file__).parents[2] / "target/debug/gradpack"
TYPES = ["?", "u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8"]
SHAPES = [(), (0,), (3, 0), (7,), (2, 3, 4)]


def gradpack(*arguments):
    return subprocess.run([BINARY, *arguments], check=True, stdout=subprocess.PIPE).stdout


def round_trip(source, extension):
    back = source.with_name("back" + extension)
    gradpack("compress", source, "--force")
    gradpack("decompress", f"{source}.gpk", "-o", back, "--force")
    return back


def arrays(byte_order="<", order="C"):
    random = np.random.default_rng(0)
    return {
        f"{code} {shape}": np.array(random.uniform(0, 100, shape) // 1 % 50, byte_order + code, order=order)
        for code in TYPES
        for shape in SHAPES
    }


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)


@pytest.mark.parametrize(("byte_order", "order"), [("<", "C"), (">", "F")])
def test_npy_comes_back_byte_for_byte(tmp_path, byte_order, order):
    source = tmp_path / "a.npy"
    for name, array in arrays(byte_order, order).items():
        np.save(source, array)
        assert round_trip(source, ".npy").read_bytes() == source.read_bytes(), name


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions(tmp_path, version):
    array = np.arange(6.0).reshape(2, 3)
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert round_trip(tmp_path / "a.npy", ".npy").read_bytes() == (tmp_path / "a.npy").read_bytes()


def test_other_numpy_types_pass_under_a_lossy_codec(tmp_path):
    wide = np.dtype([(f"field {number}", "f4") for number in range(700)])
    others = [np.array(["a", "é"]), np.full(2000, 1 - 2j), np.array([0], "M8[s]"), np.ones(2, wide)]
    others += [np.array([{}, None]), np.ones(3, np.longdouble)]
    np.savez(tmp_path / "a.npz", *others)
    gradpack("compress", tmp_path / "a.npz", "-c", "SIGN")
    gradpack("decompress", tmp_path / "a.npz.gpk", "-o", tmp_path / "b.npz")
    assert members(tmp_path / "b.npz") == members(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["folder", "odd.safetensors", "members.npz"])
def test_the_second_reader_restores_golden_and_fresh_archives(name):
    original = Path(__file__).parents[1] / "golden/archives-v2" / name
    for data in Path(f"{original}.gpk").read_bytes(), gradpack("compress", original, "-o", "-"):
        files = archive.read_index(data).files
        assert {original / path for path in files} == {original, *original.glob("**/*")}
        for path, content in files.items():
            if isinstance(content, dict):
                assert {key: archive.joined(parts) for key, parts in content.items()} == members(
                    original / path
                )
            elif content is not None:
                assert archive.joined(content) == (original / path).read_bytes()


def test_the_second_reader_finds_shared_frames_opaque_types_and_nd4j_styles():
    def index(name):
        return archive.read_index((Path(__file__).parents[1] / f"golden/archives-v2/{name}.gpk").read_bytes())

    tensors = index("folder").tensors
    assert tensors["head"] is tensors["embed"]
    assert index("odd.safetensors").opaque == {"fp4": ("F4", [2, 4])}
    [(frame, style)] = index("model.zip").files[""]["coefficients.bin"]
    assert json.loads(style)["shape_info"][1:3] == list(frame.shape) == [2, 3]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_comes_back_and_converts(tmp_path, save):
    stored = arrays(">", "F") | {"é/層": np.ones(2)}
    save(tmp_path / "a.npz", **stored)
    assert_same(np.load(round_trip(tmp_path / "a.npz", ".npz")), stored)
    converted = safetensors.numpy.load_file(round_trip(tmp_path / "a.npz", ".safetensors"))
    assert_same({name: converted[name] for name in stored}, arrays() | {"é/層": np.ones(2)})


@pytest.mark.parametrize("metadata", [None, {"b": "1", "a": 'é"\n', "c": ""}])
def test_safetensors_comes_back_byte_for_byte_and_converts(tmp_path, metadata):
    source = tmp_path / "a.safetensors"
    safetensors.numpy.save_file(arrays(), source, metadata)
    assert round_trip(source, ".safetensors").read_bytes() == source.read_bytes()
    converted = np.load(round_trip(source, ".npz"))
    assert_same({name: converted[name] for name in arrays()}, arrays())


def test_torch_types_keep_their_values(tmp_path):
    torch = pytest.importorskip("torch")
    files = pytest.importorskip("safetensors.torch")
    values = torch.tensor([0.5, -3.0, 448.0])
    types = {"BFLOAT16": torch.bfloat16, "E4M3": torch.float8_e4m3fn, "E5M2": torch.float8_e5m2}
    source = tmp_path / "a.safetensors"
    files.save_file({name: values.to(dtype) for name, dtype in types.items()}, source)
    listed = json.loads(gradpack("inspect", source, "--json"))["tensors"]
    assert {tensor["name"]: tensor["type"] for tensor in listed} == {name: name for name in types}
    assert round_trip(source, ".safetensors").read_bytes() == source.read_bytes()


def test_newer_torch_types_come_back_and_convert(tmp_path):
    torch = pytest.importorskip("torch")
    files = pytest.importorskip("safetensors.torch")
    types = [torch.float8_e8m0fnu, torch.float4_e2m1fn_x2, torch.float8_e4m3fnuz, torch.complex64]
    stored = {str(dtype): torch.arange(32, dtype=torch.uint8).view(2, 16).view(dtype) for dtype in types}
    files.save_file(stored, tmp_path / "a.safetensors")
    assert (
        round_trip(tmp_path / "a.safetensors", "").read_bytes() == (tmp_path / "a.safetensors").read_bytes()
    )
    for name, tensor in stored.items():
        gradpack(
            "decompress", tmp_path / "a.safetensors.gpk", "--tensor", name, "-fo", tmp_path / "b.safetensors"
        )
        back = files.load_file(tmp_path / "b.safetensors")[name]
        assert back.dtype == tensor.dtype and torch.equal(back.view(torch.uint8), tensor.view(torch.uint8))


def test_a_terminal_gets_progress_and_no_binary(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(1000))
    screen, terminal = pty.openpty()
    command = [BINARY, "compress", tmp_path / "a.npy"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert subprocess.run([*command, "-o", "-"], stdout=terminal, check=False).returncode == 2
    os.close(terminal)
    assert b"of 7.94 KiB" in os.read(screen, 1 << 16)
    os.close(screen)


SORT_BY_SIZE = """<script>
const table = document.querySelector(".tensors table");
const size = [...table.querySelectorAll("button")].find((button) => button.textContent === "size");
const names = () => (size.click(), [...table.tBodies[0].rows].map((row) => row.cells[0].textContent));
const found = [names(), names(), document.images.length];
document.body.textContent = "FOUND" + btoa(JSON.stringify(found));
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_sorts_in_a_browser(tmp_path):
    hostile = "</td><img src=x>"
    sizes = {"a": 300, "b": 9, hostile: 100}
    np.savez(tmp_path / "a.npz", **{name: np.ones(size, "f4") for name, size in sizes.items()})
    page = tmp_path / "page.html"
    page.write_bytes(
        gradpack("bench", tmp_path / "a.npz", "-c", "FLOAT16", "--html", "-") + SORT_BY_SIZE.encode()
    )
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()], check=True, capture_output=True
    ).stdout
    found = json.loads(base64.b64decode(re.search(rb"FOUND([\w+/=]+)", dom)[1]))
    assert found == [["b", hostile, "a"], ["a", hostile, "b"], 0]
