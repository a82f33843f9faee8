"""Small pieces of text that the commands share."""

from collections.abc import Sequence

from cliffless.escaping import printable


def say(*lines: str) -> None:
    """Prints each as one line. Commands print through this, since any line may hold a name from a model."""
    print(*map(printable, lines), sep="\n")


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
    separator = " x " if any(isinstance(size, str) for size in shape) else "x"
    return separator.join("?" if size is None else str(size) for size in shape) or "scalar"
