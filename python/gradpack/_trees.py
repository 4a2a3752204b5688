"""Whole models: trees of tensors to archives and back."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from gradpack import _description, _names, _native, _stored
from gradpack._arrays import Bytes, byte_buffer
from gradpack._base import Base
from gradpack._loading import Loading

Codec: TypeAlias = str | Mapping[str, str]
FilePath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Framework: TypeAlias = Literal["numpy", "torch"] | None


def write(
    tree: object, path: str | None, codec: Codec, base: object, threads: int | None, seed: int | None
) -> bytes:
    if not isinstance(codec, str | Mapping):
        raise TypeError(f"codec must be a descriptor or a mapping of patterns, not {type(codec).__name__}")
    rules = [("*", codec)] if isinstance(codec, str) else list(codec.items())
    described = _description.Writer(tree)
    stored: list[tuple[Any, _stored.Opaque | None]] = []
    for where, array, kind in zip(described.paths, described.arrays, described.kinds, strict=True):
        try:
            stored.append(stored[kind] if isinstance(kind, int) else _stored.store(array))
        except (ValueError, TypeError, RuntimeError) as cause:
            raise _names.refusal(where, cause) from cause
    tensors = [(name, *it) for name, it in zip(_names.names(described.paths), stored, strict=True)]
    old = None if base is None else Base(base).stored(name for name, *_ in tensors)
    return _native.save(
        path, (_description.SOURCE_FORMAT, described.text), tensors, rules, threads, seed, old
    )


def save(
    tree: object,
    path: FilePath,
    codec: Codec = "EXACT",
    *,
    base: object = None,
    threads: int | None = None,
    seed: int | None = None,
) -> None:
    """Writes a tree, such as a `state_dict`, as a .gpk archive. `path` keeps its old content until the end.

    A tree is tensors, numbers, strings, bytes and None in nested dicts, lists and tuples. `codec` is a
    descriptor, or maps patterns of dotted names to descriptors. A lossy one leaves exact what cannot bear its
    error, as the command line does. `threads` defaults to all cores.

    With `base`, an earlier version of the tree that the receiver holds, only the changes are stored.
    """
    path = os.fsdecode(path)
    if not os.path.exists(os.path.dirname(path) or "."):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    write(tree, path, codec, base, threads, seed)


def dumps(
    tree: object,
    codec: Codec = "EXACT",
    *,
    base: object = None,
    threads: int | None = None,
    seed: int | None = None,
) -> bytes:
    """The bytes that `save` writes."""
    return write(tree, None, codec, base, threads, seed)


@contextlib.contextmanager
def locating_cut(base: Base | None, path: str | None, data: Bytes) -> Iterator[None]:
    try:
        yield
    except _native.Error as error:
        if base is not None:
            error.args = (_native.locate_cut(str(error), path, byte_buffer(data), base.stored(base.arrays)),)
        raise


def load(
    path: FilePath,
    *,
    base: object = None,
    out: object = None,
    framework: Framework = None,
    max_bytes: int | None = None,
    threads: int | None = None,
) -> Any:
    """The tree in an archive. One from the command line gives a dict of names to numpy arrays.

    `out` is a tree whose tensors are filled in place, and stand in the result. `framework` sets the kind
    of all other tensors. An archive whose tensors take more than `max_bytes` in all is refused.

    `base` is the tree that the archive was saved against. If it is also `out`, it is updated in place.
    """
    old, path = None if base is None else Base(base), os.fsdecode(path)
    with locating_cut(old, path, b""):
        archive = _native.Archive.open(path, max_bytes, threads)
    return Loading(archive, framework, old).tree(out)


def loads(
    data: Bytes,
    *,
    base: object = None,
    out: object = None,
    framework: Framework = None,
    max_bytes: int | None = None,
    threads: int | None = None,
) -> Any:
    """As `load`, from the bytes of an archive."""
    old = None if base is None else Base(base)
    with locating_cut(old, None, data):
        archive = _native.Archive.of_bytes(byte_buffer(data), max_bytes, threads)
    return Loading(archive, framework, old).tree(out)
