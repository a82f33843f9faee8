"""Small pieces of text that the commands share."""

import re
from collections.abc import Sequence

# Control characters, line separators, changes of direction, and what no encoding can hold.
_OBEYED = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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
    """A name from a file, with an escape in place of each character that a terminal would obey."""
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], name)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").expandtabs().split("\n")))
