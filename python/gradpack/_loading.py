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
from gradpack._base import Base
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

    def __init__(self, archive: Archive, framework: str | None, base: Base | None) -> None:
        if framework not in (None, "numpy", "torch"):
            raise Error(f'framework must be "numpy" or "torch", not {framework!r}')
        self.archive, self.names, self.base = archive, archive.names(), base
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
        named = zip(self.sources, self.names, strict=True)
        self._tied_bases = {source: name for source, name in named if base and name in base.arrays}
        distinct = list(dict.fromkeys(self.sources))
        self.layouts = dict(zip(distinct, itertools.starmap(Layout, archive.layouts(distinct)), strict=True))

    def _base_name(self, at: int) -> str | None:
        """What a tensor is decoded against: its namesake in the base, or else one that it is tied to."""
        source = self.sources[at]
        if self.base is None or not self.archive.has_base(source):
            return None
        return self.names[at] if self.names[at] in self.base.arrays else self._tied_bases.get(source)

    def _bases(self, positions: Sequence[int]) -> Any:
        """The bases of some tensors, each under the name of the frame that it is for."""
        if self.base is None:
            return None
        names = ((self.names[self.sources[at]], self._base_name(at)) for at in positions)
        return [(own, *_stored.store(self.base.arrays[name])) for own, name in names if name is not None]

    def _is_own_base(self, at: int, target: Array) -> bool:
        name = self._base_name(at)
        if self.base is None or name is None:
            return False
        return _stored.identity(self.base.arrays[name]) == _stored.identity(target)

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

    def _decode(self, positions: list[int]) -> list[NDArray[Any]]:
        rooms, sources = [], [self.sources[at] for at in positions]
        for source in sources:
            with about(self.names[source]):
                rooms.append(self.layouts[source].zeros())
        targets = [(source, elements(room)) for source, room in zip(sources, rooms, strict=True)]
        self.archive.load_into(targets, [], self._bases(positions))
        return rooms

    def _restore(self, source: int, decoded: NDArray[Any], kind: str) -> Any:
        with about(self.names[source]):
            return _stored.restore(decoded, self.layouts[source], kind)

    def _load_like(self, at: int, out: Array) -> Any:
        return self._restore(self.sources[at], self._decode([at])[0], framework_of(out))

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
        direct, in_place, indirect = {}, [], {}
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
                elif not is_packed(target) or self.layouts[source].is_npy:
                    indirect[at] = target
                elif self._is_own_base(at, target):
                    in_place.append((source, elements(_stored.as_integers(target))))
                else:
                    direct[at] = source, elements(_stored.as_integers(target))
        bases = self._bases(list(direct))
        self.archive.verify([self.sources[at] for at in direct], bases)
        # A base on another device comes to the host a tensor at a time.
        for batch in [list(indirect)] if self.base is None else ([at] for at in indirect):
            self.archive.verify([self.sources[at] for at in batch], self._bases(batch))
        for out in given.values():
            mark_changed(out)
        self.archive.load_into(list(direct.values()), in_place, bases)
        for at, target in indirect.items():
            assign(target, self._load_like(at, target))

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
