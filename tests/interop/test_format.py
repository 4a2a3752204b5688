"""The format documents, through a reader that follows them, against the golden files."""

import re
from pathlib import Path

import numpy as np
import pytest
import reader
from xxhash import xxh3_64_hexdigest

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/golden"
LINES = [line.split("\t") for line in (GOLDEN / "expected.txt").read_text("utf-8").splitlines()]
EXPECTED = {(file, rest[0]): (digest, rest[1]) for digest, file, *rest in LINES if rest != ["bytes"]}
FILES = sorted({file for file, _ in EXPECTED})


def expected(file):
    return {name: record for (owner, name), record in EXPECTED.items() if owner == file}


def record(frame):
    tensor = frame.decode()
    elements = tensor.reshape(-1, 1).view("u1").copy()
    if frame.lossy:
        with np.errstate(invalid="ignore"):
            elements[np.isnan(tensor).ravel()] = 0xFF
    return xxh3_64_hexdigest(elements.tobytes()), f"{frame.kind} {list(tensor.shape)}"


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
