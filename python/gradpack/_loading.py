"""An open archive to a tree, in new memory or in the caller's."""

import contextlib
import hashlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpack import _description, _names, _stored
from gradpack._arrays import Array, assign, dtype_name, elements, is_packed, is_torch, mark_changed
from gradpack._native import Archive, Error
from gradpack._stored import Layout


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as cause:
        raise Error(f"tensor {name!r}: {cause}") from cause


def framework_of(x: Array) -> str:
    return "torch" if is_torch(x) else "numpy"


class Loading:
    """One call of `load`. Tensors go by their positions in the archive."""

    def __init__(self, archive: Archive, framework: str | None) -> None:
        if framework not in (None, "numpy", "torch"):
            raise Error(f'framework must be "numpy" or "torch", not {framework!r}')
        self.archive, self.names = archive, archive.names()
        source_format, metadata = archive.source()
        kinds: Sequence[_description.Kind]
        if source_format == _description.SOURCE_FORMAT:
            kinds, self.root = _description.parse(metadata, len(self.names))
        else:
            kinds = ["numpy"] * len(self.names)
            self.root = ["dict", *(it for at, name in enumerate(self.names) for it in (name, ["tensor", at]))]
        # For each tensor, the one whose frame it is decoded from.
        self.sources = self._tie([kind if isinstance(kind, int) else at for at, kind in enumerate(kinds)])
        own = [str(kinds[kind] if isinstance(kind, int) else kind) for kind in kinds]
        self.kinds = [framework if framework and kind != "bytes" else kind for kind in own]
        distinct = list(dict.fromkeys(self.sources))
        self.layouts = dict(zip(distinct, itertools.starmap(Layout, archive.layouts(distinct)), strict=True))

    def _tie(self, firsts: list[int]) -> list[int]:
        """Where patterns gave tied names different codecs, a name that was to be exact must be so."""
        exact = {
            first: at
            for at, first in enumerate(firsts)
            if at != first and self.archive.is_lossy(first) and not self.archive.is_lossy(at)
        }
        return [exact.get(first, first) for first in firsts]

    def tree(self, out: object) -> Any:
        """Nothing in `out` changes until all has been checked."""
        given = {} if out is None else self._match(out)
        arrays = {self.sources[at]: array for at, array in given.items()}
        new = [source for source in self.layouts if source not in arrays]
        for source, decoded in zip(new, self._decode(new), strict=True):
            arrays[source] = self._restore(source, decoded, self.kinds[source])
        listed = [given.get(at, arrays[source]) for at, source in enumerate(self.sources)]
        filled = {self.sources[at] for at in given}
        tree = _description.rebuild(
            self.root, listed, {at for at, it in enumerate(self.sources) if it in filled}
        )
        if given:
            self._fill(given)
        return tree

    def _decode(self, sources: list[int]) -> list[NDArray[Any]]:
        rooms = []
        for source in sources:
            with about(self.names[source]):
                rooms.append(self.layouts[source].zeros())
        self.archive.load_into(
            [(source, elements(room)) for source, room in zip(sources, rooms, strict=True)]
        )
        return rooms

    def _restore(self, source: int, decoded: NDArray[Any], kind: str) -> Any:
        with about(self.names[source]):
            return _stored.restore(decoded, self.layouts[source], kind)

    def _load_like(self, source: int, out: Array) -> Any:
        return self._restore(source, self._decode([source])[0], framework_of(out))

    def _match(self, out: object) -> dict[int, Array]:
        """The tensors of `out` by position. It may lack only tied ones, and those under a None."""
        leaves = list(_names.leaves(out))
        found = [(path, leaf) for path, leaf in leaves if _stored.is_array(leaf)]
        positions = {name: at for at, name in enumerate(self.names) if self.kinds[at] != "bytes"}
        given, unknown = {}, {}
        for name, (_, leaf) in zip(_names.names([path for path, _ in found]), found, strict=True):
            with about(name):
                if not (is_torch(leaf) or isinstance(leaf, np.ndarray)):
                    raise Error(f"out must hold numpy arrays or torch tensors, not {type(leaf).__name__}")
                if name in positions:
                    given[positions[name]] = leaf
                else:
                    unknown[name] = _stored.identity(_stored.values(leaf))
        if unknown:
            # A safetensors file has only one of the names of a tied tensor.
            memories = {_stored.identity(_stored.values(leaf)) for leaf in given.values()}
            for name, memory in unknown.items():
                if memory not in memories:
                    raise Error(f"out has a tensor {name!r}, which the archive lacks")
        filled = {self.sources[at] for at in given}
        left_out = {_names.dotted(path) for path, leaf in leaves if leaf is None}
        for name, at in positions.items():
            branches = itertools.accumulate(name.split("."), "{}.{}".format)
            if self.sources[at] not in filled and left_out.isdisjoint(branches):
                raise Error(f"out lacks the tensor {name!r}; put None there, or above it, to load it anew")
        return given

    def _fill(self, given: dict[int, Array]) -> None:
        direct, indirect = [], []
        # The first position that each piece of memory was given for.
        firsts: dict[Hashable, int] = {}
        for at, out in given.items():
            source = self.sources[at]
            with about(self.names[at]):
                target = _stored.values(out)
                self._check_fit(source, target)
                first = firsts.setdefault(_stored.identity(target), at)
                if first != at:
                    self._check_equal(self.sources[first], source)
                elif is_packed(target) and not self.layouts[source].is_npy:
                    direct.append((source, elements(_stored.as_integers(target))))
                else:
                    indirect.append((source, target))
        self.archive.verify([source for source, _ in direct + indirect])
        for out in given.values():
            mark_changed(out)
        self.archive.load_into(direct)
        for source, target in indirect:
            assign(target, self._load_like(source, target))

    def _check_fit(self, source: int, out: Any) -> None:
        if self.layouts[source].is_npy:
            array = self._load_like(source, out)
            dtype, shape = array.dtype, tuple(array.shape)
            fits = dtype == out.dtype if is_torch(out) else np.can_cast(dtype, out.dtype, "equiv")
        else:
            dtype, shape = self.layouts[source].typed(framework_of(out))
            fits = dtype_name(dtype) == dtype_name(out.dtype)
        if not fits or shape != tuple(out.shape):
            held, wanted = f"{dtype_name(dtype)} {list(shape)}", f"{dtype_name(out.dtype)} {list(out.shape)}"
            raise Error(f"the archive holds {held}, but out is {wanted}")

    def _check_equal(self, first: int, second: int) -> None:
        def digest(source: int) -> bytes:
            return hashlib.sha256(self._decode([source])[0].data).digest()

        if first != second and digest(first) != digest(second):
            raise Error(f"in out it is tied to {self.names[first]!r}, but in the archive they differ")
