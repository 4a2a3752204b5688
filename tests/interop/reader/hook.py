"""The saved state of one rank's reducer."""

import json
import re

from xxhash import xxh3_64_intdigest

from .cursor import Cursor
from .feedback import read_feedback, read_residual
from .frame import Frame


def read_hook_state(data):
    """The shapes, each tensor's powers, and the residuals by hop, tensor and first element."""
    assert Cursor(data[-8:]).uint(8) == xxh3_64_intdigest(data[:-8]), "damaged state"
    source = Cursor(data[:-8])
    assert source.take(5) == b"\x89GPH\x02"
    _owners, _steps, _seed, _loss_scale = (source.uint(width) for width in (1, 8, 8, 4))
    rank, ranks, count = (source.varint() for _ in range(3))
    assert rank < ranks
    shapes, powers, residuals = [], [], {}
    for _ in range(count):
        _type = source.uint(1)
        shapes.append(list(source.shape()))
        powers.append(source.array("f4", source.varint()))
    while source.left:
        kind, tensor, start, third = source.uint(1), *(source.varint() for _ in range(3))
        assert kind <= 2 and tensor < count
        if kind == 2:
            _paired_powers = source.array("f4", source.varint())
        else:
            residuals[kind, tensor, start] = read_residual(source, third, version=2)
    return shapes, powers, residuals


def read_hook_state_v1(state):
    """The shapes, all powers end to end, and the residuals, in balanced units, keyed as above."""
    assert state["version"] == 1
    shapes = [json.loads(shape) for shape in re.findall(r"\[[\d, ]*\]", state["settings"])]
    powers, *feedbacks = (bytes(part.numpy()) for part in state["parts"])
    residuals = {
        (2 * index // len(feedbacks), *map(int, key.split("."))): residual
        for index, saved in enumerate(feedbacks)
        for key, residual in read_feedback(saved)[1].items()
    }
    return shapes, Frame(powers).decode(), residuals
