"""The names that a tree's tensors have in an archive, and that patterns and `out` are matched by."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from gradpack._native import Error

# The keys and indices that lead from the root to a value.
Path: TypeAlias = tuple[Any, ...]

MAX_DEPTH = 64
# What the command line and numpy call an array that has no name.
UNNAMED = "arr_0"


def dotted(path: Path) -> str:
    name = ".".join(map(str, path)) if path else UNNAMED
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def subscripts(path: Path) -> str:
    return "".join(f"[{key!a}]" for key in path)


def names(paths: Sequence[Path]) -> list[str]:
    """Dotted names, or subscripts where those would clash, as for the keys 0 and "0". Order plays no part."""
    plain = [dotted(path) for path in paths]
    counts = Counter(plain)
    return [name if counts[name] == 1 else subscripts(path) for name, path in zip(plain, paths, strict=True)]


def refusal(path: Path, cause: object) -> Error:
    return Error(f"tree{subscripts(path)}: {cause}")


def check_depth(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise refusal(path, f"the nesting is past the limit of {MAX_DEPTH}, or a container holds itself")


def leaves(tree: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All that is not a mapping, a list or a tuple."""
    check_depth(path)
    if isinstance(tree, Mapping | list | tuple):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(value, (*path, key))
    else:
        yield path, tree
