"""A second decoder, written from docs/format.md and docs/format/ alone. Bad input raises an error."""

from .archive import read_archive
from .feedback import read_feedback
from .frame import Frame
from .hook import read_hook_state, read_hook_state_v1

__all__ = ["Frame", "read_archive", "read_feedback", "read_hook_state", "read_hook_state_v1"]
