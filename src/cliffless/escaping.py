"""Keeps text from a file as text where a terminal shows it. Every package may import this module."""

import re

# Control characters, line separators, changes of direction, and what no encoding can hold.
_OBEYED = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(line: str) -> str:
    """One line, with an escape in place of each character that a terminal would obey."""
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], line)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").expandtabs().split("\n")))
