"""The saved state of one rank's reducer."""

import json
import re

from .feedback import read_feedback
from .frame import Frame


def read_hook_state(state):
    """The shapes, the powers, and the residuals of own gradients and of owned means."""
    assert state["version"] == 1
    shapes = [json.loads(shape) for shape in re.findall(r"\[[\d, ]*\]", state["settings"])]
    powers, *feedbacks = (bytes(part.numpy()) for part in state["parts"])
    runs = feedbacks[: len(feedbacks) // 2], feedbacks[len(feedbacks) // 2 :]
    own, owned = ({k: r for saved in run for k, r in read_feedback(saved)[1].items()} for run in runs)
    return shapes, Frame(powers).decode(), own, owned
