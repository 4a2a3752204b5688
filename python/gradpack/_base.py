"""The earlier version of a tree, whose tensors are matched by name."""

from collections.abc import Iterable
from typing import Any

from gradpack import _description, _names, _stored
from gradpack._arrays import Elements
from gradpack._native import Error


class Base:
    def __init__(self, tree: object) -> None:
        if isinstance(tree, str | bytes) or hasattr(tree, "__fspath__"):
            raise TypeError("base must be a tree of tensors, such as a state_dict; load an archive first")
        try:
            described = _description.Writer(tree)
        except Error as cause:
            raise Error(f"in the base, {cause}") from cause
        self.arrays: dict[str, Any] = dict(zip(_names.names(described.paths), described.arrays, strict=True))

    def stored(self, names: Iterable[str]) -> list[tuple[str, Elements, _stored.Opaque | None]]:
        """Those of `names` that it has, as the extension module takes them. Only these come to the host."""
        return [
            (name, *_stored.store(self.arrays[name])) for name in dict.fromkeys(names) if name in self.arrays
        ]
