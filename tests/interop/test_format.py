"""The format documents, through a reader that follows them, against the golden files and the library."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import reader
from reader.elements import TYPES
from test_cli import BINARY
from xxhash import xxh3_64_hexdigest

import gradpack

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/golden"
LINES = [line.split("\t") for line in (GOLDEN / "expected.txt").read_text("utf-8").splitlines()]
EXPECTED = {(file, rest[0]): (digest, rest[1]) for digest, file, *rest in LINES if rest != ["bytes"]}
FILES = sorted({file for file, _ in EXPECTED})


def expected(file):
    return {name: record for (owner, name), record in EXPECTED.items() if owner == file}


def digest(tensor, lossy):
    elements = tensor.reshape(-1, 1).view("u1").copy()
    if lossy:
        with np.errstate(invalid="ignore"):
            elements[np.isnan(tensor).ravel()] = 0xFF
    return xxh3_64_hexdigest(elements.tobytes())


def record(frame):
    tensor = frame.decode()
    return digest(tensor, frame.lossy), f"{frame.kind} {list(tensor.shape)}"


@pytest.mark.parametrize("file", [file for file in FILES if file.endswith(".gpk")])
def test_frames_decode_to_the_recorded_values(file):
    frames = reader.read_archive((GOLDEN / file).read_bytes())
    assert {name: record(frame) for name, frame in frames.items()} == expected(file)


@pytest.mark.parametrize("file", [file for file in FILES if file.endswith(".gps")])
def test_feedback_states_hold_the_recorded_residuals(file):
    steps, residuals = reader.read_feedback((GOLDEN / file).read_bytes())
    what = f"residual after {steps} steps"
    assert {key: (xxh3_64_hexdigest(it.tobytes()), what) for key, it in residuals.items()} == expected(file)


def test_the_example_in_the_document_decodes():
    listing = (ROOT / "docs/format.md").read_text("utf-8").split("### An example")[1].split("```")[1]
    frame = reader.Frame(bytes.fromhex("".join(re.findall(r"^((?:[0-9A-F]{2} )+)", listing, re.MULTILINE))))
    assert (frame.codec, frame.kind, frame.decode().tolist()) == ("FLOAT16", "FLOAT", [1, -2])


def fresh_tensor(random, dtype):
    """Noise with a scale for each row and column, in a random size and with some of it made awkward."""
    rows, columns = random.integers(1, 120, 2)
    scales = np.exp2(random.normal(size=(rows, 1)) + random.normal(size=columns) + random.integers(-12, 8))
    values = random.normal(size=(rows, columns)) * scales
    values[random.random(values.shape) < random.choice([0, 0, 0.02, 0.9])] = 0
    values.flat[0] = random.choice([1, 1, 1, -0.0, 1e30, np.inf, np.nan])
    with np.errstate(all="ignore"):
        return values.astype(dtype)


@pytest.mark.parametrize("kind", TYPES)
def test_fresh_frames_decode_as_the_library_decodes_them(kind):
    random = np.random.default_rng(list(TYPES).index(kind))
    codecs = json.loads(subprocess.check_output([BINARY, "codecs", "--json"]))["codecs"]
    for example in (example for codec in codecs if kind in codec["types"] for example in codec["examples"]):
        frame = bytes(gradpack.compress(fresh_tensor(random, TYPES[kind]), example))
        ours = reader.Frame(frame)
        assert digest(ours.decode(), ours.lossy) == digest(gradpack.decompress(frame), ours.lossy), example


@pytest.mark.parametrize("kind", ["FLOAT", "FLOAT16", "BFLOAT16"])
def test_an_embedding_with_zeros_and_rows_of_one_exponent_decodes(kind):
    random = np.random.default_rng(1)
    leaning = random.normal(size=(400, 192)) + random.choice([-1.5, 1.5], 192)
    values = leaning * np.exp2(random.integers(-6, -3, 192))
    values[:100] = np.copysign(1 + random.random((100, 192)) / 2, leaning[:100])
    values[60:200, ::17] = 0
    values = values.astype(TYPES[kind])
    frame = bytes(gradpack.compress(values, "EXACT:mode=small"))
    assert reader.Frame(frame).decode().tobytes() == values.tobytes()
