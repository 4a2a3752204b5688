"""The list of codecs."""

from typing import TypedDict

from gradpack import _native


class ParameterInfo(TypedDict):
    """A key of a descriptor."""

    key: str
    help: str
    accepts: str
    default: str | None


class CodecInfo(TypedDict):
    """A name that a descriptor can start with."""

    name: str
    summary: str
    lossy: bool
    types: list[str]
    parameters: list[ParameterInfo]
    examples: list[str]
    warnings: list[str]


def codecs() -> list[CodecInfo]:
    """Every codec and byte stage, as `gradpack codecs --json` lists them."""
    return _native.codecs()
