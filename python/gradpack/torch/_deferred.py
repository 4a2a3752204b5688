"""What `register` returns while no gradient is sent: before a trainer starts, or in a job of one process."""

from collections.abc import Mapping
from typing import Any, cast

from gradpack.torch import _state
from gradpack.torch._exchange import build
from gradpack.torch._group import HOST
from gradpack.torch._options import Options, for_gradients
from gradpack.torch._plan import Plan
from gradpack.torch._reducer import GradientReducer, Reducer, Stats

# Enough of a model to find what is wrong with a descriptor or an option.
SAMPLE = Plan([("FLOAT", (64, 64))], [(64, 64)])


class DeferredReducer(GradientReducer):
    """Stands for the reducer of a model that is not wrapped yet, and keeps a loaded state for it."""

    def __init__(self, codec: str, options: Options) -> None:
        self.codec, self.options = codec, options
        self._idle = cast(Stats, build(SAMPLE, codec, for_gradients(options), HOST, True, 0, 1).stats())
        self._inner: Reducer | None = None
        self._loaded: Mapping[str, Any] | None = None

    def stats(self) -> Stats:
        if self._inner:
            return self._inner.stats()
        return self._idle | {"exchange": "none", "last_step_sent_bytes": 0}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._inner:
            self._inner.load_state_dict(state)
        else:
            # Only this rank's entry is kept, of a state that may hold every rank's.
            self._loaded = state if _state.is_v1(state) else _state.joined([_state.entry_of(state)])

    def state_dict(self) -> dict[str, Any]:
        return dict(self._loaded) if self._loaded and _state.is_v1(self._loaded) else super().state_dict()

    def _attach(self, inner: Reducer | None) -> None:
        self._inner = inner
        if inner and self._loaded:
            state, self._loaded = self._loaded, None
            inner.load_state_dict(state)

    def _entry(self) -> _state.Entry | None:
        if self._inner:
            return self._inner._entry()
        return _state.entry_of(self._loaded) if self._loaded and not _state.is_v1(self._loaded) else None

    def __getstate__(self) -> dict[str, Any]:
        """A trainer that spawns its ranks pickles itself. Connections stay behind."""
        return self.__dict__ | {"_inner": None}
