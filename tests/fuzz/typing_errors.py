"""Mutates the texts that people type, and runs the command line on them."""

import contextlib
import functools
import io
import re
from unittest import mock

import typer

from cliffless import cli

NUMBERS = [0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, -1, -2, -7]
LARGE = [1000, 2**16, 2**20, 2**31 - 1, 2**31, 2**32, 2**48, 2**63 - 1, 2**63, 2**64, 10**30, -(2**31), -(2**63)]
ODD = [*",,xX=== _-+.:;@~/*?()[]{}'\"\\\t\n", "\u00d7", "\u0663", "\u00b2", "\u00a0", "\udcff", "\x1b[2J", "nan", "1e3"]
ODD += ["9" * 5000, "1," * 70, "a" * 300, "(" * 300]
_command = functools.cache(typer.main.get_command)  # building it takes longer than most cases do


def mistyped(draw, text, words=()):
    """`text` with a number replaced, or with a piece of it left out, repeated or replaced by something else."""
    numbers = list(re.finditer(r"\d+", text))
    if numbers and draw.random() < 0.65:
        start, end = draw.choice(numbers).span()
        return f"{text[:start]}{draw.choice(draw.choice([NUMBERS, NUMBERS, NUMBERS, LARGE]))}{text[end:]}"
    start = draw.randint(0, len(text))
    end = start + draw.choice([0, 0, 1, 1, 2, 4, 99])
    return (
        text[:start] + draw.choice(["", text[start:end] * 2, draw.choice(ODD), draw.choice(words or ODD)]) + text[end:]
    )


def command(*arguments):
    """Returns the exit status and what was printed, which is never a traceback and never steers the terminal."""
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    errors = io.StringIO()

    def fail(kind, error, trace):
        raise error

    with mock.patch("sys.argv", ["cliffless", *arguments]), mock.patch("sys.excepthook", fail):
        with mock.patch("typer.main.get_command", _command):
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(errors):
                try:
                    cli.main()
                except SystemExit as end:
                    status = end.code
    text = printed.buffer.getvalue().decode() + errors.getvalue()
    assert status in (0, 1, 2, 125) and text.strip(), (status, text)
    assert "\x1b" not in text, text[text.index("\x1b") - 80 :]
    return status, text
