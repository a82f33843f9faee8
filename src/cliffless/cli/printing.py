"""Small pieces of text that the engine's commands share."""

from collections.abc import Sequence


def byte_count(count: int) -> str:
    for unit, size in ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def shape_text(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "any shape"
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def printable(name: str) -> str:
    """A name from a model file, with nothing in it that a terminal would obey."""
    return name if name.isprintable() else repr(name)
